package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/shard"
)

// Every node has every record in memory. Whoever stores one has the others read
// the journal of its shard; the poll is for a writer that was cut off first.
const pollPeriod = 5 * time.Second

type follower struct {
	followNow signal
	cursors   shard.Cursors
	spread    Call[shard.Set, None]

	// following guards next.
	following sync.Mutex
	next      *round
}

// round is one reading of some journals.
type round struct {
	shards shard.Set
	done   chan struct{}
}

func (n *Node) defineFollowing() {
	n.next = &round{done: make(chan struct{})}
	n.spread = Define(n, "spread", func(_ context.Context, _ *Peer, shards shard.Set) (None, error) {
		if err := n.catchUp(shards); err != nil {
			return None{}, err
		}
		return None{}, n.Engine.Sync(false)
	})
}

// load has the host read the tables, and follows the journals from just before that.
func (n *Node) load() error {
	if n.shared == nil {
		return n.options.Host.Load(n.Context())
	}
	err := n.Engine.Patiently(func(ctx context.Context) error { return n.cursors.SkipAll(ctx, n.store) })
	if err == nil {
		err = n.options.Host.Load(n.Context())
	}
	if err == nil {
		n.workers.Go(n.follow)
	}
	return err
}

func (n *Node) follow() {
	polled := time.Now()
	for n.pause(pollPeriod, n.followNow) {
		n.following.Lock()
		r := n.next
		n.next = &round{done: make(chan struct{})}
		n.following.Unlock()
		if time.Since(polled) >= pollPeriod {
			r.shards, polled = shard.Every, time.Now()
		}
		// There is no time limit, since there may be much to apply. If the spool is gone, the beat ends the node.
		if err := n.cursors.Follow(n.Context(), n.store, r.shards|shard.Only(0), n.apply); err != nil {
			n.Engine.End(err)
			return
		}
		close(r.done)
	}
}

func (n *Node) apply(entries []shard.Entry) error {
	if entries = slices.DeleteFunc(entries, func(e shard.Entry) bool { return e.Origin == n.id }); len(entries) == 0 {
		return nil
	}
	return n.options.Host.Apply(entries)
}

func (n *Node) askToCatchUp(shards shard.Set) *round {
	n.following.Lock()
	defer n.following.Unlock()
	n.next.shards |= shards
	n.followNow.raise()
	return n.next
}

func (n *Node) awaitRound(r *round) error {
	select {
	case <-r.done:
		return nil
	case <-n.Context().Done():
		return shard.ErrUnavailable
	}
}

// catchUp returns once this node has applied all that was stored in some shards before.
func (n *Node) catchUp(shards shard.Set) error {
	if n.shared == nil {
		return nil
	}
	return n.awaitRound(n.askToCatchUp(shards))
}

// Flush waits until all that this node has passed on is stored, and it knows of the records.
func (n *Node) Flush() error {
	if err := n.Sync(true); err != nil || n.Alone() {
		return err
	}
	return n.catchUp(shard.Every)
}

// Spread returns once every other node has applied all that was stored in some shards before, or has left.
func (n *Node) Spread(shards shard.Set) error {
	if shards == 0 {
		return nil
	}
	_, err := n.spread.AtPeers(shards)
	return err
}
