package observability

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
)

// meters are the metrics as the SDK's instruments.
type meters struct {
	meter       metric.Meter
	instruments [metricCount]metric.Float64Observable
	commits     metric.Float64Histogram
}

func newMeters(provider metric.MeterProvider) (*meters, error) {
	m := &meters{meter: provider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))}
	var errs [metricCount + 1]error
	for i, d := range definitions {
		if d.counter {
			m.instruments[i], errs[i] = m.meter.Float64ObservableCounter(d.name, metric.WithUnit(d.unit), metric.WithDescription(d.help))
		} else {
			m.instruments[i], errs[i] = m.meter.Float64ObservableGauge(d.name, metric.WithUnit(d.unit), metric.WithDescription(d.help))
		}
	}
	m.commits, errs[metricCount] = m.meter.Float64Histogram(commitDuration.name, metric.WithUnit(commitDuration.unit),
		metric.WithDescription(commitDuration.help), metric.WithExplicitBucketBoundaries(commitBounds[:]...))
	return m, errors.Join(errs[:]...)
}

// Export has a reading taken for each export over OTLP. Before its source
// ends, call readLast: the export in [Telemetry.Close] sends what that found.
func (t *Telemetry) Export(read Reading) (readLast func()) {
	if t.meters == nil {
		return func() {}
	}
	var kept atomic.Pointer[[]Point]
	t.meters.register(func(observe func(Point)) {
		t.readOwn(observe)
		points := kept.Load()
		if points == nil {
			_ = read(observe) // It fails while the spool is away, and one of its points says so.
			return
		}
		for _, p := range *points {
			observe(p)
		}
	})
	return func() {
		var points []Point
		_ = read(func(p Point) { points = append(points, p) })
		kept.Store(&points)
	}
}

func (m *meters) register(read func(observe func(Point))) {
	instruments := make([]metric.Observable, len(m.instruments))
	for i, instrument := range m.instruments {
		instruments[i] = instrument
	}
	_, err := m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		// A queue's points come together, and most have no other label.
		var last Point
		var labels []metric.ObserveOption
		read(func(p Point) {
			if p.Queue != last.Queue || p.Label != "" || last.Label != "" {
				last, labels = p, []metric.ObserveOption{metric.WithAttributeSet(attribute.NewSet(p.appendLabels(nil)...))}
			}
			o.ObserveFloat64(m.instruments[p.Metric], p.Value, labels...)
		})
		return nil
	}, instruments...)
	if err != nil {
		otel.Handle(err)
	}
}

// RecordCommit counts a commit that took so long.
func (t *Telemetry) RecordCommit(took time.Duration) {
	t.commits.record(took)
	if t.meters != nil {
		t.meters.commits.Record(context.Background(), took.Seconds())
	}
}
