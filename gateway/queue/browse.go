package queue

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/partitions"
)

// maxPageBytes is the size past which a page takes no further message.
const maxPageBytes = 8 << 20

// Browse takes one bounded step through the queue's messages, and changes nothing.
func (q *Queue) Browse(b Browse) Page {
	page, from, through := Page{Newest: q.newest}, b.After+1, q.newest
	if b.Through != 0 {
		through = b.Through
	}
	if b.History {
		if q.history != nil {
			page.Newest = q.history.log.Last()
		}
		from, through = max(from, b.ID.Stamp), cmp.Or(b.Through, page.Newest)
	} else if b.ID != (message.ID{}) { // a message lies at its own stamp, unless it was moved or came from another node
		from, through = max(from, b.ID.Stamp), min(through, max(b.ID.Stamp, min(q.restamped, b.ID.Stamp+q.drift)))
	}
	var heads btree.Map[uint64, *track]
	push := func(t *track, from uint64) {
		if e := t.log.Seek(from); e != nil && e.Seq <= through {
			heads.Set(e.Seq, t)
		}
	}
	wanted := q.browsed(b)
	if len(wanted) > 1 {
		for _, t := range wanted {
			t.log.Want(max(from, t.log.First()))
		}
		q.env.Fetch()
	}
	for _, t := range wanted {
		push(t, from)
	}
	q.env.Rest()
	for bytes := 0; heads.Len() > 0; {
		if len(page.Items) == b.Limit || bytes >= maxPageBytes || q.env.Tired() {
			return page
		}
		seq, t, _ := heads.PopMin()
		e := t.log.Seek(seq)
		if (b.ID == message.ID{} || b.ID == e.Message.ID) && b.Selector.Match(e.Message) {
			page.Items = append(page.Items, q.item(t, e))
			bytes += int(e.Size)
		}
		page.Next = seq
		q.env.Spend()
		push(t, seq+1)
	}
	page.Next = 0
	return page
}

func (q *Queue) browsed(b Browse) (tracks []*track) {
	if b.History {
		if q.historyFootprint > 0 {
			tracks = append(tracks, q.history)
		}
		return tracks
	}
	for _, t := range q.tracks {
		if t.log.Count() > 0 && (!b.Dead || t.role == limbo) {
			tracks = append(tracks, t)
		}
	}
	slices.SortFunc(tracks, func(a, b *track) int { return cmp.Compare(a.log.ID, b.log.ID) })
	return tracks
}

func (q *Queue) item(t *track, e *store.Entry) Item {
	history := q.historyOf(e)
	item := Item{
		Location: Location{t.log.ID, e.Seq}, Message: e.Message, Key: q.Settings.key.of(e.Message),
		Partition: -1, State: Pending, ExpiresAt: e.Expires, Arrived: e.Arrived(),
		Deliveries: history.deliveries, Failures: history.failures, LastError: history.lastError,
	}
	if count := q.Settings.Partitions; count > 0 {
		item.Partition = partitions.Of(item.Key, count)
	}
	switch {
	case e.IsOpen():
		item.State = Dispatched
	case t.role == limbo:
		item.State = Dying
	case t.role == acked:
		item.State = Acked
	case t.role != lane || history.due != 0:
		item.State = Delayed
	}
	return item
}

// Remove removes the messages that are still at these locations, and returns how many.
func (q *Queue) Remove(locations []Location, cause Cause) (removed int) {
	for _, l := range locations {
		if t := q.tracks[l.Log]; t != nil {
			if e := t.log.Get(l.Seq); e != nil {
				q.remove(t, e, cause)
				removed++
			}
		}
	}
	return removed
}
