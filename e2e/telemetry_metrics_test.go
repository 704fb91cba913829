package e2e

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// scrape reads /metrics as Prometheus does. A series is its name and then its labels' values.
func scrape(a api) map[string]float64 {
	a.t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(a.ok("GET", "/metrics", "").body))
	if err != nil {
		a.t.Fatal(err)
	}
	points := map[string]float64{}
	for name, family := range families {
		for _, m := range family.Metric {
			series := name
			for _, label := range m.Label {
				series += " " + label.GetValue()
			}
			points[series] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return points
}

// scrapeAll adds up what each of the broker's processes shows to a's user.
func (b *broker) scrapeAll(a api) map[string]float64 {
	a.t.Helper()
	sums := map[string]float64{}
	for _, p := range b.processes() {
		for series, value := range scrape(p.as(a.user, a.password)) {
			sums[series] += value
		}
	}
	return sums
}

func TestMetricsAreTheSameOverOTLPAndForPrometheus(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b, c := startObserved(t, kind, "OTEL_METRIC_EXPORT_INTERVAL=600000") // so that the stop's export is the only one
		a, publisher, consumer := b.api(), dialRules(t, b, "device-1"), dialRules(t, b, "device-2")
		a.putQueue("q", `{"subscriptions": ["t"], "max_messages": 4, "quota": 5000, "max_unacked": 1, "redelivery_delay": 0}`)
		for range 4 {
			publisher.send("t", "x")
		}
		a.do("POST", "/v1/topics/t", "x").expect(429)
		publisher.send("device-1/unheard", "x")
		consumer.subscribe("$queue/q")
		consumer.ack(consumer.expect("x"), 0x80)
		consumer.ack(consumer.expect("x"), 0)
		consumer.ack(consumer.expect("x"), 0x99)
		consumer.expect("x")
		a.awaitStats("q", func(s queueStats) bool { return s.Dead == 1 })
		a.ok("POST", "/v1/queues/q_dmq/purge", "")
		a.ok("POST", "/v1/queues/q/reset-stats", "")

		a.putQueue("wide", `{"partitions": 1000}`)
		a.ok("POST", "/v1/publish", strings.Repeat(`{"topic": "$queue/wide", "payload": "x", "key": "hot"}`+"\n", 30))
		for i := range 20 {
			a.ok("POST", "/v1/queues/wide/messages", "x", fmt.Sprint("Sluice-Partition-Key: device-", i))
		}
		publisher.subscribe("$queue/tmp_device-1")
		publisher.subscribe("$share/device-group/shared")
		a.ok("POST", "/v1/queues/tmp_device-1/messages", "x")
		a.ok("POST", "/v1/topics/shared", "x")

		scraped := b.scrapeAll(a)
		b.stop()
		c.await("the last export", func() bool { return len(c.points) > 0 })
		for _, want := range []struct {
			series, suffix, kind string
			value                float64
		}{
			{"sluice.queue.depth q", "", "gauge {message}", 2},
			{"sluice.queue.quota q", "_bytes", "gauge By", 5000},
			{"sluice.queue.enqueued q", "_total", "counter {message}", 4},
			{"sluice.queue.delivered q", "_total", "counter {message}", 4},
			{"sluice.queue.redelivered q", "_total", "counter {message}", 1},
			{"sluice.queue.removed q acked", "_total", "counter {message}", 1},
			{"sluice.queue.removed q rejected", "_total", "counter {message}", 1},
			{"sluice.queue.removed q_dmq purged", "_total", "counter {message}", 1},
			{"sluice.queue.dead_lettered q", "_total", "counter {message}", 1},
			{"sluice.queue.refused q quota_exceeded", "_total", "counter {message}", 1},
			{"sluice.queue.enqueued $temporary", "_total", "counter {message}", 1},
			{"sluice.queue.enqueued $sessions", "_total", "counter {message}", 1},
			{"sluice.publish.refused quota_exceeded", "_total", "counter {message}", 1},
			{"sluice.mqtt.connects", "_total", "counter {connection}", 2},
		} {
			name, _, _ := strings.Cut(want.series, " ")
			forPrometheus := strings.ReplaceAll(name, ".", "_") + want.suffix + want.series[len(name):]
			if scraped[forPrometheus] != want.value || c.points[want.series] != want.value || c.kinds[name] != want.kind {
				t.Errorf("%s is %v for Prometheus and the %s %v over OTLP, want the %s %v",
					want.series, scraped[forPrometheus], c.kinds[name], c.points[want.series], want.kind, want.value)
			}
		}
		for _, series := range []string{
			"sluice_queue_open q", "sluice_queue_consumers q", "sluice_queue_size_bytes q", "sluice_queue_oldest_age_seconds q",
			"sluice_connections_open http", "sluice_connections_open mqtt",
			"sluice_mqtt_connections 5", "sluice_publish_unrouted_total", "sluice_commit_duration_seconds", "go_goroutines",
		} {
			if scraped[series] <= 0 {
				t.Errorf("%s is %v", series, scraped[series])
			}
		}
		if ready := scraped["sluice_spool_ready"]; int(ready) != len(b.processes()) || c.points["sluice.spool.ready"] != 1 || c.kinds["sluice.spool.ready"] != "gauge " {
			t.Errorf("the spool is ready at %v processes, and %v over OTLP", ready, c.points["sluice.spool.ready"])
		}
		if c.kinds["sluice.commit.duration"] != "histogram s" || c.points["sluice.commit.duration"] < scraped["sluice_commit_duration_seconds"] {
			t.Errorf("the commits are the %s %v", c.kinds["sluice.commit.duration"], c.points["sluice.commit.duration"])
		}
		partitions, deepest := 0, 0.0
		for series, value := range scraped {
			if strings.HasPrefix(series, "sluice_partition_lag wide ") {
				partitions, deepest = partitions+1, max(deepest, value)
			}
			if strings.Contains(series, "device") {
				t.Errorf("the series %s would grow with devices", series)
			}
		}
		if partitions != 8 || deepest < 30 {
			t.Errorf("%d partitions are shown, and the deepest holds %v", partitions, deepest)
		}
	})
}

func TestRefusedConnectionsAreCounted(t *testing.T) {
	t.Parallel()
	b := newBroker(t, embeddedSpool)
	b.env = []string{"SLUICE_MAX_CONNECTIONS=4"}
	b.start()
	for range 6 {
		conn, err := net.Dial("tcp", b.mqtt)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	eventually(t, "four open connections and two refused", func() bool {
		points := scrape(b.api())
		return points["sluice_connections_open mqtt"] == 4 && points["sluice_connections_refused_total mqtt"] == 2
	})
}

func TestAnAlertIsNoUnroutedPublish(t *testing.T) {
	t.Parallel()
	b := newBroker(t, embeddedSpool)
	b.start()
	a := b.api()
	a.putQueue("q", `{"max_messages": 1}`)
	a.ok("POST", "/v1/queues/q/messages", "x")
	eventually(t, "the alert's publish", func() bool { return scrape(a)["sluice_publish_accepted_total"] == 2 })
	if unrouted := scrape(a)["sluice_publish_unrouted_total"]; unrouted != 0 {
		t.Errorf("%v publishes count as unrouted", unrouted)
	}
}

func TestMetricsShowOnlyWhatTheCallerMaySee(t *testing.T) {
	t.Parallel()
	b, admin := startClosed(t, embeddedSpool)
	admin.ok("PUT", "/v1/users/ann", `{"password": "ann-secret"}`)
	admin.putQueue("hers", `{"owner": "ann"}`)
	admin.putQueue("private", `{"permission": "no-access"}`)
	b.api().do("GET", "/metrics", "").expect(401)

	hers := scrape(b.as("ann", "ann-secret"))
	_, shown := hers["sluice_queue_depth hers"]
	maps.DeleteFunc(hers, func(series string, _ float64) bool { return strings.Contains(series, " hers") })
	if !shown || len(hers) > 0 {
		t.Errorf("her queue is shown: %v; besides it, she sees %v", shown, hers)
	}
	if _, shown = scrape(admin)["sluice_queue_depth private"]; !shown {
		t.Error("the admin does not see every queue")
	}
}

func TestAScraperReadsAllMetricsAndNothingElse(t *testing.T) {
	t.Parallel()
	b, admin := startClosed(t, embeddedSpool)
	admin.ok("PUT", "/v1/users/scraper", `{"password": "scraper-secret", "metrics": true}`)
	admin.do("PUT", "/v1/users/spy", `{"password": "spy-secret", "metrics": true, "tenant": "acme"}`).expect(400)
	admin.ok("PUT", "/v1/tenants/acme", "")
	admin.ok("PUT", "/v1/queues/private?tenant=acme", "")
	admin.do("PUT", "/v1/users/spy?tenant=acme", `{"password": "spy-secret", "metrics": true}`).expect(400)

	scraper := b.as("scraper", "scraper-secret")
	seen := scrape(scraper)
	for _, series := range []string{"sluice_queue_depth acme/private", "sluice_spool_ready"} {
		if _, shown := seen[series]; !shown {
			t.Errorf("%s is not among %v", series, seen)
		}
	}
	for _, path := range []string{"/v1/users", "/v1/status", "/v1/backup", "/v1/queues/private/messages?tenant=acme"} {
		scraper.do("GET", path, "").expect(403)
	}
}

func TestThousandsOfQueuesKeepTheirOwnSeries(t *testing.T) {
	// Not in parallel: under the race detector its collector needs the cores to itself.
	const queues = 2200 // past the SDK's default limit, and past what one gRPC message takes
	config := []byte("queues:\n")
	for i := range queues {
		config = fmt.Appendf(config, "  - name: a-queue-%0190d\n", i)
	}
	c := startCollector(t, redisSpool)
	b := newBroker(t, embeddedSpool, "--config", writeFile(t, "sluice.yaml", string(config)))
	b.env = slices.Concat(c.env, []string{"OTEL_METRIC_EXPORT_INTERVAL=1000"})
	b.unwatched = true
	b.start()
	count := func(points map[string]float64, prefix string) (n int) {
		for series := range points {
			if strings.HasPrefix(series, prefix) {
				n++
			}
		}
		return n
	}
	c.await("a series for each queue", func() bool { return count(c.points, "sluice.queue.removed a-queue") == queues })
	if got := count(scrape(b.api()), "sluice_queue_depth a-queue"); got != queues {
		t.Errorf("%d queues were scraped", got)
	}
}
