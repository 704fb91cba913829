package outlet

import "time"

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 10 * time.Second
	// longestDeclinedPause is short because a run of bad messages looks just
	// like a broken receiver, and must drain.
	longestDeclinedPause = time.Second

	// How many messages must fail in a row before the receiver is blamed.
	overloadedToPause = 5
	declinedToPause   = 20
)

// backoff tells a receiver that is down from messages that are bad.
type backoff struct {
	// failures counts the messages that failed since one was taken.
	failures int
	// pause is the last one, or 0 while the receiver counts as working.
	pause time.Duration
}

// blames reports whether a failed attempt should stop all sending. A message
// that fails again proves nothing, or a few bad ones could hold up the rest.
func (b *backoff) blames(fault Fault, attempt uint32) bool {
	if fault == Unreachable {
		return true
	}
	if attempt > 1 {
		return false
	}
	b.failures++
	return b.pause > 0 || b.failures >= declinedToPause || fault == Overloaded && b.failures >= overloadedToPause
}

// lengthen returns how long to send nothing after a failure that blames the receiver.
func (b *backoff) lengthen(sent Sent) time.Duration {
	b.pause = min(max(2*b.pause, firstPause), longestPause)
	if sent.Fault == Declined {
		return min(b.pause, longestDeclinedPause)
	}
	return max(b.pause, sent.RetryAfter)
}
