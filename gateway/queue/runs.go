package queue

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/queue/store"
)

// A sorted lane is stored by arrival and read by its index, so in a deep one
// each message costs two writes to the index and a read of its own. That is
// too slow only for messages that come fast, and those are dealt with in bulk.
//
// The latest arrivals, the tail, are indexed in memory alone; a start reads
// them again. Most leave before anything more is done. A tail that grows old
// is written to the index. One that grows large first is rewritten in sorted
// order as a run: a lane of its own, which is read from front to back like
// that of a plain queue. Deliveries merge the runs and the indexed lane.

const (
	// runPriority is that of the lanes that are runs.
	runPriority = -1
	// tailAge is how long a tail may gather, and so how far a run departs from the order of arrival.
	tailAge = int64(2 * time.Second)
	// maxRuns keeps a block of every run within the cache.
	maxRuns = 1024
	// exhaustedRank is above every rank.
	exhaustedRank = "\xff"
)

// tail is the entries of a queue's sorted lanes that the spool's indexes lack.
type tail struct {
	// from is no higher than their positions, and 0 if there are none.
	from        uint64
	count, cost int
}

// merge is a partition's progress through its runs.
type merge struct {
	// orderedFor, unless nil, is the audience by whose floors the runs are in order.
	orderedFor *audience
	// stalled: the limit on resting messages made some look exhausted.
	// waiting: the next message lies in a run that is not yet stored.
	stalled, waiting bool
}

func (t *track) isRun() bool { return t.priority == runPriority }

// rank adds an entry of a sorted lane to its order.
func (q *Queue) rank(t *track, e *store.Entry, at position) {
	t.order.Hold(at.rank)
	if q.tail.from == 0 {
		q.tail.from = e.Seq
	}
	q.tail.count++
	q.tail.cost += e.Cost()
}

func (q *Queue) unrank(t *track, e *store.Entry, at position) {
	if held := t.order.Remove(at.rank); !held {
		return
	}
	q.tail.count--
	q.tail.cost -= e.Cost()
	if q.tail.count == 0 {
		q.tail = tail{}
	}
}

// restoreTail finds a lane's part of a tail that began at from.
func (q *Queue) restoreTail(t *track, from uint64) {
	q.tail.from = from
	for e := t.log.Seek(from); e != nil; e = t.log.Seek(e.Seq + 1) {
		q.rank(t, e, q.positionOf(t, e))
	}
}

func (q *Queue) tailEnds() int64 {
	if q.tail.from == 0 {
		return 0
	}
	return int64(q.tail.from) + tailAge
}

// storeTail ends a tail that is old or large.
func (q *Queue) storeTail() {
	large := q.tail.cost >= q.env.Limits.CacheBytes/4
	if q.tail.from == 0 || !large && q.env.Now < q.tailEnds() {
		return
	}
	// A ring needs the exact order of arrival, and a key that is held back costs work in every run.
	s := q.Settings
	rewrites := large && s.Overflow != OverflowRing && s.Access != Grouped && len(q.holds) == 0 &&
		!q.frozen() && !s.sealed && len(q.layouts) == 1
	const smallestPart = 32
	least := q.tail.count/smallestPart + 1
	for _, t := range q.browsed(Browse{}) {
		if t.order == nil {
			continue
		}
		if rewrites && t.order.Held() >= least && q.runs < maxRuns {
			q.makeRun(t)
		}
		t.order.WriteHeld()
	}
	q.tail = tail{}
	q.touch()
}

// makeRun moves to a new run whatever of t's tail has just come and was never sent.
func (q *Queue) makeRun(t *track) {
	var run *track
	for _, rank := range t.order.HeldKeys() {
		e := t.log.Get(rankSeq(rank))
		if e.Sent() || q.noteOf(e) != nil || q.age(e.Arrived()) > 2*time.Duration(tailAge) {
			continue
		}
		if run == nil {
			run = q.newTrack(lane, q.layout(), t.partition, runPriority)
		}
		moved := *e
		q.takeAt(t, e, position{rank, e.Seq})
		q.put(run, moved, q.env.Stamp())
		q.env.Spend()
	}
}

// runsOf splits p's lanes.
func runsOf(lanes []*track) (others, runs []*track) {
	if i := slices.IndexFunc(lanes, (*track).isRun); i >= 0 {
		return lanes[:i], lanes[i:]
	}
	return lanes, nil
}

// rewind says that a run's cursor may now come to something below its floor.
func (t *track) rewind(c *cursor) {
	if t.isRun() {
		c.floor, t.partition.orderedFor = position{}, nil
	}
}

// nextMerged is [Queue.next] for a partition with runs. lanes are its others.
func (q *Queue) nextMerged(a *audience, p *partition, lanes, runs []*track) (candidate, bool) {
	if len(lanes) > 0 && lanes[0].replays() {
		if c, end := q.nextIn(a, lanes[0], exhaustedRank); end != ranDry {
			return c, end == found
		}
		lanes = lanes[1:]
	}
	best, end := q.nextOfRuns(a, p, runs)
	if end == gaveUp {
		return best, false
	}
	if len(lanes) > 0 {
		floor := runs[0].cursorOf(a).floor.rank
		if c, end := q.nextIn(a, lanes[0], floor); end != ranDry {
			return c, end == found
		}
	}
	return best, end == found && !p.waiting
}

// nextOfRuns brings to the front the run with the lowest message for a. Each
// cursor's floor is no higher than that of its run, so only the front is read.
func (q *Queue) nextOfRuns(a *audience, p *partition, runs []*track) (candidate, search) {
	limited := len(q.resting) >= q.env.MaxResting
	if p.stalled && !limited {
		for _, t := range runs {
			t.rewind(&t.cursor)
			for _, c := range t.cursors {
				t.rewind(c)
			}
		}
	}
	p.stalled = limited
	byFloor := func(t *track, floor string) int { return strings.Compare(t.cursorOf(a).floor.rank, floor) }
	for {
		if p.orderedFor != a {
			p.orderedFor = a
			slices.SortStableFunc(runs, func(t, other *track) int { return byFloor(t, other.cursorOf(a).floor.rank) })
		}
		t := runs[0]
		cursor := t.cursorOf(a)
		if cursor.floor.rank == exhaustedRank {
			return candidate{}, ranDry
		}
		c, end, stored := candidate{}, ranDry, q.stored(t.log.Last())
		if stored {
			c, end = q.nextIn(a, t, exhaustedRank)
		} else if c.entry = t.log.Seek(0); c.entry != nil {
			end = found
		}
		switch {
		case end == gaveUp:
			return c, gaveUp
		case end == ranDry:
			cursor.floor = position{rank: exhaustedRank}
		case c.entry.Seq != cursor.floor.seq:
			cursor.floor = position{q.rankOf(c.entry), c.entry.Seq}
		}
		if p.orderedFor != a { // looking at it has freed a key
			continue
		}
		place, _ := slices.BinarySearchFunc(runs[1:], cursor.floor.rank, byFloor)
		if place == 0 && end == found {
			p.waiting = !stored
			return c, found
		}
		copy(runs, runs[1:place+1])
		runs[place] = t
		if q.env.Tired() {
			return c, gaveUp
		}
	}
}

// dropEmptyRuns is called once a run has lost its last message.
func (q *Queue) dropEmptyRuns() {
	for _, t := range q.emptyRuns {
		if q.tracks[t.log.ID] != t {
			continue
		}
		q.dropTrack(t)
		for _, h := range q.holds {
			if h.lineIn(t) != nil {
				h.lines = slices.DeleteFunc(h.lines, func(l *line) bool { return l.track == t })
				q.wake(h)
			}
		}
	}
	q.emptyRuns = nil
}
