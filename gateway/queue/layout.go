package queue

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/partitions"
)

// layout is one division of a queue into partitions.
//
// When the count changes, the former layout's lanes stop delivering and are
// emptied, each in its order, into the new one. Until a lane is empty its
// keys' new messages go in behind the old, so no key loses its order.
type layout struct {
	id uint32
	// count is 0 for a queue without partitions, which has one all the same.
	count      int
	partitions []*partition
	// turn is the partition to empty next.
	turn int
}

type partition struct {
	index int
	// lanes has the highest priority first.
	lanes []*track
	// owner gets its messages, but only once none is open at another holder.
	owner, holder *consumer
	open          int64
	handoffAt     int64
	// listed says that it is in its owner's work.
	listed bool
	merge
}

func newLayout(id uint32, count int) *layout {
	return &layout{id: id, count: count, partitions: make([]*partition, max(count, 1))}
}

func (l *layout) partition(index int) *partition {
	if l.partitions[index] == nil {
		l.partitions[index] = &partition{index: index}
	}
	return l.partitions[index]
}

func (q *Queue) layout() *layout { return q.layouts[len(q.layouts)-1] }

func (q *Queue) restoreLayout(id uint32, count int) *layout {
	i, found := slices.BinarySearchFunc(q.layouts, id, func(l *layout, id uint32) int { return cmp.Compare(l.id, id) })
	if !found {
		q.layouts = slices.Insert(q.layouts, i, newLayout(id, count))
	}
	return q.layouts[i]
}

// laneFor returns the lane that m must enter, among the layouts from first on.
func (q *Queue) laneFor(m *message.Message, first int) *track {
	priority := 0
	if q.Settings.Type == Priority {
		priority = m.Priority()
	}
	return q.laneAt(m, priority, first)
}

func (q *Queue) laneAt(m *message.Message, priority, first int) *track {
	for i := first; ; i++ {
		l, index, current := q.layouts[i], 0, i == len(q.layouts)-1
		if l.count > 1 {
			index = partitions.Of(q.Settings.key.of(m), l.count)
		}
		p := l.partition(index)
		for _, t := range p.lanes {
			if t.priority == priority && (current || t.log.Count() > 0) {
				return t
			}
		}
		if current {
			return q.newTrack(lane, l, p, priority)
		}
	}
}

// advance moves an entry that is not open into its lane among the layouts
// from first on, with its history.
func (q *Queue) advance(from *track, e *store.Entry, first int) {
	q.env.Spend()
	if from.role != lane && q.outdated(e) {
		q.remove(from, e, replaced)
		return
	}
	moved, history := *e, q.historyOf(e)
	q.take(from, e)
	moved.Due = 0
	var to *track
	if from.replays() {
		to = q.laneAt(moved.Message, replayPriority, first)
	} else {
		to = q.laneFor(moved.Message, first)
	}
	at := q.put(to, moved, q.env.Stamp())
	if history != (past{}) {
		q.saveNote(q.newNote(to, at, moved.Message), history)
	}
}

// awaitOpen pauses deliveries until nothing is open, and then reshapes.
func (q *Queue) awaitOpen() {
	q.reshapeBy = q.env.Now + int64(q.Settings.HandoffTimeout)
	q.choresAt = store.Sooner(q.choresAt, q.reshapeBy)
}

// reshape puts a new access or partition count to work. Nothing may be open.
func (q *Queue) reshape() {
	q.reshapeBy, q.pinned = 0, false
	for _, p := range q.layout().partitions {
		if p != nil {
			p.owner, p.handoffAt, p.merge = nil, 0, merge{}
		}
	}
	if count := q.Settings.Partitions; max(count, 1) != max(q.layout().count, 1) {
		q.layouts = append(q.layouts, newLayout(q.nextID(), count))
		q.touch()
	}
	q.layout().count = q.Settings.Partitions
	for _, t := range q.tracks {
		t.cursor, t.cursors = cursor{}, nil
	}
	q.holds = nil
	for _, n := range q.resting {
		n.hold = q.blockIf(q.Settings.keyed(), n.key)
	}
	q.shareOut()
}

// emptyFormerLanes takes turns, so that every partition soon has work again.
func (q *Queue) emptyFormerLanes() {
	const stride = 256
	for len(q.layouts) > 1 && !q.pinned && !q.env.Tired() {
		l := q.layouts[0]
		p := l.nextWithLanes()
		if p == nil {
			q.layouts = q.layouts[1:]
			q.offerAll()
			continue
		}
		t := p.lanes[0]
		for n := 0; n < stride && t.log.Count() > 0; n++ {
			q.advance(t, t.log.Seek(t.log.First()), 1)
			q.relaid = q.newest
		}
		if t.log.Count() == 0 {
			q.dropTrack(t)
		}
	}
}

func (l *layout) nextWithLanes() *partition {
	for range l.partitions {
		l.turn = (l.turn + 1) % len(l.partitions)
		if p := l.partitions[l.turn]; p != nil && len(p.lanes) > 0 {
			return p
		}
	}
	return nil
}
