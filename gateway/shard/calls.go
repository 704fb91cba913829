package shard

import (
	"context"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/spool"
)

var errNoQueue = message.Errorf(message.NotFound, "the queue was deleted")

// run has the loop do work, and waits. With store, a success waits for the next commit.
// What work sets may be read only if run succeeds.
func (e *Engine) run(store bool, work func() error) error {
	done := make(chan error, 1)
	e.post(func() {
		if err := work(); err != nil || !store {
			done <- err
		} else {
			e.await(done)
		}
	})
	select {
	case err := <-done:
		return err
	case <-e.ctx.Done():
	}
	select {
	case err := <-done:
		return err
	default:
		return ErrUnavailable
	}
}

// Sync waits until the calls submitted before it are applied or, with store, stored.
func (e *Engine) Sync(store bool) error { return e.run(store, func() error { return nil }) }

// locate returns a queue that is about to be changed, or why there is none here.
func (e *Engine) locate(at Place) (*slot, error) {
	if !e.owned.Has(at.Shard) {
		return nil, ErrMoved
	}
	if s := e.queue(at.Queue); s != nil {
		return s, nil
	}
	return nil, errNoQueue
}

// On runs work on the loop with a queue, and returns its result; with store, once that is stored.
func On[T any](e *Engine, at Place, store bool, work func(*queue.Queue) (T, error)) (T, error) {
	var result, none T
	err := e.run(store, func() error {
		s, err := e.locate(at)
		if err == nil {
			result, err = work(s.q)
		}
		return err
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

// Apply stores an operation on a collection that no queue has, and no node follows.
func (e *Engine) Apply(shard spool.Shard, op spool.Op) error {
	return e.run(true, func() error {
		if !e.owned.Has(shard) {
			return ErrMoved
		}
		e.node.Write(shard, op)
		return nil
	})
}

// Write stores records in one commit, on behalf of a node, unless ctx has ended by their turn.
func (e *Engine) Write(ctx context.Context, origin uint64, records []Record) error {
	return e.run(true, func() error {
		if ctx.Err() != nil {
			return ErrUnavailable
		}
		if ShardsOf(records)&^e.owned != 0 {
			return ErrMoved
		}
		for _, r := range records {
			e.write(r)
			e.journal(origin, r)
		}
		return nil
	})
}
