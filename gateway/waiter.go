package gateway

import (
	"context"

	"github.com/sluice/sluice/gateway/shard"
)

// waiter is a line for one call after another. One that was never refused or abandoned is as good as new.
type waiter struct {
	*Publisher
	left     int
	finished chan struct{}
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
	for _, p := range publications {
		if p.Err != nil {
			return nil
		}
	}
	c.b.waiters[manner].Put(w)
	return nil
}
