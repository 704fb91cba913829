package topics

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
)

func TestIndexAgreesWithTheModel(t *testing.T) {
	all := universe()
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 2))
		var index Index[int]
		var model []subscription[int]
		for step := range 400 {
			s := subscription[int]{r.IntN(12), randomFilter(r)}
			if r.IntN(8) == 0 {
				s.text = "!" + s.text
			}
			if len(model) > 0 && r.IntN(400) < step {
				s = model[r.IntN(len(model))]
			}
			model = slices.DeleteFunc(model, func(old subscription[int]) bool { return old == s })
			if r.IntN(400) < step {
				index.Remove(mustParse(t, s.text), s.value)
			} else {
				index.Add(mustParse(t, s.text), s.value)
				model = append(model, s)
			}
			topic := all[r.IntN(1+r.IntN(len(all)))]
			got := index.Match(topic, []int{-1})
			slices.Sort(got)
			if want := append([]int{-1}, naiveSubscribers(model, topic)...); !slices.Equal(got, want) {
				t.Fatalf("seed %d, step %d, topic %q: got %v, want %v", seed, step, topic, got, want)
			}
		}
		for _, s := range model {
			index.Remove(mustParse(t, s.text), s.value)
		}
		if !index.root.empty() {
			t.Fatalf("seed %d: nodes outlive their subscriptions", seed)
		}
	}
}

func naiveSubscribers(model []subscription[int], topic string) []int {
	var included, excluded []int
	for _, s := range model {
		switch {
		case !naiveMatch(s.text, topic):
		case s.text[0] == '!':
			excluded = append(excluded, s.value)
		default:
			included = append(included, s.value)
		}
	}
	slices.Sort(included)
	return slices.DeleteFunc(slices.Compact(included), func(v int) bool { return slices.Contains(excluded, v) })
}

func TestRemovingOneSpellingKeepsAnother(t *testing.T) {
	for _, pair := range [][2]string{{"a/+", "a/*"}, {"a/>", "a/+/#"}, {"#", ">"}} {
		index := NewIndex[string]()
		index.Add(mustParse(t, pair[0]), "q")
		index.Add(mustParse(t, pair[1]), "q")
		index.Remove(mustParse(t, pair[0]), "q")
		if got := index.Match("a/b", nil); !slices.Equal(got, []string{"q"}) {
			t.Errorf("%q: got %v", pair, got)
		}
	}
}

func TestSteadySubscribersAreNeverMissed(t *testing.T) {
	var index Index[int]
	var filters []Filter
	for i, text := range []string{"a/b/c", "a/+/c", "a/#", "a/b*/>"} {
		filters = append(filters, mustParse(t, text))
		index.Add(filters[i], i)
	}
	for i := range 30 {
		filters = append(filters, mustParse(t, fmt.Sprintf("a/%d/c", i)), mustParse(t, fmt.Sprintf("a/%d*", i)))
	}
	var writers sync.WaitGroup
	for w := range 2 {
		writers.Go(func() {
			for range 20 {
				for _, change := range []func(Filter, int){index.Add, index.Remove} {
					for i := range 5 * len(filters) {
						change(filters[i/5], 10+5*w+i%5)
					}
				}
			}
		})
	}
	done := make(chan struct{})
	go func() { writers.Wait(); close(done) }()
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		got := index.Match("a/b/c", nil)
		slices.Sort(got)
		if len(got) < 4 || !slices.Equal(got[:4], []int{0, 1, 2, 3}) || len(slices.Compact(got)) != len(got) {
			t.Fatalf("got %v", got)
		}
	}
}

// filled subscribes each of count values to the filter that each format gives it.
func filled(tb testing.TB, count int, formats ...func(int) string) *Index[int] {
	index := NewIndex[int]()
	for i := range count {
		for _, format := range formats {
			index.Add(mustParse(tb, format(i)), i)
		}
	}
	return index
}

func same(text string) func(int) string { return func(int) string { return text } }

func numbered(format string) func(int) string {
	return func(i int) string { return fmt.Sprintf(format, i) }
}

func TestComingAndGoingLeavesNoTrail(t *testing.T) {
	index, f := filled(t, 1000, same("a")), mustParse(t, "a")
	for range 200 {
		index.Add(f, -1)
		index.Remove(f, -1)
	}
	if s := index.root.child("a").here.slots.Load(); s.used > s.live+1 {
		t.Errorf("%d cells are used for %d items", s.used, s.live)
	}
}

func TestMatchAllocatesNothing(t *testing.T) {
	index, into := filled(t, 20, same("a/#"), same("a/+")), make([]int, 0, 20)
	if n := testing.AllocsPerRun(2000, func() { into = index.Match("a/b", into[:0]) }); n != 0 || len(into) != 20 {
		t.Errorf("%v allocations for %d matches", n, len(into))
	}
}

func BenchmarkIndexMatch(b *testing.B) {
	for name, index := range map[string]*Index[int]{
		"empty":              filled(b, 0),
		"one":                filled(b, 1, same("meters/+/reading")),
		"one among 100000":   filled(b, 100_000, numbered("meters/%d/reading")),
		"two among stems":    filled(b, 100_000, numbered("meters/%d*/reading")),
		"1000":               filled(b, 1000, same("meters/#")),
		"5000 matched twice": filled(b, 5000, same("meters/#"), same("meters/+/reading")),
	} {
		b.Run(name, func(b *testing.B) {
			var into []int
			for b.Loop() {
				into = index.Match("meters/17/reading", into[:0])
			}
		})
	}
}

func BenchmarkIndexChange(b *testing.B) {
	for name, format := range map[string]func(int) string{"siblings": numbered("devices/%d/commands"), "one filter": same("devices/all")} {
		b.Run(name, func(b *testing.B) {
			const count = 100_000
			before := heapBytes()
			index, f := filled(b, count, format), mustParse(b, format(count))
			size := heapBytes() - before
			for b.Loop() {
				index.Add(f, count)
				index.Remove(f, count)
			}
			b.ReportMetric(size/count, "B/subscription")
		})
	}
}

func heapBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
