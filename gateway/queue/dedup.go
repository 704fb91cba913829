package queue

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

// dedupTable remembers the ids that arrived during one window's length. It is
// dropped whole when the last of them lapses, so no id needs a removal of its own.
type dedupTable struct {
	table *store.Table
	id    uint32
	// It takes ids with this window until closes, and holds none past until.
	window, closes, until int64
}

func dedupName(id uint32) string { return "dedup:" + strconv.Itoa(int(id)) }

func (d *dedupTable) append(b []byte) []byte {
	return message.AppendNumbers(b, int64(d.id), d.window, d.closes, d.until)
}

func (q *Queue) readDedupTable(f *message.Fields) *dedupTable {
	d := &dedupTable{id: uint32(f.Uint()), window: f.Int(), closes: f.Int(), until: f.Int()}
	d.table = q.store.Table(dedupName(d.id), false)
	return d
}

func (q *Queue) dedupWindow(a *Arrival) int64 {
	return int64(cmp.Or(a.DedupWindow, q.Settings.DedupWindow.Std()))
}

// Original returns the id of the message that a repeats.
func (q *Queue) Original(a *Arrival) (id message.ID, found bool) {
	if q.dedupWindow(a) == 0 {
		return id, false
	}
	for _, d := range q.dedup {
		if record := d.table.Get(a.Dedup); record != nil && !found {
			store.Decode(record, func(f *message.Fields) {
				id, found = message.ID{Stamp: f.Uint(), Node: uint32(f.Uint())}, f.Int() > q.env.Now
			})
		}
	}
	return id, found
}

func (q *Queue) remember(a *Arrival) {
	window, now := q.dedupWindow(a), q.env.Now
	if window == 0 {
		return
	}
	i := slices.IndexFunc(q.dedup, func(d *dedupTable) bool { return d.window == window && now < d.closes })
	if i < 0 {
		d := &dedupTable{id: q.nextID(), window: window, closes: now + window}
		d.table = q.store.Table(dedupName(d.id), true)
		i, q.dedup = len(q.dedup), append(q.dedup, d)
	}
	d, id := q.dedup[i], a.Message.ID
	d.until = now + window
	d.table.Put(a.Dedup, message.AppendNumbers(make([]byte, 0, 24), id.Stamp, uint64(id.Node), uint64(d.until)))
}

func (q *Queue) dropOldDedup() {
	q.dedup = slices.DeleteFunc(q.dedup, func(d *dedupTable) bool {
		if d.until > q.env.Now {
			return false
		}
		d.table.Drop()
		q.touch()
		return true
	})
}
