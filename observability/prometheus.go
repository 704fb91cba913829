package observability

import (
	"bufio"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/otlptranslator"
	"go.opentelemetry.io/otel/attribute"
)

// PrometheusType is the content type of what [Scrape.Write] writes.
const PrometheusType = "text/plain; version=0.0.4; charset=utf-8"

// commitBounds are in seconds.
var commitBounds = [...]float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10}

// histogram counts commits for Prometheus, without the SDK, which is off unless configured.
type histogram struct {
	counts [len(commitBounds) + 1]atomic.Uint64
	total  atomic.Int64
}

func (h *histogram) record(took time.Duration) {
	bucket, _ := slices.BinarySearch(commitBounds[:], took.Seconds())
	h.counts[bucket].Add(1)
	h.total.Add(int64(took))
}

func (h *histogram) read() *dto.Metric {
	var count uint64
	var buckets []*dto.Bucket
	for i, bound := range commitBounds {
		count += h.counts[i].Load()
		buckets = append(buckets, &dto.Bucket{UpperBound: new(bound), CumulativeCount: new(count)})
	}
	count += h.counts[len(commitBounds)].Load()
	return &dto.Metric{Histogram: &dto.Histogram{Bucket: buckets, SampleCount: &count, SampleSum: new(time.Duration(h.total.Load()).Seconds())}}
}

// runtimeMetrics are the usual go_ and process_ figures.
var runtimeMetrics = sync.OnceValue(func() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
})

// Scrape is a reading that is ready to be written for Prometheus.
type Scrape struct {
	points  [metricCount][]Point
	process []*dto.MetricFamily
}

// Scrape takes a reading, and with process adds the figures of the process itself.
func (t *Telemetry) Scrape(read Reading, process bool) (*Scrape, error) {
	s := &Scrape{}
	observe := func(p Point) { s.points[p.Metric] = append(s.points[p.Metric], p) }
	if err := read(observe); err != nil || !process {
		return s, err
	}
	t.readOwn(observe)
	s.process, _ = runtimeMetrics().Gather() // It gives what it could read.
	commits := commitDuration.family(dto.MetricType_HISTOGRAM, otlptranslator.MetricTypeHistogram)
	commits.Metric = []*dto.Metric{t.commits.read()}
	s.process = append(s.process, commits)
	return s, nil
}

// Write writes the text format, under the names that a collector would give the same metrics.
func (s *Scrape) Write(w io.Writer) error {
	buffer := bufio.NewWriterSize(w, 32<<10)
	for m, points := range s.points {
		if len(points) == 0 {
			continue
		}
		if _, err := expfmt.MetricFamilyToText(buffer, definitions[m].familyOf(points)); err != nil {
			return err
		}
	}
	for _, family := range s.process {
		if _, err := expfmt.MetricFamilyToText(buffer, family); err != nil {
			return err
		}
	}
	return buffer.Flush()
}

func (d definition) family(kind dto.MetricType, otlp otlptranslator.MetricType) *dto.MetricFamily {
	namer := otlptranslator.NewMetricNamer("", otlptranslator.UnderscoreEscapingWithSuffixes)
	name, _ := namer.Build(otlptranslator.Metric{Name: d.name, Unit: d.unit, Type: otlp}) // Only an empty name fails.
	return &dto.MetricFamily{Name: &name, Help: &d.help, Type: &kind}
}

func (d definition) familyOf(points []Point) *dto.MetricFamily {
	family := d.family(dto.MetricType_GAUGE, otlptranslator.MetricTypeGauge)
	if d.counter {
		family = d.family(dto.MetricType_COUNTER, otlptranslator.MetricTypeMonotonicCounter)
	}
	queueLabel, otherLabel := labelName(queueKey), labelName(d.label)
	for i := range points {
		p, m := &points[i], &dto.Metric{}
		if p.Queue != "" {
			m.Label = append(m.Label, &dto.LabelPair{Name: &queueLabel, Value: &p.Queue})
		}
		if p.Label != "" {
			m.Label = append(m.Label, &dto.LabelPair{Name: &otherLabel, Value: &p.Label})
		}
		if d.counter {
			m.Counter = &dto.Counter{Value: &p.Value}
		} else {
			m.Gauge = &dto.Gauge{Value: &p.Value}
		}
		family.Metric = append(family.Metric, m)
	}
	return family
}

func labelName(key attribute.Key) string {
	name, _ := new(otlptranslator.LabelNamer).Build(string(key)) // Only an empty key fails, and that labels nothing.
	return name
}
