package queue

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/queue/store"
)

// hold keeps one key's messages back while others flow. It lasts while
// something blocks the key, and then until its lines have gone out in order.
type hold struct {
	key string
	// blockers counts the key's messages that are resting, or open and to be alone.
	blockers int
	lines    []*line
}

// line is the entries of one key that a lane's cursor has passed over. It
// remembers only the first few; a scan of the lane finds the others again.
type line struct {
	hold    *hold
	track   *track
	waiting []position
	// With overflow, the key's entries above listed are not in waiting.
	overflow bool
	listed   position
	starved  bool
	// refilling and full hold during a refill.
	refilling, full bool
}

// blockIf blocks a key, and returns what to unblock, or nil.
func (q *Queue) blockIf(condition bool, key string) *hold {
	if !condition {
		return nil
	}
	h := q.holds[key]
	if h == nil {
		if q.holds == nil {
			q.holds = map[string]*hold{}
		}
		h = &hold{key: strings.Clone(key)}
		q.holds[h.key] = h
	}
	h.blockers++
	return h
}

func (q *Queue) unblock(h *hold) {
	if h != nil {
		h.blockers--
		q.wake(h)
	}
}

// wake requeues the first of each line if the key is free, and ends a hold
// that has nothing left to do.
func (q *Queue) wake(h *hold) {
	if h.blockers > 0 {
		return
	}
	h.lines = slices.DeleteFunc(h.lines, func(l *line) bool { return len(l.waiting) == 0 && !l.overflow })
	for _, l := range h.lines {
		if len(l.waiting) > 0 {
			q.requeue(l.track, l.waiting[0])
		} else if !l.starved {
			l.starved, l.track.cursor.starved = true, append(l.track.cursor.starved, l)
			l.track.rewind(&l.track.cursor)
			q.offer(l.track.partition)
		}
	}
	if len(h.lines) == 0 {
		delete(q.holds, h.key)
	}
}

func (h *hold) lineIn(t *track) *line {
	for _, l := range h.lines {
		if l.track == t {
			return l
		}
	}
	return nil
}

func (q *Queue) holdOf(e *store.Entry) *hold {
	if len(q.holds) == 0 {
		return nil
	}
	return q.holds[q.Settings.key.of(e.Message)]
}

// mayPass reports whether e's key lets it go now, and otherwise puts it in line.
func (q *Queue) mayPass(t *track, e *store.Entry, at position) bool {
	h := q.holdOf(e)
	if h == nil {
		return true
	}
	l := h.lineIn(t)
	if h.blockers == 0 && (l == nil || l.leads(at)) {
		return true
	}
	if l == nil {
		l = &line{hold: h, track: t}
		h.lines = append(h.lines, l)
	}
	l.add(at, q.lineLimit())
	return false
}

// leads reports whether nothing in the line comes before at.
func (l *line) leads(at position) bool {
	if len(l.waiting) > 0 {
		return !l.waiting[0].before(at)
	}
	return !l.overflow || !l.listed.before(at)
}

func (q *Queue) lineLimit() int { return max(2, q.env.MaxParked/len(q.holds)/(1+q.runs)) }

func (l *line) add(at position, limit int) {
	if l.overflow && l.listed.before(at) {
		return
	}
	i, found := len(l.waiting), false
	if i > 0 && !l.waiting[i-1].before(at) {
		i, found = slices.BinarySearchFunc(l.waiting, at, position.compare)
	}
	if found {
		return
	}
	l.waiting = slices.Insert(l.waiting, i, at)
	if len(l.waiting) > limit {
		l.waiting = l.waiting[:limit]
		l.overflow, l.listed = true, l.waiting[limit-1]
	}
}

// leaveLine is called for an entry that is sent or removed.
func (q *Queue) leaveLine(t *track, e *store.Entry, at position) {
	h := q.holdOf(e)
	if h == nil {
		return
	}
	if l := h.lineIn(t); l != nil {
		if i, found := slices.BinarySearchFunc(l.waiting, at, position.compare); found && i == 0 {
			l.waiting = l.waiting[1:]
		} else if found {
			l.waiting = slices.Delete(l.waiting, i, i+1)
		}
	}
	q.wake(h)
}

// refill scans on for the last starved line of t. Every overflowed line that
// the scan passes fills up too, or many keys would read the lane many times.
func (q *Queue) refill(t *track) {
	c := &t.cursor
	last := len(c.starved) - 1
	hungry := c.starved[last]
	c.starved, hungry.starved = c.starved[:last], false
	if !hungry.overflow || q.holds[hungry.hold.key] != hungry.hold {
		return
	}
	from, at, limit, ended := hungry.listed, hungry.listed, q.lineLimit(), false
	joined := []*line{hungry}
	hungry.refilling = true
	for !hungry.full && !q.env.Tired() {
		e, next := q.after(t, at)
		if e == nil || c.passed.before(next) {
			ended = true
			break
		}
		at = next
		q.env.Spend()
		h := q.holdOf(e)
		if h == nil || !q.idle(e) || !q.stored(e.Seq) {
			continue
		}
		l := h.lineIn(t)
		if l == nil || !l.overflow || l.listed.before(from) || !l.listed.before(at) {
			continue
		}
		if !l.refilling {
			l.refilling, joined = true, append(joined, l)
		}
		l.full = len(l.waiting) >= limit
		if !l.full {
			l.waiting, l.listed = append(l.waiting, at), at
		}
	}
	for _, l := range joined {
		if !l.full && l.listed.before(at) {
			l.listed = at
		}
		if !l.full && ended {
			l.overflow = false // the cursor itself will bring the rest
		}
		l.refilling, l.full = false, false
		q.wake(l.hold)
	}
}
