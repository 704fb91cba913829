package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// Nodes learn of an eviction each at its own beat, and until then would act on
// what the evicted node sends. So whoever learns first has the others shut it out.

func (n *Node) defineRemoval() {
	n.shutOut = Define(n, "shut-out", func(_ context.Context, _ *Peer, id uint64) (None, error) {
		n.mu.Lock()
		p := n.peers[id]
		n.mu.Unlock()
		if p != nil {
			p.cut(errLost)
			<-p.deaf
		}
		return None{}, n.Engine.Sync(true)
	})
}

// remove forgets a peer that is off the roster. Whoever waits for that sees all
// that it had stored, and no node stores anything more for it.
func (n *Node) remove(p *Peer) {
	var calls sync.WaitGroup
	for _, other := range append([]*Peer{n.self}, n.routes.Load().peers...) {
		// One that is lost too is not waited for, since its own removal may be waiting for this one.
		calls.Go(func() { _, _ = n.shutOut.at(context.Background(), other, p.id) })
	}
	calls.Wait()
	if err := n.fence(p); err != nil {
		n.Engine.End(fmt.Errorf("fencing a node that has left: %w", err))
	}
	if n.catchUp(shard.Every) != nil {
		return
	}
	p.dismissGuests()
	n.mu.Lock()
	delete(n.peers, p.id)
	n.reroute()
	n.mu.Unlock()
	n.options.Host.Lost(p)
	close(p.gone)
	n.options.Log.Info("a node has left", "node", p.name)
}

// fence returns once somebody has leased each shard that a peer held. Until then a commit of its could still land.
func (n *Node) fence(p *Peer) error {
	for {
		n.mu.Lock()
		held := p.status.Holds
		n.mu.Unlock()
		if held == 0 {
			return nil
		}
		err := n.Engine.Patiently(func(ctx context.Context) error {
			leases, err := n.store.Acquire(ctx, slices.Collect(held.All()), n.options.Timeout)
			if err != nil {
				return err
			}
			return n.store.Release(ctx, leases)
		})
		if !errors.Is(err, spool.ErrHeld) || !n.pause(rand.N(retryPause), nil) {
			return err
		}
	}
}
