package shard

import (
	"context"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
)

var errNoQueue = message.Errorf(message.NotFound, "the queue was deleted")

// Pending is a call that was submitted. Calls apply in the order of submission.
type Pending struct {
	done  <-chan error
	ended <-chan struct{}
}

// Wait returns the call's outcome. It may be called once.
func (p Pending) Wait() error {
	select {
	case err := <-p.done:
		return err
	case <-p.ended:
	}
	select {
	case err := <-p.done:
		return err
	default:
		return ErrUnavailable
	}
}

// start has the loop run work. With store, a success waits for the next commit.
func (e *Engine) start(store bool, work func() error) Pending {
	done := make(chan error, 1)
	e.post(func() {
		if err := work(); err != nil || !store {
			done <- err
		} else {
			e.await(done)
		}
	})
	return Pending{done, e.ctx.Done()}
}

// ask runs work and waits. What work sets may be read only if ask succeeds.
func (e *Engine) ask(work func() error) error { return e.start(false, work).Wait() }

// Sync waits until the calls submitted before it are applied, or the engine has ended.
func (e *Engine) Sync() { _ = e.ask(func() error { return nil }) }

// on runs work on a queue, and returns its result; with store, once it is stored.
func on[T any](e *Engine, id queue.ID, store bool, work func(*queue.Queue) (T, error)) (T, error) {
	var result, none T
	err := e.start(store, func() (err error) {
		s := e.queue(id)
		if s == nil {
			return errNoQueue
		}
		result, err = work(s.q)
		return err
	}).Wait()
	if err != nil {
		return none, err
	}
	return result, nil
}

// tell runs work on a queue if it exists, and does not wait.
func (e *Engine) tell(id queue.ID, work func(*queue.Queue)) {
	e.post(func() {
		if s := e.queue(id); s != nil {
			work(s.q)
		}
	})
}

// Change is applied whole, in one commit, or not at all.
type Change struct {
	// Define makes queues, or gives new settings to those that exist.
	Define  []queue.Definition
	Drop    []Drop
	Records []Record
}

// Drop deletes a queue; without Force, only if it is empty.
type Drop struct {
	Queue queue.ID
	Force bool
}

// Change submits a change, which is done once it is stored. The empty change
// is done once everything submitted before it is stored.
func (e *Engine) Change(c Change) Pending {
	return e.start(true, func() error {
		if err := e.check(c); err != nil {
			return err
		}
		for _, d := range c.Drop {
			e.drop(d.Queue)
		}
		for _, def := range c.Define {
			if s := e.slots[def.ID]; s == nil {
				e.slots[def.ID] = &slot{def: def}
			} else if s.def = def; s.q != nil {
				e.queue(def.ID).q.Change(def.Settings)
			}
		}
		e.write(c.Records)
		return nil
	})
}

func (e *Engine) check(c Change) error {
	for _, def := range c.Define {
		if s := e.slots[def.ID]; s != nil && s.q != nil {
			if err := s.q.CheckChange(def.Settings); err != nil {
				return err
			}
		}
	}
	for _, d := range c.Drop {
		if s := e.slots[d.Queue]; s != nil && s.q != nil && s.q.Depth() > 0 && !d.Force {
			return message.Errorf(message.NotEmpty, "queue %s holds %d messages; drain it, or delete it with force", s.def.Name, s.q.Depth())
		}
	}
	return nil
}

func (e *Engine) drop(id queue.ID) {
	s := e.slots[id]
	if delete(e.slots, id); s == nil || s.q == nil {
		return
	}
	s.dropped = true
	e.setAlarm(s, 0)
	s.q.Close(message.Errorf(message.NotFound, "queue %s was deleted", s.def.Name))
	s.q.Drop()
}

// Binding names a bound consumer.
type Binding struct {
	Queue    queue.ID
	Consumer queue.ConsumerID
}

// Bind adds a consumer. Its sink may be called before Bind returns.
func (e *Engine) Bind(id queue.ID, options queue.ConsumerOptions, sink queue.Sink) (Binding, error) {
	b := Binding{id, queue.ConsumerID(e.NewID())}
	return on(e, id, false, func(q *queue.Queue) (Binding, error) { return b, q.Bind(b.Consumer, options, sink) })
}

// Stop is [queue.Queue.Stop].
func (e *Engine) Stop(b Binding) { e.tell(b.Queue, func(q *queue.Queue) { q.Stop(b.Consumer) }) }

// Unbind is [queue.Queue.Unbind].
func (e *Engine) Unbind(b Binding, lost bool) {
	e.tell(b.Queue, func(q *queue.Queue) {
		q.Unbind(b.Consumer, lost)
		// An absent session that never had a message needs no more than its slot.
		if s := e.slots[b.Queue]; s.def.Session && !s.stored && !q.Dirty() && q.Stats(false).Consumers == 0 {
			s.dropped, e.slots[b.Queue] = true, &slot{def: s.def}
			e.setAlarm(s, 0)
		}
	})
}

// Evict unbinds the consumers of named queues for which check, run on the loop, gives a reason.
func (e *Engine) Evict(queues []queue.ID, check func(id queue.ID, user uint64) error) error {
	return e.ask(func() error {
		for _, id := range queues {
			if s := e.slots[id]; s != nil && s.q != nil {
				e.queue(id).q.Evict(func(user uint64) error { return check(id, user) })
			}
		}
		return nil
	})
}

// Settle answers deliveries of any queues, and keeps the slice. It does not
// wait, and the answers are stored within a moment.
func (e *Engine) Settle(settlements []queue.Settlement) {
	e.post(func() {
		var s *slot
		for i := range settlements {
			if id := settlements[i].Receipt.Queue; s == nil || s.def.ID != id {
				s = e.queue(id)
			}
			if s != nil {
				s.q.Settle(&settlements[i])
			}
		}
	})
}

// SettlePulled answers deliveries that user pulled from one queue. Once that
// is stored it returns the receipts that were stale.
func (e *Engine) SettlePulled(id queue.ID, user uint64, settlements []queue.Settlement) ([]queue.Receipt, error) {
	return on(e, id, true, func(q *queue.Queue) (stale []queue.Receipt, _ error) {
		for i := range settlements {
			if s := &settlements[i]; !q.PulledBy(s.Receipt, user) || !q.Settle(s) {
				stale = append(stale, s.Receipt)
			}
		}
		return stale, nil
	})
}

// Pull is [queue.Queue.Pull], and sets p.Answer itself. If ctx ends, it stops waiting.
func (e *Engine) Pull(ctx context.Context, id queue.ID, p queue.Pull) queue.Pulled {
	answer := make(chan queue.Pulled, 1)
	p.Answer = func(pulled queue.Pulled) { answer <- pulled }
	e.post(func() {
		if s := e.queue(id); s != nil {
			s.q.Pull(queue.ConsumerID(e.NewID()), &p)
		} else {
			p.Answer(queue.Pulled{Err: errNoQueue})
		}
	})
	defer context.AfterFunc(ctx, func() { e.tell(id, func(q *queue.Queue) { q.CancelPull(&p) }) })()
	select {
	case pulled := <-answer:
		return pulled
	case <-e.ctx.Done():
		return queue.Pulled{Err: ErrUnavailable}
	}
}

// Browse is [queue.Queue.Browse].
func (e *Engine) Browse(id queue.ID, b queue.Browse) (queue.Page, error) {
	return on(e, id, false, func(q *queue.Queue) (queue.Page, error) { return q.Browse(b), nil })
}

// Remove is [queue.Queue.Remove], stored.
func (e *Engine) Remove(id queue.ID, locations []queue.Location, cause queue.Cause) (int, error) {
	return on(e, id, true, func(q *queue.Queue) (int, error) { return q.Remove(locations, cause), nil })
}

// Purge is [queue.Queue.Purge], stored.
func (e *Engine) Purge(id queue.ID) (int64, error) {
	return on(e, id, true, func(q *queue.Queue) (int64, error) { return q.Purge(), nil })
}

// ResetStats is [queue.Queue.ResetStats], stored.
func (e *Engine) ResetStats(id queue.ID) error {
	_, err := on(e, id, true, func(q *queue.Queue) (struct{}, error) {
		q.ResetStats()
		return struct{}{}, nil
	})
	return err
}
