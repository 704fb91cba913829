package topics

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
)

// Index finds the values whose filters match a topic. The zero Index is ready,
// and safe for concurrent use: changes take turns, and Match waits for nobody.
type Index[T comparable] struct {
	root     node[T]
	writing  sync.Mutex
	changes  atomic.Uint64
	matchers sync.Pool
}

// NewIndex returns an empty index.
func NewIndex[T comparable]() *Index[T] { return new(Index[T]) }

func newEntry[T comparable](f Filter, v T) *entry[T] {
	return &entry[T]{hash: maphash.Comparable(seed, v) | inUse, key: subscription[T]{v, f.text}, value: f.excludes}
}

// Add subscribes v to f. Doing so again changes nothing.
func (x *Index[T]) Add(f Filter, v T) {
	x.writing.Lock()
	defer x.writing.Unlock()
	x.changes.Add(1)
	x.root.add(f.pattern, newEntry(f, v))
}

// Remove undoes Add, if it was done.
func (x *Index[T]) Remove(f Filter, v T) {
	x.writing.Lock()
	defer x.writing.Unlock()
	x.changes.Add(1)
	x.root.remove(f.pattern, true, newEntry(f, v))
}

// Match appends, once each and in no set order, the values for which some
// inclusion matches topic and no exclusion does. To replace a value's filter
// without a gap, add the new one before removing the old.
func (x *Index[T]) Match(topic string, into []T) []T {
	if x.root.empty() {
		return into
	}
	m, ok := x.matchers.Get().(*matcher[T])
	if !ok {
		m = &matcher[T]{found: make([]*entry[T], 0, 64), seen: make([]uint32, 0, 128)}
	}
	before := x.changes.Load()
	m.found = x.root.collect(topic, true, reserved(topic), m.found)
	if x.changes.Load() != before {
		// The walk may have been too early for a value's new filter and too late for its old one.
		m.found = x.root.collect(topic, true, reserved(topic), m.found)
	}
	into = m.drain(into)
	x.matchers.Put(m)
	return into
}

// matcher is the working memory of one Match.
type matcher[T comparable] struct {
	found []*entry[T]
	// seen is a hash set of values, as positions in found counted from 1. A
	// map would cost as much to clear as the largest match that it ever held.
	seen []uint32
}

// drain appends the distinct values that are not excluded, and empties found.
func (m *matcher[T]) drain(into []T) []T {
	size := 2 << bits.Len(uint(len(m.found)))
	m.seen = slices.Grow(m.seen[:0], size)[:size]
	clear(m.seen)
	for i, e := range m.found {
		if e.value {
			m.see(i)
		}
	}
	for i, e := range m.found {
		if !e.value && m.see(i) {
			into = append(into, e.key.value)
		}
	}
	clear(m.found)
	m.found = m.found[:0]
	return into
}

// see adds the value of found[i] to seen, and reports whether it is new there.
func (m *matcher[T]) see(i int) bool {
	e, mask := m.found[i], uint64(len(m.seen)-1)
	for at := e.hash; ; at++ {
		cell := &m.seen[at&mask]
		if *cell == 0 {
			*cell = uint32(i + 1)
			return true
		}
		if other := m.found[*cell-1]; other.hash == e.hash && other.key.value == e.key.value {
			return false
		}
	}
}
