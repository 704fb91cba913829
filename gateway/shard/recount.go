package shard

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/queue"
)

// Limits in bytes cover other nodes' queues too, which are counted every countPeriod.
// Within nearBytes of a limit that may be too old, so a publish waits for a count that began after it came.
const (
	countPeriod = 100 * time.Millisecond
	nearBytes   = 64 << 20
)

var errUncounted = errors.New("the other nodes' queues are being counted")

type recounts struct {
	countNow    chan struct{}
	countsBegun atomic.Uint64

	// The rest belongs to the loop. counted is closed and replaced as countsDone rises.
	countsDone uint64
	counted    chan struct{}
	elsewhere  map[*queue.Tenant]queue.Load
}

// KeepCount has what other nodes hold count against the limits, until the engine ends.
// count gives that by tenant, and under nil what is outside the tenants.
func (e *Engine) KeepCount(count func() map[*queue.Tenant]queue.Load) {
	for ticks := time.Tick(countPeriod); ; {
		select {
		case <-e.ctx.Done():
			return
		case <-ticks:
		case <-e.countNow:
		}
		number := e.countsBegun.Add(1)
		loads := count()
		e.post(func() { e.takeCount(number, loads) })
	}
}

func (e *Engine) takeCount(number uint64, loads map[*queue.Tenant]queue.Load) {
	for t := range e.elsewhere {
		if t != nil {
			t.Elsewhere = queue.Load{}
		}
	}
	e.node.Elsewhere = queue.Load{}
	for t, load := range loads {
		if e.node.Elsewhere = e.node.Elsewhere.Plus(load); t != nil {
			t.Elsewhere = load
		}
	}
	close(e.counted)
	e.elsewhere, e.countsDone, e.counted = loads, number, make(chan struct{})
	for s := range e.parked {
		if s.waitsFor == nil {
			e.proceed(s)
		}
	}
}

// awaitsCount reports whether a publish must wait for a count, and then asks for one.
func (e *Engine) awaitsCount(p *Publish) bool {
	if e.owned == Every || p.cameAfter < e.countsDone || p.Message == nil || p.Promised || p.Moved || !e.nearLimit(p) {
		return false
	}
	if p.cameAfter == e.countsBegun.Load() {
		select {
		case e.countNow <- struct{}{}:
		default:
		}
	}
	return true
}

func (e *Engine) nearLimit(p *Publish) bool {
	near := func(limit, held int64) bool {
		return limit > 0 && limit-held < nearBytes+int64(p.Message.Size()*(len(p.Targets)+1))
	}
	return near(e.options.SpoolLimit, e.node.Held()) || p.Tenant != nil && near(p.Tenant.Limit.Load(), p.Tenant.Held())
}

// noteArrival dates publishes for awaitsCount.
func (e *Engine) noteArrival(publishes []*Publish) {
	begun := e.countsBegun.Load()
	for _, p := range publishes {
		p.cameAfter = begun
	}
}
