package queue

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

// Cause says why a message left a queue.
type Cause uint8

// The causes. Those from Discarded up to Dead count as discards, unless the message moved.
const (
	// Dequeued: it was acked.
	Dequeued Cause = iota
	// Redriven: it went back from a dead message queue.
	Redriven
	// mirrored: the active site has it no longer or, in a journal, the standby has it.
	mirrored
	// Discarded: an operator removed it.
	Discarded
	purged
	replaced
	overflowed
	expired
	exhausted
	rejected
	oversized
	queueDeleted
	// Dead: it moved to the dead message queue. It is tallied under the reason that it died of.
	Dead
)

var causeNames = [Dead]message.DeadReason{
	Dequeued: "acked", Redriven: "redriven", mirrored: "mirrored", Discarded: "deleted", purged: "purged", replaced: "replaced", overflowed: "overflow",
	expired: message.Expired, exhausted: message.Exhausted, rejected: message.Rejected, oversized: message.Oversized, queueDeleted: message.QueueDeleted,
}

// Name is for any cause but Dead.
func (c Cause) Name() string { return string(causeNames[c]) }

func causeOf(reason message.DeadReason) Cause {
	return Cause(max(slices.Index(causeNames[:], reason), int(Discarded)))
}

// Tally is what metrics count. Unlike [Totals] it starts with the node, is
// never reset, and outlasts the sessions and temporary queues that share it.
type Tally struct {
	Depth, Bytes                                   int64
	Enqueued, Delivered, Redelivered, DeadLettered int64
	Removed                                        [Dead]int64
	Refused, Skipped                               Denials
	Duplicates, Replayed                           int64
}

// Denials counts the messages that a queue did not take.
type Denials struct{ Full, IncomingOff int64 }

func (d *Denials) count(s *Settings) {
	if s.Incoming {
		d.Full++
	} else {
		d.IncomingOff++
	}
}

func (n *Node) tallyFor(def Definition) *Tally {
	switch {
	case def.Session:
		return &n.Sessions
	case def.Temporary:
		return &n.Temporaries
	}
	return &Tally{}
}

// noteRemoval counts and traces a message that has left t.
func (q *Queue) noteRemoval(t *track, e *store.Entry, cause Cause) {
	step := Removed
	switch cause {
	case Dequeued, Redriven, mirrored:
		q.totals.Dequeued++
	case Dead:
		q.totals.Dead++
		q.tally.DeadLettered++
		step, cause = DeadLettered, queueDeleted
	default:
		q.totals.Discarded++
	}
	if t.role == limbo {
		cause = causeOf(e.Message.Dead.Reason)
	}
	q.tally.Removed[cause]++
	if q.traces(e.Message) && cause != Dequeued { // whose settlement says it all
		q.trace(Event{Step: step, Message: e.Message, Cause: cause.Name()})
	}
}

// Figures are what metrics show of a queue.
type Figures struct {
	Tally
	Open, Delayed, Consumers int64
	History, HistoryBytes    int64
	// OldestAge is in seconds.
	OldestAge float64
	// Deepest lists some partitions that hold messages, deepest first.
	Deepest []Lag
}

// Lag is what a partition holds.
type Lag struct {
	Partition int
	Depth     int64
	// OldestAge is in seconds.
	OldestAge float64
}

// Figures reads no storage, and lists at most so many partitions.
func (q *Queue) Figures(partitions int) Figures {
	s := q.Stats(false)
	f := Figures{Tally: *q.tally, Open: s.Dispatched, Delayed: s.Delayed, Consumers: int64(s.Consumers), OldestAge: s.OldestAge}
	f.History, f.HistoryBytes = s.History, s.HistoryBytes
	if q.layout().count == 0 || q.depth == 0 {
		return f
	}
	for _, p := range q.layout().partitions {
		if p == nil {
			continue
		}
		lag := Lag{Partition: p.index}
		for _, t := range p.lanes {
			lag.Depth += t.log.Count()
			lag.OldestAge = max(lag.OldestAge, q.age(t.log.Since()).Seconds())
		}
		at, _ := slices.BinarySearchFunc(f.Deepest, lag, func(a, b Lag) int {
			return cmp.Or(cmp.Compare(b.Depth, a.Depth), cmp.Compare(a.Partition, b.Partition))
		})
		if lag.Depth > 0 && at < partitions {
			f.Deepest = slices.Insert(f.Deepest[:min(len(f.Deepest), partitions-1)], at, lag)
		}
	}
	return f
}
