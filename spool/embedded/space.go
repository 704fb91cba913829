package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sluice/sluice/spool"
)

const (
	// reclaimEvery is the shortest rest between two passes over the garbage.
	reclaimEvery = time.Second
	// restFactor is how many times longer than a pass the rest after it is.
	restFactor = 10
	// longestRest bounds that rest, so that space still returns in seconds.
	longestRest = 5 * time.Second
	// worthReclaiming is the least size that is flushed or compacted for space.
	worthReclaiming = 256 << 10
	// busyShare: under load, garbage waits until it is one part in this many.
	busyShare = 4
)

// Usage implements [spool.Spool]. Used leaves out the spare write-ahead logs,
// which take under 100 MB.
func (s *Spool) Usage(context.Context) (spool.Usage, error) {
	disk, err := vfs.Default.GetDiskUsage(s.dir)
	if err != nil {
		return spool.Usage{}, fmt.Errorf("cannot measure the disk of %s: %w", s.dir, err)
	}
	m := s.db.Metrics()
	used := int64(m.WAL.Size + m.Table.Local.LiveSize + m.BlobFiles.LiveSize)
	return spool.Usage{Used: used, Capacity: used + int64(disk.AvailBytes)}, nil
}

// garbage remembers where things were removed. Pebble compacts only as writes
// push it to, and removals are too small to push.
type garbage struct {
	mu    sync.Mutex
	spans map[spool.Name]span
	// unflushed says that something was removed since the last forced flush.
	unflushed atomic.Bool
}

// span bounds what was removed from a collection: the blocks with ids from
// first to last, or members anywhere in it.
type span struct {
	first, last uint64
	anywhere    bool
}

func (g *garbage) note(batches []*spool.Batch) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, batch := range batches {
		var whole string // Spares a run of removals the map.
		for i := range batch.Ops {
			op := &batch.Ops[i]
			if op.Verb == spool.Append || op.Verb == spool.Insert || op.Verb == spool.Put || op.In == whole {
				continue
			}
			g.add(spool.Name{Shard: batch.Shard, Key: op.In}, span{op.ID, op.ID, op.Verb != spool.Erase})
			g.unflushed.Store(true)
			if op.Verb != spool.Erase {
				whole = op.In
			}
		}
	}
}

func (g *garbage) add(name spool.Name, sp span) {
	if known, ok := g.spans[name]; ok {
		sp = span{min(sp.first, known.first), max(sp.last, known.last), sp.anywhere || known.anywhere}
	} else if g.spans == nil {
		g.spans = map[spool.Name]span{}
	}
	g.spans[name] = sp
}

// keep takes back spans that are not yet worth a pass.
func (g *garbage) keep(spans map[spool.Name]span) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for name, sp := range spans {
		g.add(name, sp)
	}
}

func (g *garbage) take() map[spool.Name]span {
	g.mu.Lock()
	defer g.mu.Unlock()
	spans := g.spans
	g.spans = nil
	return spans
}

func (sp span) bounds(name spool.Name) (start, end []byte) {
	if sp.anywhere {
		return appendStart(nil, name), appendEnd(nil, name)
	}
	return appendBlockKey(nil, name, sp.first), append(appendBlockKey(nil, name, sp.last), 0)
}

// reclaimSpace turns removals into free space until ctx ends.
func (s *Spool) reclaimSpace(ctx context.Context) {
	flushes := s.db.Metrics().Flush.Count
	for rest := reclaimEvery; pause(ctx, rest); {
		began := time.Now()
		// Flushing drops what was both written and removed since the last
		// flush. A busy spool does that by itself.
		m := s.db.Metrics()
		busy := m.Flush.Count != flushes
		var err error
		if !busy && m.WAL.Size >= worthReclaiming && s.garbage.unflushed.Swap(false) {
			err = s.flush(ctx)
		}
		if err = errors.Join(err, s.compact(ctx, s.garbage.take(), busy)); err != nil && ctx.Err() == nil {
			s.log.Error("cannot reclaim space in the data folder", "error", err)
		}
		flushes = s.db.Metrics().Flush.Count
		rest = min(max(reclaimEvery, restFactor*time.Since(began)), longestRest)
	}
}

// flush waits no longer than ctx, since a flush that fails is repeated until it succeeds.
func (s *Spool) flush(ctx context.Context) error {
	flushed, err := s.db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// compact rewrites the files that hold the spans, shard by shard.
func (s *Spool) compact(ctx context.Context, spans map[spool.Name]span, busy bool) error {
	var shards [spool.Shards]struct {
		start, end []byte
		size       uint64
	}
	var total uint64
	for name, sp := range spans {
		start, end := sp.bounds(name)
		size, err := s.db.EstimateDiskUsage(start, end)
		if err != nil {
			return err
		}
		if size == 0 {
			delete(spans, name)
			continue
		}
		sh := &shards[name.Shard]
		if sh.size == 0 || bytes.Compare(start, sh.start) < 0 {
			sh.start = start
		}
		if bytes.Compare(end, sh.end) > 0 {
			sh.end = end
		}
		sh.size += size
		total += size
	}
	if total < worthReclaiming {
		return nil
	}
	// A pass rewrites the neighbours too, which a busy spool can afford only for much garbage.
	if m := s.db.Metrics(); busy && total < (m.Table.Local.LiveSize+m.BlobFiles.LiveSize)/busyShare {
		s.garbage.keep(spans)
		return nil
	}
	for _, sh := range shards {
		if sh.size == 0 {
			continue
		}
		if err := s.db.Compact(ctx, sh.start, sh.end, false); err != nil {
			return err
		}
	}
	return nil
}

// pause waits for d, and reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
