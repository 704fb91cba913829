package e2e

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	logsservice "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	metricsservice "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	traceservice "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlpmetrics "go.opentelemetry.io/proto/otlp/metrics/v1"
	otlptrace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// collector receives OTLP on loopback, and decodes it.
type collector struct {
	t *testing.T
	// env makes a broker export to it, and quickly.
	env []string

	mu       sync.Mutex
	resource attributes
	spans    []span
	records  []logRecord
	// points holds the last value of each series, by name and then its labels' values.
	points map[string]float64
	kinds  map[string]string
	// totals holds the last value of each counter, by instance and then series.
	totals map[string]float64
}

type attributes map[string]string

func attributesOf(list []*common.KeyValue) attributes {
	all := attributes{}
	for _, a := range list {
		a.Value.ProtoReflect().Range(func(_ protoreflect.FieldDescriptor, value protoreflect.Value) bool {
			all[a.Key] = fmt.Sprint(value.Interface())
			return false
		})
	}
	return all
}

type span struct {
	*otlptrace.Span
	trace, id, parent string
	attributes        attributes
}

type logRecord struct {
	body, trace string
	attributes  attributes
}

// startCollector speaks gRPC to a broker on Redis, and HTTP to one on the embedded spool.
func startCollector(t *testing.T, kind spoolKind) *collector {
	t.Helper()
	c := &collector{t: t, points: map[string]float64{}, totals: map[string]float64{}, kinds: map[string]string{}}
	c.env = []string{"OTEL_BLRP_SCHEDULE_DELAY=20", "OTEL_METRIC_EXPORT_INTERVAL=200"}
	if kind == embeddedSpool {
		server := httptest.NewServer(c)
		t.Cleanup(server.Close)
		c.env = append(c.env, "OTEL_EXPORTER_OTLP_ENDPOINT="+server.URL)
		return c
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	traceservice.RegisterTraceServiceServer(server, traceReceiver{collector: c})
	metricsservice.RegisterMetricsServiceServer(server, metricsReceiver{collector: c})
	logsservice.RegisterLogsServiceServer(server, logsReceiver{collector: c})
	go server.Serve(listener) //nolint:errcheck // It ends by Stop.
	t.Cleanup(server.Stop)
	c.env = append(c.env, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+listener.Addr().String())
	return c
}

// startObserved starts a broker that exports to a collector of its own.
func startObserved(t *testing.T, kind spoolKind, env ...string) (*broker, *collector) {
	t.Helper()
	c := startCollector(t, kind)
	b := newBroker(t, kind)
	b.env = slices.Concat(c.env, env)
	b.start()
	return b, c
}

func (c *collector) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // The broker was killed.
	}
	traces, metrics, logs := &traceservice.ExportTraceServiceRequest{}, &metricsservice.ExportMetricsServiceRequest{}, &logsservice.ExportLogsServiceRequest{}
	if err = proto.Unmarshal(body, map[string]proto.Message{"/v1/traces": traces, "/v1/metrics": metrics, "/v1/logs": logs}[r.URL.Path]); err != nil {
		c.t.Errorf("%s: %v", r.URL.Path, err)
	}
	c.takeTraces(traces)
	c.takeMetrics(metrics)
	c.takeLogs(logs)
}

type (
	traceReceiver struct {
		traceservice.UnimplementedTraceServiceServer
		*collector
	}
	metricsReceiver struct {
		metricsservice.UnimplementedMetricsServiceServer
		*collector
	}
	logsReceiver struct {
		logsservice.UnimplementedLogsServiceServer
		*collector
	}
)

func (r traceReceiver) Export(_ context.Context, request *traceservice.ExportTraceServiceRequest) (*traceservice.ExportTraceServiceResponse, error) {
	r.takeTraces(request)
	return &traceservice.ExportTraceServiceResponse{}, nil
}

func (r metricsReceiver) Export(_ context.Context, request *metricsservice.ExportMetricsServiceRequest) (*metricsservice.ExportMetricsServiceResponse, error) {
	r.takeMetrics(request)
	return &metricsservice.ExportMetricsServiceResponse{}, nil
}

func (r logsReceiver) Export(_ context.Context, request *logsservice.ExportLogsServiceRequest) (*logsservice.ExportLogsServiceResponse, error) {
	r.takeLogs(request)
	return &logsservice.ExportLogsServiceResponse{}, nil
}

func (c *collector) takeTraces(request *traceservice.ExportTraceServiceRequest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, source := range request.ResourceSpans {
		c.resource = attributesOf(source.Resource.Attributes)
		for _, scope := range source.ScopeSpans {
			for _, s := range scope.Spans {
				c.spans = append(c.spans, span{s, hex.EncodeToString(s.TraceId), hex.EncodeToString(s.SpanId), hex.EncodeToString(s.ParentSpanId), attributesOf(s.Attributes)})
			}
		}
	}
}

func (c *collector) takeLogs(request *logsservice.ExportLogsServiceRequest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, source := range request.ResourceLogs {
		for _, scope := range source.ScopeLogs {
			for _, r := range scope.LogRecords {
				c.records = append(c.records, logRecord{r.Body.GetStringValue(), hex.EncodeToString(r.TraceId), attributesOf(r.Attributes)})
			}
		}
	}
}

func (c *collector) takeMetrics(request *metricsservice.ExportMetricsServiceRequest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, source := range request.ResourceMetrics {
		for _, scope := range source.ScopeMetrics {
			for _, m := range scope.Metrics {
				c.takeMetric(attributesOf(source.Resource.Attributes)["service.instance.id"], m)
			}
		}
	}
}

// takeMetric adds up the counters of all instances. A queue that moves may leave the same gauge at two.
func (c *collector) takeMetric(instance string, m *otlpmetrics.Metric) {
	kind := "gauge"
	if m.GetSum().GetIsMonotonic() {
		kind = "counter"
	}
	for _, p := range slices.Concat(m.GetGauge().GetDataPoints(), m.GetSum().GetDataPoints()) {
		series := m.Name
		for _, label := range p.Attributes {
			series += " " + label.Value.GetStringValue()
		}
		if kind == "counter" {
			c.count(instance, series, p.GetAsDouble())
		} else {
			c.points[series] = p.GetAsDouble()
		}
	}
	for _, p := range m.GetHistogram().GetDataPoints() {
		kind = "histogram"
		c.count(instance, m.Name, float64(p.Count))
	}
	c.kinds[m.Name] = kind + " " + m.Unit
}

func (c *collector) count(instance, series string, total float64) {
	c.points[series] += total - c.totals[instance+" "+series]
	c.totals[instance+" "+series] = total
}

// await waits until done, which may read the collector's fields, reports true.
func (c *collector) await(what string, done func() bool) {
	c.t.Helper()
	eventually(c.t, what, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return done()
	})
}

// awaitTrace waits until a trace has a span for each path, such as "publish q > deliver q",
// from a root down. It returns them, and fails if the trace has any other.
func (c *collector) awaitTrace(trace string, paths ...string) []span {
	c.t.Helper()
	var found []span
	var others []string
	defer func() {
		if len(others) > 0 {
			c.t.Errorf("trace %s has %d of the %d spans expected, and also %q", trace, len(found), len(paths), others)
		}
	}()
	c.await(fmt.Sprintf("the spans %q", paths), func() bool {
		spans := slices.DeleteFunc(slices.Clone(c.spans), func(s span) bool { return s.trace != trace })
		slices.SortStableFunc(spans, func(a, b span) int { return int(int64(a.StartTimeUnixNano - b.StartTimeUnixNano)) })
		found, others = nil, nil
		for _, s := range spans {
			others = append(others, pathOf(s, spans))
		}
		for _, path := range paths {
			if i := slices.Index(others, path); i >= 0 {
				found, spans, others = append(found, spans[i]), slices.Delete(spans, i, i+1), slices.Delete(others, i, i+1)
			}
		}
		return len(found) == len(paths)
	})
	return found
}

func pathOf(s span, all []span) string {
	if i := slices.IndexFunc(all, func(other span) bool { return other.id == s.parent }); i >= 0 {
		return pathOf(all[i], all) + " > " + s.Name
	}
	return s.Name
}

// awaitRecord waits for a log record with a body.
func (c *collector) awaitRecord(body string) (found logRecord) {
	c.t.Helper()
	c.await("the log record "+body, func() bool {
		i := slices.IndexFunc(c.records, func(r logRecord) bool { return r.body == body })
		if i >= 0 {
			found = c.records[i]
		}
		return i >= 0
	})
	return found
}

// expect requires attributes, each written as key=value.
func (a attributes) expect(t *testing.T, pairs ...string) {
	t.Helper()
	for _, pair := range pairs {
		if key, value, _ := strings.Cut(pair, "="); a[key] != value {
			t.Errorf("%s is %q, want %q, in %v", key, a[key], value, a)
		}
	}
}
