package queue

import (
	"cmp"
	"slices"
	"strconv"
)

// offer says that p may have something to send.
func (q *Queue) offer(p *partition) {
	if c := p.owner; c != nil && !p.listed {
		p.listed = true
		c.work.push(p)
		q.list(c)
	}
}

func (q *Queue) offerAll() {
	for _, c := range q.consumers {
		c.work.reset()
		c.draining = false
		q.list(c)
	}
	all := q.layout().partitions
	for i := range all {
		if p := all[(q.nextPartition+i)%len(all)]; p != nil {
			p.listed = false
			q.offer(p)
		}
	}
}

// list says that c may have room.
func (q *Queue) list(c *consumer) {
	if c.listed || c.stopped {
		return
	}
	c.listed = true
	c.audience.ready.push(c)
}

func (a *audience) unlistFirst() *consumer {
	c := a.ready.pop()
	c.listed = false
	return c
}

// paused reports whether nothing may be sent for now.
func (q *Queue) paused() bool {
	s := q.Settings
	// The order of these types holds only once every message is stored in its new lane.
	reordering := s.reorders() && (len(q.layouts) > 1 || !q.stored(q.relaid))
	// What a former max_redeliveries withheld must not be overtaken.
	overtaking := !s.atMostOnce() && len(q.withheld)+len(q.releasing) > 0
	return !s.Outgoing || q.reshapeBy != 0 || reordering || overtaking || q.replay.prepares() || q.frozen() || !q.stored(q.follower.thawed)
}

func (q *Queue) dispatch() {
	switch {
	case q.paused():
	case q.Settings.shared():
		q.dispatchInTurn()
	default:
		q.dispatchToOwners()
	}
}

// dispatchToOwners gives each consumer what its partitions have, a stride
// from each in turn. Such a queue has one audience.
func (q *Queue) dispatchToOwners() {
	const stride = 64
	for len(q.audiences) > 0 && q.audiences[0].ready.len() > 0 && !q.env.Tired() {
		c := q.audiences[0].unlistFirst()
		if c.work.len() == 0 || !q.hasRoom(c) {
			continue
		}
		p := c.work.pop()
		p.listed = false
		if p.open > 0 && p.holder != c {
			q.list(c)
			continue // the end of the handoff offers it again
		}
		sent := true
		for n := 0; n < stride && sent && q.hasRoom(c) && !q.env.Tired(); n++ {
			if sent = q.sendNext(c, p); sent {
				q.nextPartition = p.index + 1
			}
		}
		switch {
		case c.draining && !p.listed && p.owner == c: // p must be first when c has drained
			p.listed = true
			c.work.pushFirst(p)
		case sent || q.env.Tired():
			q.offer(p)
		}
		q.list(c)
	}
}

// dispatchInTurn gives each message to the consumer with room that has waited longest.
func (q *Queue) dispatchInTurn() {
	p := q.layout().partition(0)
	for _, a := range q.audiences {
		a.dry = false
	}
	for !q.env.Tired() {
		var turn *audience
		for _, a := range q.audiences {
			if !a.dry && a.ready.len() > 0 && (turn == nil || a.ready.first().served < turn.ready.first().served) {
				turn = a
			}
		}
		if turn == nil {
			return
		}
		c := turn.ready.first()
		switch {
		case !q.hasRoom(c):
			turn.unlistFirst()
		case q.sendNext(c, p):
			q.list(turn.unlistFirst())
		case !c.draining && !c.stopped:
			turn.dry = !q.hasRequeued(p, turn)
		}
	}
}

// hasRequeued reports whether looking at one lane has freed a key in another.
func (q *Queue) hasRequeued(p *partition, a *audience) bool {
	return !p.waiting && slices.ContainsFunc(q.lanesOf(p), func(t *track) bool {
		c := t.cursorOf(a)
		return len(c.starved) > 0 || c.again != nil && c.again.Len() > 0
	})
}

// sendNext sends c, which has room, the next message of p, if there is one for it.
func (q *Queue) sendNext(c *consumer, p *partition) bool {
	c.draining = false
	next, ok := q.next(c.audience, p)
	if !ok {
		return false
	}
	q.env.Spend()
	t, e := next.track, next.entry
	history := q.historyOf(e)
	if q.Settings.keyed() && c.Filter != nil && !c.Filter.Match(e.Message.Topic) {
		q.evict(c, q.narrowError(c.Filter, "the topic "+strconv.Quote(e.Message.Topic)), false)
		return false
	}
	if history.suspect() && len(c.open) > 0 {
		c.draining = true
		return false
	}
	next.pass()

	key := q.Settings.key.of(e.Message)
	f := flight{entry: e, track: t, hold: q.blockIf(q.serial(c, history), key), timeout: q.ackTimeout(c)}
	q.leaveLine(t, e, next.at)
	history.deliveries++
	f.attempt = uint32(history.deliveries)
	q.takeOff(c, &f, history)
	q.tally.Delivered++
	if f.attempt > 1 {
		q.totals.Redelivered++
		q.tally.Redelivered++
		c.redelivered++
	}

	if q.traces(e.Message) {
		q.traceFlight(c, f, Event{Step: Sent})
	}
	d := Delivery{
		Message: e.Message, Receipt: Receipt{q.ID, c.id, e.Seq, f.attempt},
		Key: key, Tag: e.Tag, ExpiresAt: e.Expires, Log: t.log.ID, Partition: int32(q.shownPartition(p)), Ordinal: e.Ordinal,
	}
	c.out = append(c.out, d)
	q.expectAnswer(c)
	if c.sink == nil && len(c.out) == c.pulls[0].Max {
		q.answerPull(c, 0)
	}
	if c.alone && q.Settings.shared() {
		q.offerAll() // others may have been draining for it
	}
	return true
}

// serial reports whether a message with that past blocks its key while c has it.
func (q *Queue) serial(c *consumer, history past) bool {
	return q.Settings.keyed() && (q.Settings.Access == Grouped || c.Serial || history.failures > 0)
}

// takeOff opens a message at c, and [Queue.land] ends that. history counts this delivery.
func (q *Queue) takeOff(c *consumer, f *flight, history past) {
	e := f.entry
	e.Open()
	q.record(f.track, e, history)
	if f.timeout > 0 {
		f.deadline = cmp.Or(f.deadline, q.env.Now+f.timeout)
		q.setDeadline(c, f.deadline)
	}
	q.served++
	f.number, f.sent = q.served, q.env.Now
	c.open[e.Seq], c.served = *f, q.served
	c.alone = history.suspect() && len(c.open) == 1
	q.countHeld(c, int64(e.Size))
	q.countOpen(f.track, 1, e)
	q.flights++
	if p := f.track.partition; !f.stray {
		p.open++
		p.holder = c
	}
	q.touch()
}

func (q *Queue) shownPartition(p *partition) int {
	if q.layout().count == 0 {
		return -1
	}
	return p.index
}

func (q *Queue) expectAnswer(c *consumer) {
	if !c.answering {
		c.answering, q.answering = true, append(q.answering, c)
	}
}

// answer hands over what was dispatched. With more, the queue has not yet
// looked everywhere, so it is too early to say that there is nothing.
func (q *Queue) answer(more bool) {
	waiting := q.answering
	q.answering = nil
	for _, c := range waiting {
		c.answering = false
		switch {
		case c.sink == nil:
			q.answerPulls(c, more)
		case len(c.out) == 0:
		case q.Settings.atMostOnce():
			out := c.out
			c.out = nil
			q.withhold(c, out, func(bound bool) {
				if bound {
					c.sink.Deliver(out)
				}
			})
		default:
			c.handed = c.served
			c.sink.Deliver(c.out)
			clear(c.out)
			c.out = c.out[:0]
		}
	}
	if q.answering == nil {
		clear(waiting)
		q.answering = waiting[:0]
	}
}

// withhold puts off a delivery until the spool knows of it, so that not even
// a crash can cause a second one. By then c may no longer be bound.
func (q *Queue) withhold(c *consumer, out []Delivery, deliver func(bound bool)) {
	served := c.served
	q.withheld = append(q.withheld, func() {
		c.handed = served
		for _, d := range out {
			q.restartTimeout(c, d.Receipt.Seq)
		}
		deliver(q.byID[c.id] == c)
	})
	q.touch()
}
