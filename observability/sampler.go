package observability

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"golang.org/x/time/rate"
)

// The most messages a second that are traced, whatever the sampler says. Those
// that bring a context have a limit of their own, since their clients choose it.
const (
	mostStarted = 10_000
	mostJoined  = 1_000
	// mostByDefault replaces mostStarted while no sampler is chosen, so that an endpoint alone costs a busy broker little.
	mostByDefault = 1_000
)

// sampler decides as the SDK's samplers do, but before anything is allocated.
type sampler struct {
	// below is the ratio, as a part of 1<<63.
	below           uint64
	parentBased     bool
	started, joined *rate.Limiter
}

func readSampler() (*sampler, error) {
	variable, name := setting("OTEL_TRACES_SAMPLER")
	kind, parentBased := strings.CutPrefix(cmp.Or(name, "parentbased_always_on"), "parentbased_")
	ratio := 1.0
	switch kind {
	case "always_on":
	case "always_off":
		ratio = 0
	case "traceidratio":
		variable, text := setting("OTEL_TRACES_SAMPLER_ARG")
		var err error
		ratio, err = strconv.ParseFloat(cmp.Or(text, "1"), 64)
		if inRange := ratio >= 0 && ratio <= 1; err != nil || !inRange {
			return nil, fmt.Errorf("%s: %.64q is not a ratio: use a number from 0 to 1, such as 0.01", variable, text)
		}
	default:
		return nil, fmt.Errorf("%s: %.64q is not a sampler that Sluice has: use always_on, always_off or traceidratio, with or without parentbased_", variable, name)
	}
	most := mostStarted
	if name == "" {
		most = mostByDefault
	}
	return &sampler{
		below: uint64(ratio * (1 << 63)), parentBased: parentBased,
		started: rate.NewLimiter(rate.Limit(most), most), joined: rate.NewLimiter(mostJoined, mostJoined),
	}, nil
}

// Sample decides whether to trace a message that came with a context, or with
// none. It returns the context for the message to carry: a new one if it had none.
func (t *Tracer) Sample(given Traceparent) (carried Traceparent, traced bool) {
	s := t.sampler
	if given.Valid() {
		wanted := given.Sampled
		if !s.parentBased {
			wanted = binary.BigEndian.Uint64(given.Trace[8:])>>1 < s.below
		}
		return given, wanted && t.hasRoom(s.joined)
	}
	// The draw ends the trace id, so that other services with this ratio decide alike.
	draw := rand.Uint64()
	if draw>>1 >= s.below || !t.hasRoom(s.started) {
		return given, false
	}
	carried = Traceparent{Span: NewSpanID(), Sampled: true}
	binary.BigEndian.PutUint64(carried.Trace[:8], rand.Uint64()|1)
	binary.BigEndian.PutUint64(carried.Trace[8:], draw)
	return carried, true
}

// hasRoom keeps half of the backlog for traces that have begun, so that those stay whole.
func (t *Tracer) hasRoom(limit *rate.Limiter) bool {
	if t.waiting.Load() < mostWaiting/2 && limit.Allow() {
		return true
	}
	t.skipped.Add(1)
	return false
}
