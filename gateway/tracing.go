package gateway

import (
	"cmp"
	"context"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/observability"
)

// A trace needs no state but its message. Spans that have children get ids
// that follow from the message and the receipt, so they hold across restarts:
//
//	publish ─┬─ commit
//	         ├─ deliver ─┬─ push
//	         │           └─ ack, fail, reject, release
//	         └─ dead-letter, redrive, discard

// sample decides whether a message is traced. A publisher's own context is
// passed on as it came [MQTT-3.3.2-17].
func (b *broker) sample(m *message.Message) {
	if b.tracer == nil {
		return
	}
	given := contextOf(m)
	switch carried, traced := b.tracer.Sample(given); {
	case !traced:
		m.Tracing = message.Untraced
	case given.Valid():
		m.Tracing = message.TraceJoined
	default:
		m.Tracing = message.TraceStarted
		m.SetTraceContext(carried.String(), "")
	}
}

func (b *broker) traces(m *message.Message) bool {
	return m.Tracing != message.Untraced && b.tracer != nil
}

func contextOf(m *message.Message) observability.Traceparent {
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

// tracePublishes records the publishes that are about to be answered.
func (b *broker) tracePublishes(done []*Publication) {
	if b.tracer == nil {
		return
	}
	for _, pub := range done {
		if pub.Message != nil && pub.Message.Tracing != message.Untraced {
			b.tracePublish(pub)
		}
	}
}

func (b *broker) tracePublish(pub *Publication) {
	m := pub.Message
	s := stepOf(m, observability.Publish, m.PublishedAt, time.Now().UnixNano())
	s.Topic, s.Client, s.BodySize = m.Topic, m.Client, len(m.Payload)
	if m.Tracing == message.TraceStarted || pub.Err == nil { // a refused message has no id to derive one from
		s.Context.Span = s.Parent
	}
	if s.Parent = 0; m.Tracing == message.TraceJoined {
		s.Parent, s.Remote = contextOf(m).Span, true
	}
	for _, t := range pub.call.Targets {
		if t.Holds {
			s.Queues++
		}
	}
	if len(pub.call.Targets) == 1 {
		if spec := b.queueByID(pub.call.Targets[0].Queue); spec != nil {
			def := spec.definition()
			s.Queue, s.Subscription = destinationOf(&def)
		}
	}
	switch {
	case pub.Err != nil:
		s.MessageID, s.ErrorType, s.Error = "", string(message.CodeOf(pub.Err)), pub.Err.Error()
	case pub.Duplicate():
		s.MessageID, s.Cause = pub.ID().String(), queue.DuplicateCause
	case pub.unrouted():
		s.Cause = "unrouted"
	}
	b.tracer.Record(&s)
}

// destinationOf keeps the names that grow with clients out of a span's own name.
func destinationOf(def *queue.Definition) (name, subscription string) {
	qualified := access.Qualify(nameOf(def.Tenant), def.Name)
	switch {
	case def.Session:
		return observability.Sessions, qualified
	case def.Temporary:
		return observability.Temporary, qualified
	}
	return qualified, ""
}

// eventTracer returns what the queues tell of traced messages, or nil if nobody listens.
func (b *broker) eventTracer() func(queue.Event, int64) {
	if b.tracer == nil {
		return nil
	}
	return b.traceEvent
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

// traceEvent runs on the engine's loop.
func (b *broker) traceEvent(e queue.Event, now int64) {
	if e.Step == queue.Stored {
		now = time.Now().UnixNano() // the loop's clock stands still through a commit that it makes itself
	}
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
	b.tracer.Record(&s)
}

// traceLive records the deliveries that come from no queue, and that nothing settles.
func (c *Client) traceLive(items []outbox.Item) {
	tracer := c.caller.b.tracer
	if tracer == nil {
		return
	}
	for i := range items {
		// A retained message's trace would grow with every subscription for as long as it is kept.
		if item := &items[i]; item.Delivery == nil && item.Message.Tracing != message.Untraced && !item.Terms.Replay() {
			now := time.Now().UnixNano()
			s := stepOf(item.Message, observability.Deliver, now, now)
			s.Queue, s.Client = observability.Sessions, c.session.id
			tracer.Record(&s)
		}
	}
}

var faultNames = [...]string{Declined: "declined", Overloaded: "overloaded", Unreachable: "unreachable"}

// send makes one attempt. If that is traced, the receiver gets its span as the parent.
func (o *outlet) send(ctx context.Context, d *queue.Delivery) Sent {
	if !o.b.traces(d.Message) {
		return o.sender.Send(ctx, d)
	}
	s, carrier := stepOf(d.Message, observability.Push, time.Now().UnixNano(), 0), *d.Message
	carrier.SetTraceContext(s.Context.String(), s.State)
	d.Message = &carrier
	sent := o.sender.Send(ctx, d)
	s.End, s.Parent, s.Queue, s.Attempt = time.Now().UnixNano(), deliverySpanID(d.Receipt), access.Qualify(nameOf(o.alert.Tenant), o.alert.Name), d.Receipt.Attempt
	s.Client, s.Status, s.ErrorType, s.Error = string(o.alert.Kind), sent.Status, faultNames[sent.Fault], sent.Reason
	o.b.tracer.Record(&s)
	return sent
}

// logDeaths says where messages went, with their trace ids even if they are not sampled.
func (t *tenant) logDeaths(ctx context.Context, moved []transfer, to string) {
	for _, transfer := range moved {
		m := transfer.copy
		t.log.InfoContext(contextOf(m).Into(ctx), "a message moved to the dead message queue",
			"id", m.ID.String(), "queue", m.Dead.From, "dead_queue", to, "reason", m.Dead.Reason, "last_error", m.Dead.LastError)
	}
}
