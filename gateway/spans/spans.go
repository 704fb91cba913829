// Package spans makes the spans of a message's way through the broker.
//
// A trace needs no state but its message. Spans that have children get ids
// that follow from the message and the receipt, so they hold across restarts:
//
//	publish ─┬─ commit
//	         ├─ deliver ─┬─ push
//	         │           └─ ack, fail, reject, release
//	         └─ dead-letter, redrive, discard
package spans

import (
	"cmp"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/observability"
)

// Tracer records the steps of messages. The zero Tracer is off.
type Tracer struct{ to *observability.Tracer }

// New returns a tracer, which is off if to is nil.
func New(to *observability.Tracer) Tracer { return Tracer{to} }

// On reports whether anything is traced.
func (t Tracer) On() bool { return t.to != nil }

// Sample decides whether a message is traced. A publisher's own context is
// passed on as it came [MQTT-3.3.2-17].
func (t Tracer) Sample(m *message.Message) {
	if !t.On() {
		return
	}
	given := ContextOf(m)
	switch carried, traced := t.to.Sample(given); {
	case !traced:
		m.Tracing = message.Untraced
	case given.Valid():
		m.Tracing = message.TraceJoined
	default:
		m.Tracing = message.TraceStarted
		m.SetTraceContext(carried.String(), "")
	}
}

// Traces reports whether a message's steps are recorded.
func (t Tracer) Traces(m *message.Message) bool { return m.Tracing != message.Untraced && t.On() }

// ContextOf returns the trace context that a message carries, sampled or not.
func ContextOf(m *message.Message) observability.Traceparent {
	if len(m.Properties) == 0 {
		return observability.Traceparent{}
	}
	parent, _ := m.TraceContext()
	return observability.ParseTraceparent(parent)
}

func derivedSpanID(parts ...uint64) observability.SpanID {
	var scratch [64]byte
	return observability.SpanID(xxhash.Sum64(message.AppendNumbers(scratch[:0], parts...)) | 1)
}

func deliverySpanID(r queue.Receipt) observability.SpanID {
	return derivedSpanID(uint64(r.Queue), uint64(r.Consumer), r.Seq, uint64(r.Attempt))
}

// stepOf returns a span that is a child of m's publish.
func stepOf(m *message.Message, operation observability.Operation, start, end int64) observability.Span {
	parent, state := m.TraceContext()
	s := observability.Span{Operation: operation, Context: observability.ParseTraceparent(parent), State: state, Start: start, End: end}
	if s.Parent = s.Context.Span; m.Tracing == message.TraceJoined {
		s.Parent = derivedSpanID(m.ID.Stamp, uint64(m.ID.Node))
	}
	s.Context.Span, s.Context.Sampled, s.MessageID = observability.NewSpanID(), true, m.ID.String()
	return s
}

// Outcome is what became of a publish.
type Outcome struct {
	Err error
	// Queues counts those that hold it, and Sole is set if it was for one named queue.
	Queues int
	Sole   *queue.Definition
	// Original is the first message of a duplicate.
	Original message.ID
	Unrouted bool
}

// Publish records the publish of a traced message, which is about to be answered.
func (t Tracer) Publish(m *message.Message, o Outcome) {
	s := stepOf(m, observability.Publish, m.PublishedAt, time.Now().UnixNano())
	s.Topic, s.Client, s.BodySize, s.Queues = m.Topic, m.Client, len(m.Payload), o.Queues
	if m.Tracing == message.TraceStarted || o.Err == nil { // a refused message has no id to derive one from
		s.Context.Span = s.Parent
	}
	if s.Parent = 0; m.Tracing == message.TraceJoined {
		s.Parent, s.Remote = ContextOf(m).Span, true
	}
	if o.Sole != nil {
		s.Queue, s.Subscription = destinationOf(o.Sole)
	}
	switch {
	case o.Err != nil:
		s.MessageID, s.ErrorType, s.Error = "", string(message.CodeOf(o.Err)), o.Err.Error()
	case o.Original != message.ID{}:
		s.MessageID, s.Cause = o.Original.String(), queue.DuplicateCause
	case o.Unrouted:
		s.Cause = "unrouted"
	}
	t.to.Record(&s)
}

// destinationOf keeps the names that grow with clients out of a span's own name.
func destinationOf(def *queue.Definition) (name, subscription string) {
	qualified := access.Qualify(def.Tenant.Title(), def.Name)
	switch {
	case def.Session:
		return observability.Sessions, qualified
	case def.Temporary:
		return observability.Temporary, qualified
	}
	return qualified, ""
}

// OnEvent returns what the queues tell of traced messages, or nil if nobody listens.
func (t Tracer) OnEvent() func(queue.Event, int64) {
	if !t.On() {
		return nil
	}
	return t.event
}

var (
	stepOperations = [...]observability.Operation{
		queue.Stored: observability.Commit, queue.Sent: observability.Deliver,
		queue.DeadLettered: observability.DeadLetter, queue.Removed: observability.Discard,
	}
	outcomeOperations = [...]observability.Operation{
		queue.Ack: observability.Ack, queue.Fail: observability.Fail, queue.Reject: observability.Reject,
		queue.Unsent: observability.Release, queue.TooLarge: observability.Release,
	}
)

// event runs on the engine's loop.
func (t Tracer) event(e queue.Event, now int64) {
	s := stepOf(e.Message, stepOperations[e.Step], cmp.Or(e.Began, now), now)
	s.Queue, s.Subscription = destinationOf(e.Queue)
	if s.Cause = e.Cause; e.Step == queue.Sent || e.Step == queue.Settled {
		s.Client, s.Attempt, s.Waited, s.RetryIn = e.Consumer, e.Receipt.Attempt, e.Waited, e.RetryIn
		s.Partition, s.Partitioned = e.Partition, e.Partition >= 0
	}
	switch {
	case e.Step == queue.Sent:
		s.Context.Span = deliverySpanID(e.Receipt)
	case e.Step == queue.Settled:
		s.Operation, s.Parent = outcomeOperations[e.Outcome], deliverySpanID(e.Receipt)
		switch e.Outcome {
		case queue.Fail, queue.Reject:
			s.ErrorType, s.Error = string(s.Operation), e.Reason
		case queue.TooLarge:
			s.Cause = string(message.Oversized)
		}
	case e.Cause == queue.Redriven.Name():
		s.Operation = observability.Redrive
	}
	t.to.Record(&s)
}

// Live records a traced message's delivery that comes from no queue, and that nothing settles.
func (t Tracer) Live(m *message.Message, client string) {
	now := time.Now().UnixNano()
	s := stepOf(m, observability.Deliver, now, now)
	s.Queue, s.Client = observability.Sessions, client
	t.to.Record(&s)
}

// Push begins an attempt to push a traced delivery, which then carries its span for the receiver's parent.
func (t Tracer) Push(d *queue.Delivery, from *queue.Definition) (end func(status int, fault, reason string)) {
	s, carrier := stepOf(d.Message, observability.Push, time.Now().UnixNano(), 0), *d.Message
	carrier.SetTraceContext(s.Context.String(), s.State)
	d.Message = &carrier
	s.Parent, s.Attempt, s.Client = deliverySpanID(d.Receipt), d.Receipt.Attempt, string(queue.AlertPush)
	s.Queue, _ = destinationOf(from)
	return func(status int, fault, reason string) {
		s.End, s.Status, s.ErrorType, s.Error = time.Now().UnixNano(), status, fault, reason
		t.to.Record(&s)
	}
}
