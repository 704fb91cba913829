package bench

import (
	"math"
	"sync"
	"sync/atomic"
)

// gauge is a rising count that goroutines can wait on. Adding takes no lock
// unless it ends a wait.
type gauge struct {
	value atomic.Int64
	// lowest is the least value that anyone waits for.
	lowest   atomic.Int64
	mu       sync.Mutex
	changed  sync.Cond
	released bool
}

func newGauge() *gauge {
	g := &gauge{}
	g.changed.L = &g.mu
	return g
}

func (g *gauge) add(n int64) {
	if g.value.Add(n) >= g.lowest.Load() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.lowest.Store(math.MaxInt64)
		g.changed.Broadcast()
	}
}

// await returns once the count is at target, or the gauge is released.
func (g *gauge) await(target int64) {
	if g.value.Load() >= target {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for !g.released {
		if g.lowest.Store(min(g.lowest.Load(), target)); g.value.Load() >= target {
			return
		}
		g.changed.Wait()
	}
}

// release ends every wait, now and from now on.
func (g *gauge) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.released = true
	g.changed.Broadcast()
}
