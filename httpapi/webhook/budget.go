package webhook

import (
	"sync"
	"time"

	"github.com/sluice/sluice/gateway/message"
)

const (
	// smallBody is what a request may hold without a share of the budget.
	smallBody = 64 << 10
	// leastBudget is what all larger bodies may hold together, unless the message size limit needs more.
	leastBudget = 256 << 20
	// grace is how long an unfinished body keeps its share while others need it.
	grace = 3 * time.Second
)

var errCrowded = message.Errorf(message.RateLimited, "too many large events are arriving at once; try again shortly")

// bodies bounds the memory that senders, who are not yet verified, can take.
// Since anyone can be one, they have a budget apart from the users', and the slow yield to the quick.
type bodies struct {
	limit int64

	mu   sync.Mutex
	free int64
	// arriving has the unfinished large bodies, and when each first got room.
	arriving map[*body]time.Time
}

func newBodies(limit int64) *bodies {
	return &bodies{limit: limit, free: max(leastBudget, 4*limit), arriving: map[*body]time.Time{}}
}

// grow waits until the body has a share of that size.
func (b *body) grow(share int64) error {
	const pause = 50 * time.Millisecond
	for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(pause) {
		if got, err := b.tryGrow(share); got || err != nil {
			return err
		}
	}
	return errCrowded
}

// tryGrow takes room, or else ousts the body that has been arriving for longest.
func (b *body) tryGrow(share int64) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ousted {
		return false, errCrowded
	}
	now := time.Now()
	if more := share - b.share; more <= b.free {
		b.free, b.share = b.free-more, share
		if _, known := b.arriving[b]; !known {
			b.arriving[b] = now
		}
		b.readBy(now.Add(patience))
		return true, nil
	}
	var slowest *body
	before := now.Add(-grace)
	for other, since := range b.arriving {
		if other != b && since.Before(before) {
			slowest, before = other, since
		}
	}
	if slowest != nil {
		delete(b.arriving, slowest)
		slowest.ousted = true
		slowest.readBy(now)
	}
	return false, nil
}

// extend gives a large body time for its next stride.
func (b *body) extend() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ousted {
		return errCrowded
	}
	b.readBy(time.Now().Add(patience))
	return nil
}

// arrived ends the time in which the body can be ousted, and fails if it was.
func (b *body) arrived() error {
	if b.share == 0 {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.arriving, b); b.ousted {
		return errCrowded
	}
	return nil
}

func (b *body) close() {
	if b.share > 0 {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.arriving, b)
		b.free += b.share
	}
}
