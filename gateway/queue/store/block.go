package store

import (
	"container/list"
	"sort"
	"strings"

	"github.com/sluice/sluice/gateway/message"
)

// Entry is a message in a log. A pointer to one is good until the next
// [Env.Trim] or append to its log, or for as long as the entry is open.
type Entry struct {
	Message *message.Message
	// Seq is the entry's position: an [Env.Stamp].
	Seq uint64
	// Expires and Due are in Unix nanoseconds, or 0. Each sets a [Timer].
	Expires, Due int64
	// Waited is how long the message had been in its queue before it came to this log.
	Waited  int64
	Tag     string
	Size    int32
	Ordinal uint16

	marks byte
	open  bool
	block *block
}

// An entry's marks are all that changes after it is written.
const (
	markGone = 1 << iota
	markSent
	markReplaced
)

// Gone reports whether the entry was removed.
func (e *Entry) Gone() bool { return e.marks&markGone != 0 || e.block.log.dropped }

// Sent reports whether the entry was ever opened.
func (e *Entry) Sent() bool { return e.marks&markSent != 0 }

// Replaced reports whether [Entry.Replace] was called.
func (e *Entry) Replaced() bool { return e.marks&markReplaced != 0 }

// IsOpen reports whether a consumer has the entry.
func (e *Entry) IsOpen() bool { return e.open }

// Open marks a stored entry as sent, and keeps it in memory until Close.
func (e *Entry) Open() {
	e.open = true
	e.mark(markSent)
	e.block.open++
	e.block.log.store.env.uncache(e.block)
}

// Close undoes Open, though the entry stays sent.
func (e *Entry) Close() {
	e.open = false
	b := e.block
	b.open--
	if b.open == 0 && b.live > 0 && !b.log.dropped {
		b.log.store.env.encache(b)
	}
}

// Replace records that a newer value has arrived for an entry that is open.
func (e *Entry) Replace() { e.mark(markReplaced) }

// Remove takes the entry out of its log.
func (e *Entry) Remove() {
	e.mark(markGone)
	e.block.live--
	l := e.block.log
	l.count--
	l.bytes -= int64(e.Size)
}

func (e *Entry) mark(mark byte) {
	if e.marks&mark == 0 {
		e.marks |= mark
		e.block.touch()
	}
}

// Cost is about the memory that the entry takes in the cache.
func (e *Entry) Cost() int { return int(e.Size) + entryCost }

// Arrived is the position at which the message entered its queue.
func (e *Entry) Arrived() uint64 { return e.Seq - uint64(e.Waited) }

// Wake is the first time at which something happens to the entry, or 0.
func (e *Entry) Wake() int64 { return Sooner(e.Expires, e.Due) }

// Sooner returns the earlier of two times, where 0 is never.
func Sooner(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// block is a run of entries that the spool holds as one value. Packing them
// is what makes a commit cheap: a store's cost is mostly per value.
type block struct {
	log *Log
	// The log holds nothing in (after, id] but this block's entries.
	after, id  uint64
	entries    []Entry
	live, open int
	// wake is the time of its timer, and firstWake that time when it was written.
	wake, firstWake int64
	// marked says that the spool has a marks record for it.
	marked bool

	touched bool
	// batch numbers the last commit that wrote it; it stays cached until then.
	batch uint64
	cost  int
	place *list.Element
}

// entryCost is about the memory of an entry and its message, beyond its size.
const entryCost = 384

func (b *block) touch() {
	if !b.touched {
		b.touched = true
		b.log.touched = append(b.log.touched, b)
		b.log.change()
	}
}

// search returns the slot of the first entry at or after seq.
func (b *block) search(seq uint64) int {
	return sort.Search(len(b.entries), func(i int) bool { return b.entries[i].Seq >= seq })
}

// The optional parts of a stored entry.
const (
	hasTimes = 1 << iota
	hasSession
	hasWaited
)

func (b *block) append(out []byte) []byte {
	out = message.AppendNumbers(out, b.id-b.after, uint64(b.firstWake), uint64(len(b.entries)))
	for i := range b.entries {
		e := &b.entries[i]
		var parts uint64
		if e.Wake() != 0 {
			parts |= hasTimes
		}
		if e.Tag != "" || e.Ordinal != 0 {
			parts |= hasSession
		}
		if e.Waited != 0 {
			parts |= hasWaited
		}
		out = message.AppendNumbers(out, b.id-e.Seq, parts)
		if parts&hasWaited != 0 {
			out = message.AppendNumbers(out, e.Waited)
		}
		if parts&hasTimes != 0 {
			out = message.AppendNumbers(out, e.Expires, e.Due)
		}
		if parts&hasSession != 0 {
			out = message.AppendText(message.AppendNumbers(out, int(e.Ordinal)), e.Tag)
		}
		out = e.Message.Append(out)
	}
	return out
}

// read fills a block from its stored form and its marks record, which may be nil.
func (b *block) read(data, marks []byte) {
	Decode(data, func(f *message.Fields) {
		b.after, b.firstWake = b.id-f.Uint(), f.Int()
		b.entries = make([]Entry, f.Count())
		messages := make([]message.Message, len(b.entries))
		for i := range b.entries {
			e := &b.entries[i]
			e.block, e.Message, e.Seq = b, &messages[i], b.id-f.Uint()
			parts := f.Uint()
			if parts&hasWaited != 0 {
				e.Waited = f.Int()
			}
			if parts&hasTimes != 0 {
				e.Expires, e.Due = f.Int(), f.Int()
			}
			if parts&hasSession != 0 {
				e.Ordinal, e.Tag = uint16(f.Uint()), f.Text()
			}
			if e.Message.Read(f); len(e.Message.Payload) >= message.SharedBytes {
				e.Tag = strings.Clone(e.Tag)
			}
			e.Size = int32(e.Message.Size())
		}
	})
	b.wake, b.marked, b.cost = b.firstWake, marks != nil, len(data)+entryCost*len(b.entries)
	if b.marked {
		Decode(marks, func(f *message.Fields) { b.wake, marks = f.Int(), f.Bytes() })
	}
	for i := range b.entries {
		e := &b.entries[i]
		e.marks = b.log.implied(e.Seq)
		if i < len(marks) {
			e.marks |= marks[i]
		}
		if e.marks&markGone == 0 {
			b.live++
		}
	}
}

// needsMarks reports whether the block differs from what its log's head implies.
// Messages that are sent and acked in order never need a marks record.
func (b *block) needsMarks() bool {
	for i := range b.entries {
		e := &b.entries[i]
		if implied := b.log.implied(e.Seq); implied&markGone == 0 && e.marks&^implied != 0 {
			return true
		}
	}
	return b.wake != b.firstWake
}

func (b *block) appendMarks(out []byte) []byte {
	out = message.AppendNumbers(out, b.wake, int64(len(b.entries)))
	for i := range b.entries {
		out = append(out, b.entries[i].marks)
	}
	return out
}
