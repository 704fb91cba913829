package shard

import (
	"context"

	"github.com/sluice/sluice/gateway/queue"
)

// Binding names a consumer of a queue.
type Binding struct {
	Place
	Consumer queue.ConsumerID
}

// Bind adds a consumer. Its sink may be called before Bind returns.
func (e *Engine) Bind(b Binding, options queue.ConsumerOptions, sink queue.Sink) error {
	_, err := On(e, b.Place, false, func(q *queue.Queue) (struct{}, error) {
		if err := e.options.MayConsume(b.Queue, options.User); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, q.Bind(b.Consumer, options, sink)
	})
	return err
}

// Word is what a consumer tells its queue. Its parts apply in their order here.
type Word struct {
	Binding
	Settlements []queue.Settlement
	// Window, unless 0, is for [queue.Queue.SetWindow].
	Window int
	// Stop is [queue.Queue.Stop], and Unbind and Lost are [queue.Queue.Unbind].
	Stop, Unbind, Lost bool
	// Stored, unless nil, runs on the loop once the word has been applied here and stored.
	Stored func() `cbor:"-"`
}

// Tell passes a word on, and does not wait. What it changes is stored within a moment.
func (e *Engine) Tell(w Word) { e.post(func() { e.hear(w) }) }

// Settle is Tell for the settlements of any consumers, and keeps the slice.
func (e *Engine) Settle(settlements []queue.Settlement) {
	e.post(func() {
		for len(settlements) > 0 {
			first, n := settlements[0].Receipt, 1
			for n < len(settlements) && settlements[n].Receipt.Consumer == first.Consumer {
				n++
			}
			w := Word{Binding: Binding{Place{Queue: first.Queue}, first.Consumer}, Settlements: settlements[:n]}
			if s := e.slots[first.Queue]; s != nil {
				w.Shard = s.def.Shard
				e.hear(w)
			} else {
				e.options.OnStray(w)
			}
			settlements = settlements[n:]
		}
	})
}

func (e *Engine) hear(w Word) {
	switch {
	case e.expected.Has(w.Shard):
		e.early = append(e.early, w)
		return
	case !e.owned.Has(w.Shard):
		e.options.OnStray(w)
		return
	case w.Stored != nil:
		e.whenStored(w.Stored)
	}
	s := e.queue(w.Queue)
	if s == nil {
		return
	}
	for i := range w.Settlements {
		s.q.Settle(&w.Settlements[i])
	}
	if w.Window != 0 {
		s.q.SetWindow(w.Consumer, w.Window)
	}
	if w.Stop {
		s.q.Stop(w.Consumer)
	}
	if !w.Unbind {
		return
	}
	s.q.Unbind(w.Consumer, w.Lost)
	// An absent session that never had a message needs no more than its slot.
	if s.def.Session && !s.stored && !s.q.Dirty() && s.reserved == 0 && s.q.Stats(false).Consumers == 0 {
		e.slots[w.Queue] = &slot{def: s.def}
		e.retire(s)
	}
}

// Evict unbinds the consumers of these queues who may no longer consume. It does not wait.
func (e *Engine) Evict(queues []queue.ID) {
	e.post(func() {
		for _, id := range queues {
			if s := e.slots[id]; s != nil && s.q != nil {
				e.evict(s)
			}
		}
	})
}

func (e *Engine) evict(s *slot) {
	e.touch(s)
	s.q.Evict(func(user uint64) error { return e.options.MayConsume(s.def.ID, user) })
}

// Pull is [queue.Queue.Pull], and sets p.Answer itself. If ctx ends, it stops waiting.
func (e *Engine) Pull(ctx context.Context, at Place, p queue.Pull) queue.Pulled {
	answer := make(chan queue.Pulled, 1)
	p.Answer = func(pulled queue.Pulled) { answer <- pulled }
	e.post(func() {
		s, err := e.locate(at)
		if err == nil {
			err = e.options.MayConsume(at.Queue, p.Consumer.User)
		}
		if err != nil {
			p.Answer(queue.Pulled{Err: err})
			return
		}
		s.q.Pull(queue.ConsumerID(e.NewID()), &p)
	})
	defer context.AfterFunc(ctx, func() {
		e.post(func() {
			if s := e.queue(at.Queue); s != nil {
				s.q.CancelPull(&p)
			}
		})
	})()
	select {
	case pulled := <-answer:
		return pulled
	case <-e.ctx.Done():
		return queue.Pulled{Err: ErrUnavailable}
	}
}
