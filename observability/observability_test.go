package observability

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"pgregory.net/rapid"
)

const example = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"

func TestTraceparentsAreReadAsTheSDKReadsThem(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		text := []byte(example)
		for range rapid.IntRange(0, 2).Draw(r, "edits") { // but for the flags, which the SDK is stricter about than W3C
			text[rapid.IntRange(0, 52).Draw(r, "at")] = rapid.SampledFrom([]byte("0af-Ag \xff")).Draw(r, "byte")
		}
		edited := string(text[:rapid.SampledFrom([]int{55, 55, 55, 54, 0}).Draw(r, "length")]) + rapid.SampledFrom([]string{"", "", "-x", "0"}).Draw(r, "more")
		want := trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": edited}))
		if got := ParseTraceparent(edited).spanContext(); !got.Equal(want.WithRemote(false)) {
			r.Fatalf("%q is read as %v, want %v", edited, got, want)
		}
	})
	if got := ParseTraceparent(example).String(); got != example {
		t.Errorf("it is written back as %s", got)
	}
}

func tracerWith(t *testing.T, name, ratio string) *Tracer {
	t.Setenv("OTEL_TRACES_SAMPLER", name)
	t.Setenv("OTEL_TRACES_SAMPLER_ARG", ratio)
	s, err := readSampler()
	if err != nil {
		t.Fatal(err)
	}
	return &Tracer{sampler: s}
}

func TestSamplingAgreesWithTheSDK(t *testing.T) {
	tracer, sdk, started := tracerWith(t, "TraceIDRatio", "0.25"), sdktrace.TraceIDRatioBased(0.25), 0
	wants := func(p Traceparent) bool {
		return sdk.ShouldSample(sdktrace.SamplingParameters{ParentContext: t.Context(), TraceID: p.Trace}).Decision == sdktrace.RecordAndSample
	}
	for i := range 2000 {
		given := ParseTraceparent(example)
		given.Trace[8] = byte(i)
		if _, traced := tracer.Sample(given); traced != wants(given) {
			t.Fatalf("%v is traced: %v", given, traced)
		}
		if carried, traced := tracer.Sample(Traceparent{}); traced && wants(carried) {
			started++
		} else if traced {
			t.Fatalf("other services would not sample %v", carried)
		}
	}
	if started < 350 || started > 650 { // over 7 standard deviations
		t.Errorf("%d of 2000 were sampled", started)
	}
}

func TestAnUnsampledMessageAllocatesNothing(t *testing.T) {
	tracer := tracerWith(t, "traceidratio", "0")
	if n := testing.AllocsPerRun(100, func() { tracer.Sample(ParseTraceparent(example)); tracer.Sample(ParseTraceparent("")) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestTheDefaultSamplerTracesFewerThanAChosenOne(t *testing.T) {
	for name, want := range map[string]int{"": mostByDefault, "parentbased_always_on": mostStarted} {
		tracer, started := tracerWith(t, name, ""), 0
		synctest.Test(t, func(*testing.T) {
			for range 2 * mostStarted {
				if _, traced := tracer.Sample(Traceparent{}); traced {
					started++
				}
			}
		})
		if started != want {
			t.Errorf("the sampler %q traced %d messages at once, want %d", name, started, want)
		}
	}
}

func TestClientsCannotForceUnboundedTracing(t *testing.T) {
	tracer := tracerWith(t, "", "")
	synctest.Test(t, func(t *testing.T) {
		for range 3 * mostJoined {
			tracer.Sample(ParseTraceparent(example))
		}
		if _, others := tracer.Sample(Traceparent{}); tracer.skipped.Load() != 2*mostJoined || !others {
			t.Errorf("%d were skipped; other messages are still traced: %v", tracer.skipped.Load(), others)
		}
	})
}

func TestTheBacklogIsBoundedAndStopsSampling(t *testing.T) {
	tracer := tracerWith(t, "always_on", "")
	for range mostWaiting + 5 {
		tracer.Record(&Span{Error: "bad \xff"})
	}
	if _, traced := tracer.Sample(Traceparent{}); traced || tracer.dropped.Load() != 5 || tracer.backlog[0].Error != "bad \uFFFD" {
		t.Errorf("traced: %v, dropped: %d, first: %+v", traced, tracer.dropped.Load(), tracer.backlog[0])
	}
}

func TestSignalsAreOffUnlessConfigured(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for env, want := range map[string]protocol{
		"": notExported, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc": notExported, "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT=http://127.0.0.1:1": notExported,
		endpoint + "OTEL_SDK_DISABLED=TRUE": notExported, endpoint + "OTEL_TRACES_EXPORTER=none": notExported,
		endpoint: overHTTP, "OTEL_TRACES_EXPORTER=otlp": overHTTP,
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc": overGRPC,
	} {
		t.Run("", func(t *testing.T) {
			for pair := range strings.FieldsSeq(env) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, value)
			}
			if got, err := protocolOf("TRACES"); got != want || err != nil {
				t.Errorf("%s: got %q and %v, want %q", env, got, err, want)
			}
		})
	}
}

func TestTheLogIsLimitedByMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := slog.New(new(Telemetry).limit(NewLogHandler(&out, LogText, slog.LevelInfo)))
		for i := range 1000 {
			log.With("client", i).Info("storm")
			log.Warn(fmt.Sprint("handshake error from 127.0.0.1:", i))
			log.Info("audit", "action", "queue.create")
		}
		log.Info("rare")
		time.Sleep(logWindow)
		synctest.Wait()
		log.Info("storm")
		for text, want := range map[string]int{
			"msg=storm": linesPerWindow + 1, `msg="handshake`: linesPerWindow,
			"action=queue.create": 1000, "msg=rare": 1, fmt.Sprint("suppressed=", 1000-linesPerWindow): 2,
		} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%s is there %d times, want %d", text, got, want)
			}
		}
	})
}

func TestExportedLinesAreValidUTF8(t *testing.T) {
	var out strings.Builder
	log := slog.New(alsoExported{NewLogHandler(io.Discard, LogText, slog.LevelInfo), exportable{NewLogHandler(&out, LogText, slog.LevelDebug)}})
	log.Debug("unwanted")
	log.With("a", "\xff").Info("\xff", "b", errors.New("\xff"), slog.Group("c", "d", "\xff"))
	if text := out.String(); strings.Count(text, "\uFFFD") != 4 || strings.Contains(text, "unwanted") {
		t.Error(text)
	}
}
