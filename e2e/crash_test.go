package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// load is publishers and consumers that reconnect and resend, as real ones
// do. Each publisher counts up on its own topic, which is its key.
type load struct {
	t *testing.T
	b *broker
	// acked is how far each count has been acknowledged.
	acked    [8]atomic.Int64
	connects atomic.Int64
	seen     journal

	stopPublishing context.CancelFunc
	publishers     sync.WaitGroup
}

func loadTopic(key int) string { return fmt.Sprintf("load/%d", key) }

// startLoad feeds two queues on different shards: work, which is consumed, and archive, which is not.
func startLoad(t *testing.T, b *broker) *load {
	b.api().putQueue("work", `{"subscriptions": ["load/#"], "partitions": 4, "rebalance_delay": "20ms", "redelivery_delay": "10ms"}`)
	b.api().putQueue("archive", `{"subscriptions": ["load/#"]}`)
	l := &load{t: t, b: b}
	publishing, stop := context.WithCancel(t.Context())
	l.stopPublishing = stop
	// The clients get a copy, since a restart writes b's addresses again.
	address := &broker{t: t, mqtt: b.mqtt}
	for key := range l.acked {
		l.publishers.Go(func() {
			l.stayConnected(publishing, paho3Kit, address, party{id: fmt.Sprint("publisher", key)}, nil, func(c link) {
				// The pause keeps a slow machine's backlog small.
				const batch, pause = 8, 10 * time.Millisecond
				for n := int(l.acked[key].Load()); publishing.Err() == nil && c.send(loadTopic(key), counting(n, n+batch)...) == nil; time.Sleep(pause) {
					n = int(l.acked[key].Add(batch))
				}
			})
		})
	}
	for i := range 2 {
		go l.stayConnected(t.Context(), paho5Kit, address, party{id: fmt.Sprint("consumer", i)}, &l.seen, func(c link) {
			if c.subscribe("$share/work/load/#") == nil {
				<-c.(*paho5Link).lost()
			}
		})
	}
	l.awaitFlow()
	return l
}

func (l *load) stayConnected(ctx context.Context, kit toolkit, b *broker, who party, into *journal, use func(link)) {
	const backoff = 50 * time.Millisecond
	for ; ctx.Err() == nil; time.Sleep(backoff) {
		c, err := kit.connect(b, who, into)
		if err == nil {
			l.connects.Add(1)
			use(c)
		}
		if c != nil {
			c.cut()
		}
	}
}

// awaitFlow waits until new messages of every key have been acknowledged and consumed.
func (l *load) awaitFlow() {
	l.t.Helper()
	var goal [len(l.acked)]int
	for key := range goal {
		goal[key] = int(l.acked[key].Load()) + 40
	}
	l.awaitCounts(&l.seen, goal[:])
}

func (l *load) awaitCounts(seen *journal, goal []int) {
	l.t.Helper()
	eventually(l.t, fmt.Sprint("the counts to reach ", goal), func() bool {
		got := seen.progress(l.t)
		for key, count := range goal {
			if got[loadTopic(key)] < count {
				return false
			}
		}
		return true
	})
}

// finish requires that both queues deliver all that was acknowledged, in order for each key.
func (l *load) finish() {
	l.t.Helper()
	l.stopPublishing()
	l.publishers.Wait()
	var acked []int
	for key := range l.acked {
		acked = append(acked, int(l.acked[key].Load()))
	}
	var archived journal
	reader, err := paho3Kit.connect(l.b, party{id: "archivist"}, &archived)
	if err == nil {
		err = reader.subscribe("$share/archive/load/#")
	}
	if err != nil {
		l.t.Fatal(err)
	}
	for queue, seen := range map[string]*journal{"work": &l.seen, "archive": &archived} {
		l.b.api().awaitDepth(queue, 0)
		l.awaitCounts(seen, acked)
	}
}

func TestKillUnderLoadLosesNothing(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		var args []string
		if kind == redisSpool {
			args = hasty // so that each start waits out the last run's leases
		}
		b := startBroker(t, kind, args...)
		l := startLoad(t, b)
		for range 3 {
			b.restart()
			l.awaitFlow()
		}
		l.finish()
	})
}

func TestStopUnderLoadLosesNothing(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		l := startLoad(t, b)
		b.api().putQueue("empty", `{}`)
		polled := make(chan error, 1)
		go func(a api) {
			_, err := a.try("POST", "/v1/queues/empty/receive", `{"wait": "5m"}`)
			polled <- err
		}(b.api())
		b.api().awaitStats("empty", func(now queueStats) bool { return now.Consumers == 1 })
		b.stop()
		if err := await(t, "the long poll", polled); err != nil {
			t.Errorf("a long poll got no answer: %v", err)
		}
		if log := b.log(); strings.Contains(log, "level=ERROR") || strings.Contains(log, "cut off") {
			t.Error("the stop was not clean")
		}
		b.start()
		l.awaitFlow()
		l.finish()

		b.stop()
		b.start()
		if now := b.api().stats("work"); now.Depth != 0 {
			t.Errorf("acked messages came back after a clean stop: %+v", now)
		}
	})
}

func awaitReadiness(t *testing.T, b *broker, status int) {
	t.Helper()
	eventually(t, fmt.Sprint("/readyz to answer ", status), func() bool {
		b.api().do("GET", "/healthz", "").expect(http.StatusOK)
		return b.api().do("GET", "/readyz", "").status == status
	})
}

func TestShortRedisOutageIsRiddenOut(t *testing.T) {
	t.Parallel()
	b := startBroker(t, redisSpool, hasty...)
	l := startLoad(t, b)
	eventually(t, "every client", func() bool { return l.connects.Load() == int64(len(l.acked)+2) })
	b.redis.Restart()
	l.awaitFlow()

	b.redis.Kill()
	awaitReadiness(t, b, http.StatusServiceUnavailable)
	b.redis.Restart()
	awaitReadiness(t, b, http.StatusOK)
	l.awaitFlow()
	if connects := l.connects.Load(); connects != int64(len(l.acked)+2) {
		t.Errorf("the clients had to connect %d times", connects)
	}
	l.finish()
}

func TestLongRedisOutageReloads(t *testing.T) {
	t.Parallel()
	b := startBroker(t, redisSpool, hasty...)
	l := startLoad(t, b)
	bystander, err := paho5Kit.connect(b, party{id: "bystander"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	b.redis.Kill()
	awaitReadiness(t, b, http.StatusServiceUnavailable)
	await(t, "clients to be disconnected", bystander.(*paho5Link).lost())
	b.awaitLog("the spool failed")
	b.api().do("POST", "/v1/topics/elsewhere", "x").expect(http.StatusServiceUnavailable)
	awaitReadiness(t, b, http.StatusServiceUnavailable)

	b.redis.Restart()
	awaitReadiness(t, b, http.StatusOK)
	l.awaitFlow()
	l.finish()
}
