package queue

import (
	"slices"
	"strconv"
)

// offer says that p may have something to send.
func (q *Queue) offer(p *partition) {
	if c := p.owner; c != nil && !p.listed {
		p.listed, c.work = true, append(c.work, p)
		q.list(c)
	}
}

func (q *Queue) offerAll() {
	for _, c := range q.consumers {
		c.work, c.draining = c.work[:0], false
		q.list(c)
	}
	for _, p := range q.layout().partitions {
		if p != nil {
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
	c.audience.ready = append(c.audience.ready, c)
}

func (a *audience) unlistFirst() {
	a.ready[0].listed = false
	a.ready = a.ready[1:]
}

func (q *Queue) dispatch() {
	s := q.Settings
	// The order of these types holds only once every message is in its new lane.
	reordering := len(q.layouts) > 1 && (s.Type == Sorted || s.Type == Priority)
	switch {
	case !s.Outgoing || q.reshapeBy != 0 || reordering:
	case s.shared():
		q.dispatchInTurn()
	default:
		q.dispatchToOwners()
	}
}

// dispatchToOwners gives each consumer what its partitions have, a stride
// from each in turn. Such a queue has one audience.
func (q *Queue) dispatchToOwners() {
	const stride = 64
	for len(q.audiences) > 0 && len(q.audiences[0].ready) > 0 && !q.env.Tired() {
		a := q.audiences[0]
		c := a.ready[0]
		if a.unlistFirst(); len(c.work) == 0 || !q.hasRoom(c) {
			continue
		}
		p := c.work[0]
		c.work, p.listed = c.work[1:], false
		if p.open > 0 && p.holder != c {
			q.list(c)
			continue // the end of the handoff offers it again
		}
		sent := true
		for n := 0; n < stride && sent && q.hasRoom(c); n++ {
			sent = q.sendNext(c, p)
		}
		switch {
		case c.draining && !p.listed && p.owner == c: // p must be first when c has drained
			p.listed, c.work = true, slices.Insert(c.work, 0, p)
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
			if !a.dry && len(a.ready) > 0 && (turn == nil || a.ready[0].served < turn.ready[0].served) {
				turn = a
			}
		}
		if turn == nil {
			return
		}
		c := turn.ready[0]
		switch {
		case !q.hasRoom(c):
			turn.unlistFirst()
		case q.sendNext(c, p):
			if c.listed && turn.ready[0] == c {
				turn.unlistFirst()
				q.list(c)
			}
		case !c.draining && !c.stopped:
			turn.dry = !p.hasRequeued(turn)
		}
	}
}

// hasRequeued reports whether looking at one lane has freed a key in another.
func (p *partition) hasRequeued(a *audience) bool {
	return slices.ContainsFunc(p.lanes, func(t *track) bool {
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
	t, e := next.track, next.entry
	history := q.historyOf(e)
	if q.Settings.keyed() && c.Filter != nil && !c.Filter.Match(e.Message.Topic) {
		q.evict(c, q.narrowError(c.Filter, "the topic "+strconv.Quote(e.Message.Topic)), false)
		return false
	}
	if c.draining = history.suspect() && len(c.open) > 0; c.draining {
		return false
	}
	next.pass()

	key := q.Settings.key.of(e.Message)
	serial := q.Settings.Access == Grouped || c.Serial || history.failures > 0
	f := flight{entry: e, track: t, hold: q.blockIf(serial && q.Settings.keyed(), key), timeout: q.ackTimeout(c)}
	q.leaveLine(t, e, next.at)
	history.deliveries++
	f.attempt = uint32(history.deliveries)
	e.Open()
	if q.record(t, e, history); f.attempt > 1 {
		q.totals.Redelivered++
		c.redelivered++
	}
	if f.timeout > 0 {
		f.deadline = q.env.Now + f.timeout
		q.setDeadline(c, f.deadline)
	}
	q.served++
	c.open[e.Seq], c.served, c.alone = f, q.served, history.suspect()
	c.openBytes += int64(e.Size)
	q.openBytes += int64(e.Size)
	q.open++
	q.flights++
	p.open++
	p.holder = c
	q.touch()

	d := Delivery{
		Message: e.Message, Receipt: Receipt{q.ID, c.id, e.Seq, f.attempt},
		Key: key, Tag: e.Tag, ExpiresAt: e.Expires, Partition: int32(q.shownPartition(p)), Ordinal: e.Ordinal,
	}
	c.out = append(c.out, d)
	if q.expectAnswer(c); c.sink == nil && len(c.out) == c.pulls[0].Max {
		q.answerPull(c, 0)
	}
	if c.alone && q.Settings.shared() {
		q.offerAll() // others may have been draining for it
	}
	return true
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
		switch c.answering = false; {
		case c.sink == nil:
			q.answerPulls(c, more)
		case len(c.out) == 0:
		case q.Settings.atMostOnce():
			out := c.out
			c.out = nil
			q.withhold(func() {
				if q.byID[c.id] == c {
					c.sink.Deliver(out)
				}
			})
		default:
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
// a crash can cause a second one.
func (q *Queue) withhold(deliver func()) {
	q.withheld = append(q.withheld, deliver)
	q.touch()
}
