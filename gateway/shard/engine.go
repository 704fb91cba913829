// Package shard drives the queues of a node's shards against the spool.
//
// One goroutine, the loop, owns every queue. Calls gather in its inbox; it
// applies them in order, and hands their writes to a second goroutine as one
// commit. While that commit is in flight the next one gathers, so the cost of
// a sync is shared without any timer.
//
// An [Engine] knows the definition of every queue, and runs those in the shards
// that it was given. It lives until the spool fails it or a fence is broken,
// and is never repaired: its owner makes a new one, exactly as after a restart.
package shard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/spool"
)

var (
	// ErrUnavailable answers every call to an engine that has ended.
	ErrUnavailable = message.Errorf(message.Unavailable, "the spool is unavailable or Sluice is stopping; try again shortly")
	// ErrMoved answers a call for a shard that the engine does not have. The call did nothing.
	ErrMoved = errors.New("the shard is on another node")
)

// Options configure an [Engine]. Its functions run on the loop, and must not wait for it.
type Options struct {
	Spool spool.Spool
	// Node is the id of this run of the node. No live node's has the same low byte.
	Node uint64
	// Patience is how long the spool may fail to answer before the engine ends.
	Patience time.Duration
	// SpoolLimit, unless 0, bounds the bytes that all queues and retained messages hold together.
	SpoolLimit int64
	// Journal has each shard list the records that it writes, for other nodes to follow.
	Journal bool
	// OnAlert, OnDying and OnEvent are as in [queue.Node].
	OnAlert func(queue.Alert)
	OnDying func(queue.ID)
	OnEvent func(e queue.Event, now int64)
	// OnRetained hears of each [Retained] once it is stored, in the order of the writes.
	OnRetained func(key string, gist []byte)
	// OnStray gets a consumer's word to a queue that is not here.
	OnStray func(Word)
	// MayConsume says why a user may not be, or stay, a consumer of a queue.
	MayConsume func(id queue.ID, user uint64) error
	// OnCommit hears how long each commit took. It does not run on the loop.
	OnCommit func(time.Duration)
}

// Engine runs the queues of some shards.
type Engine struct {
	options Options
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	// leasedUntil is how long after began the node is known to hold its leases.
	began       time.Time
	leasedUntil atomic.Int64
	lastID      atomic.Uint64

	mu    sync.Mutex
	inbox []call
	shut  bool
	wake  chan struct{}

	// The rest belongs to the loop.
	node     *queue.Node
	slots    map[queue.ID]*slot
	runnable []*slot
	alarms   *btree.BTreeG[alarm]
	// streams have unfinished publishes, and those parked wait for room.
	streams, parked map[*Stream]struct{}
	reservations    map[uint64]*reservation
	space           space
	verdicts        []queue.Verdict
	ownership
	committer
	journals
	tickets
	recounts
}

// Start returns an engine that has no shard. It does nothing until [Engine.Lease].
func Start(options Options) *Engine {
	e := &Engine{
		options: options, began: time.Now(), wake: make(chan struct{}, 1),
		slots: map[queue.ID]*slot{}, streams: map[*Stream]struct{}{}, parked: map[*Stream]struct{}{}, reservations: map[uint64]*reservation{},
		alarms: btree.NewBTreeGOptions(alarm.before, btree.Options{NoLocks: true}),
	}
	e.ctx, e.end = context.WithCancelCause(context.Background())
	e.node = queue.NewNode(store.NewEnv(reader{e}, store.DefaultLimits, 0), options.OnAlert, options.OnDying)
	e.node.OnEvent = options.OnEvent
	e.countNow, e.counted = make(chan struct{}, 1), make(chan struct{})
	e.initCommits()
	e.workers.Go(e.loop)
	e.workers.Go(e.commitAll)
	e.workers.Go(e.keepHouse)
	return e
}

// NewID returns a number that is about the time in Unix nanoseconds, and that no node returned before.
func (e *Engine) NewID() uint64 { return e.idAbove(uint64(time.Now().UnixNano())) }

// idAbove is NewID from another clock, which later ids also stay above.
func (e *Engine) idAbove(now uint64) uint64 {
	const nodeBits = 0xFF
	for {
		last := e.lastID.Load()
		id := max(last+nodeBits+1, now)&^nodeBits | e.options.Node&nodeBits
		if e.lastID.CompareAndSwap(last, id) {
			return id
		}
	}
}

// Context ends with the engine, and its cause says why.
func (e *Engine) Context() context.Context { return e.ctx }

// End ends the engine at once. The first cause is the one that counts.
func (e *Engine) End(cause error) { e.end(cause) }

// Wait returns once an engine that has ended has answered every call.
func (e *Engine) Wait() { e.workers.Wait() }

// Lease lets the engine work until a time, before which nobody else can take its place.
func (e *Engine) Lease(until time.Time) {
	e.leasedUntil.Store(int64(until.Sub(e.began)))
	e.signal()
}

// leased goes by this process's own clock.
func (e *Engine) leased() bool { return time.Since(e.began) < time.Duration(e.leasedUntil.Load()) }

// Ready reports whether the engine runs and the spool has lately answered.
func (e *Engine) Ready() bool { return e.ctx.Err() == nil && e.leased() }

// Patiently runs one call to the spool, for as long as the engine would wait for it.
func (e *Engine) Patiently(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(e.ctx, e.options.Patience)
	defer cancel()
	return call(ctx)
}

// keepHouse sets the pace of all that the loop does now and then.
func (e *Engine) keepHouse() {
	for ticks := time.Tick(250 * time.Millisecond); ; {
		usage, err := e.measure()
		if err != nil {
			e.end(err)
			return
		}
		e.post(func() {
			e.space.set(usage, int64(e.node.Pending()+e.running.bytes), e.node.History())
			e.expireReservations()
			e.trimJournals()
			e.trimTickets()
			e.retryAllParked()
		})
		select {
		case <-e.ctx.Done():
			return
		case <-ticks:
		}
	}
}

// reader gives the queues the spool, without its contexts.
type reader struct{ *Engine }

func (r reader) Read(ranges []spool.Range) (blocks [][]spool.Block, err error) {
	err = r.Patiently(func(ctx context.Context) error {
		blocks, err = r.options.Spool.Read(ctx, ranges)
		return err
	})
	return blocks, err
}

func (r reader) Scan(index spool.Name, after string, limit int) (keys []string, err error) {
	err = r.Patiently(func(ctx context.Context) error {
		keys, err = r.options.Spool.Scan(ctx, index, after, limit)
		return err
	})
	return keys, err
}

func (r reader) Get(lookups []spool.Lookup) (values [][][]byte, err error) {
	err = r.Patiently(func(ctx context.Context) error {
		values, err = r.options.Spool.Get(ctx, lookups)
		return err
	})
	return values, err
}

// Each has no time limit, since a table may be large. If the spool is gone,
// the failure to renew the leases ends it.
func (r reader) Each(table spool.Name, visit func(string, []byte) error) error {
	return r.options.Spool.Each(r.ctx, table, visit)
}
