// Package shard drives the queues of a node's shards against the spool.
//
// One goroutine, the loop, owns every queue. Calls gather in its inbox; it
// applies them in order, and hands their writes to a second goroutine as one
// commit. While that commit is in flight the next one gathers, so the cost of
// a sync is shared without any timer.
//
// An [Engine] lives until the spool fails it or its leases are lost. It is
// never repaired: its owner makes a new one, exactly as after a restart.
package shard

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/btree"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/queue/store"
	"github.com/sluice/sluice/spool"
)

// patience is how long the spool may fail to answer before the engine ends.
const patience = 10 * time.Second

// ErrUnavailable answers every call to an engine that has ended.
var ErrUnavailable = message.Errorf(message.Unavailable, "the spool is unavailable or Sluice is stopping; try again shortly")

var errClosed = errors.New("closed")

// Of returns the shard that a name belongs to.
func Of(name string) spool.Shard { return spool.Shard(xxhash.Sum64String(name) % spool.Shards) }

// Options configure an [Engine].
type Options struct {
	Spool spool.Spool
	// SpoolLimit, unless 0, bounds the bytes that all queues and retained messages hold together.
	SpoolLimit int64
	// OnAlert, OnDying and OnEvent are as in [queue.Node], and run on the loop.
	OnAlert func(queue.Alert)
	OnDying func(queue.ID)
	OnEvent func(e queue.Event, now int64)
	// OnCommit hears how long each commit took.
	OnCommit func(time.Duration)
}

// Engine holds the leases of all shards, and runs their queues.
type Engine struct {
	options Options
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	leases []spool.Lease
	// leasedUntil is how long after began the leases are known to be good.
	began       time.Time
	leasedUntil atomic.Int64
	lastID      atomic.Uint64

	mu    sync.Mutex
	inbox []call
	shut  bool
	wake  chan struct{}

	// The rest belongs to the loop.
	node     *queue.Node
	nodeID   uint32
	slots    map[queue.ID]*slot
	runnable []*slot
	alarms   *btree.BTreeG[alarm]
	// streams have unfinished publishes, and those parked wait for room.
	streams, parked map[*Stream]struct{}
	space           space
	closing         bool
	verdicts        []queue.Verdict
	committer
}

// Open leases every shard. It waits for those of a process that was killed to lapse.
// Until [Engine.Start], the caller may read the spool and nothing writes it.
func Open(ctx context.Context, options Options) (*Engine, error) {
	e := &Engine{
		options: options, began: time.Now(), wake: make(chan struct{}, 1), nodeID: rand.Uint32(),
		slots: map[queue.ID]*slot{}, streams: map[*Stream]struct{}{}, parked: map[*Stream]struct{}{},
		alarms: btree.NewBTreeGOptions(alarm.before, btree.Options{NoLocks: true}),
	}
	if err := e.acquire(ctx); err != nil {
		return nil, err
	}
	e.ctx, e.end = context.WithCancelCause(context.Background())
	var epoch uint64
	for _, lease := range e.leases {
		epoch = max(epoch, lease.Epoch)
	}
	e.lastID.Store(epoch)
	e.node = queue.NewNode(store.NewEnv(reader{e}, store.DefaultLimits, epoch), options.OnAlert, options.OnDying)
	e.node.OnEvent = options.OnEvent
	e.initCommits(e.leases)
	e.workers.Go(e.keepLeases)
	return e, nil
}

// Start runs the queues. What the spool holds for any other queue is removed:
// that is how one that is not durable ends.
func (e *Engine) Start(queues []queue.Definition) error {
	for _, def := range queues {
		e.slots[def.ID] = &slot{def: def}
	}
	e.node.Now = time.Now().UnixNano()
	if err := errors.Join(store.Guard(e.restore), e.measure(e.space.set)); err != nil {
		return err
	}
	e.workers.Go(e.loop)
	e.workers.Go(e.commitAll)
	e.workers.Go(e.watchSpace)
	return nil
}

func (e *Engine) restore() {
	for shard := range spool.Shard(spool.Shards) {
		for id, saved := range e.node.Load(shard) {
			if s := e.slots[queue.ID(id)]; s != nil {
				s.q, s.stored = queue.Restore(e.node, s.def, saved), true
				e.touch(s)
			} else {
				queue.DropSaved(e.node, queue.ID(id), shard, saved)
				e.next.urgent = true
			}
		}
	}
}

// NewID returns a number that was never returned before, on this spool.
func (e *Engine) NewID() uint64 {
	for {
		last := e.lastID.Load()
		if id := max(last+1, uint64(time.Now().UnixNano())); e.lastID.CompareAndSwap(last, id) {
			return id
		}
	}
}

// Context ends with the engine, and its cause says why.
func (e *Engine) Context() context.Context { return e.ctx }

// Ready reports whether the engine runs and the spool has lately answered.
func (e *Engine) Ready() bool { return e.ctx.Err() == nil && e.leased() }

// Drain stores what was submitted, and ends a started engine.
func (e *Engine) Drain() error {
	e.post(func() { e.closing = true })
	<-e.ctx.Done()
	if err := context.Cause(e.ctx); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// Close ends the engine at once, and gives its leases back.
func (e *Engine) Close() {
	e.end(errClosed)
	e.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), renewEvery)
	defer cancel()
	_ = e.options.Spool.Release(ctx, e.leases) // they lapse by themselves
}

// patiently runs one call to the spool.
func (e *Engine) patiently(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	return call(ctx)
}

// reader gives the queues the spool, without its contexts.
type reader struct{ *Engine }

func (r reader) Read(ranges []spool.Range) (blocks [][]spool.Block, err error) {
	err = r.patiently(func(ctx context.Context) error {
		blocks, err = r.options.Spool.Read(ctx, ranges)
		return err
	})
	return blocks, err
}

func (r reader) Scan(index spool.Name, after string, limit int) (keys []string, err error) {
	err = r.patiently(func(ctx context.Context) error {
		keys, err = r.options.Spool.Scan(ctx, index, after, limit)
		return err
	})
	return keys, err
}

func (r reader) Get(lookups []spool.Lookup) (values [][][]byte, err error) {
	err = r.patiently(func(ctx context.Context) error {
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
