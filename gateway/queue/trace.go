package queue

import (
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/message"
)

// Step is a kind of [Event].
type Step uint8

// The steps.
const (
	// Stored: its arrival is committed.
	Stored Step = iota
	// Sent: it went to a consumer.
	Sent
	// Settled: a delivery ended, by the consumer's word or without it.
	Settled
	// DeadLettered: it left, and the dead message queue has it.
	DeadLettered
	// Removed: it left in another way than by an ack, or never entered.
	Removed
)

// Event is a step in the life of a traced message. It ends at the node's Now.
type Event struct {
	Step    Step
	Queue   *Definition
	Message *message.Message
	// Began is in Unix nanoseconds; 0 is now.
	Began int64
	// Cause names why it left or never entered.
	Cause string

	// The rest describes a delivery.
	Receipt  Receipt
	Consumer string
	// Partition is -1 on a queue without partitions.
	Partition int32
	Outcome   Outcome
	Reason    string
	// Waited is the time that it had spent in the queue, and RetryIn the time until it is sent again.
	Waited, RetryIn time.Duration
}

// DuplicateCause names why a repeated publish was not stored.
const DuplicateCause = "duplicate"

// arrival is a traced message that waits for its commit.
type arrival struct {
	queue   *Definition
	message *message.Message
	began   int64
	stamp   uint64
}

func (q *Queue) traces(m *message.Message) bool {
	return m.Tracing != message.Untraced && q.env.OnEvent != nil
}

func (q *Queue) trace(e Event) {
	e.Queue = &q.Definition
	q.env.OnEvent(e, q.env.Now)
}

// noteArrival tallies and traces a verdict that was carried out.
func (q *Queue) noteArrival(m *message.Message, verdict Verdict, stamp uint64) {
	cause := DuplicateCause
	switch verdict {
	case Accept:
		q.tally.Enqueued++
		if q.traces(m) {
			q.env.arrivals = append(q.env.arrivals, arrival{&q.Definition, m, q.env.Now, stamp})
		}
		return
	case Duplicate:
		q.tally.Duplicates++
	default:
		q.tally.Skipped.count(q.Settings)
		if cause = string(message.QuotaExceeded); !q.Settings.Incoming {
			cause = string(message.IncomingOff)
		}
	}
	if q.traces(m) {
		q.trace(Event{Step: Removed, Message: m, Cause: cause})
	}
}

// Committed says that the last flush is stored.
func (n *Node) Committed() {
	n.Env.Committed()
	n.arrivals = slices.DeleteFunc(n.arrivals, func(a arrival) bool {
		stored := n.Stored(a.stamp)
		if stored {
			n.OnEvent(Event{Step: Stored, Queue: a.queue, Message: a.message, Began: a.began}, n.Now)
		}
		return stored
	})
}

// traceFlight tells of the start or the end of a delivery.
func (q *Queue) traceFlight(c *consumer, f flight, event Event) {
	e := f.entry
	event.Message, event.Began, event.Receipt = e.Message, f.sent, Receipt{q.ID, c.id, e.Seq, f.attempt}
	event.Consumer, event.Partition = c.Name, int32(q.shownPartition(f.track.partition))
	if event.Step == Sent {
		event.Waited = q.age(e.Seq) + time.Duration(e.Waited)
	} else if !e.Gone() {
		event.RetryIn = time.Duration(max(0, q.historyOf(e).due-q.env.Now))
	}
	q.trace(event)
}
