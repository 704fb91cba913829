package e2e

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// pushSecret holds the word hush, as does everything else that must never be shown.
const pushSecret = "whsec_hushMfKQ9r8GKYqrTwjUPD8ILPZI"

func expectSigned(t *testing.T, p pushed) {
	t.Helper()
	verifier, err := webhooks.NewWebhook(pushSecret)
	if err := errors.Join(err, verifier.Verify([]byte(p.body), p.Header)); err != nil {
		t.Error(err)
	}
}

func TestPushCarriesALargeBodyThroughAKill(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		var killed atomic.Bool
		sink := startPushSink(t, func(p pushed, _ http.Header) int {
			if !killed.Swap(true) {
				<-p.Context().Done()
			}
			return 200
		})
		body := make([]byte, 25_000_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(body)
		b.api().putPushQueue(sink.url(), `"secret": "`+pushSecret+`", "timeout": "1m",`, "")
		var published struct{ ID string }
		b.api().ok("POST", "/v1/topics/out/big", string(body), "Content-Type: image/png").decode(&published)
		sink.await(1)
		b.restart()
		for _, p := range sink.await(2) {
			expectSigned(t, p)
			if p.body != string(body) || p.Header.Get("webhook-id") != published.ID || p.Header.Get("Content-Type") != "image/png" {
				t.Errorf("got %d bytes with %v", len(p.body), p.Header)
			}
		}
		b.api().awaitDepth("out", 0)
	})
}

func TestPushKeepsOrderPerKeyThroughFailuresAndAKill(t *testing.T) {
	const keys, each = 12, 40
	for name, settings := range map[string]string{"exclusive": "", "partitioned": `"partitions": 4,`, "grouped": `"access": "grouped",`} {
		t.Run(name, func(t *testing.T) {
			everyBroker(t, func(t *testing.T, b *broker) {
				var mu sync.Mutex
				random, taken, total := rand.New(rand.NewPCG(1, 2)), map[string]int{}, 0
				sink := startPushSink(t, func(p pushed, _ http.Header) int {
					mu.Lock()
					defer mu.Unlock()
					// A kill repeats what was taken, but nothing may ever be passed over.
					switch n, _ := strconv.Atoi(p.body); {
					case n > taken[p.key()]:
						t.Errorf("%s: got %d before %d was taken", p.key(), n, taken[p.key()])
					case random.IntN(5) == 0:
						return 500
					case n == taken[p.key()]:
						taken[p.key()]++
						total++
					}
					return 204
				})
				b.api().putPushQueue(sink.url(), "", settings+`"redelivery_delay": "10ms", "redelivery_max_delay": "50ms",`)
				b.api().publishOut(keys, each)
				sink.await(keys * each / 4)
				b.restart()
				b.api().awaitDepth("out", 0)
				mu.Lock()
				defer mu.Unlock()
				if total != keys*each {
					t.Errorf("the sink took %d of %d: %v", total, keys*each, taken)
				}
			})
		})
	}
}

func TestPushOpensOneRequestPerKeyUpToItsConcurrency(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		settings   string
		keys, want int
	}{{"", 3, 3}, {"", 20, 8}, {`"access": "round-robin",`, 1, 8}} {
		a, release := startBroker(t, embeddedSpool).api(), make(chan struct{})
		sink := startPushSink(t, func(pushed, http.Header) int { <-release; return 200 })
		a.putPushQueue(sink.url(), "", c.settings)
		a.publishOut(c.keys, 10)
		sink.await(c.want)
		if open := a.stats("out").Dispatched; open != c.want {
			t.Errorf("%+v: %d are open", c, open)
		}
		close(release)
		a.awaitDepth("out", 0)
		if got := len(sink.all()); got != 10*c.keys {
			t.Errorf("%+v: got %d requests", c, got)
		}
	}
}

func TestPushFailureHoldsOnlyItsKeyAndEndsInTheDeadQueue(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		sink := startPushSink(t, func(p pushed, answer http.Header) int {
			if p.key() != "out/0" || p.body != "0" {
				return 200
			}
			answer.Set("Retry-After", "2")
			return 503
		})
		a := b.api()
		a.putPushQueue(sink.url(), "", `"max_redeliveries": 1, "redelivery_delay": 0,`)
		a.publishOut(2, 3)
		a.awaitDepth("out", 0)
		var failing []pushed
		for _, p := range sink.all() {
			if p.key() == "out/0" {
				failing = append(failing, p)
			}
		}
		if len(failing) != 4 || failing[1].attempt() != "2" || failing[1].at.Sub(failing[0].at) < 2*time.Second || len(sink.all()) != 7 {
			t.Errorf("the failing key got %+v", failing)
		}
		expectPhrases(t, a.ok("GET", "/v1/queues/out_dmq/messages", "").body, `"exhausted"`, `"failures":2`, "answered 503 Service Unavailable")
		expectPhrases(t, a.ok("GET", "/v1/queues/out", "").body, `"last_status":200`, "answered 503")
	})
}

func TestPushSparesTheBacklogWhileTheEndpointIsDown(t *testing.T) {
	t.Parallel()
	// The first failure that pauses, 7 more that may be open then, and one for each pause.
	for status, most := range map[int]int{0: 1 + 7 + 10, 503: 5 + 7 + 10, 500: 20 + 7 + 10} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			t.Parallel()
			const backlog = 300
			a := startBroker(t, embeddedSpool).api()
			var up atomic.Bool
			sink := &pushSink{t: t, address: freeAddress(t), answer: func(pushed, http.Header) int {
				if up.Load() {
					return 200
				}
				return status
			}}
			if status != 0 {
				sink.start()
			}
			a.putPushQueue(sink.url(), "", `"max_redeliveries": 0,`)
			a.publishOut(backlog, 1)
			paused := a.awaitPush("back off", func(s pushStats) bool { return s.State == "backing-off" })
			if paused.LastStatus != status || status == 0 && !strings.Contains(paused.LastError, "connection refused") {
				t.Errorf("the stats say %+v", paused)
			}
			a.awaitPush("try again", func(s pushStats) bool { return s.Failures > paused.Failures })
			expectPhrases(t, a.ok("GET", "/v1/alerts", "").body, `"kind":"push"`)
			up.Store(true)
			if status == 0 {
				sink.start()
			}
			if end := a.awaitStats("out", func(s queueStats) bool { return s.Depth == 0 }); end.Dead > most || end.Dead+end.Dequeued != backlog {
				t.Errorf("ended with %+v", end)
			}
			a.awaitPush("be active", func(s pushStats) bool { return s.State == "active" })
			if alerts := a.ok("GET", "/v1/alerts", "").body; strings.Contains(alerts, "push") {
				t.Errorf("still open: %s", alerts)
			}
		})
	}
}

func TestPushBacksOffAfterEitherTimeout(t *testing.T) {
	t.Parallel()
	for _, patch := range []string{`{"push": {"timeout": "300ms"}}`, `{"ack_timeout": "300ms"}`} {
		b := startBroker(t, embeddedSpool)
		var up atomic.Bool
		sink := startPushSink(t, func(p pushed, _ http.Header) int {
			if !up.Load() {
				<-p.Context().Done()
			}
			return 200
		})
		a := b.api()
		a.putPushQueue(sink.url(), "", `"redelivery_delay": 0,`)
		a.ok("PATCH", "/v1/queues/out", patch)
		a.publishOut(8, 1)
		paused := a.awaitPush("back off", func(s pushStats) bool { return s.State == "backing-off" })
		expectPhrases(t, paused.LastError, "did not answer within 300ms")
		up.Store(true)
		a.awaitStats("out", func(s queueStats) bool { return s.Dequeued == 8 })
		if strings.Contains(b.log(), "unbound") {
			t.Errorf("after %s, a timeout unbound the push", patch)
		}
	}
}

func TestStopLetsOpenPushesFinishBriefly(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		release := make(chan struct{})
		sink := startPushSink(t, func(p pushed, _ http.Header) int {
			if <-release; p.key() == "out/0" && p.attempt() == "1" {
				<-p.Context().Done()
			}
			return 200
		})
		b.api().putPushQueue(sink.url(), "", "")
		b.api().publishOut(4, 1)
		sink.await(4)
		b.signal(syscall.SIGTERM)
		b.awaitLog("Sluice is stopping")
		close(release)
		if code := b.wait(); code != 0 {
			t.Errorf("exit code %d", code)
		}
		b.start()
		b.api().awaitDepth("out", 0)
		if all := sink.all(); len(all) != 5 || all[4].key() != "out/0" {
			t.Errorf("only the request that hung should be repeated, and there were %d", len(all))
		}
	})
}

func TestPushStartsAgainWithTheSpool(t *testing.T) {
	t.Parallel()
	b, sink := startBroker(t, redisSpool, "--node-timeout", "10s"), startPushSink(t, nil)
	b.api().putPushQueue(sink.url(), "", "")
	b.redis.Kill()
	b.awaitLog("the spool failed")
	b.redis.Restart()
	b.awaitLog("the spool is back")
	b.api().publishOut(2, 1)
	sink.await(2)
}
