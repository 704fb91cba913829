package shard

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/spool"
)

const (
	// maxCommitBytes is the size past which the loop waits for the spool.
	maxCommitBytes = 4 << 20
	// lazyDelay is how long writes that nobody waits for, such as MQTT acks,
	// wait to share a commit. One of their own would hold up the next publish.
	lazyDelay = int64(10 * time.Millisecond)
	// maxYields is how often one commit lets others go first.
	maxYields = 4
	// A small commit after a pause, to a local disk that is quicker than the
	// pause, is made by the loop itself. That spares a lone message two wake-ups.
	quietTime, quietBytes = 700 * time.Microsecond, 8 << 10
)

// pending is a commit, and who waits for it.
type pending struct {
	number  uint64
	slots   []*slot
	streams []*Stream
	turns   []turn
	waiters []chan<- error
	// retained write a retained message, and stored are told of the commit without hurrying it.
	retained []*Publish
	stored   []func()
	// An urgent commit starts as soon as it can, any other at by.
	urgent        bool
	by            int64
	bytes, yields int
}

// turn is a publish that must be done before those of later turns.
type turn struct {
	stream *Stream
	last   *Publish
}

func (c *pending) takeTurn(s *Stream, p *Publish) {
	if n := len(c.turns); n > 0 && c.turns[n-1].stream == s {
		c.turns = c.turns[:n-1]
	}
	c.turns = append(c.turns, turn{s, p})
}

// committer is the loop's side of the group commit.
type committer struct {
	next, running pending
	busy          bool
	// stored numbers the last commit that is done.
	stored uint64
	// startedAt is when the last commit began, and lastTook how long it took.
	startedAt int64
	lastTook  atomic.Int64

	shards   [spool.Shards]spool.Batch
	batches  []*spool.Batch
	requests chan []*spool.Batch
	done     chan struct{}
}

func (c *committer) initCommits() {
	c.next.number = 1
	c.requests, c.done = make(chan []*spool.Batch, 1), make(chan struct{}, 1)
}

// commitAll is the committing goroutine.
func (e *Engine) commitAll() {
	for {
		select {
		case batches := <-e.requests:
			e.store(batches)
		case <-e.ctx.Done():
			return
		}
	}
}

func (e *Engine) store(batches []*spool.Batch) {
	began := time.Now()
	err := e.Patiently(func(ctx context.Context) error { return e.options.Spool.Commit(ctx, batches) })
	if err != nil {
		e.end(fmt.Errorf("committing to the spool: %w", err))
		return
	}
	took := time.Since(began)
	e.lastTook.Store(int64(took))
	e.done <- struct{}{}
	e.signal()
	e.options.OnCommit(took)
}

// willFlush notes that a queue has changed.
func (e *Engine) willFlush(s *slot) {
	if !s.dirty {
		s.dirty, e.next.slots = true, append(e.next.slots, s)
	}
	e.next.urgent = e.next.urgent || s.q.Urgent()
	e.commitSoon()
}

func (e *Engine) commitSoon() {
	if e.next.by == 0 {
		e.next.by = e.node.Now + lazyDelay
	}
}

func (e *Engine) whenStored(then func()) {
	e.next.stored = append(e.next.stored, then)
	e.commitSoon()
}

// settleCommits waits until nothing is left to store.
func (e *Engine) settleCommits() {
	e.collect(true)
	e.commit()
	e.collect(true)
}

// await has the next commit send its outcome on done.
func (e *Engine) await(done chan<- error) {
	e.next.waiters, e.next.urgent = append(e.next.waiters, done), true
}

func (e *Engine) commitIfDue() {
	if n := &e.next; !e.busy && (n.urgent || n.by != 0 && n.by <= e.node.Now) && !e.moreIsComing() {
		e.commit()
	}
}

// moreIsComing lets the goroutines that are ready to run go first. On busy
// cores they add to the commit, which costs far more than a publish; on idle
// ones there are none, and nothing is delayed.
func (e *Engine) moreIsComing() bool {
	if e.next.yields == maxYields {
		return false
	}
	e.next.yields++
	runtime.Gosched()
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.inbox) > 0
}

// relieve keeps the next commit from growing past its limit.
func (e *Engine) relieve() {
	if e.node.Pending() >= maxCommitBytes {
		if e.collect(true); !e.busy {
			e.commit()
		}
	}
}

// commit starts the next commit. None may be running.
func (e *Engine) commit() {
	if e.busy {
		return // the engine ended while the last one ran
	}
	flushed := e.next.slots[:0]
	for _, s := range e.next.slots {
		if s.dirty = false; !s.dropped && s.q.Dirty() {
			s.q.Flush()
			s.stored = true
			flushed = append(flushed, s)
		}
	}
	e.flushJournals()
	e.flushTickets()
	writes := e.node.Flush()
	e.next.slots, e.next.bytes = flushed, writes.Bytes
	e.next, e.running = pending{number: e.next.number + 1, slots: e.running.slots[:0], streams: e.running.streams[:0]}, e.next

	e.batches = e.batches[:0]
	for shard, ops := range writes.Ops {
		if batch := &e.shards[shard]; len(ops) > 0 {
			batch.Number, batch.Ops = batch.Number+1, ops
			e.batches = append(e.batches, batch)
		}
	}
	if e.busy = true; len(e.batches) == 0 {
		e.committed()
		return
	}
	quiet := e.node.Now-e.startedAt > int64(quietTime) && time.Duration(e.lastTook.Load()) < quietTime
	if e.startedAt = e.node.Now; quiet && !e.options.Journal && writes.Bytes < quietBytes {
		e.store(e.batches)
		e.node.Now = time.Now().UnixNano()
		e.collect(false)
		return
	}
	e.requests <- e.batches
}

// collect acts on the running commit if it is done, or with wait once it is.
func (e *Engine) collect(wait bool) {
	switch {
	case !e.busy:
	case wait:
		select {
		case <-e.done:
			e.committed()
		case <-e.ctx.Done():
		}
	case len(e.done) > 0:
		<-e.done
		e.committed()
	}
}

func (e *Engine) committed() {
	done := &e.running
	e.busy, e.stored, done.bytes = false, done.number, 0
	e.node.Committed()
	for _, p := range done.retained {
		e.options.OnRetained(p.Retained.Key, p.Retained.Gist)
		e.CountRetained(p.Tenant, -p.Retained.Footprint)
	}
	done.retained = nil
	for _, then := range done.stored {
		then()
	}
	for _, t := range done.turns {
		e.completeThrough(t.stream, t.last)
	}
	for _, s := range done.streams {
		e.complete(s)
	}
	for _, waiter := range done.waiters {
		waiter <- nil
	}
	for _, s := range done.slots {
		if !s.dropped {
			s.q.Committed()
			e.touch(s)
		}
	}
	clear(done.turns)
	clear(done.streams)
	clear(done.slots)
}
