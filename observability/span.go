package observability

import (
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// Operation is a step in a message's life, and starts the name of its span.
type Operation string

// The operations.
const (
	Publish    Operation = "publish"
	Commit     Operation = "commit"
	Deliver    Operation = "deliver"
	Push       Operation = "push"
	Ack        Operation = "ack"
	Fail       Operation = "fail"
	Reject     Operation = "reject"
	Release    Operation = "release"
	DeadLetter Operation = "dead-letter"
	Redrive    Operation = "redrive"
	Discard    Operation = "discard"
)

// Queues that come and go with clients go by these names, which no queue can have.
const (
	Sessions  = "$sessions"
	Temporary = "$temporary"
)

// Span is a step that is over. Fields that do not apply stay zero.
type Span struct {
	Operation Operation
	// Context names the span itself, and State is its tracestate.
	Context Traceparent
	State   string
	Parent  SpanID
	// Remote says that the parent is a client's.
	Remote bool
	// Start and End are in Unix nanoseconds.
	Start, End int64

	// Queue must not be a name that grows with clients; Subscription may.
	Queue, Subscription string
	MessageID           string
	Topic, Client       string
	// BodySize and Queues describe a publish.
	BodySize, Queues int
	// Partition counts only if Partitioned.
	Partition   int32
	Partitioned bool
	Attempt     uint32
	// Waited is the time in the queue before a delivery, and RetryIn the time until the next.
	Waited, RetryIn time.Duration
	// Status is a push endpoint's answer.
	Status int
	// Cause says why a message left a queue, or never entered.
	Cause string
	// ErrorType, one of a few, marks a failure, and Error describes it.
	ErrorType, Error string
}

// detach makes the span's texts valid and its own.
func (s *Span) detach() {
	for _, text := range []*string{&s.State, &s.Subscription, &s.Topic, &s.Client, &s.Error} {
		if *text != "" {
			*text = cleanText(*text)
		}
	}
}

func (s *Span) name() string {
	if s.Queue == "" {
		return string(s.Operation)
	}
	return string(s.Operation) + " " + s.Queue
}

// convention gives the span's kind and type of operation.
func (o Operation) convention() (tracepb.Span_SpanKind, attribute.KeyValue) {
	switch o {
	case Publish:
		return tracepb.Span_SPAN_KIND_PRODUCER, semconv.MessagingOperationTypeSend
	case Commit:
		return tracepb.Span_SPAN_KIND_INTERNAL, semconv.MessagingOperationTypeSend
	case Deliver:
		return tracepb.Span_SPAN_KIND_CONSUMER, semconv.MessagingOperationTypeReceive
	case Push:
		return tracepb.Span_SPAN_KIND_CLIENT, semconv.MessagingOperationTypeSend
	case Ack, Fail, Reject, Release:
		return tracepb.Span_SPAN_KIND_CLIENT, semconv.MessagingOperationTypeSettle
	}
	return tracepb.Span_SPAN_KIND_INTERNAL, semconv.MessagingOperationTypeSettle
}

func (s *Span) appendAttributes(all []attribute.KeyValue) []attribute.KeyValue {
	add := func(applies bool, a attribute.KeyValue) {
		if applies {
			all = append(all, a)
		}
	}
	text := func(key attribute.Key, value string) { add(value != "", key.String(value)) }
	text(semconv.MessagingSystemKey, scope)
	text(semconv.MessagingOperationNameKey, string(s.Operation))
	text(semconv.MessagingDestinationNameKey, s.Queue)
	add(s.Queue == Temporary, semconv.MessagingDestinationTemporary(true))
	text(semconv.MessagingDestinationSubscriptionNameKey, s.Subscription)
	add(s.Partitioned, semconv.MessagingDestinationPartitionID(strconv.Itoa(int(s.Partition))))
	text(semconv.MessagingMessageIDKey, s.MessageID)
	text(semconv.MessagingClientIDKey, s.Client)
	text("sluice.topic", s.Topic)
	add(s.Operation == Publish, semconv.MessagingMessageBodySize(s.BodySize))
	add(s.Operation == Publish, attribute.Int("sluice.queues", s.Queues))
	add(s.Attempt > 0, attribute.Int("sluice.delivery.count", int(s.Attempt)))
	add(s.Waited > 0, attribute.Float64("sluice.delivery.wait", s.Waited.Seconds()))
	add(s.RetryIn > 0, attribute.Float64("sluice.retry.delay", s.RetryIn.Seconds()))
	add(s.Status != 0, semconv.HTTPResponseStatusCode(s.Status))
	text(causeKey, s.Cause)
	text(semconv.ErrorTypeKey, s.ErrorType)
	return all
}
