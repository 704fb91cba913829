package gateway

import (
	"context"
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/shard"
)

// waiter is a line for one call after another. One that was never refused or abandoned is as good as new.
type waiter struct {
	*Publisher
	left     int
	finished chan struct{}
}

// trailing is what is still on its way to subscribers when publications are done. A waiter
// awaits it, since its caller's next publish may come through another node and must not overtake.
type trailing struct {
	relays []*cluster.Peer
	late   sync.WaitGroup
}

func (t *trailing) noteRelay(to *cluster.Peer) {
	if t != nil && !slices.Contains(t.relays, to) {
		t.relays = append(t.relays, to)
	}
}

// noteLate returns what to tell once a late delivery is stored.
func (t *trailing) noteLate() (stored func([]*shard.Publish)) {
	if t == nil {
		return func([]*shard.Publish) {}
	}
	t.late.Add(1)
	return func([]*shard.Publish) { t.late.Done() }
}

func (t *trailing) await() {
	for _, peer := range t.relays {
		peer.Reach()
	}
	t.relays = nil
	t.late.Wait()
}

// Publish publishes in order, and returns once each publication is stored or
// has its Err. If ctx ends, it stops waiting for room.
func (c *Caller) Publish(ctx context.Context, publications ...*Publication) error {
	return c.publishAndWait(ctx, Answered, publications)
}

func (c *Caller) publishAndWait(ctx context.Context, manner Manner, publications []*Publication) error {
	if !c.b.engine.Ready() {
		return shard.ErrUnavailable
	}
	if len(publications) == 0 {
		return nil
	}
	w, _ := c.b.waiters[manner].Get().(*waiter)
	if w == nil {
		w = &waiter{finished: make(chan struct{}, 1)}
		w.Publisher = c.NewPublisher(manner, func(done []*Publication) {
			if w.left -= len(done); w.left == 0 {
				w.finished <- struct{}{}
			}
		})
		w.trailing = &trailing{}
	}
	w.caller, w.tenant, w.left = c, c.tenant(), len(publications)
	if err := w.Publish(publications); err != nil {
		return err
	}
	select {
	case <-w.finished:
	case <-ctx.Done():
		w.Abandon()
		<-w.finished
		return nil
	}
	w.trailing.await()
	for _, p := range publications {
		if p.Err != nil {
			return nil
		}
	}
	c.b.waiters[manner].Put(w)
	return nil
}
