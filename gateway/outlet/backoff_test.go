package outlet

import (
	"testing"
	"time"
)

func TestBackoffBlamesTheReceiverOnlyOnEvidence(t *testing.T) {
	for _, c := range []struct {
		name    string
		fault   Fault
		attempt uint32
		// want is the number of the failure that starts a pause, or 0 for none.
		want int
	}{
		{"no connection", Unreachable, 1, 1},
		{"no connection for a redelivery", Unreachable, 7, 1},
		{"overloaded", Overloaded, 1, 5},
		{"declined", Declined, 1, 20},
		{"redeliveries that overload", Overloaded, 2, 0},
		{"redeliveries that are declined", Declined, 2, 0},
	} {
		var b backoff
		got := 0
		for n := 1; n <= 100 && got == 0; n++ {
			if b.blames(c.fault, c.attempt) {
				got = n
			}
		}
		if got != c.want {
			t.Errorf("%s: paused at failure %d, want %d", c.name, got, c.want)
		}
	}
}

func TestBackoffPausesDoubleToALimit(t *testing.T) {
	var b backoff
	for _, want := range []int64{100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000} {
		if got := b.lengthen(Sent{Fault: Unreachable}); got.Milliseconds() != want {
			t.Fatalf("paused for %v, want %dms", got, want)
		}
	}
	if got := b.lengthen(Sent{Fault: Overloaded, RetryAfter: time.Minute}); got != time.Minute {
		t.Errorf("paused for %v though the receiver asked for a minute", got)
	}
	if got := b.lengthen(Sent{Fault: Declined, RetryAfter: time.Minute}); got != time.Second {
		t.Errorf("a declined message paused the others for %v", got)
	}
}
