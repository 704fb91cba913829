package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sluice/sluice/spool/spooltest"
)

var httpBenchPayload = strings.Repeat("x", 256)

// serveForHTTPBench runs a broker at default settings, with the queue bench.
func serveForHTTPBench(b *testing.B) api {
	address := freeAddress(b)
	cmd := sluice(b, "serve", "--data", b.TempDir(), "--http", address, "--mqtt", freeAddress(b))
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if cmd.Process.Signal(syscall.SIGTERM) != nil || cmd.Wait() != nil {
			b.Error("sluice did not stop cleanly")
		}
	})
	a := api{t: b, base: "http://" + address}
	eventually(b, "sluice to start", func() bool { _, err := a.try("GET", "/readyz", ""); return err == nil })
	a.putQueue("bench", `{"subscriptions": ["bench/#"], "quota": "100GB"}`)
	return a
}

// BenchmarkHTTPPublish sets single publishes against a handler that does nothing. Run it with -benchtime 1x.
func BenchmarkHTTPPublish(b *testing.B) {
	wrk := spooltest.Need(b, "wrk")
	script := writeFile(b, "post.lua", fmt.Sprintf("wrk.method = 'POST'\nwrk.body = %q\n", httpBenchPayload))
	rate := func(base string) float64 {
		report, err := exec.Command(wrk, "-t1", "-c64", "-d3s", "-s", script, base+"/v1/topics/bench/1").Output()
		found := regexp.MustCompile(`Requests/sec: *([\d.]+)`).FindSubmatch(report)
		if err != nil || found == nil || bytes.Contains(report, []byte("Non-2xx")) {
			b.Fatalf("wrk: %v\n%s", err, report)
		}
		perSecond, _ := strconv.ParseFloat(string(found[1]), 64)
		return perSecond
	}
	bare := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, "ok")
	}))
	defer bare.Close()
	a := serveForHTTPBench(b)
	for b.Loop() {
		ceiling, published := rate(bare.URL), rate(a.base)
		b.ReportMetric(ceiling, "bare/s")
		b.ReportMetric(published, "msgs/s")
		b.ReportMetric(published/ceiling, "of-bare")
	}
}

// BenchmarkHTTPBatches publishes, receives and acks all at once, in batches. Run it with -benchtime 1x.
func BenchmarkHTTPBatches(b *testing.B) {
	const total, batch, publishers = 1_000_000, 500, 2
	a := serveForHTTPBench(b)
	client := &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	post := func(path string, body []byte, answer any) error {
		response, err := client.Post(a.base+path, "application/json", bytes.NewReader(body))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", path, response.Status)
		}
		return json.UnmarshalRead(response.Body, answer)
	}
	messages := []byte(strings.Repeat(`{"topic":"bench/1","payload":"`+httpBenchPayload+`"}`+"\n", batch))
	publish := func() error {
		for sent := 0; sent < total/publishers; sent += batch {
			var answer struct {
				Refused int `json:"refused"`
			}
			if err := post("/v1/publish", messages, &answer); err != nil {
				return err
			} else if answer.Refused > 0 {
				return fmt.Errorf("%d messages were refused", answer.Refused)
			}
		}
		return nil
	}
	var acked atomic.Int64
	consume := func() error {
		for acked.Load() < total && !b.Failed() {
			var received struct {
				Messages []struct {
					Receipt string `json:"receipt"`
				} `json:"messages"`
			}
			if err := post("/v1/queues/bench/receive", fmt.Appendf(nil, `{"consumer":"c","max":%d,"wait":0.01}`, batch), &received); err != nil {
				return err
			}
			receipts := make([]string, len(received.Messages))
			for i, m := range received.Messages {
				receipts[i] = m.Receipt
			}
			body, _ := json.Marshal(map[string][]string{"ack": receipts})
			if err := post("/v1/queues/bench/settle", body, &struct{}{}); err != nil {
				return err
			}
			acked.Add(int64(len(receipts)))
		}
		return nil
	}
	for b.Loop() {
		acked.Store(0)
		a.ok("POST", "/v1/queues/bench/reset-stats", "")
		var workers sync.WaitGroup
		start := time.Now()
		for range publishers {
			for _, work := range []func() error{publish, consume} {
				workers.Go(func() {
					if err := work(); err != nil {
						b.Error(err)
					}
				})
			}
		}
		workers.Wait()
		b.ReportMetric(total/time.Since(start).Seconds(), "msgs/s")
		if stats := a.stats("bench"); stats.Dequeued != total || stats.Depth != 0 {
			b.Fatalf("after %d messages the stats are %+v", total, stats)
		}
	}
}
