package queue

import (
	"iter"
	"maps"
	"math"
	"time"

	"github.com/sluice/sluice/gateway/queue/store"
)

// A queue with retention copies each message, as it is acked, to its history:
// a log in the order of the acks. It is no part of the depth, of the bytes or
// of what the node and the tenant hold, so it has no say in any admission. It
// takes only the room that those leave, and loses its oldest when that shrinks.

// historyCheck is how often a history looks at its age and its tenant's room.
const historyCheck = int64(time.Second)

// keep adds an acked entry to the history, unless it came from there.
func (q *Queue) keep(from *track, e *store.Entry) {
	if q.Settings.Retention == 0 || from.replays() {
		return
	}
	if q.history == nil {
		q.history = &track{log: q.store.NewLog(q.nextID(), []byte{byte(acked)}), role: acked}
	}
	// A replay goes by arrival, and so takes from every partition's stretch in turn.
	const manyPartitions = 256
	log, seq := q.history.log, q.env.Stamp()
	log.Scattered = q.layout().count > manyPartitions
	log.Append(store.Entry{Message: e.Message, Seq: seq, Size: e.Size, Waited: int64(seq - e.Arrived())})
	q.countHistory()
}

func (q *Queue) historySize() (messages, bytes int64) {
	if q.history == nil {
		return 0, 0
	}
	return q.history.log.Count(), q.history.log.Bytes()
}

// countHistory brings the node's and the tenant's sums up to date.
func (q *Queue) countHistory() {
	footprint := Footprint(q.historySize())
	switch {
	case footprint == 0:
		delete(q.env.keepers, q.ID)
	case q.historyFootprint == 0:
		q.env.keepers[q.ID] = struct{}{}
	}
	q.env.Here.History += footprint - q.historyFootprint
	if q.Tenant != nil {
		q.Tenant.Here.History += footprint - q.historyFootprint
	}
	q.historyFootprint = footprint
}

// History is the [Footprint] of the acked messages that are kept for replay, on all nodes.
func (h *Holdings) History() int64 { return h.Here.History + h.Elsewhere.History }

// LimitHistory sets the [Footprint] that all histories together may have, and
// returns the queues that must run to keep to it.
func (n *Node) LimitHistory(room int64) iter.Seq[ID] {
	n.historyRoom = room
	if !n.crowded(room) {
		return noQueues
	}
	return maps.Keys(n.keepers)
}

func noQueues(func(ID) bool) {}

// crowded reports whether the histories exceed room. The copies of a replay
// have taken some of that, but must not push out what it has yet to send.
func (h *Holdings) crowded(room int64) bool { return h.Here.History > 0 && h.History()-h.copies > room }

// historyShare is how much of q's history may stay while those of h have that much
// room. All give up the same part and, so that it is seldom, a little more.
func (q *Queue) historyShare(h *Holdings, room int64) int64 {
	if !h.crowded(room) {
		return math.MaxInt64
	}
	part := float64(max(room+h.copies, 0)) / float64(h.History())
	if !q.replay.feeds() {
		part *= 0.95
	}
	return int64(part * float64(q.historyFootprint))
}

func (q *Queue) tenantRoom() int64 {
	if t := q.Tenant; t != nil {
		if limit := t.Limit.Load(); limit > 0 {
			return limit - t.Held()
		}
	}
	return math.MaxInt64
}

// trimHistory removes what is too old, or has to give way.
func (q *Queue) trimHistory() {
	if q.historyFootprint == 0 {
		return
	}
	share := q.historyShare(&q.env.Holdings, q.env.historyRoom)
	if q.Tenant != nil {
		share = min(share, q.historyShare(&q.Tenant.Holdings, q.tenantRoom()))
	}
	_, own := q.own()
	log, room, cutoff := q.history.log, int64(q.Settings.Quota)-own, q.historyStart()
	if q.replay.feeds() {
		cutoff = 0
	}
	due := func() bool {
		return log.Count() > 0 && (log.Bytes() > room || Footprint(log.Count(), log.Bytes()) > share || log.First() < cutoff)
	}
	for due() && !q.env.Tired() {
		// The read may show that the first message is later than was known.
		if e := log.Seek(log.First()); due() {
			if e.Seq >= q.historyStart() {
				q.alerts.shortenedAt = q.env.Now
			}
			e.Remove()
			q.touch()
		}
		q.env.Spend()
	}
	q.countHistory()
}

// historyStart is the position below which the history is past its retention.
func (q *Queue) historyStart() uint64 {
	return uint64(max(q.env.Now-int64(q.Settings.Retention), 0))
}

// dropHistory removes it at once, whatever its length.
func (q *Queue) dropHistory() {
	q.endReplay()
	if q.history != nil {
		q.history.log.Drop()
		q.history = nil
		q.countHistory()
		q.touch()
	}
}

func (q *Queue) releaseHistory() {
	q.countCopies(-q.copies.count, -q.copies.bytes)
	if q.replay.feeds() {
		q.replay.order.Release()
	}
	if q.history != nil {
		q.history.log.Release()
		q.countHistory()
	}
}

func (q *Queue) nextHistoryCheck() int64 {
	if q.historyFootprint == 0 {
		return 0
	}
	return (q.env.Now/historyCheck + 1) * historyCheck
}
