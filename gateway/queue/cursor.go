package queue

import (
	"math"

	"github.com/tidwall/btree"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

// cursor is an audience's progress through a lane. It looks at each entry
// once; one that was not sent then, or came back, must be requeued.
type cursor struct {
	passed position
	// again holds requeued positions, which go before anything new.
	again *btree.BTreeG[position]
	// starved are lines that must be refilled before they can go on.
	starved []*line
	// floor, in a run, has a rank no higher than that of the next message to send.
	floor position
}

func (t *track) cursorOf(a *audience) *cursor {
	if !a.selective {
		return &t.cursor
	}
	if t.cursors[a] == nil {
		if t.cursors == nil {
			t.cursors = map[*audience]*cursor{}
		}
		t.cursors[a] = &cursor{}
	}
	return t.cursors[a]
}

// requeue has every cursor look at the entry at at, if it is still there.
func (q *Queue) requeue(t *track, at position) {
	limit := q.env.MaxParked / (len(q.layout().partitions) + len(t.cursors))
	for _, c := range t.cursors {
		t.requeue(c, at, limit)
	}
	if t.order == nil {
		limit = math.MaxInt // it gets back only what was open, resting or first in line
	}
	t.requeue(&t.cursor, at, limit)
	q.offer(t.partition)
}

// requeue remembers up to limit positions. Past that, the cursor goes back to the first.
func (t *track) requeue(c *cursor, at position, limit int) {
	if c.passed.before(at) {
		return
	}
	if c.again == nil {
		c.again = btree.NewBTreeGOptions(position.before, btree.Options{NoLocks: true})
	}
	if _, known := c.again.Set(at); known {
		return
	}
	t.rewind(c)
	if c.again.Len() > limit {
		first, _ := c.again.Min()
		c.passed, c.again = first.previous(), nil
	}
}

// candidate is an entry that may be sent now. It stays first in line until it is passed.
type candidate struct {
	track  *track
	cursor *cursor
	entry  *store.Entry
	// from is where the cursor stood.
	at, from position
	requeued bool
}

func (c *candidate) pass() {
	switch {
	case c.cursor.passed != c.from: // it went back meanwhile
	case c.requeued:
		c.cursor.again.Delete(c.at)
	default:
		c.cursor.passed = c.at
	}
}

// next finds what an audience should be sent from a partition. It gives up
// early when the queue is tired.
func (q *Queue) next(a *audience, p *partition) (candidate, bool) {
	lanes := q.lanesOf(p)
	p.waiting = false
	if q.runs > 0 {
		if others, runs := runsOf(lanes); len(runs) > 0 {
			return q.nextMerged(a, p, others, runs)
		}
	}
	for _, t := range lanes {
		if c, end := q.nextIn(a, t, exhaustedRank); end != ranDry {
			return c, end == found
		}
	}
	return candidate{}, false
}

// search is how a look through a lane ended.
type search uint8

const (
	found search = iota
	ranDry
	gaveUp
)

// nextIn looks no further than a rank. It costs effort only for what it passes
// over, so that looking again at a candidate is free.
func (q *Queue) nextIn(a *audience, t *track, below string) (c candidate, end search) {
	c.track, c.cursor = t, t.cursorOf(a)
	for {
		switch {
		case len(c.cursor.starved) > 0:
			q.refill(t)
		case !q.peek(&c) || c.at.rank >= below:
			return c, ranDry
		case c.entry != nil && q.sendable(a, &c):
			return c, found
		default:
			q.env.Spend()
			c.pass()
		}
		if q.env.Tired() {
			return c, gaveUp
		}
	}
}

// peek fills in the next position for c's cursor to look at. The entry is nil
// if it is gone or, on a sorted lane, not yet stored.
func (q *Queue) peek(c *candidate) bool {
	c.from = c.cursor.passed
	if again := c.cursor.again; again != nil {
		if at, ok := again.Min(); ok {
			if c.track.log.Want(at.seq) {
				q.readAhead(c.track, again.Scan)
			}
			c.entry, c.at, c.requeued = c.track.log.Get(at.seq), at, true
			return true
		}
	}
	if len(q.resting) >= q.env.MaxResting {
		return false
	}
	c.requeued = false
	c.entry, c.at = q.after(c.track, c.cursor.passed)
	if c.entry == nil {
		return false
	}
	if !q.stored(c.at.seq) {
		c.entry = nil
		return c.track.order != nil
	}
	return true
}

// sendable reports whether c may go to the audience. If not, it has been
// removed, or whatever holds it up will requeue it, or it is not for them.
func (q *Queue) sendable(a *audience, c *candidate) bool {
	t, e := c.track, c.entry
	switch {
	case !q.idle(e):
	case q.expired(e):
		q.expire(t, e)
	case q.Settings.atMostOnce() && q.historyOf(e).deliveries > 0:
		q.kill(t, e, message.Exhausted)
	case a.selective && !a.takes(e):
	default:
		return len(q.holds) == 0 || q.mayPass(t, e, c.at)
	}
	return false
}

// idle reports whether e is neither open nor resting.
func (q *Queue) idle(e *store.Entry) bool {
	n := q.noteOf(e)
	return !e.IsOpen() && (n == nil || n.due == 0)
}
