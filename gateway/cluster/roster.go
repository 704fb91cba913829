package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// protocol changes when nodes of two releases could not work together.
const protocol = 1

var errEvicted = errors.New("this node has lost its place: it was silent for longer than --node-timeout, or the spool has lost data")

// card is what a node says of itself on the roster.
type card struct {
	Protocol int           `json:"protocol"`
	Name     string        `json:"name"`
	Version  string        `json:"version"`
	Address  string        `json:"address"`
	Key      []byte        `json:"key"`
	Timeout  time.Duration `json:"timeout"`
	Beats    int           `json:"beats"`
	// Deaf counts the serving nodes that it no longer hears.
	Deaf int `json:"deaf"`
}

// member is a node as the roster has it.
type member struct {
	card
	id      uint64
	silence time.Duration
	// stillSince is when this node, by its own clock, began to watch the count of beats stand still.
	stillSince time.Time
}

type roster struct {
	beatNow signal
	// leasing keeps a renewal from naming a lease that was just released.
	leasing sync.Mutex
	leases  map[spool.Shard]spool.Lease
	// members is guarded by the node's lock, and replaced whole.
	members map[uint64]member
	shutOut Call[uint64, None]

	// The rest belongs to the goroutine that beats.
	card                card
	beatenAt, countedAt time.Time
}

// enrol joins the roster, and links this node to those that were on it.
func (n *Node) enrol() error {
	n.leases = map[spool.Shard]spool.Lease{}
	n.card = card{Protocol: protocol, Name: n.options.Name, Version: n.options.Version, Timeout: n.options.Timeout}
	if n.shared != nil {
		if err := n.listen(); err != nil {
			return err
		}
	}
	if err := n.beat(spool.Shared.Join); err != nil {
		return err
	}
	elders := n.members
	for _, m := range elders {
		switch {
		case m.id == n.id || m.silence > m.Timeout:
		case m.Protocol != protocol:
			return fmt.Errorf("node %s runs Sluice %s, which cannot work with this release: stop it first", m.Name, m.Version)
		case byte(m.id) == byte(n.id):
			return ErrTryAgain
		}
	}
	n.workers.Go(n.keepBeating)
	if n.shared != nil {
		n.workers.Go(n.watchLinks)
	}
	return n.linkTo(elders)
}

// ErrTryAgain says that a new node is likely to join where this one could not.
var ErrTryAgain = errors.New("another node makes the same ids")

func (n *Node) keepBeating() {
	for n.pause(n.options.Timeout/beatsPerTimeout, n.beatNow) {
		err := n.beat(spool.Shared.Beat)
		if err == nil {
			err = n.checkLinks()
		}
		if err != nil {
			n.Engine.End(err)
		}
		n.checkProxies()
	}
}

// beat renews the node's place and leases, and evicts the nodes that have fallen silent.
func (n *Node) beat(sign func(spool.Shared, context.Context, uint64, []byte) ([]spool.Member, error)) error {
	return n.Engine.Patiently(func(ctx context.Context) error {
		asked := time.Now()
		members, err := n.readRoster(ctx, sign)
		if err == nil {
			err = n.renew(ctx)
		}
		if errors.Is(err, spool.ErrFenced) {
			return errEvicted
		} else if err != nil {
			return fmt.Errorf("renewing the leases: %w", err)
		}
		n.Engine.Lease(asked.Add(n.term()))
		n.watch(members)
		if err := n.evictSilent(ctx, members); err != nil {
			return fmt.Errorf("evicting a silent node: %w", err)
		}
		n.noteMembers(members)
		return nil
	})
}

// term is how long after a beat nobody can take this node's place.
func (n *Node) term() time.Duration {
	if n.shared == nil {
		return shard.Forever / 2
	}
	return n.options.Timeout
}

func (n *Node) readRoster(ctx context.Context, sign func(spool.Shared, context.Context, uint64, []byte) ([]spool.Member, error)) (map[uint64]member, error) {
	// Others tell time by the count, so a beat out of turn adds nothing to it.
	if now := time.Now(); now.Sub(n.countedAt) >= n.options.Timeout/beatsPerTimeout {
		n.card.Beats, n.countedAt = n.card.Beats+1, now
	}
	if n.shared == nil {
		return map[uint64]member{n.id: {card: n.card, id: n.id}}, nil
	}
	record, err := json.Marshal(n.card)
	if err != nil {
		return nil, err
	}
	listed, err := sign(n.shared, ctx, n.id, record)
	members := make(map[uint64]member, len(listed))
	for _, l := range listed {
		m := member{id: l.ID, silence: l.Silence}
		if err := json.Unmarshal(l.Record, &m.card); err != nil {
			return nil, fmt.Errorf("the roster's record of a node: %w", err)
		}
		members[m.id] = m
	}
	return members, err
}

func (n *Node) renew(ctx context.Context) error {
	n.leasing.Lock()
	defer n.leasing.Unlock()
	return n.store.Renew(ctx, slices.Collect(maps.Values(n.leases)), n.options.Timeout)
}

// watch sets each member's stillSince. An outage of the spool silences everyone, and starts the watch again.
func (n *Node) watch(members map[uint64]member) {
	now := time.Now()
	steady := now.Sub(n.beatenAt) <= n.options.Timeout*3/4
	n.beatenAt = now
	for id, m := range members {
		m.stillSince = now
		if before, known := n.members[id]; steady && known && before.Beats == m.Beats {
			m.stillSince = before.stillSince
		}
		members[id] = m
	}
}

// evictSilent takes the spool's word on a linked node only once it has seen the
// silence for itself, since the spool's clock may have leapt.
func (n *Node) evictSilent(ctx context.Context, members map[uint64]member) error {
	for id, m := range members {
		if id == n.id || m.silence <= m.Timeout || time.Since(m.stillSince) <= m.Timeout/2 && n.linked(id) {
			continue
		}
		gone, err := n.shared.Evict(ctx, id, m.Timeout)
		if err != nil {
			return err
		}
		if gone {
			n.options.Log.Warn("a node fell silent, and was taken off the roster", "node", m.Name, "address", m.Address)
			delete(members, id)
		}
	}
	return nil
}

func (n *Node) linked(id uint64) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.peers[id]
	return p != nil && p.link.Err() == nil
}

func (n *Node) noteMembers(members map[uint64]member) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.members = members
	for id, p := range n.peers {
		if _, listed := members[id]; !listed && !p.leaving {
			p.leaving = true
			p.cut(errLost)
			n.workers.Go(func() { n.remove(p) })
		}
	}
}

// resign spares the others the wait for a timeout, which is all that a failure here costs.
func (n *Node) resign() {
	ctx, cancel := context.WithTimeout(context.Background(), n.options.Timeout/4)
	defer cancel()
	_ = n.store.Release(ctx, slices.Collect(maps.Values(n.leases)))
	if n.shared != nil {
		_, _ = n.shared.Evict(ctx, n.id, 0)
	}
}
