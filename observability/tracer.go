package observability

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
)

const (
	// mostWaiting bounds the spans that are not exported yet.
	mostWaiting = 16 << 10
	// exportEvery spares whoever records a span from waking a goroutine.
	exportEvery = 200 * time.Millisecond
	// exportBatch keeps a request of the longest spans under the 4 MiB that a gRPC server takes.
	exportBatch = 512
)

// Tracer takes finished spans without ever blocking, and exports them on a
// goroutine of its own. When the collector falls behind, that goroutine
// waits, the backlog grows, and no more messages are sampled.
type Tracer struct {
	sampler *sampler
	client  otlptrace.Client
	log     *slog.Logger

	mu      sync.Mutex
	backlog []Span
	// waiting also counts the spans that are being exported.
	waiting          atomic.Int64
	skipped, dropped atomic.Int64

	stopping, stopped chan struct{}
}

func startTracer(s *sampler, client otlptrace.Client, encoder *spanEncoder, log *slog.Logger) *Tracer {
	t := &Tracer{sampler: s, client: client, log: log, stopping: make(chan struct{}), stopped: make(chan struct{})}
	go t.run(encoder)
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

func (t *Tracer) run(encoder *spanEncoder) {
	defer close(t.stopped)
	ticker := time.NewTicker(exportEvery)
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
		t.logErrors(spans)
		for batch := range slices.Chunk(spans, exportBatch) {
			// The client has its own timeout, and tries again for a while.
			if err := t.client.UploadTraces(context.Background(), encoder.encode(batch)); err != nil {
				t.dropped.Add(int64(len(batch)))
				otel.Handle(err)
			}
		}
		t.waiting.Add(-int64(len(spans)))
		clear(spans)
	}
}

// logErrors is here because those who record spans may not wait for the log.
func (t *Tracer) logErrors(spans []Span) {
	for i := range spans {
		if s := &spans[i]; s.ErrorType != "" {
			t.log.InfoContext(s.Context.Into(context.Background()), "a traced message met an error",
				"span", s.name(), "id", s.MessageID, "type", s.ErrorType, "reason", s.Error)
		}
	}
}

func (t *Tracer) flush(ctx context.Context) error {
	close(t.stopping)
	select {
	case <-t.stopped:
	case <-ctx.Done():
	}
	return t.client.Stop(ctx)
}
