package queue

import (
	"crypto/sha256"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

const lastValuesName = "values"

// values maps each last-value key to the location of its newest message.
func (q *Queue) values() *store.Table {
	if q.lastValues == nil {
		q.lastValues = q.store.Table(lastValuesName, true)
	}
	return q.lastValues
}

func (q *Queue) valueKey(m *message.Message) string {
	key := q.Settings.lastValueKey.of(m)
	if len(key) < sha256.Size {
		return strings.Clone(key)
	}
	sum := sha256.Sum256([]byte(key))
	return string(sum[:])
}

func (q *Queue) locateValue(key string) (t *track, seq uint64) {
	if record := q.values().Get(key); record != nil {
		store.Decode(record, func(f *message.Fields) { t, seq = q.tracks[uint32(f.Uint())], f.Uint() })
	}
	return t, seq
}

func (q *Queue) currentValue(key string) (*track, *store.Entry) {
	t, seq := q.locateValue(key)
	if t == nil {
		return nil, nil
	}
	return t, t.log.Get(seq)
}

// outdated reports whether a newer value arrived while e was delayed.
func (q *Queue) outdated(e *store.Entry) bool {
	if q.Settings.Type != LastValue {
		return false
	}
	_, current := q.currentValue(q.valueKey(e.Message))
	return current != nil && current.Arrived() > e.Arrived()
}

// replaceValue makes e, about to enter t, the newest of its key. An older
// value that is open stays until it is settled, but is not sent again.
func (q *Queue) replaceValue(t *track, e *store.Entry) {
	key := q.valueKey(e.Message)
	if holder, old := q.currentValue(key); old != nil {
		old.Replace()
		switch {
		case !old.IsOpen():
			q.remove(holder, old, replaced)
		case q.noteOf(old) == nil: // by which a restart finds it
			history := q.historyOf(old)
			q.saveNote(q.newNote(holder, q.positionOf(holder, old), old.Message), history)
		}
	}
	q.values().Put(key, message.AppendNumbers(make([]byte, 0, 12), uint64(t.log.ID), e.Seq))
}

// removeReplaced removes, after a restart, the older values that were open and are no longer.
func (q *Queue) removeReplaced() {
	if q.Settings.Type != LastValue {
		return
	}
	for _, seq := range slices.Sorted(maps.Keys(q.notes)) {
		t := q.notes[seq].track
		if e := t.log.Get(seq); e.Replaced() && !e.IsOpen() {
			q.remove(t, e, replaced)
		}
		q.env.Trim()
	}
}

// LooksUp reports whether admitting a would read stored records.
func (q *Queue) LooksUp(a *Arrival) bool {
	return a.Dedup != "" && len(q.dedup) > 0 || q.Settings.Type == LastValue
}

// WantRecords lets many arrivals share the reads that admitting each would
// make. A fetch follows, then [Queue.WantEntries] and another fetch.
func (q *Queue) WantRecords(a *Arrival) {
	if a.Dedup != "" {
		for _, d := range q.dedup {
			d.table.Want(a.Dedup)
		}
	}
	if q.Settings.Type == LastValue {
		q.values().Want(q.valueKey(a.Message))
	}
}

// WantEntries follows [Queue.WantRecords].
func (q *Queue) WantEntries(a *Arrival) {
	if q.Settings.Type != LastValue {
		return
	}
	if t, seq := q.locateValue(q.valueKey(a.Message)); t != nil {
		t.log.Want(seq)
	}
}
