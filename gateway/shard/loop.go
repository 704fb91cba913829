package shard

import (
	"context"
	"time"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/queue/store"
)

// call is an item of the inbox: publishes on a stream, or anything else.
type call struct {
	stream    *Stream
	publishes []*Publish
	run       func()
}

// slot is a queue's place in the engine. The queue itself is made on first use.
type slot struct {
	def             queue.Definition
	q               *queue.Queue
	runnable, dirty bool
	// stored says that the spool holds something of the queue.
	stored, dropped      bool
	alarmAt, sealedUntil int64
	// reserved counts the messages that trials hold room for.
	reserved int64
	// parked are the streams that wait for room here, longest first.
	parked []*Stream
}

type alarm struct {
	at   int64
	slot *slot
}

func (a alarm) before(b alarm) bool {
	return a.at < b.at || a.at == b.at && a.slot.def.ID < b.slot.def.ID
}

func (e *Engine) submit(c call) bool {
	e.mu.Lock()
	shut, first := e.shut, len(e.inbox) == 0
	if !shut {
		e.inbox = append(e.inbox, c)
	}
	e.mu.Unlock()
	if first {
		e.signal()
	}
	return !shut
}

// post has the loop run work, unless the engine ends first.
func (e *Engine) post(work func()) { e.submit(call{run: work}) }

func (e *Engine) signal() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

func (e *Engine) loop() {
	defer context.AfterFunc(e.ctx, e.signal)()
	timer := time.AfterFunc(time.Hour, e.signal)
	defer timer.Stop()
	var calls []call
	err := store.Guard(func() {
		for armed := int64(0); e.ctx.Err() == nil; {
			if !e.leased() {
				<-e.wake
				continue
			}
			e.mu.Lock()
			calls, e.inbox = e.inbox, calls[:0]
			e.mu.Unlock()
			e.round(calls)
			if len(e.runnable) > 0 {
				continue
			}
			if at := e.nextAlarm(); at != 0 && (at < armed || armed <= e.node.Now) {
				armed = at
				timer.Reset(time.Duration(at - e.node.Now))
			}
			<-e.wake
		}
	})
	if err != nil {
		e.end(err)
	}
	e.abandonAll(calls)
}

// round applies the calls, clearing each, and lets the queues act on them.
func (e *Engine) round(calls []call) {
	e.node.Now = time.Now().UnixNano()
	e.node.SessionShare = e.limit() / 2
	e.collect(false)
	e.prefetch(calls)
	for i := range calls {
		c := calls[i]
		if calls[i] = (call{}); c.run != nil {
			c.run()
		} else {
			e.receive(c.stream, c.publishes)
		}
		e.relieve()
	}
	for first, ok := e.alarms.Min(); ok && first.at <= e.node.Now; first, ok = e.alarms.Min() {
		e.setAlarm(first.slot, 0)
		e.touch(first.slot)
	}
	e.limitHistory()
	e.commitIfDue()
	e.runQueues()
	e.commitIfDue()
	e.node.Trim()
}

// find returns a queue to look at, or nil if there is none here.
func (e *Engine) find(id queue.ID) *slot {
	s := e.slots[id]
	if s != nil && s.q == nil {
		if !e.owned.Has(s.def.Shard) {
			return nil
		}
		e.load(s, queue.New(e.node, s.def))
	}
	return s
}

// queue returns a queue that is about to be changed, or nil if there is none.
func (e *Engine) queue(id queue.ID) *slot {
	s := e.find(id)
	if s != nil {
		e.touch(s)
	}
	return s
}

// touch has a queue run in this round, and flushed if it changed.
func (e *Engine) touch(s *slot) {
	if !s.runnable {
		s.runnable, e.runnable = true, append(e.runnable, s)
	}
	if !s.dirty {
		s.dirty, e.next.slots = true, append(e.next.slots, s)
	}
}

func (e *Engine) runQueues() {
	due := len(e.runnable)
	for i := range due {
		s := e.runnable[i]
		if s.runnable = false; s.dropped {
			continue
		}
		if s.sealedUntil != 0 && s.sealedUntil <= e.node.Now {
			e.unseal(s)
		}
		more := s.q.Run()
		if s.q.Dirty() {
			e.willFlush(s)
		}
		if e.setAlarm(s, store.Sooner(s.q.WakeAt(), s.sealedUntil)); more {
			e.touch(s)
		}
		e.retryParked(s)
		e.relieve()
		e.node.Trim()
	}
	e.runnable = e.runnable[:copy(e.runnable, e.runnable[due:])]
}

func (e *Engine) setAlarm(s *slot, at int64) {
	if at == s.alarmAt {
		return
	}
	if s.alarmAt != 0 {
		e.alarms.Delete(alarm{s.alarmAt, s})
	}
	if s.alarmAt = at; at != 0 {
		e.alarms.Set(alarm{at, s})
	}
}

func (e *Engine) nextAlarm() (at int64) {
	if first, ok := e.alarms.Min(); ok {
		at = first.at
	}
	if !e.busy {
		at = store.Sooner(at, e.next.by)
	}
	return at
}

// abandonAll tells everyone who waits that the engine has ended.
func (e *Engine) abandonAll(unfinished []call) {
	e.mu.Lock()
	e.shut = true
	unfinished = append(unfinished, e.inbox...)
	e.inbox = nil
	e.mu.Unlock()
	for _, c := range unfinished {
		if c.stream != nil {
			e.enlist(c.stream, c.publishes)
		}
	}
	for s := range e.streams {
		e.fail(s)
	}
	for _, s := range e.slots {
		if s.q != nil {
			s.q.Close(ErrUnavailable)
		}
	}
}
