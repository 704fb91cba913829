// Package observability sets up what operators watch Sluice by: the log, and
// traces, metrics and logs over OTLP. It names every span and metric.
package observability

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/contrib/bridges/otelslog"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploggrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
)

const (
	// scope names Sluice as a service, a messaging system and a source of telemetry.
	scope = "sluice"
	// flushTimeout is the most that a collector can add to a stop.
	flushTimeout = 1500 * time.Millisecond
)

// Options configure the log. The OTEL_* variables configure the rest.
type Options struct {
	// Log takes the log's lines, and its level holds for their export too.
	Log     slog.Handler
	Version string
	// Instance tells this process from others; the default is the host's name.
	Instance string
}

// Telemetry is a process's log, traces and metrics. The zero value has no log and exports nothing.
type Telemetry struct {
	// Log is rate-limited, and adds the ids of a trace that a call's context holds.
	Log *slog.Logger
	// Tracer is nil unless traces are exported.
	Tracer *Tracer

	commits   histogram
	meters    *meters
	listeners atomic.Pointer[func(func(Point))]
	limits    []*logLimit
	flushes   []func(context.Context) error
}

// Start sets up each signal that has an OTLP endpoint or exporter configured.
// It does not wait for a collector.
func Start(ctx context.Context, o Options) (*Telemetry, error) {
	t := &Telemetry{}
	local := traceIDs{o.Log}
	// The exporters' own troubles stay local, or each failed export would cause another.
	troubles := slog.New(t.limit(local))
	otel.SetLogger(logr.FromSlogHandler(troubles.Handler()))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		troubles.Warn("telemetry could not be exported", "error", err)
	}))
	res, err := describeProcess(ctx, o)
	if err != nil {
		troubles.Warn("some of OTEL_RESOURCE_ATTRIBUTES is ignored", "error", err)
	}
	err = errors.Join(t.startLog(ctx, res, local), t.startMetrics(ctx, res))
	if err == nil {
		err = t.startTraces(ctx, res)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func describeProcess(ctx context.Context, o Options) (*resource.Resource, error) {
	host, _ := os.Hostname() // An instance without a name still works.
	return resource.New(ctx, resource.WithTelemetrySDK(), resource.WithHost(),
		resource.WithAttributes(semconv.ServiceName(scope), semconv.ServiceVersion(o.Version), semconv.ServiceInstanceID(cmp.Or(o.Instance, host))),
		resource.WithFromEnv())
}

// protocol is a way to send OTLP, or none.
type protocol string

const (
	notExported protocol = ""
	overGRPC    protocol = "grpc"
	overHTTP    protocol = "http/protobuf"
)

// setting reads the first of some variables that is set, in lower case.
func setting(names ...string) (name, value string) {
	for _, name = range names {
		if value = strings.ToLower(strings.TrimSpace(os.Getenv(name))); value != "" {
			break
		}
	}
	return name, value
}

// protocolOf says how TRACES, METRICS or LOGS are exported. The SDK's own
// default, a collector on localhost, would be telemetry that nobody asked for.
func protocolOf(signal string) (protocol, error) {
	_, disabled := setting("OTEL_SDK_DISABLED")
	_, endpoint := setting("OTEL_EXPORTER_OTLP_"+signal+"_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
	switch name, exporter := setting("OTEL_" + signal + "_EXPORTER"); {
	case disabled == "true", exporter == "none", exporter == "" && endpoint == "":
		return notExported, nil
	case exporter == "prometheus" && signal == "METRICS": // /metrics is always there
		return notExported, nil
	case exporter != "otlp" && exporter != "":
		return notExported, fmt.Errorf("%s: %.64q is not an exporter that Sluice has: use otlp or none", name, exporter)
	}
	name, value := setting("OTEL_EXPORTER_OTLP_"+signal+"_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
	p := cmp.Or(protocol(value), overHTTP)
	if p != overGRPC && p != overHTTP {
		return notExported, fmt.Errorf("%s: %.64q is not a protocol that Sluice has: use %s or %s", name, value, overGRPC, overHTTP)
	}
	return p, nil
}

func (t *Telemetry) startLog(ctx context.Context, res *resource.Resource, handler slog.Handler) error {
	var exporter sdklog.Exporter
	p, err := protocolOf("LOGS")
	switch p {
	case overGRPC:
		exporter, err = otlploggrpc.New(ctx)
	case overHTTP:
		exporter, err = otlploghttp.New(ctx)
	}
	if p != notExported && err == nil {
		provider := sdklog.NewLoggerProvider(sdklog.WithResource(res), sdklog.WithProcessor(sdklog.NewBatchProcessor(exporter)))
		t.flushes = append(t.flushes, provider.Shutdown)
		handler = alsoExported{handler, exportable{otelslog.NewHandler(scope, otelslog.WithLoggerProvider(provider))}}
	}
	t.Log = slog.New(t.limit(handler))
	return err
}

func (t *Telemetry) startMetrics(ctx context.Context, res *resource.Resource) error {
	var exporter sdkmetric.Exporter
	p, err := protocolOf("METRICS")
	switch p {
	case overGRPC:
		exporter, err = otlpmetricgrpc.New(ctx)
	case overHTTP:
		exporter, err = otlpmetrichttp.New(ctx)
	}
	if p == notExported || err != nil {
		return err
	}
	const mostPoints = 8192 // which keeps a request under the 4 MiB that a gRPC server takes
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithResource(res),
		sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter, sdkmetric.WithMaxExportBatchSize(mostPoints))),
		// Only named queues add series, and the SDK's limit would merge all but 2,000 of them.
		sdkmetric.WithCardinalityLimit(0))
	t.flushes = append(t.flushes, provider.Shutdown)
	t.meters, err = newMeters(provider)
	return err
}

func (t *Telemetry) startTraces(ctx context.Context, res *resource.Resource) error {
	p, err := protocolOf("TRACES")
	if p == notExported {
		return err
	}
	sampler, err := readSampler()
	if err != nil {
		return err
	}
	var client otlptrace.Client
	if p == overGRPC {
		client = otlptracegrpc.NewClient()
	} else {
		client = otlptracehttp.NewClient()
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	t.Tracer = startTracer(sampler, client, newSpanEncoder(res), t.Log)
	t.flushes = append(t.flushes, t.Tracer.flush)
	return nil
}

func (t *Telemetry) limit(handler slog.Handler) slog.Handler {
	l := &logLimit{reports: handler}
	t.limits = append(t.limits, l)
	return limited{handler, l}
}

// Close exports what is left, but gives a collector only a moment to take it.
func (t *Telemetry) Close() {
	t.reportSuppressed()
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	var flushing sync.WaitGroup
	for _, flush := range t.flushes {
		flushing.Go(func() {
			if err := flush(ctx); err != nil {
				otel.Handle(err)
			}
		})
	}
	go func() {
		flushing.Wait()
		cancel()
	}()
	<-ctx.Done()
}

func (t *Telemetry) reportSuppressed() {
	for _, l := range t.limits {
		l.endWindow()
	}
}
