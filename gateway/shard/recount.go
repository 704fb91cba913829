package shard

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/queue"
)

// Limits in bytes cover other nodes' queues too, which are counted every countPeriod, or idlePeriod while there is none.
// Within nearBytes of a limit that may be too old, so a publish waits for a count that began after it came.
const (
	countPeriod = 100 * time.Millisecond
	idlePeriod  = time.Second
	nearBytes   = 64 << 20
)

var errUncounted = errors.New("the other nodes' queues are being counted")

type recounts struct {
	countNow    chan struct{}
	countsBegun atomic.Uint64

	// The rest belongs to the loop. counted is closed and replaced after each count.
	countsDone uint64
	// shedAfter is how many had begun when shards last left. Only a later one has what they hold.
	shedAfter uint64
	counted   chan struct{}
	elsewhere map[*queue.Tenant]queue.Load
}

// Count is what some nodes hold.
type Count struct {
	// Loads are by tenant, and under nil for what is outside the tenants.
	Loads map[*queue.Tenant]queue.Load
	// Shards has those that each node ran.
	Shards []Set
	// Limited says that some tenant has a limit in bytes.
	Limited bool
}

// KeepCount has what the other nodes hold count against the limits, until the engine ends.
func (e *Engine) KeepCount(count func() Count) {
	for period := countPeriod; ; {
		select {
		case <-e.ctx.Done():
			return
		case <-time.After(period):
		case <-e.countNow:
		}
		number := e.countsBegun.Add(1)
		c := count()
		e.post(func() { e.takeCount(number, c) })
		period = idlePeriod
		if c.Limited || e.options.SpoolLimit > 0 {
			period = countPeriod
		}
	}
}

// takeCount keeps the last count while a shard is on its way, and so at no node or at two.
func (e *Engine) takeCount(number uint64, c Count) {
	close(e.counted)
	e.counted = make(chan struct{})
	covered, mentions := e.owned, e.owned.Len()
	for _, shards := range c.Shards {
		covered, mentions = covered|shards, mentions+shards.Len()
	}
	if covered != Every || mentions != Every.Len() {
		return
	}
	for t := range e.elsewhere {
		if t != nil {
			t.Elsewhere = queue.Load{}
		}
	}
	e.node.Elsewhere = queue.Load{}
	for t, load := range c.Loads {
		if e.node.Elsewhere = e.node.Elsewhere.Plus(load); t != nil {
			t.Elsewhere = load
		}
	}
	e.elsewhere, e.countsDone = c.Loads, number
	for s := range e.parked {
		if s.waitsFor == nil {
			e.proceed(s)
		}
	}
}

// awaitsCount reports whether a publish must wait for a count, and then asks for one.
func (e *Engine) awaitsCount(p *Publish) bool {
	if e.owned == Every && len(e.elsewhere) == 0 || p.cameAfter < e.countsDone || p.Message == nil || p.Promised || p.Moved || !e.nearLimit(p) {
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
		return limit > 0 && (e.countsDone <= e.shedAfter || limit-held < nearBytes+int64(p.Message.Size()*(len(p.Targets)+1)))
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
