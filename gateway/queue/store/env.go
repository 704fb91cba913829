// Package store keeps a queue's messages in the spool, behind a bounded cache.
//
// Writes change memory at once and gather in the [Env] until they are flushed
// as one commit; reads see them all. A read that misses the cache goes to the
// [Reader] and waits. Nothing here is safe for concurrent use.
package store

import (
	"container/list"
	"fmt"
	"slices"

	"github.com/sluice/sluice/spool"
)

// Reader is the reading half of a [spool.Spool].
type Reader interface {
	Read(ranges []spool.Range) ([][]spool.Block, error)
	Scan(index spool.Name, after string, limit int) ([]string, error)
	Get(lookups []spool.Lookup) ([][][]byte, error)
	Each(table spool.Name, visit func(key string, value []byte) error) error
}

// Limits bound memory and work. Tests shrink them to reach every path.
type Limits struct {
	// CacheBytes bounds the cached blocks of all queues, open messages aside.
	CacheBytes int
	// CacheKeys bounds the cached index keys and table records of all queues.
	CacheKeys int
	// SieveBytes bounds the Bloom filters of all tables.
	SieveBytes int
	// BlockEntries and BlockBytes end a block.
	BlockEntries, BlockBytes int
	// IndexPage is how many keys one scan reads.
	IndexPage int
	// Effort is about how many messages one queue looks at before it yields.
	Effort int
}

// DefaultLimits are those of a real node.
var DefaultLimits = Limits{
	CacheBytes: 40 << 20, CacheKeys: 100_000, SieveBytes: 32 << 20,
	BlockEntries: 256, BlockBytes: 128 << 10, IndexPage: 512, Effort: 8192,
}

// Env is what the stores of one node share: the time, the cache and the next commit.
type Env struct {
	// Now is in Unix nanoseconds. The driver sets it.
	Now    int64
	Limits Limits
	reader Reader

	stamp, flushed, visible uint64
	effort                  int
	// appended is the size of the entries since the last flush, of which the next commit has only the full blocks so far.
	appended int

	// commits counts the finished commits, and building numbers the next.
	commits, building uint64
	next, spare       *Commit
	erased, erasing   []*block

	cache       list.List // of *block, most recently used first
	cacheBytes  int
	cacheKeys   int
	sieveBytes  int
	keyCaches   map[keyCache]struct{}
	wantedKeys  []*Table
	wantedPages []page
}

// keyCache is an index or table that holds keys in memory.
type keyCache interface {
	// shed forgets all that the spool also has.
	shed()
}

// Commit is the writes of one flush.
type Commit struct {
	Ops [spool.Shards][]spool.Op
	// Bytes is about how much the commit holds; 0 means nothing.
	Bytes int
	arena []byte
}

// NewEnv makes an Env whose stamps start above epoch.
func NewEnv(reader Reader, limits Limits, epoch uint64) *Env {
	return &Env{
		Limits: limits, reader: reader, stamp: epoch, visible: epoch, building: 1,
		next: &Commit{}, spare: &Commit{}, keyCaches: map[keyCache]struct{}{},
	}
}

// Stamp returns about the present time, and never the same twice.
func (e *Env) Stamp() uint64 {
	e.stamp = max(e.stamp+1, uint64(e.Now))
	return e.stamp
}

// Follow keeps later stamps above one from another clock, or from the spool.
func (e *Env) Follow(stamp uint64) { e.stamp = max(e.stamp, stamp) }

// Stored reports whether the entry with this stamp has been committed.
func (e *Env) Stored(stamp uint64) bool { return stamp <= e.visible }

// Write adds an operation to the next commit.
func (e *Env) Write(shard spool.Shard, op spool.Op) {
	const overhead = 32
	e.next.Ops[shard] = append(e.next.Ops[shard], op)
	e.next.Bytes += overhead + len(op.Key) + len(op.Value)
}

// encode lets build append a value to memory that lives until the commit is done.
func (e *Env) encode(build func([]byte) []byte) []byte {
	start := len(e.next.arena)
	if cap(e.next.arena)-start < start/8 { // append alone would copy a large one five times over
		e.next.arena = slices.Grow(e.next.arena, start)
	}
	e.next.arena = build(e.next.arena)
	return e.next.arena[start:]
}

// Pending is about how many bytes wait for the next flush.
func (e *Env) Pending() int { return max(e.next.Bytes, e.appended) }

// Flush ends the next commit, once every changed [Store] has been flushed.
// The result is good until [Env.Committed], which must precede another flush.
func (e *Env) Flush() *Commit {
	e.next, e.spare = e.spare, e.next
	e.erased, e.erasing = e.erasing, e.erased
	e.flushed, e.appended = e.stamp, 0
	e.building++
	return e.spare
}

// Committed says that the last flush is in the spool.
func (e *Env) Committed() {
	e.commits++
	e.visible = e.flushed
	for _, b := range e.erasing {
		b.log.forget(b)
	}
	clear(e.erasing)
	e.erasing = e.erasing[:0]

	const keepArena = 16 << 20 // which holds a sorted run
	done := e.spare
	for i, ops := range done.Ops {
		clear(ops)
		done.Ops[i] = ops[:0]
	}
	done.Bytes, done.arena = 0, done.arena[:0]
	if cap(done.arena) > keepArena {
		done.arena = nil
	}
}

// Trim shrinks the cache to its limits. It invalidates every [Entry] that is not open.
func (e *Env) Trim() {
	const mostSkipped = 256
	for skipped := 0; e.cacheBytes > e.Limits.CacheBytes && skipped < mostSkipped; {
		b := e.cache.Back().Value.(*block)
		if b.touched || b.batch > e.commits {
			e.cache.MoveToFront(b.place)
			skipped++
			continue
		}
		e.uncache(b)
		b.log.evict(b)
	}
	if e.cacheKeys > e.Limits.CacheKeys {
		caches := e.keyCaches
		e.keyCaches, e.cacheKeys = map[keyCache]struct{}{}, 0
		for c := range caches {
			c.shed()
		}
	}
}

// encache makes b a candidate for eviction.
func (e *Env) encache(b *block) {
	if b.place == nil {
		b.place = e.cache.PushFront(b)
		e.cacheBytes += b.cost
	}
}

func (e *Env) uncache(b *block) {
	if b.place != nil {
		e.cache.Remove(b.place)
		b.place = nil
		e.cacheBytes -= b.cost
	}
}

// Rest gives the next queue its full share of effort.
func (e *Env) Rest() { e.effort = 0 }

// Spend counts one message's worth of work.
func (e *Env) Spend() { e.effort++ }

// Tired reports whether the running queue should yield to the others.
func (e *Env) Tired() bool { return e.effort >= e.Limits.Effort }

// spendBytes counts the work of reading or writing that many bytes.
func (e *Env) spendBytes(n int) { e.effort += n >> 10 }

// Fetch reads, in one go, everything asked for by the Want methods.
func (e *Env) Fetch() {
	e.fetchKeys()
	e.fetchPages()
}

// fault carries a failed read out to [Guard]. No caller in between could do
// better than give up, since half of a change may have been made.
type fault struct{ err error }

func check(err error) {
	if err != nil {
		panic(fault{fmt.Errorf("reading the spool: %w", err)})
	}
}

// Guard runs work and returns the error of a read that failed in it. After an
// error, the Env and everything that uses it must be thrown away.
func Guard(work func()) (err error) {
	defer func() {
		switch caught := recover().(type) {
		case nil:
		case fault:
			err = caught.err
		default:
			panic(caught)
		}
	}()
	work()
	return nil
}
