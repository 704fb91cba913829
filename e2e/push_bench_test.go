package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sluice/sluice/spool/redis/redistest"
)

// BenchmarkPush drains a backlog of signed 256-byte messages into a net/http server.
func BenchmarkPush(b *testing.B) {
	for _, kind := range []spoolKind{embeddedSpool, redisSpool} {
		for _, c := range []struct{ keys, concurrency int }{{1, 8}, {1000, 8}, {1000, 64}, {1000, 256}} {
			b.Run(fmt.Sprintf("%s/keys=%d/concurrency=%d", kind, c.keys, c.concurrency), func(b *testing.B) {
				benchmarkPush(b, serveForBenchmark(b, kind), c.keys, c.concurrency)
			})
		}
	}
}

func serveForBenchmark(b *testing.B, kind spoolKind) api {
	a, _ := serveWithMQTTForBenchmark(b, kind)
	return a
}

func serveWithMQTTForBenchmark(b *testing.B, kind spoolKind) (_ api, mqtt string) {
	store, address, mqtt := []string{"--data", b.TempDir()}, freeAddress(b), freeAddress(b)
	if kind == redisSpool {
		store = []string{"--redis", redistest.Start(b).URL()}
	}
	cmd := sluice(b, append([]string{"serve", "--mqtt", mqtt, "--http", address}, store...)...)
	var log output
	cmd.Stderr = &log
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := cmd.Process.Signal(syscall.SIGTERM); err != nil || cmd.Wait() != nil {
			b.Errorf("sluice did not stop cleanly:\n%s", log.String())
		}
	})
	eventually(b, "sluice to start", func() bool { return readyLine.MatchString(log.String()) })
	return api{t: b, base: "http://" + address}, mqtt
}

func benchmarkPush(b *testing.B, a api, keys, concurrency int) {
	var got atomic.Int64
	done := make(chan struct{})
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil && got.Add(1) == int64(b.N) {
			close(done)
		}
	}))
	defer sink.Close()
	a.putPushQueue(sink.URL, fmt.Sprintf(`"secret": %q, "concurrency": %d,`, pushSecret, concurrency), `"outgoing": false,`)
	var batch strings.Builder
	for n := 1; n <= b.N; n++ {
		fmt.Fprintf(&batch, `{"topic": "out/%d", "payload": "%0256d"}`+"\n", n%keys, n)
		if n%1000 == 0 || n == b.N {
			a.ok("POST", "/v1/publish", batch.String())
			batch.Reset()
		}
	}
	b.ResetTimer()
	a.ok("PATCH", "/v1/queues/out", `{"outgoing": true}`)
	await(b, "the backlog to drain", done)
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
	a.awaitDepth("out", 0)
}
