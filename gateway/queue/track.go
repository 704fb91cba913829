package queue

import (
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

// role is what a track's messages wait for. The values are stored.
type role uint8

const (
	// lane: a consumer. There is one for each partition and priority.
	lane role = iota
	// embargo: the queue's delivery_delay, in order.
	embargo
	// delayed: their own delay.
	delayed
	// limbo: the move to the dead message queue.
	limbo
	// acked: a replay. The history is not among the queue's tracks.
	acked
)

// track is a log with a role.
type track struct {
	log  *store.Log
	role role

	partition *partition
	priority  int
	// order is set on a sorted queue's lanes, and holds each entry's rank.
	order *store.Index
	// cursor serves the consumers that take any message, and cursors the others.
	cursor  cursor
	cursors map[*audience]*cursor
	// ringFrom is a position below which every entry is open, or 0 outside the ring.
	ringFrom uint64

	appended bool
	// arriving and landing are what the next and the running commit add to a sorted lane.
	arriving, landing []position
}

// position is a place in a lane's order of delivery. The zero one precedes all.
type position struct {
	rank string
	seq  uint64
}

func (p position) compare(other position) int {
	if p.rank != other.rank {
		return cmp.Compare(p.rank, other.rank)
	}
	return cmp.Compare(p.seq, other.seq)
}

func (p position) before(other position) bool { return p.compare(other) < 0 }

// previous returns a position with nothing between it and p. A rank ends in its stamp.
func (p position) previous() position {
	p.seq--
	if p.rank != "" {
		p.rank = p.rank[:len(p.rank)-8] + noteKey(p.seq)
	}
	return p
}

func (q *Queue) positionOf(t *track, e *store.Entry) position {
	if t.order == nil {
		return position{seq: e.Seq}
	}
	return position{q.rankOf(e), e.Seq}
}

func (q *Queue) rankOf(e *store.Entry) string {
	return sortRank(q.Settings.sortKey.of(e.Message), e.Arrived(), e.Seq)
}

func rankSeq(rank string) uint64 { return binary.BigEndian.Uint64([]byte(rank[len(rank)-8:])) }

// after returns the entry that follows at in the order of delivery, or nil.
func (q *Queue) after(t *track, at position) (*store.Entry, position) {
	if t.order == nil {
		if e := t.log.Seek(at.seq + 1); e != nil {
			return e, position{seq: e.Seq}
		}
		return nil, at
	}
	for {
		rank, ok := t.order.After(at.rank)
		if !ok {
			return nil, at
		}
		at = position{rank, rankSeq(rank)}
		if t.log.Want(at.seq) {
			q.readAhead(t, func(yield func(position) bool) {
				next, ok := t.order.After(rank)
				for ok && yield(position{next, rankSeq(next)}) {
					next, ok = t.order.After(next)
				}
			})
		}
		if e := t.log.Get(at.seq); e != nil {
			return e, at
		}
	}
}

// readAhead fetches, in one go, the first of some entries that lie scattered over t.
func (q *Queue) readAhead(t *track, coming iter.Seq[position]) {
	left := min(256, q.env.Limits.IndexPage)
	coming(func(at position) bool {
		t.log.Want(at.seq)
		left--
		return left > 0
	})
	q.env.Fetch()
}

// newTrack makes a track; l and p place a lane, and are nil for other roles.
func (q *Queue) newTrack(r role, l *layout, p *partition, priority int) *track {
	label := []byte{byte(r)}
	if r == lane {
		label = message.AppendNumbers(label, int(l.id), l.count, p.index, priority)
	}
	return q.addTrack(&track{log: q.store.NewLog(q.nextID(), label), role: r, partition: p, priority: priority})
}

func (q *Queue) restoreTrack(log *store.Log, tailFrom uint64) {
	t := &track{log: log}
	store.Decode(log.Label, func(f *message.Fields) {
		t.role = role(f.Uint())
		if t.role == lane {
			t.partition = q.restoreLayout(uint32(f.Uint()), int(f.Int())).partition(int(f.Int()))
			t.priority = int(f.Int())
		}
	})
	if t.role == acked {
		q.history = t
		q.env.Follow(log.Last())
		q.countHistory()
		return
	}
	q.addTrack(t)
	q.account(log.Count(), log.Bytes())
	if t.replays() {
		q.countCopies(log.Count(), log.Bytes())
	}
	if t.order != nil && tailFrom != 0 {
		q.restoreTail(t, tailFrom)
	} else if t.isRun() && log.Count() == 0 {
		q.emptyRuns = append(q.emptyRuns, t)
	}
	q.dying = q.dying || t.role == limbo && log.Count() > 0
}

func (q *Queue) addTrack(t *track) *track {
	if q.tracks == nil {
		q.tracks = map[uint32]*track{}
	}
	q.tracks[t.log.ID] = t
	if t.role != lane {
		q.side = append(q.side, t)
		return t
	}
	p := t.partition
	p.lanes = append(p.lanes, t)
	slices.SortStableFunc(p.lanes, func(a, b *track) int { return b.priority - a.priority })
	if t.isRun() {
		t.log.Merged, p.orderedFor = true, nil
		q.runs++
		return t
	}
	if t.replays() {
		return t
	}
	if q.Settings.Type == Sorted {
		t.order = q.store.Index("order:"+strconv.Itoa(int(t.log.ID)), t.log.Count() == 0)
	}
	t.log.Scattered = q.Settings.Type == Sorted || q.Settings.Type == LastValue
	return t
}

func (q *Queue) dropTrack(t *track) {
	delete(q.tracks, t.log.ID)
	q.ring = nil
	t.log.Drop()
	if t.order != nil {
		t.order.Drop()
	}
	if t.isRun() {
		q.runs--
	}
	same := func(other *track) bool { return other == t }
	q.side = slices.DeleteFunc(q.side, same)
	if t.role == lane {
		t.partition.lanes = slices.DeleteFunc(t.partition.lanes, same)
	}
	q.touch()
}

// findSide returns the track with a role other than lane, or nil.
func (q *Queue) findSide(r role) *track {
	for _, t := range q.side {
		if t.role == r {
			return t
		}
	}
	return nil
}

func (q *Queue) sideCount(r role) int64 {
	if t := q.findSide(r); t != nil {
		return t.log.Count()
	}
	return 0
}

func (q *Queue) sideTrack(r role) *track {
	if t := q.findSide(r); t != nil {
		return t
	}
	return q.newTrack(r, nil, nil, 0)
}

// put appends e, which is new or comes from another track, to t at the stamp
// seq, and returns its position. With take, it is the only way in and out of a
// track; neither one counts the message.
func (q *Queue) put(t *track, e store.Entry, seq uint64) position {
	if e.Seq != 0 {
		e.Waited += int64(seq - e.Seq)
	}
	e.Seq, q.newest = seq, seq
	if seq != e.Message.ID.Stamp {
		q.restamped, q.drift = seq, max(q.drift, seq-e.Message.ID.Stamp)
	}
	at := q.positionOf(t, &e)
	if t.replays() {
		q.countCopies(1, int64(e.Size))
		q.copies.newest = seq
	} else if t.role == lane && q.Settings.Type == LastValue {
		q.replaceValue(t, &e)
	}
	t.log.Append(e)
	if t.order != nil {
		q.rank(t, &e, at)
		t.arriving = append(t.arriving, at)
	}
	if !t.appended {
		t.appended = true
		q.appended = append(q.appended, t)
	}
	q.mayDrop(t, seq)
	q.touch()
	return at
}

// take removes e from t and from everything that refers to it there.
func (q *Queue) take(t *track, e *store.Entry) { q.takeAt(t, e, q.positionOf(t, e)) }

func (q *Queue) takeAt(t *track, e *store.Entry, at position) {
	if e.IsOpen() {
		q.countOpen(t, -1, e)
	}
	e.Remove()
	q.touch()
	if t.role != lane {
		return
	}
	if t.replays() {
		q.countCopies(-1, -int64(e.Size))
	} else if q.Settings.Type == LastValue && !e.Replaced() {
		q.values().Delete(q.valueKey(e.Message))
	}
	if t.order != nil {
		q.unrank(t, e, at)
	} else if t.isRun() && t.log.Count() == 0 {
		q.emptyRuns = append(q.emptyRuns, t)
	}
	q.leaveLine(t, e, at)
	if n := q.noteOf(e); n != nil {
		q.dropNote(n)
	}
}

// countOpen counts an entry of t as opened, or with a sign of -1 as closed.
func (q *Queue) countOpen(t *track, sign int64, e *store.Entry) {
	q.open += sign
	q.openBytes += sign * int64(e.Size)
	if t.replays() {
		q.copies.open += sign
		q.copies.openBytes += sign * int64(e.Size)
	}
}

// remove ends a message's stay in the queue.
func (q *Queue) remove(t *track, e *store.Entry, cause Cause) {
	q.take(t, e)
	q.account(-1, -int64(e.Size))
	q.noteRemoval(t, e, cause)
}
