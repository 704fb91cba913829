package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
)

// arrival is a message as a consumer saw it.
type arrival struct {
	consumer, topic, payload string
	redelivered              bool
}

// journal lists what some consumers saw, in the order in which they saw it.
type journal struct {
	mu       sync.Mutex
	arrivals []arrival
}

func (j *journal) add(a arrival) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.arrivals = append(j.arrivals, a)
}

func (j *journal) all() []arrival {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clip(j.arrivals)
}

// seenBy returns the payloads that one consumer saw.
func (j *journal) seenBy(consumer string) (payloads []string) {
	for _, a := range j.all() {
		if a.consumer == consumer {
			payloads = append(payloads, a.payload)
		}
	}
	return payloads
}

// expect waits until a consumer has seen as many payloads as want has, and requires just those.
func (j *journal) expect(t testing.TB, consumer string, want ...string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%d messages at %s", len(want), consumer), func() bool { return len(j.seenBy(consumer)) >= len(want) })
	if got := j.seenBy(consumer); !slices.Equal(got, want) {
		t.Fatalf("%s got %v, want %v", consumer, got, want)
	}
}

// counting returns the numbers from first up to end, as payloads.
func counting(first, end int) (payloads []string) {
	for n := first; n < end; n++ {
		payloads = append(payloads, strconv.Itoa(n))
	}
	return payloads
}

// progress returns how far each topic's count has arrived. It fails the test
// if a number came before an earlier one had, which is either loss or reordering.
func (j *journal) progress(t testing.TB) map[string]int {
	t.Helper()
	next := map[string]int{}
	for _, a := range j.all() {
		n, err := strconv.Atoi(a.payload)
		if err != nil || n > next[a.topic] {
			t.Fatalf("%s got %q on %s before anyone got %d", a.consumer, a.payload, a.topic, next[a.topic])
		}
		next[a.topic] = max(next[a.topic], n+1)
	}
	return next
}
