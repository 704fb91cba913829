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
	"testing"
	"time"

	"github.com/sluice/sluice/spool/spooltest"
)

var httpBenchPayload = strings.Repeat("x", 256)

// BenchmarkWebhook sets signed GitHub events, each with an id of its own,
// against a handler that does nothing with the same requests. Run it with -benchtime 1x.
func BenchmarkWebhook(b *testing.B) {
	wrk := spooltest.Need(b, "wrk")
	rate := func(base string) (perSecond float64) {
		script := writeFile(b, "post.lua", fmt.Sprintf(`local n = 0
local head, tail = "POST /hooks/gh HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\nX-GitHub-Event: push\r\n%s\r\nX-GitHub-Delivery: %d-", "\r\n\r\n%s"
request = function() n = n + 1 return head .. n .. tail end
`, len(httpBenchPayload), signedByGitHub("s", "", httpBenchPayload)[0], time.Now().UnixNano(), httpBenchPayload))
		report, err := exec.Command(wrk, "-t1", "-c64", "-d3s", "-s", script, base).Output()
		found := regexp.MustCompile(`Requests/sec: *([\d.]+)`).FindSubmatch(report)
		if err != nil || found == nil || bytes.Contains(report, []byte("Non-2xx")) {
			b.Fatalf("wrk: %v\n%s", err, report)
		}
		perSecond, _ = strconv.ParseFloat(string(found[1]), 64)
		return perSecond
	}
	bare := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, "ok")
	}))
	defer bare.Close()
	a := serveForBenchmark(b, embeddedSpool)
	a.putQueue("bench", `{"subscriptions": ["bench/#"], "quota": "100GB"}`)
	a.ok("PUT", "/v1/webhooks/gh", `{"verify": "github", "secret": "s", "topic": "bench/{header:X-GitHub-Event}"}`)
	for b.Loop() {
		ceiling, stored := rate(bare.URL), rate(a.base)
		b.ReportMetric(ceiling, "bare/s")
		b.ReportMetric(stored, "events/s")
		b.ReportMetric(stored/ceiling, "of-bare")
	}
	if s := a.hookStats("gh"); s.Duplicate+s.Unrouted+s.Refused > 0 {
		b.Fatalf("not every event reached the queue: %+v", s)
	}
}
