package queue

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue/store"
)

func TestRunsAndTheIndexMergeIntoOneOrder(t *testing.T) {
	limits := store.DefaultLimits
	limits.CacheBytes = 100_000
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 11))
		def := defined(t, func(c *Config) { c.Type, c.SortKey = Sorted, "topic" })
		r := newRig(limits, def)
		keys := make([]int, 1500)
		for n := range keys {
			keys[n] = random.IntN(100)
			r.publish(&Arrival{Message: &message.Message{Topic: strconv.Itoa(keys[n]), Payload: []byte(strconv.Itoa(n))}})
			switch roll := random.IntN(400); {
			case roll == 0:
				r.settle()
				r.now += int64(time.Millisecond)
				r.start(def)
			case roll == 1:
				r.wait(3 * time.Second)
			case roll < 40:
				r.settle()
			}
		}
		r.settle()
		if r.q.runs < 2 {
			t.Fatalf("seed %d: %d runs", seed, r.q.runs)
		}
		want := make([]int, len(keys))
		for n := range want {
			want[n] = n
		}
		slices.SortStableFunc(want, func(a, b int) int { return cmp.Compare(keys[a], keys[b]) })
		got := r.consume()
		if !slices.EqualFunc(got, want, func(payload string, n int) bool { return payload == strconv.Itoa(n) }) {
			t.Fatalf("seed %d: got %v\nwant %v", seed, got, want)
		}
		if left := r.disk.contents("heads"); left != nil || r.q.runs != 0 {
			t.Fatalf("seed %d: %d runs and %v are left", seed, r.q.runs, left)
		}
	}
}
