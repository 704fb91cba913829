package e2e

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	otlptrace "go.opentelemetry.io/proto/otlp/trace/v1"
)

const callersSpan = "00f067aa0ba902b7"

// callersTrace makes a trace id, and a sampled traceparent in that trace.
func callersTrace(n int) (trace, traceparent string) {
	trace = fmt.Sprintf("4bf92f3577b34da6%016x", n)
	return trace, "00-" + trace + "-" + callersSpan + "-01"
}

func traceparentOf(t *testing.T, p *packets.Publish) (trace, parent string) {
	t.Helper()
	found := slices.DeleteFunc(slices.Clone(p.Properties.User), func(u packets.User) bool { return u.Key != "traceparent" })
	if len(found) != 1 || len(found[0].Value) != 55 {
		t.Fatalf("want one traceparent among %v", p.Properties.User)
	}
	return found[0].Value[3:35], found[0].Value[36:52]
}

func TestOneTraceFollowsAMessageThroughARestartToItsDeathAndBack(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b, c := startObserved(t, kind, "OTEL_SERVICE_NAME=depot", "OTEL_RESOURCE_ATTRIBUTES=site=north")
		a := b.api()
		a.putQueue("q", `{"subscriptions": ["orders/#"], "partitions": 1, "max_redeliveries": 1, "redelivery_delay": "20ms"}`)
		trace, traceparent := callersTrace(1)
		var published struct{ ID string }
		a.ok("POST", "/v1/topics/orders/7", "hello", "traceparent: "+traceparent, "tracestate: shop=1").decode(&published)
		c.awaitTrace(trace, "publish q", "publish q > commit q")
		b.restart()

		consumer := dialRules(t, b, "worker")
		consumer.subscribe("$queue/q")
		for range 2 {
			consumer.ack(consumer.expect("hello", "traceparent", traceparent, "tracestate", "shop=1"), 0x80)
		}
		a.awaitStats("q", func(s queueStats) bool { return s.Dead == 1 })
		a.ok("POST", "/v1/queues/q_dmq/redrive", "{}")
		consumer.ack(consumer.expect("hello", "traceparent", traceparent), 0)

		spans := c.awaitTrace(trace, "publish q", "publish q > commit q",
			"publish q > deliver q", "publish q > deliver q > fail q", "publish q > deliver q", "publish q > deliver q > fail q",
			"publish q > commit q_dmq", "publish q > dead-letter q", "publish q > commit q", "publish q > redrive q_dmq",
			"publish q > deliver q", "publish q > deliver q > ack q")
		for _, s := range spans {
			operation, queue, _ := strings.Cut(s.Name, " ")
			s.attributes.expect(t, "messaging.system=sluice", "messaging.operation.name="+operation, "messaging.destination.name="+queue, "messaging.message.id="+published.ID)
			if failed := s.Status.GetCode() == otlptrace.Status_STATUS_CODE_ERROR; failed != (operation == "fail") || s.TraceState != "shop=1" {
				t.Errorf("%s has the status %v and the state %q", s.Name, s.Status, s.TraceState)
			}
		}
		publish, commit, first, failure, second, death := spans[0], spans[1], spans[2], spans[3], spans[4], spans[7]
		if publish.parent != callersSpan || publish.Kind != otlptrace.Span_SPAN_KIND_PRODUCER || first.Kind != otlptrace.Span_SPAN_KIND_CONSUMER {
			t.Errorf("the publish is %v, and the delivery %v", publish, first)
		}
		if commit.EndTimeUnixNano <= commit.StartTimeUnixNano || commit.EndTimeUnixNano > publish.EndTimeUnixNano || publish.EndTimeUnixNano > first.StartTimeUnixNano {
			t.Errorf("the publish should hold its commit and end before the wait: %v, %v, %v", publish, commit, first)
		}
		publish.attributes.expect(t, "messaging.operation.type=send", "sluice.topic=orders/7", "messaging.message.body.size=5", "sluice.queues=1")
		first.attributes.expect(t, "messaging.operation.type=receive", "messaging.client.id=worker", "messaging.destination.partition.id=0", "sluice.delivery.count=1")
		failure.attributes.expect(t, "messaging.operation.type=settle", "error.type=fail", "sluice.retry.delay=0.02")
		second.attributes.expect(t, "sluice.delivery.count=2")
		death.attributes.expect(t, "sluice.cause=exhausted")

		record := c.awaitRecord("a message moved to the dead message queue")
		record.attributes.expect(t, "queue=q", "dead_queue=q_dmq", "reason=exhausted", "id="+published.ID)
		b.awaitLog("trace_id=" + trace)
		if record.trace != trace {
			t.Errorf("the log lacks the trace id: %v", record)
		}
		b.stop()
		c.await("the resource", func() bool {
			c.resource.expect(t, "service.name=depot", "site=north")
			return true
		})
	})
}

func TestPublishersWithoutAContextGetATrace(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b, c := startObserved(t, kind)
		b.api().putQueue("q", `{"subscriptions": ["t"]}`)
		consumer, watcher := dialRules(t, b, "worker"), dialRules(t, b, "watcher")
		consumer.subscribe("$queue/q")
		watcher.subscribe("t")
		old, err := connectPaho3(b, party{id: "sensor"}, &journal{})
		if err != nil {
			t.Fatal(err)
		}
		defer old.leave()
		for _, publish := range []func(){
			func() { err = old.send("t", "x") },
			func() { dialRules(t, b, "sensor5").send("t", "x", "traceparent", "00-broken", "tracestate", "a=b") },
			func() { b.api().ok("POST", "/v1/topics/t", "x", "traceparent: \xff") },
		} {
			if publish(); err != nil {
				t.Fatal(err)
			}
			delivery := consumer.expect("x", "tracestate", "")
			consumer.ack(delivery, 0)
			watcher.expect("x")
			trace, parent := traceparentOf(t, delivery)
			spans := c.awaitTrace(trace, "publish q", "publish q > commit q", "publish q > deliver q", "publish q > deliver q > ack q", "publish q > deliver $sessions")
			if spans[0].id != parent || spans[0].parent != "" {
				t.Errorf("the consumer was given the parent %s, and the root is %v", parent, spans[0])
			}
			spans[4].attributes.expect(t, "messaging.client.id=watcher")
		}
	})
}

func TestPushAttemptsAreParentsOfTheEndpointsSpans(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b, c := startObserved(t, kind)
		parents := make(chan string, 2)
		sink := startPushSink(t, func(p pushed, _ http.Header) int {
			if parents <- p.Header.Get("Traceparent"); p.attempt() == "1" {
				return http.StatusBadGateway
			}
			return http.StatusOK
		})
		b.api().putQueue("q", `{"subscriptions": ["t"], "redelivery_delay": "1ms", "push": {"url": "`+sink.url()+`"}}`)
		trace, traceparent := callersTrace(1)
		dialRules(t, b, "shop").send("t", "x", "traceparent", traceparent)
		const delivery = "publish q > deliver q"
		spans := c.awaitTrace(trace, delivery+" > push q", delivery+" > push q", delivery+" > fail q", delivery+" > ack q",
			delivery, delivery, "publish q", "publish q > commit q")
		spans[0].attributes.expect(t, "http.response.status_code=502", "error.type=overloaded")
		spans[1].attributes.expect(t, "http.response.status_code=200", "error.type=")
		for _, s := range spans[:2] {
			if got, want := await(t, "a push", parents), "00-"+trace+"-"+s.id+"-01"; got != want {
				t.Errorf("the endpoint got the traceparent %q, want %q", got, want)
			}
		}
	})
}

func TestATraceSaysWhyAMessageWentNowhere(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b, c := startObserved(t, kind)
		a, n := b.api(), 0
		publish := func(topic string, status int, headers ...string) string {
			n++
			trace, traceparent := callersTrace(n)
			a.do("POST", "/v1/topics/"+topic, "x", append(headers, "traceparent: "+traceparent)...).expect(status)
			return trace
		}
		// Text that is not UTF-8 would cost the spans around it too.
		c.awaitTrace(publish("bad%FF", 400), "publish")[0].attributes.expect(t, "error.type=invalid")
		c.awaitTrace(publish("nowhere", 200), "publish")[0].attributes.expect(t, "sluice.cause=unrouted", "sluice.queues=0")

		a.putQueue("full", `{"subscriptions": ["full"], "max_messages": 1}`)
		publish("full", 200, "Idempotency-Key: 1")
		c.awaitTrace(publish("full", 200, "Idempotency-Key: 1"), "publish full > discard full", "publish full")[0].attributes.expect(t, "sluice.cause=duplicate")
		c.awaitTrace(publish("full", 429), "publish full")[0].attributes.expect(t, "error.type=quota_exceeded")

		for cause, settings := range map[string]string{
			"overflow": `"max_messages": 1, "overflow": "ring"`, "replaced": `"type": "last-value"`, "expired": `"max_ttl": "1ms", "dead_queue": "none"`,
		} {
			a.putQueue(cause, `{"subscriptions": ["`+cause+`"], `+settings+`}`)
			trace, root := publish(cause, 200), "publish "+cause
			publish(cause, 200)
			c.awaitTrace(trace, root+" > discard "+cause, root+" > commit "+cause, root)[0].attributes.expect(t, "sluice.cause="+cause)
		}
	})
}

func TestAnUnsampledMessageIsLeftAsItCame(t *testing.T) {
	t.Parallel()
	b, c := startObserved(t, embeddedSpool, "OTEL_TRACES_SAMPLER=parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG=0")
	b.api().putQueue("q", `{"subscriptions": ["t"]}`)
	publisher, consumer := dialRules(t, b, "shop"), dialRules(t, b, "worker")
	consumer.subscribe("$queue/q")
	trace, sampled := callersTrace(1)
	for _, traceparent := range []string{"", "broken", strings.TrimSuffix(sampled, "1") + "0", sampled} {
		publisher.send("t", "x", "traceparent", traceparent)
		consumer.ack(consumer.expect("x", "traceparent", traceparent), 0)
	}
	b.api().awaitDepth("q", 0)
	b.stop()
	c.awaitTrace(trace, "publish q", "publish q > commit q", "publish q > deliver q", "publish q > deliver q > ack q")
	c.await("no other spans", func() bool { return len(c.spans) == 4 })
}

func TestACollectorThatNeverAnswersHoldsUpNothing(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		t.Run(strings.TrimSuffix(protocol, "/protobuf"), func(t *testing.T) {
			t.Parallel()
			silent, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer silent.Close()
			b := newBroker(t, embeddedSpool)
			// An export outlasts the test's patience, so anything that waited for one would fail it.
			b.env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + silent.Addr().String(), "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol,
				"OTEL_EXPORTER_OTLP_TIMEOUT=600000", "OTEL_METRIC_EXPORT_TIMEOUT=600000"}
			b.start()
			a := b.api()
			a.putQueue("q", `{"subscriptions": ["t"]}`)
			for range 15 {
				a.ok("POST", "/v1/publish", strings.Repeat(`{"topic": "t", "payload": "x"}`+"\n", 1000))
			}
			if got := scrape(a); got["sluice_queue_depth q"] != 15_000 || got["sluice_tracing_skipped_total"] == 0 {
				t.Errorf("the messages should be stored, and some untraced: %v", got)
			}
			b.stop()
		})
	}
}

func TestBadTelemetrySettingsStopTheStart(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"OTEL_EXPORTER_OTLP_PROTOCOL=udp", "OTEL_LOGS_EXPORTER=zipkin", "OTEL_TRACES_SAMPLER=often", "OTEL_TRACES_SAMPLER_ARG=1%"} {
		b := newBroker(t, embeddedSpool)
		b.env = slices.Concat(startCollector(t, embeddedSpool).env, []string{"OTEL_TRACES_SAMPLER=traceidratio", setting})
		name, value, _ := strings.Cut(setting, "=")
		if output := b.startFails(); !strings.Contains(output, fmt.Sprintf("%s: %q", name, value)) {
			t.Errorf("%s: %s", setting, output)
		}
	}
}
