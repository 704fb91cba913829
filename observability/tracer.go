package observability

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"
)

const (
	// mostWaiting bounds the spans that the SDK has not taken yet.
	mostWaiting = 16 << 10
	// handOverEvery spares whoever records a span from waking a goroutine.
	handOverEvery = 50 * time.Millisecond
)

// Tracer takes finished spans without ever blocking, and hands them to the SDK
// on a goroutine of its own. When the collector falls behind, that goroutine
// waits, the backlog grows, and no more messages are sampled.
type Tracer struct {
	sampler  *sampler
	provider *sdktrace.TracerProvider
	log      *slog.Logger

	mu      sync.Mutex
	backlog []Span
	// waiting also counts the spans that are being handed over.
	waiting          atomic.Int64
	skipped, dropped atomic.Int64

	stopping, stopped chan struct{}
	// The rest belongs to the goroutine.
	sdk        trace.Tracer
	ids        presetIDs
	attributes []attribute.KeyValue
}

func startTracer(s *sampler, exporter sdktrace.SpanExporter, res *resource.Resource, log *slog.Logger) *Tracer {
	t := &Tracer{sampler: s, log: log, stopping: make(chan struct{}), stopped: make(chan struct{})}
	t.provider = sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithSampler(sdktrace.AlwaysSample()),
		sdktrace.WithIDGenerator(&t.ids), sdktrace.WithBatcher(exporter, sdktrace.WithBlocking()))
	t.sdk = t.provider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
	go t.run()
	return t
}

// Record takes a copy of a span, or drops it if too many are waiting.
func (t *Tracer) Record(s *Span) {
	if t.waiting.Load() >= mostWaiting {
		t.dropped.Add(1)
		return
	}
	t.waiting.Add(1)
	s.detach()
	t.mu.Lock()
	t.backlog = append(t.backlog, *s)
	t.mu.Unlock()
}

func (t *Tracer) run() {
	defer close(t.stopped)
	ticker := time.NewTicker(handOverEvery)
	defer ticker.Stop()
	var spans []Span
	for last := false; !last; {
		select {
		case <-ticker.C:
		case <-t.stopping:
			last = true
		}
		t.mu.Lock()
		spans, t.backlog = t.backlog, spans[:0]
		t.mu.Unlock()
		for i := range spans {
			t.handOver(&spans[i])
		}
		t.waiting.Add(-int64(len(spans)))
		clear(spans)
	}
}

func (t *Tracer) handOver(s *Span) {
	ctx := context.Background()
	if s.Parent != 0 {
		state, _ := trace.ParseTraceState(s.State) // A malformed one is as good as none.
		parent := Traceparent{s.Context.Trace, s.Parent, true}.spanContext()
		ctx = trace.ContextWithSpanContext(ctx, parent.WithRemote(s.Remote).WithTraceState(state))
	}
	kind, operationType := s.Operation.convention()
	t.ids.next, t.attributes = s.Context, s.appendAttributes(append(t.attributes[:0], operationType))
	ctx, span := t.sdk.Start(ctx, s.name(), trace.WithSpanKind(kind), trace.WithTimestamp(time.Unix(0, s.Start)))
	span.SetAttributes(t.attributes...)
	if s.ErrorType != "" {
		span.SetStatus(codes.Error, s.Error)
		t.log.InfoContext(ctx, "a traced message met an error", "span", s.name(), "id", s.MessageID, "type", s.ErrorType, "reason", s.Error)
	}
	span.End(trace.WithTimestamp(time.Unix(0, max(s.Start, s.End))))
}

func (t *Tracer) flush(ctx context.Context) error {
	close(t.stopping)
	select {
	case <-t.stopped:
	case <-ctx.Done():
	}
	return t.provider.Shutdown(ctx)
}

// presetIDs gives the SDK ids that were chosen earlier, since messages already carry them.
type presetIDs struct{ next Traceparent }

func (p *presetIDs) NewIDs(context.Context) (trace.TraceID, trace.SpanID) {
	return p.next.Trace, p.next.Span.otel()
}

func (p *presetIDs) NewSpanID(context.Context, trace.TraceID) trace.SpanID { return p.next.Span.otel() }
