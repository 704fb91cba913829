package topics

import (
	"hash/maphash"
	"math/bits"
	"sync/atomic"
)

var seed = maphash.MakeSeed()

// inUse is set in every hash, so that a zero hash can mark a removed item.
const inUse = 1 << 63

func hashLevel(level string) uint64 { return maphash.String(seed, level) | inUse }

// table is a hash table for one writer and any number of readers, who take no
// lock. Unlike sync.Map, it costs one word while empty and a few for one item,
// which is the usual size in a trie. An item never moves within its slots: a
// resize makes new slots and leaves the old ones whole for their readers.
type table[K comparable, V any] struct {
	slots atomic.Pointer[slots[K, V]]
}

type slots[K comparable, V any] struct {
	// cells are probed in a line, and their number is a power of two.
	cells []atomic.Pointer[item[K, V]]
	// live counts items, and used also the marks of removed ones.
	live, used int32
}

type item[K comparable, V any] struct {
	hash  uint64
	key   K
	value V
}

func (t *table[K, V]) empty() bool { return t.slots.Load() == nil }

// find returns the item with the key, or nil, and its cell.
func (s *slots[K, V]) find(hash uint64, key K) (*item[K, V], *atomic.Pointer[item[K, V]]) {
	if s == nil {
		return nil, nil
	}
	size := uint64(len(s.cells))
	for i := range size {
		cell := &s.cells[(hash+i)&(size-1)]
		if it := cell.Load(); it == nil || it.hash == hash && it.key == key {
			return it, cell
		}
	}
	return nil, nil
}

// place takes the first free cell. Were it to pass the marks of removed items,
// a key that comes and goes would leave an ever longer line of them.
func (s *slots[K, V]) place(it *item[K, V]) {
	for at := it.hash; ; at++ {
		cell := &s.cells[at&uint64(len(s.cells)-1)]
		if old := cell.Load(); old == nil {
			s.used++
		} else if old.hash != 0 {
			continue
		}
		s.live++
		cell.Store(it)
		return
	}
}

// get returns the key's value, or nil.
func (t *table[K, V]) get(hash uint64, key K) *V {
	if it, _ := t.slots.Load().find(hash, key); it != nil {
		return &it.value
	}
	return nil
}

// insert adds an item whose key is not in the table.
func (t *table[K, V]) insert(it *item[K, V]) {
	s := t.slots.Load()
	if s == nil || int(s.used)*4 >= len(s.cells)*3 {
		s = t.resize()
	}
	s.place(it)
}

func (t *table[K, V]) remove(hash uint64, key K) {
	s := t.slots.Load()
	it, cell := s.find(hash, key)
	if it == nil {
		return
	}
	if s.live--; s.live == 0 {
		t.slots.Store(nil)
		return
	}
	cell.Store(new(item[K, V]))
	if int(s.live)*8 < len(s.cells) {
		t.resize()
	}
}

// resize moves the items to slots that are less than half full.
func (t *table[K, V]) resize() *slots[K, V] {
	items := t.appendItems(nil)
	s := &slots[K, V]{cells: make([]atomic.Pointer[item[K, V]], 1<<bits.Len(uint(2*len(items))))}
	for _, it := range items {
		s.place(it)
	}
	t.slots.Store(s)
	return s
}

func (t *table[K, V]) appendItems(into []*item[K, V]) []*item[K, V] {
	if s := t.slots.Load(); s != nil {
		for i := range s.cells {
			if it := s.cells[i].Load(); it != nil && it.hash != 0 {
				into = append(into, it)
			}
		}
	}
	return into
}
