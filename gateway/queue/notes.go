package queue

import (
	"container/heap"
	"encoding/binary"
	"strings"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

const notesName = "notes"

// past is what has happened to a message in this queue.
type past struct {
	deliveries, failures int
	// losses counts the lost consumers that had it open.
	losses int
	// due is when a resting message may be sent again, and 0 on any other.
	due       int64
	lastError string
}

// suspect reports whether the message may be what its consumers die of.
func (p past) suspect() bool { return p.losses >= 2 }

// note holds the past of a message that came back from a consumer. Notes are
// all in memory; [Node.MaxResting] and the consumers' windows bound them.
type note struct {
	past
	track *track
	at    position
	key   string
	// While it rests, it has a slot in the heap and may block its key's hold.
	slot int
	hold *hold
}

func (q *Queue) noteOf(e *store.Entry) *note {
	if len(q.notes) == 0 {
		return nil
	}
	return q.notes[e.Seq]
}

func (q *Queue) historyOf(e *store.Entry) past {
	if n := q.noteOf(e); n != nil {
		return n.past
	}
	if e.Sent() {
		return past{deliveries: 1}
	}
	return past{}
}

func (q *Queue) newNote(t *track, at position, m *message.Message) *note {
	if q.notes == nil {
		q.notes = map[uint64]*note{}
	}
	if q.notesTable == nil {
		q.notesTable = q.store.Table(notesName, true)
	}
	n := &note{track: t, at: at, key: strings.Clone(q.Settings.key.of(m))}
	q.notes[at.seq] = n
	return n
}

// record makes history the past of e.
func (q *Queue) record(t *track, e *store.Entry, history past) {
	n := q.noteOf(e)
	if n == nil {
		if history == q.historyOf(e) {
			return
		}
		n = q.newNote(t, q.positionOf(t, e), e.Message)
	}
	q.saveNote(n, history)
}

func (q *Queue) saveNote(n *note, history past) {
	q.setPast(n, history)
	record := message.AppendNumbers(nil, int64(n.track.log.ID), int64(n.deliveries), int64(n.failures), int64(n.losses), n.due)
	record = message.AppendText(message.AppendText(message.AppendText(record, n.at.rank), n.key), n.lastError)
	q.notesTable.Put(noteKey(n.at.seq), record)
	q.touch()
}

// setPast also starts or ends the note's rest.
func (q *Queue) setPast(n *note, history past) {
	if n.due != 0 {
		if len(q.resting) == q.env.MaxResting {
			q.offerAll()
		}
		heap.Remove(&q.resting, n.slot)
		q.unblock(n.hold)
	}
	q.alerts.countFailing(n.failures, history.failures)
	n.past, n.hold = history, nil
	if n.due != 0 {
		heap.Push(&q.resting, n)
		n.hold = q.blockIf(q.Settings.keyed(), n.key)
	}
}

func noteKey(seq uint64) string {
	return string(binary.BigEndian.AppendUint64(make([]byte, 0, 8), seq))
}

func (q *Queue) dropNote(n *note) {
	if n.suspect() {
		q.offerAll() // consumers may have been draining for it
	}
	q.setPast(n, past{})
	delete(q.notes, n.at.seq)
	q.notesTable.Delete(noteKey(n.at.seq))
}

func (q *Queue) dropNotes() {
	for _, n := range q.notes {
		q.setPast(n, past{})
	}
	q.notes = nil
	if q.notesTable != nil {
		q.notesTable.Drop()
	}
}

func (q *Queue) restoreNotes() {
	q.notes, q.notesTable = map[uint64]*note{}, q.store.Table(notesName, false)
	q.notesTable.Each(func(key string, record []byte) {
		store.Decode(record, func(f *message.Fields) {
			n := &note{track: q.tracks[uint32(f.Uint())]}
			history := past{deliveries: int(f.Int()), failures: int(f.Int()), losses: int(f.Int()), due: f.Int()}
			n.at = position{f.Text(), binary.BigEndian.Uint64([]byte(key))}
			n.key, history.lastError = f.Text(), f.Text()
			q.notes[n.at.seq] = n
			q.setPast(n, history)
		})
	})
}

// endRests lets the messages whose redelivery delay is over be sent again.
// The spool keeps the old time, which after a restart has passed just the same.
func (q *Queue) endRests() {
	for len(q.resting) > 0 && q.resting[0].due <= q.env.Now {
		n := q.resting[0]
		history := n.past
		history.due = 0
		q.setPast(n, history)
		q.requeue(n.track, n.at)
	}
}

// restHeap orders resting notes by when they are due.
type restHeap []*note

func (h restHeap) Len() int           { return len(h) }
func (h restHeap) Less(i, j int) bool { return h[i].due < h[j].due }

func (h restHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i, j
}

func (h *restHeap) Push(x any) {
	n := x.(*note)
	n.slot, *h = len(*h), append(*h, n)
}

func (h *restHeap) Pop() any {
	last := len(*h) - 1
	n := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return n
}
