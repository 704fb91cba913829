package shard

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/spool"
)

const measureEvery = 250 * time.Millisecond

var (
	errSpoolFull  = message.Errorf(message.SpoolFull, "the spool is full; consume or purge messages, or give it more room (--spool-limit, disk or maxmemory)")
	errTenantFull = message.Errorf(message.QuotaExceeded, "the tenant is at its max_bytes; consume or purge messages, clear retained ones, or have the limit raised")
)

// space is what the store has left for new messages.
type space struct {
	usage spool.Usage
	// capacity leaves headroom for acks, moves and compaction, and free is
	// what is left of it, less what was admitted since the last measurement.
	capacity, free int64
}

func (s *space) set(usage spool.Usage) {
	if s.usage, s.capacity, s.free = usage, math.MaxInt64, math.MaxInt64; usage.Capacity > 0 {
		const mostHeadroom = 1 << 30
		s.capacity = usage.Capacity - min(usage.Capacity/4, mostHeadroom)
		s.free = s.capacity - usage.Used
	}
}

// room is how many more bytes publishers may store.
func (e *Engine) room() int64 {
	if limit := e.options.SpoolLimit; limit > 0 {
		return min(e.space.free, limit-e.node.Held())
	}
	return e.space.free
}

// roomFor is the room of one tenant's publishers, and the refusal of more.
func (e *Engine) roomFor(t *queue.Tenant) (int64, error) {
	room := e.room()
	if t != nil {
		if limit := t.Limit.Load(); limit > 0 && limit-t.Held() < room {
			return max(limit-t.Held(), 0), errTenantFull
		}
	}
	return max(room, 0), errSpoolFull
}

// CountRetained adds to what retained messages hold. Any goroutine may call it, and t may be nil.
func (e *Engine) CountRetained(t *queue.Tenant, footprint int64) {
	e.node.Retained.Add(footprint)
	if t != nil {
		t.Retained.Add(footprint)
	}
}

// Held returns about how many bytes each tenant holds.
func (e *Engine) Held(tenants []*queue.Tenant) ([]int64, error) {
	held := make([]int64, len(tenants))
	err := e.ask(func() error {
		for i, t := range tenants {
			held[i] = t.Held()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return held, nil
}

func (e *Engine) limit() int64 {
	if limit := e.options.SpoolLimit; limit > 0 {
		return min(limit, e.space.capacity)
	}
	return e.space.capacity
}

func (e *Engine) measure(then func(spool.Usage)) error {
	return e.patiently(func(ctx context.Context) error {
		usage, err := e.options.Spool.Usage(ctx)
		if err != nil {
			return fmt.Errorf("measuring the spool: %w", err)
		}
		then(usage)
		return nil
	})
}

// watchSpace also sets the pace at which waiting publishers are looked after.
func (e *Engine) watchSpace() {
	e.every(measureEvery, func() error {
		return e.measure(func(usage spool.Usage) {
			e.post(func() {
				e.space.set(usage)
				e.space.free -= int64(e.node.Pending() + e.running.bytes)
				e.retryAllParked()
			})
		})
	})
}

// Space says how full the spool is.
type Space struct {
	// Held is about what queued and retained messages take, and Room what publishers may still add.
	Held, Room int64
	Store      spool.Usage
}

// Space reports how full the spool is.
func (e *Engine) Space() (Space, error) {
	var s Space
	err := e.ask(func() error {
		s = Space{Held: e.node.Held(), Room: max(e.room(), 0), Store: e.space.usage}
		return nil
	})
	if err != nil {
		return Space{}, err
	}
	return s, nil
}
