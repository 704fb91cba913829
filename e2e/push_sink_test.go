package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// pushed is one request that a pushSink got.
type pushed struct {
	*http.Request
	body string
	at   time.Time
}

func (p pushed) key() string { return p.Header.Get("Sluice-Partition-Key") }

func (p pushed) attempt() string { return p.Header.Get("Sluice-Delivery-Count") }

// pushSink is a user's service, on loopback.
type pushSink struct {
	t       *testing.T
	address string
	// answer returns the status; if it is nil, that is 200.
	answer func(pushed, http.Header) int

	mu       sync.Mutex
	requests []pushed
}

func startPushSink(t *testing.T, answer func(pushed, http.Header) int) *pushSink {
	t.Helper()
	s := &pushSink{t: t, address: freeAddress(t), answer: answer}
	s.start()
	return s
}

func (s *pushSink) start() {
	s.t.Helper()
	listener, err := net.Listen("tcp", s.address)
	if err != nil {
		s.t.Fatal(err)
	}
	server := &http.Server{Handler: s}
	go server.Serve(listener) //nolint:errcheck // It ends by Close.
	s.t.Cleanup(func() { server.Close() })
}

func (s *pushSink) url() string { return "http://" + s.address }

func (s *pushSink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // The broker was killed.
	}
	p := pushed{r, string(body), time.Now()}
	s.mu.Lock()
	s.requests = append(s.requests, p)
	s.mu.Unlock()
	if s.answer != nil {
		w.WriteHeader(s.answer(p, w.Header()))
	}
}

func (s *pushSink) all() []pushed {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// await waits for at least count requests.
func (s *pushSink) await(count int) []pushed {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("%d pushes", count), func() bool { return len(s.all()) >= count })
	return s.all()
}

// putPushQueue makes the queue out, of the topics out/#. Each member is JSON such as `"a": 1,`.
func (a api) putPushQueue(url, pushMembers, queueMembers string) {
	a.t.Helper()
	a.putQueue("out", fmt.Sprintf(`{%s "subscriptions": ["out/#"], "push": {%s "url": %q}}`, queueMembers, pushMembers, url))
}

// publishOut publishes the numbers below count on each of the topics out/0, out/1 and so on.
func (a api) publishOut(topics, count int) {
	a.t.Helper()
	var batch strings.Builder
	for n := range count {
		for topic := range topics {
			fmt.Fprintf(&batch, `{"topic": "out/%d", "payload": "%d"}`+"\n", topic, n)
		}
	}
	a.ok("POST", "/v1/publish", batch.String())
}

type pushStats struct {
	State      string
	LastStatus int    `json:"last_status"`
	LastError  string `json:"last_error"`
	Failures   int
}

func (a api) awaitPush(what string, done func(pushStats) bool) pushStats {
	a.t.Helper()
	var answer struct{ Stats struct{ Push pushStats } }
	eventually(a.t, "the push to "+what, func() bool {
		a.ok("GET", "/v1/queues/out", "").decode(&answer)
		return done(answer.Stats.Push)
	})
	return answer.Stats.Push
}

func expectPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}
