package shard

import (
	"context"
	"fmt"
	"math"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/spool"
)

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

// set takes a measurement, which leaves out what is on its way to the store, and counts history as used.
func (s *space) set(usage spool.Usage, unwritten, history int64) {
	if s.usage, s.capacity, s.free = usage, math.MaxInt64, math.MaxInt64; usage.Capacity > 0 {
		const mostHeadroom = 1 << 30
		s.capacity = usage.Capacity - min(usage.Capacity/4, mostHeadroom)
		s.free = s.capacity - max(usage.Used-history, 0) - unwritten
	}
}

// room is how many more bytes publishers may store.
func (e *Engine) room() int64 { return e.withinLimit(e.space.free) - e.node.Reserved }

func (e *Engine) withinLimit(room int64) int64 {
	if limit := e.options.SpoolLimit; limit > 0 {
		return min(room, limit-e.node.Held())
	}
	return room
}

// limitHistory has acked messages give way to new ones. They may take half
// of what is free, since the store needs time to reclaim their space.
func (e *Engine) limitHistory() {
	for id := range e.node.LimitHistory(e.withinLimit(e.space.free / 2)) {
		e.queue(id)
	}
}

// roomFor is the room of one tenant's publishers, and the refusal of more.
func (e *Engine) roomFor(t *queue.Tenant) (int64, error) {
	room := e.room()
	if t != nil {
		if limit, taken := t.Limit.Load(), t.Held()+t.Reserved; limit > 0 && limit-taken < room {
			return max(limit-taken, 0), errTenantFull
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

// Loads returns what this engine's queues hold for each tenant, or for nil in all, and the shards that they are in.
func (e *Engine) Loads(tenants []*queue.Tenant) ([]queue.Load, Set, error) {
	loads, shards := make([]queue.Load, len(tenants)), Set(0)
	err := e.run(false, func() error {
		for i, t := range tenants {
			if loads[i] = e.node.Here; t != nil {
				loads[i] = t.Here
			}
		}
		shards = e.owned
		return nil
	})
	if err != nil {
		return nil, 0, err
	}
	return loads, shards, nil
}

func (e *Engine) limit() int64 {
	if limit := e.options.SpoolLimit; limit > 0 {
		return min(limit, e.space.capacity)
	}
	return e.space.capacity
}

func (e *Engine) measure() (usage spool.Usage, err error) {
	err = e.Patiently(func(ctx context.Context) error {
		if usage, err = e.options.Spool.Usage(ctx); err != nil {
			return fmt.Errorf("measuring the spool: %w", err)
		}
		return nil
	})
	return usage, err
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
	err := e.run(false, func() error {
		s = Space{Held: e.node.Held(), Room: max(e.room(), 0), Store: e.space.usage}
		return nil
	})
	if err != nil {
		return Space{}, err
	}
	return s, nil
}
