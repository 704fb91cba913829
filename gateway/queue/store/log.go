package store

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/btree"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
)

// End is a position after every entry.
const End uint64 = math.MaxUint64

// Log is a sequence of entries, any of which can be removed.
type Log struct {
	ID uint32
	// Label is the owner's, and is stored with the log.
	Label []byte
	// Scattered says that entries are read in no particular order, so that a
	// long log is better off with small blocks.
	Scattered bool
	// Merged says that it is read in turn with many others, so that its blocks should be short.
	Merged bool

	store       *Store
	name, marks spool.Name
	headKey     string

	// Entries below first are gone, those through sent were sent or are gone,
	// and none lies above last.
	first, sent, last            uint64
	count, bytes, blocks, marked int64
	// waited is the first entry's Waited.
	waited int64

	cached btree.Map[uint64, *block]
	// tail gathers appends, and joins cached when it is written.
	tail     *block
	tailSize int
	touched  []*block
	// hint and hintSlot are where the last seek ended.
	hint     *block
	hintSlot int

	changed, dropped bool
}

// NewLog makes an empty log under an id that the store has never used.
func (s *Store) NewLog(id uint32, label []byte) *Log {
	s.logs++
	suffix := strconv.Itoa(int(id))
	return &Log{ID: id, Label: label, store: s, name: s.name("log:" + suffix), marks: s.name("marks:" + suffix), headKey: s.headKey(id)}
}

// Count is the number of entries.
func (l *Log) Count() int64 { return l.count }

// Bytes is the sum of the entries' sizes.
func (l *Log) Bytes() int64 { return l.bytes }

// Last is no lower than the position of any entry.
func (l *Log) Last() uint64 { return l.last }

// Append adds an entry whose Seq is the newest stamp.
func (l *Log) Append(e Entry) {
	if l.tail != nil && l.endsBlock(&e) {
		l.seal()
	}
	if l.tail == nil {
		l.tail = &block{log: l, after: l.last, entries: make([]Entry, 0, l.tailSize)}
		l.change()
	}
	if l.count == 0 {
		l.first, l.waited = e.Seq, e.Waited
	}
	b := l.tail
	e.block, e.marks, e.open = b, 0, false
	b.entries = append(b.entries, e)
	b.id, l.last = e.Seq, e.Seq
	b.wake = Sooner(b.wake, e.Wake())
	b.live++
	b.cost += e.Cost()
	l.count++
	l.bytes += int64(e.Size)
	l.store.env.appended += int(e.Size)
	l.store.env.spendBytes(int(e.Size))
}

// endsBlock reports whether e should start a new block. Whatever wants one
// entry reads its whole block, so those that will be wanted apart go in small ones.
func (l *Log) endsBlock(e *Entry) bool {
	const small, short, long = 8, 32, 20_000
	limits, n := &l.store.env.Limits, len(l.tail.entries)
	apart := l.Scattered && l.count > long || time.Duration(e.Wake()-l.tail.wake).Abs() > time.Second
	return n >= limits.BlockEntries || max(l.tail.cost-n*entryCost, int(e.Size)) >= limits.BlockBytes || n >= small && apart || n >= short && l.Merged
}

func (l *Log) seal() {
	b, env := l.tail, l.store.env
	l.tail, l.hint, l.tailSize = nil, nil, len(b.entries)
	if b.live == 0 {
		l.last, b.entries = b.after, nil
		return
	}
	if b.live < len(b.entries) {
		b.entries = slices.DeleteFunc(b.entries, func(e Entry) bool { return e.marks&markGone != 0 })
	}
	b.firstWake, b.batch = b.wake, env.building
	l.store.write(spool.Op{Verb: spool.Append, In: l.name.Key, ID: b.id, Value: env.encode(b.append)})
	l.blocks++
	l.cached.Set(b.id, b)
	env.encache(b)
	if b.wake != 0 {
		l.store.setTimer(Timer{b.wake, l.ID, b.id})
	}
}

// Fire calls visit for each entry of a timer's block, which returns when the
// entry next needs a visit, or 0. visit must not append to this log.
func (l *Log) Fire(t Timer, visit func(*Entry) int64) {
	l.store.CancelTimer(t)
	b := l.blockAt(t.Block, true)
	if b == nil || b.id != t.Block {
		return
	}
	b.wake = 0
	for i := range b.entries {
		if e := &b.entries[i]; !e.Gone() {
			l.store.env.Spend()
			b.wake = Sooner(b.wake, visit(e))
		}
	}
	if b.wake != 0 {
		l.store.setTimer(Timer{b.wake, l.ID, b.id})
	}
	if b.entries != nil {
		b.touch()
	}
}

func (l *Log) change() {
	if !l.changed {
		l.changed = true
		l.store.changed = append(l.store.changed, l)
	}
}

// implied returns the marks that the head alone gives the entry at seq.
func (l *Log) implied(seq uint64) (marks byte) {
	if seq < l.first {
		marks |= markGone
	}
	if seq <= l.sent {
		marks |= markSent
	}
	return marks
}

func (l *Log) flush() {
	l.changed = false
	if l.dropped {
		return
	}
	if l.tail != nil {
		l.seal()
	}
	if e := l.Seek(l.first); e != nil {
		l.first, l.waited = e.Seq, e.Waited
	} else if l.count > 0 {
		check(message.ErrDamaged)
	} else {
		l.first = max(l.first, l.last+1)
	}
	l.sent = l.skipMarked(l.sent+1, markSent|markGone) - 1
	for _, b := range l.touched {
		l.flushBlock(b)
	}
	clear(l.touched)
	l.touched = l.touched[:0]
	l.store.write(spool.Op{Verb: spool.Put, In: headsTable, Key: l.headKey, Value: l.store.env.encode(l.appendHead)})
}

func (l *Log) flushBlock(b *block) {
	env := l.store.env
	b.touched = false
	if b.entries == nil {
		return // never written, or erased already
	}
	if b.live > 0 && b.needsMarks() {
		l.store.write(spool.Op{Verb: spool.Put, In: l.marks.Key, Key: marksKey(b.id), Value: env.encode(b.appendMarks)})
		b.batch = env.building
		if !b.marked {
			b.marked = true
			l.marked++
		}
		return
	}
	if b.marked {
		l.store.write(spool.Op{Verb: spool.Delete, In: l.marks.Key, Key: marksKey(b.id)})
		b.marked, b.batch = false, env.building
		l.marked--
	}
	if b.live == 0 {
		l.store.write(spool.Op{Verb: spool.Erase, In: l.name.Key, ID: b.id})
		l.blocks--
		if b.wake != 0 {
			l.store.CancelTimer(Timer{b.wake, l.ID, b.id})
		}
		// It stays in cached until the commit, so that no read brings it back.
		b.entries = nil
		env.uncache(b)
		env.erased = append(env.erased, b)
	}
}

func marksKey(block uint64) string {
	var key [8]byte
	binary.BigEndian.PutUint64(key[:], block)
	return string(key[:])
}

func (l *Log) appendHead(out []byte) []byte {
	out = message.AppendNumbers(out, l.first, l.sent, l.last)
	return message.AppendText(message.AppendNumbers(out, l.count, l.bytes, l.blocks, l.marked, l.waited), l.Label)
}

func (l *Log) readHead(head []byte) {
	Decode(head, func(f *message.Fields) {
		l.first, l.sent, l.last = f.Uint(), f.Uint(), f.Uint()
		l.count, l.bytes, l.blocks, l.marked, l.waited, l.Label = f.Int(), f.Int(), f.Int(), f.Int(), f.Int(), f.Bytes()
	})
}

// Drop removes the log, whatever its length. Unless it is empty, it may leave timers behind.
func (l *Log) Drop() {
	for _, b := range l.touched {
		if b != l.tail && b.entries != nil && b.wake != 0 {
			l.store.CancelTimer(Timer{b.wake, l.ID, b.id})
		}
	}
	l.store.write(spool.Op{Verb: spool.Drop, In: l.name.Key})
	if l.marked > 0 {
		l.store.write(spool.Op{Verb: spool.Drop, In: l.marks.Key})
	}
	l.store.write(spool.Op{Verb: spool.Delete, In: headsTable, Key: l.headKey})
	l.Release()
}

// Release gives back the log's memory and writes nothing. It must not be used again.
func (l *Log) Release() {
	l.cached.Scan(func(_ uint64, b *block) bool {
		l.store.env.uncache(b)
		return true
	})
	l.store.logs--
	*l = Log{ID: l.ID, store: l.store, dropped: true}
}
