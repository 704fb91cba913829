package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

type balancer struct {
	balanceNow signal
	// balancing is held while shards are gained or shed, and guards retired.
	balancing sync.Mutex
	retired   bool
}

func (n *Node) keepBalance() {
	for wait := time.Duration(0); n.pause(wait, n.balanceNow); {
		wait = time.Hour
		switch err := n.balance(); {
		case errors.Is(err, spool.ErrHeld):
			wait = retryPause
		case err != nil:
			n.Engine.End(err)
		}
	}
}

// balance takes one step towards the plan.
func (n *Node) balance() error {
	n.balancing.Lock()
	defer n.balancing.Unlock()
	if n.retired {
		return nil
	}
	n.mu.Lock()
	mine := n.self.status.Holds
	nodes, held := []stake{{n.id, n.self.status}}, mine
	for _, p := range n.peers {
		nodes, held = append(nodes, stake{p.id, p.status}), held|p.status.Holds
	}
	n.mu.Unlock()
	shares := plan(nodes)
	if err := n.shedSome(mine&^shares[n.id], shares); err != nil {
		return err
	}
	return n.gain(shares[n.id] &^ held)
}

func (n *Node) gain(shards shard.Set) error {
	if shards == 0 {
		return nil
	}
	var leases []spool.Lease
	err := n.Engine.Patiently(func(ctx context.Context) (err error) {
		leases, err = n.store.Acquire(ctx, slices.Collect(shards.All()), n.options.Timeout)
		return err
	})
	if err != nil {
		return fmt.Errorf("leasing shards: %w", err)
	}
	n.leasing.Lock()
	for _, lease := range leases {
		n.leases[lease.Shard] = lease
	}
	n.leasing.Unlock()
	n.announce(func(s *status) { s.Holds |= shards })

	inheritance, err := n.collectTenures(shards)
	if err == nil {
		err = n.catchUp(shard.Every)
	}
	if err == nil {
		err = n.Engine.Gain(leases, inheritance)
	}
	if err != nil {
		return err
	}
	n.announce(func(s *status) { s.Runs |= shards })
	n.noteReshuffle("gained", shards)
	return nil
}

// shedSome lets go of full shards a few for each heir at a time, once the
// last have an owner again, so that none is out of service while many others load.
func (n *Node) shedSome(surplus shard.Set, shares map[uint64]shard.Set) error {
	next := surplus
	for _, share := range shares {
		if inherited := surplus & share; inherited != 0 {
			portion, err := n.Engine.Portion(inherited)
			if err != nil {
				return err
			}
			next = next&^inherited | portion
		}
	}
	if next != surplus && n.routes.Load().owned != shard.Every {
		return nil
	}
	return n.shed(next)
}

func (n *Node) shed(shards shard.Set) error {
	if shards == 0 {
		return nil
	}
	// The status goes first, so that whoever is turned away knows not to come again.
	n.announce(func(s *status) { s.Runs &^= shards })
	if err := n.Engine.Shed(shards, n.keepTenures); err != nil {
		return err
	}
	// The peers must have the last deliveries before the next owner asks what is open.
	if err := n.Sync(false); err != nil {
		return err
	}
	var leases []spool.Lease
	n.leasing.Lock()
	for s := range shards.All() {
		leases = append(leases, n.leases[s])
		delete(n.leases, s)
	}
	n.leasing.Unlock()
	if err := n.Engine.Patiently(func(ctx context.Context) error { return n.store.Release(ctx, leases) }); err != nil {
		return fmt.Errorf("releasing shards: %w", err)
	}
	n.announce(func(s *status) { s.Holds &^= shards })
	n.noteReshuffle("shed", shards)
	return nil
}

func (n *Node) noteReshuffle(verb string, shards shard.Set) {
	n.options.Host.Reshuffled()
	if shards != shard.Every || !n.Alone() {
		n.options.Log.Info("this node has "+verb+" shards", "count", shards.Len(), "now", n.routes.Load().local.Len())
	}
}
