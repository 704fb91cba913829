package observability

import (
	"encoding/binary"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// spanEncoder turns finished spans into OTLP's messages, in memory that it
// uses again. Going through the SDK's live spans would double the cost of tracing.
type spanEncoder struct {
	resource *resourcepb.Resource
	spans    slab[otlpSpan]
	pairs    slab[otlpPair]
	scratch  []attribute.KeyValue
}

// slab hands out the same values again after used is set to 0.
type slab[T any] struct {
	all  []*T
	used int
}

func (s *slab[T]) next() *T {
	if s.used == len(s.all) {
		s.all = append(s.all, new(T))
	}
	s.used++
	return s.all[s.used-1]
}

type otlpSpan struct {
	span       tracepb.Span
	id, parent [8]byte
}

type otlpPair struct {
	pair    commonpb.KeyValue
	value   commonpb.AnyValue
	text    commonpb.AnyValue_StringValue
	integer commonpb.AnyValue_IntValue
}

func (p *otlpPair) set(a attribute.KeyValue) *commonpb.KeyValue {
	p.pair.Key, p.pair.Value = string(a.Key), &p.value
	switch a.Value.Type() {
	case attribute.INT64:
		p.integer.IntValue, p.value.Value = a.Value.AsInt64(), &p.integer
	case attribute.FLOAT64:
		p.value.Value = &commonpb.AnyValue_DoubleValue{DoubleValue: a.Value.AsFloat64()}
	case attribute.BOOL:
		p.value.Value = &commonpb.AnyValue_BoolValue{BoolValue: a.Value.AsBool()}
	default:
		p.text.StringValue, p.value.Value = a.Value.AsString(), &p.text
	}
	return &p.pair
}

func newSpanEncoder(res *resource.Resource) *spanEncoder {
	e := &spanEncoder{resource: &resourcepb.Resource{}}
	for _, a := range res.Attributes() {
		e.resource.Attributes = append(e.resource.Attributes, new(otlpPair).set(a))
	}
	return e
}

// encode returns a request's content, which refers to spans and lasts until the next call.
func (e *spanEncoder) encode(spans []Span) []*tracepb.ResourceSpans {
	e.spans.used, e.pairs.used = 0, 0
	encoded := make([]*tracepb.Span, len(spans))
	for i := range spans {
		encoded[i] = e.encodeSpan(&spans[i])
	}
	return []*tracepb.ResourceSpans{{Resource: e.resource, ScopeSpans: []*tracepb.ScopeSpans{{
		Scope: &commonpb.InstrumentationScope{Name: scope}, SchemaUrl: semconv.SchemaURL, Spans: encoded,
	}}}}
}

func (e *spanEncoder) encodeSpan(s *Span) *tracepb.Span {
	o := e.spans.next()
	kind, operationType := s.Operation.convention()
	o.span = tracepb.Span{
		TraceId: s.Context.Trace[:], SpanId: binary.BigEndian.AppendUint64(o.id[:0], uint64(s.Context.Span)),
		Name: s.name(), Kind: kind, StartTimeUnixNano: uint64(s.Start), EndTimeUnixNano: uint64(max(s.Start, s.End)),
		Flags:      uint32(trace.FlagsSampled) | uint32(tracepb.SpanFlags_SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK),
		Attributes: o.span.Attributes[:0],
	}
	if s.Parent != 0 {
		o.span.ParentSpanId = binary.BigEndian.AppendUint64(o.parent[:0], uint64(s.Parent))
	}
	if s.Remote {
		o.span.Flags |= uint32(tracepb.SpanFlags_SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK)
	}
	if state, err := trace.ParseTraceState(s.State); err == nil { // A malformed one is as good as none.
		o.span.TraceState = state.String()
	}
	if s.ErrorType != "" {
		o.span.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: s.Error}
	}
	e.scratch = s.appendAttributes(append(e.scratch[:0], operationType))
	for _, a := range e.scratch {
		o.span.Attributes = append(o.span.Attributes, e.pairs.next().set(a))
	}
	return &o.span
}
