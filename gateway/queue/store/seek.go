package store

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/spool"
)

// Seek returns the first entry at or after from, or nil. It reads ahead.
func (l *Log) Seek(from uint64) *Entry {
	for from = max(from, l.first); l.count > 0 && from <= l.last; {
		b, slot := l.hint, l.hintSlot+1
		if b == nil || slot >= len(b.entries) || from <= b.entries[slot-1].Seq || from > b.entries[slot].Seq {
			b = l.blockAt(from, true)
			if b == nil {
				break
			}
			slot = b.search(from)
		}
		for ; b.live > 0 && slot < len(b.entries); slot++ {
			if e := &b.entries[slot]; e.marks&markGone == 0 {
				l.hint, l.hintSlot = b, slot
				return e
			}
		}
		from = b.id + 1
	}
	return nil
}

// Get returns the entry at seq, or nil if it is gone. It does not read ahead.
func (l *Log) Get(seq uint64) *Entry {
	if !l.spans(seq) {
		return nil
	}
	b := l.blockAt(seq, false)
	if b == nil {
		return nil
	}
	if slot := b.search(seq); slot < len(b.entries) && b.entries[slot].Seq == seq && !b.entries[slot].Gone() {
		return &b.entries[slot]
	}
	return nil
}

// First reads no storage. It returns the position of the oldest entry, or End.
// Between flushes it may be too low.
func (l *Log) First() uint64 {
	if l.count == 0 {
		return End
	}
	l.first = l.skipMarked(l.first, markGone)
	return l.first
}

// Since is [Log.First], but gives the time when that message came to its queue.
func (l *Log) Since() uint64 {
	first := l.First()
	if first == End {
		return End
	}
	if l.cachedAt(first) != nil {
		if e := l.Get(first); e != nil {
			l.waited = e.Waited
		}
	}
	return first - uint64(l.waited)
}

// Want makes the next [Env.Fetch] load the entry at seq, and reports whether
// it was missing from the cache.
func (l *Log) Want(seq uint64) bool {
	if !l.spans(seq) || l.cachedAt(seq) != nil {
		return false
	}
	l.store.env.wantedPages = append(l.store.env.wantedPages, page{l, seq, 1})
	return true
}

func (l *Log) spans(seq uint64) bool { return l.count > 0 && l.first <= seq && seq <= l.last }

// skipMarked returns the first position from from on that may hold an entry
// with none of the marks, as far as the cache can tell.
func (l *Log) skipMarked(from uint64, marks byte) uint64 {
	for from = max(from, l.first); from <= l.last; {
		b := l.cachedAt(from)
		if b == nil {
			break
		}
		for slot := b.search(from); b.live > 0 && slot < len(b.entries); slot++ {
			if e := &b.entries[slot]; e.marks&marks == 0 {
				return e.Seq
			}
		}
		from = b.id + 1
	}
	return from
}

// following returns the first block in memory that ends at or after seq.
func (l *Log) following(seq uint64) *block {
	if b := l.hint; b != nil && len(b.entries) > 0 && b.entries[0].Seq <= seq && seq <= b.id {
		return b
	}
	found := l.tail
	l.cached.Ascend(seq, func(_ uint64, b *block) bool {
		found = b
		return false
	})
	return found
}

// cachedAt returns the block that is known to come next at seq, or nil.
func (l *Log) cachedAt(seq uint64) *block {
	if b := l.following(seq); b != nil && b.after < seq {
		return b
	}
	return nil
}

// blockAt returns the first block that ends at or after seq, or nil.
func (l *Log) blockAt(seq uint64, readAhead bool) *block {
	if seq > l.last {
		return nil
	}
	env := l.store.env
	b := l.cachedAt(seq)
	if b == nil {
		blocks := 1
		if readAhead {
			blocks = l.pageBlocks()
		}
		env.wantedPages = append(env.wantedPages, page{l, seq, blocks})
		env.fetchPages()
		return l.cachedAt(seq)
	}
	if b.place != nil {
		env.cache.MoveToFront(b.place)
	}
	return b
}

// pageBlocks is how many blocks to read at once, so that all of a queue's
// logs can read ahead within a part of the cache.
func (l *Log) pageBlocks() int {
	const mostBytes, mostBlocks = 1 << 20, 512
	pageBytes := min(l.store.env.Limits.CacheBytes/4/l.store.logs, mostBytes)
	blockBytes := (l.bytes+l.count*entryCost)/max(l.blocks, 1) + 1
	return int(min(int64(pageBytes)/blockBytes+1, mostBlocks))
}

// page is a wanted read.
type page struct {
	log    *Log
	from   uint64
	blocks int
}

func (e *Env) fetchPages() {
	pages := e.wantedPages
	if len(pages) == 0 {
		return
	}
	e.wantedPages = nil
	// Neighbours in the store are cheaper to read in its own order.
	slices.SortStableFunc(pages, func(a, b page) int { return cmp.Compare(a.from, b.from) })
	ranges := make([]spool.Range, len(pages))
	for i, p := range pages {
		ranges[i] = spool.Range{Log: p.log.name, From: p.from, Limit: p.blocks}
	}
	results, err := e.reader.Read(ranges)
	check(err)
	marks := e.fetchMarks(pages, results)
	for i, p := range pages {
		p.log.install(p.from, results[i], marks[i])
	}
}

// fetchMarks returns, for each page of a log that has any, its blocks' marks records.
func (e *Env) fetchMarks(pages []page, results [][]spool.Block) [][][]byte {
	marks := make([][][]byte, len(pages))
	var lookups []spool.Lookup
	var asked []int
	for i, p := range pages {
		if p.log.marked == 0 || len(results[i]) == 0 {
			continue
		}
		keys := make([]string, len(results[i]))
		for j, stored := range results[i] {
			keys[j] = marksKey(stored.ID)
		}
		lookups, asked = append(lookups, spool.Lookup{Table: p.log.marks, Keys: keys}), append(asked, i)
	}
	if len(lookups) > 0 {
		values, err := e.reader.Get(lookups)
		check(err)
		for j, i := range asked {
			marks[i] = values[j]
		}
	}
	return marks
}

// install caches what a read from from returned. A block that is in memory
// already may be newer than the spool's, and stays.
func (l *Log) install(from uint64, stored []spool.Block, marks [][]byte) {
	env, after := l.store.env, from-1
	for i, s := range stored {
		b, ok := l.cached.Get(s.ID)
		if !ok {
			b = &block{log: l, id: s.ID}
			var record []byte
			if marks != nil {
				record = marks[i]
			}
			b.read(s.Data, record)
			l.cached.Set(b.id, b)
			env.encache(b)
			env.spendBytes(len(s.Data))
		}
		b.after, after = min(b.after, after), b.id
	}
	if b := l.following(from); b != nil {
		b.after = min(b.after, from-1)
	} else {
		l.last = min(l.last, from-1)
	}
}

func (l *Log) evict(b *block) {
	l.cached.Delete(b.id)
	if l.hint == b {
		l.hint = nil
	}
}

// forget drops an erased block, and leaves its stretch to the next one so
// that nobody reads the spool to learn that it is empty.
func (l *Log) forget(b *block) {
	if l.dropped {
		return
	}
	l.evict(b)
	if next := l.following(b.id); next != nil && next.after <= b.id {
		next.after = min(next.after, b.after)
	} else if next == nil && l.last <= b.id {
		l.last = min(l.last, b.after)
	}
}
