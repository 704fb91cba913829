package ingress

import (
	"sync/atomic"

	"github.com/sluice/sluice/gateway/message"
)

// Allowance is what each [Claim] holds free of charge. So small messages touch
// nothing shared, and still flow while large ones have taken the whole budget.
const Allowance = 64 << 10

// ErrNoRoom refuses input for which a [Budget] has no room.
var ErrNoRoom = message.Errorf(message.RateLimited, "too much large input is on its way in at once (--max-inflight-bytes); try again shortly")

// Budget bounds the bytes that were read from clients and are not yet stored.
type Budget struct {
	Limit int64
	used  atomic.Int64
}

// Claim is one holder's share of a budget; a nil one is endless. It is not safe for concurrent use.
type Claim struct {
	Budget  *Budget
	charged int64
}

// Set says how much the holder has now, whether or not there is room.
func (c *Claim) Set(bytes int) {
	if charge := int64(max(bytes-Allowance, 0)); charge != c.charged && c.Budget != nil {
		c.Budget.used.Add(charge - c.charged)
		c.charged = charge
	}
}

// Crowded reports whether the budget is overdrawn, and this holder is one of several who did it.
func (c *Claim) Crowded() bool {
	return c.charged > 0 && c.Budget.used.Load() > max(c.Budget.Limit, c.charged)
}

// Grow asks for room for so many bytes in all. A lone holder always gets it.
// One that is refused has given up all that it had, and must drop its input.
func (c *Claim) Grow(bytes int) error {
	if c.Set(bytes); c.Crowded() {
		c.Set(0)
		return ErrNoRoom
	}
	return nil
}
