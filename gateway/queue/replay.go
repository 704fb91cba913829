package queue

import (
	"encoding/binary"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

// A replay first reads the history into an index by arrival, since acks come
// in any order. It then walks the index and copies a window of messages at a
// time into lanes that outrank all others, and those stay shut until it has
// ended. Where it stands commits with the copies, so a crash changes nothing.

const (
	replayIndexName = "replay"
	// replayPriority is that of the lanes that hold a replay's copies.
	replayPriority = 10
)

// ReplayState is how far a replay has come.
type ReplayState string

// The states, in their order. Their names are stored.
const (
	// ReplayReading: it is finding its messages.
	ReplayReading ReplayState = "reading"
	// ReplayWaiting: open messages must be settled first, and join it if they are acked.
	ReplayWaiting ReplayState = "waiting"
	ReplayRunning ReplayState = "running"
	ReplayDone    ReplayState = "done"
)

// ReplayStats describes a queue's latest replay.
type ReplayStats struct {
	State     ReplayState `json:"state" enum:"reading,waiting,running,done" doc:"It reads the history, waits for open messages to be settled, and then delivers."`
	Messages  int64       `json:"messages" doc:"Messages that it found."`
	Remaining int64       `json:"remaining" doc:"Those of them that are not yet settled."`
	Missed    int64       `json:"missed" doc:"Those that it never sent: they gave way to new messages first, or a purge or the end of retention stopped it."`
}

type replay struct {
	// state is ReplayDone once the last copy is made.
	state ReplayState
	// from is the first arrival wanted, and read the last position of the history that was looked at.
	from, read uint64
	// order has a key for each message found, and fed is the last one that was dealt with.
	order               *store.Index
	fed                 string
	found, left, missed int64
}

// copies is what a queue's replay lanes hold.
type copies struct {
	count, bytes, open, openBytes int64
	// newest is the stamp of the last one, and only says that the other lanes are shut.
	newest uint64
	only   bool
}

func (t *track) replays() bool { return t.priority == replayPriority }

// feeds reports whether r, which may be nil, has more to copy.
func (r *replay) feeds() bool { return r != nil && r.state != ReplayDone }

func (r *replay) prepares() bool { return r.feeds() && r.state != ReplayRunning }

func (r *replay) append(b []byte) []byte {
	if r == nil {
		return message.AppendText(b, "")
	}
	b = message.AppendText(message.AppendText(b, string(r.state)), r.fed)
	return message.AppendNumbers(message.AppendNumbers(b, r.from, r.read), r.found, r.left, r.missed)
}

func (q *Queue) readReplay(f *message.Fields) {
	state := ReplayState(f.Text())
	if state == "" {
		return
	}
	q.replay = &replay{state: state, fed: f.Text(), from: f.Uint(), read: f.Uint(), found: f.Int(), left: f.Int(), missed: f.Int()}
	q.replay.order = q.store.Index(replayIndexName, !q.replay.feeds())
}

// Replay delivers again the acked messages that arrived at from or later,
// ahead of all others. from is in Unix nanoseconds, or an [Item.Arrived]. It
// replaces a replay that is under way.
func (q *Queue) Replay(from uint64) error {
	switch {
	case q.Settings.Retention == 0:
		return &message.Error{Code: message.Conflict, Field: "retention",
			Detail: "queue " + q.Name + " keeps no acked messages; set retention, and those acked from then on can be replayed"}
	case q.frozen():
		return message.Errorf(message.Conflict, "queue %s is a standby; replay at the active site, or promote it", q.Name)
	}
	q.endReplay()
	order := q.store.Index(replayIndexName, true)
	if q.replay != nil {
		order = q.replay.order // which knows what the spool has yet to forget
	}
	q.replay = &replay{state: ReplayReading, from: from, read: max(from, q.historyStart()), order: order}
	q.touch()
	return nil
}

// endReplay gives up what has not been copied.
func (q *Queue) endReplay() {
	if r := q.replay; r.feeds() {
		r.order.Drop()
		r.state, r.fed, r.left, r.missed = ReplayDone, "", 0, r.missed+r.left
		q.touch()
	}
}

// stepReplay does a bounded part of a replay's work.
func (q *Queue) stepReplay() {
	if q.replay.prepares() {
		q.prepareReplay()
	}
	if q.replay.feeds() && !q.replay.prepares() && !q.Settings.sealed {
		q.feedReplay()
	}
	// A copy that is on its way to its lane, or held up by the limit on resting, must not be overtaken.
	c := &q.copies
	only := q.replay.feeds() || c.count > 0 && (!q.stored(c.newest) || len(q.layouts) > 1 || len(q.resting) >= q.env.MaxResting)
	if c.only && !only {
		q.offerAll()
	}
	c.only = only
}

func (q *Queue) prepareReplay() {
	r := q.replay
	if q.flights > 0 && q.reshapeBy == 0 {
		q.awaitOpen()
	}
	for q.history != nil {
		if q.env.Tired() {
			return
		}
		e := q.history.log.Seek(r.read + 1)
		if e == nil {
			break
		}
		r.read = e.Seq
		q.env.Spend()
		q.touch()
		if e.Arrived() >= r.from {
			r.order.Insert(q.replayKey(e))
			r.found++
			r.left++
		}
	}
	next := ReplayWaiting
	if q.flights == 0 && q.dropCopies() {
		next = ReplayRunning
		q.offerAll()
	}
	if r.state != next {
		r.state = next
		q.touch()
	}
}

// replayKey places an entry of the history. The types that reorder are replayed as they were consumed.
func (q *Queue) replayKey(e *store.Entry) string {
	order := e.Arrived()
	if q.Settings.reorders() {
		order = e.Seq
	}
	var key [16]byte
	binary.BigEndian.PutUint64(key[:], order)
	binary.BigEndian.PutUint64(key[8:], e.Seq)
	return string(key[:])
}

// dropCopies removes what a former replay left, and reports whether that was all.
func (q *Queue) dropCopies() bool {
	for _, t := range q.browsed(Browse{}) {
		for t.replays() && t.log.Count() > 0 && !q.env.Tired() {
			q.remove(t, t.log.Seek(t.log.First()), replaced)
			q.env.Spend()
		}
	}
	return q.copies.count == 0
}

func (q *Queue) feedReplay() {
	r := q.replay
	for r.left > 0 && q.wantsCopy() && !q.env.Tired() {
		key, ok := r.order.After(r.fed)
		if !ok {
			q.endReplay()
			return
		}
		r.fed = key
		r.left--
		q.env.Spend()
		q.touch()
		seq := rankSeq(key)
		e := q.history.log.Seek(seq)
		if e == nil || e.Seq != seq {
			r.missed++
			continue
		}
		q.put(q.laneAt(e.Message, replayPriority, 0), store.Entry{Message: e.Message, Size: e.Size}, q.env.Stamp())
		q.account(1, int64(e.Size))
		q.totals.Replayed++
		q.tally.Replayed++
	}
	if r.left == 0 {
		q.endReplay()
	}
}

func (q *Queue) countCopies(messages, bytes int64) {
	q.copies.count += messages
	q.copies.bytes += bytes
	q.env.copies += Footprint(messages, bytes)
	if q.Tenant != nil {
		q.Tenant.copies += Footprint(messages, bytes)
	}
}

// wantsCopy keeps the copies to what the cache holds. While some have failed,
// their keys may fill that, and others need more.
func (q *Queue) wantsCopy() bool {
	c, limits := &q.copies, &q.env.Limits
	few := c.count < int64(4*limits.Effort) && c.bytes <= int64(limits.CacheBytes/4)
	room := min(int64(q.Settings.Quota), q.env.historyRoom, q.tenantRoom())
	return c.count == 0 || Footprint(c.count, c.bytes) <= room/4 && (few || len(q.resting) > 0)
}

// lanesOf returns those of p's lanes that may deliver.
func (q *Queue) lanesOf(p *partition) []*track {
	switch {
	case !q.copies.only:
		return p.lanes
	case len(p.lanes) > 0 && p.lanes[0].replays():
		return p.lanes[:1]
	}
	return nil
}

// own is what the queue holds but for a replay's copies, which take no room from publishers.
func (q *Queue) own() (messages, bytes int64) {
	return q.depth - q.copies.count, q.bytes - q.copies.bytes
}

func (q *Queue) replayStats() *ReplayStats {
	r := q.replay
	if r == nil {
		return nil
	}
	s := &ReplayStats{State: r.state, Messages: r.found, Remaining: r.left, Missed: r.missed}
	if !r.prepares() && q.copies.count > 0 {
		s.State, s.Remaining = ReplayRunning, r.left+q.copies.count
	}
	return s
}
