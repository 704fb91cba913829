package topics

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
)

// subscription includes the filter's text, because a/+ and a/* end at the same
// node and removing one must leave the other.
type subscription[T comparable] struct {
	value T
	text  string
}

// entry is a subscription and whether it excludes, under the hash of its value.
type entry[T comparable] = item[subscription[T], bool]

// node is a level of the trie of patterns.
type node[T comparable] struct {
	literals table[string, node[T]]
	wild     atomic.Pointer[wildcards[T]]
	// here holds the filters that end at this level, and below those that end in # after it.
	here, below table[subscription[T], bool]
}

// wildcards holds the children such as red*, by their stem. That of + is empty.
type wildcards[T comparable] struct {
	stems table[string, node[T]]
	// lengths has the keys of counts in order, so that a match needs one
	// look-up for each length of stem, not one for each stem.
	lengths atomic.Pointer[[]int]
	counts  map[int]int
}

// count records that a stem of the length came or went.
func (w *wildcards[T]) count(length, change int) {
	before := len(w.counts)
	if w.counts[length] += change; w.counts[length] == 0 {
		delete(w.counts, length)
	}
	if len(w.counts) != before {
		w.lengths.Store(new(slices.Sorted(maps.Keys(w.counts))))
	}
}

func (n *node[T]) empty() bool {
	return n.literals.empty() && n.wild.Load() == nil && n.here.empty() && n.below.empty()
}

// child returns the node for a level of a pattern, or nil.
func (n *node[T]) child(level string) *node[T] {
	stem, wild := strings.CutSuffix(level, anyText)
	if !wild {
		return n.literals.get(hashLevel(stem), stem)
	}
	if w := n.wild.Load(); w != nil {
		return w.stems.get(hashLevel(stem), stem)
	}
	return nil
}

func (n *node[T]) addChild(level string) *node[T] {
	stem, wild := strings.CutSuffix(level, anyText)
	child := &item[string, node[T]]{hash: hashLevel(stem), key: stem}
	if !wild {
		n.literals.insert(child)
		return &child.value
	}
	w := n.wild.Load()
	if w == nil {
		w = &wildcards[T]{counts: map[int]int{}}
	}
	w.stems.insert(child)
	w.count(len(stem), +1)
	n.wild.Store(w)
	return &child.value
}

func (n *node[T]) removeChild(level string) {
	stem, wild := strings.CutSuffix(level, anyText)
	if !wild {
		n.literals.remove(hashLevel(stem), stem)
		return
	}
	w := n.wild.Load()
	w.stems.remove(hashLevel(stem), stem)
	w.count(len(stem), -1)
	if w.stems.empty() {
		n.wild.Store(nil)
	}
}

// entries returns the table for a pattern that ends at n.
func (n *node[T]) entries(pattern string) *table[subscription[T], bool] {
	if pattern == anyLevels {
		return &n.below
	}
	return &n.here
}

// add puts e at the end of pattern.
func (n *node[T]) add(pattern string, e *entry[T]) {
	for more := true; more && pattern != anyLevels; {
		var level string
		level, pattern, more = cut(pattern)
		child := n.child(level)
		if child == nil {
			child = n.addChild(level)
		}
		n = child
	}
	if entries := n.entries(pattern); entries.get(e.hash, e.key) == nil {
		entries.insert(e)
	}
}

// remove undoes add, and drops the nodes that it leaves empty.
func (n *node[T]) remove(pattern string, more bool, e *entry[T]) {
	if !more || pattern == anyLevels {
		n.entries(pattern).remove(e.hash, e.key)
		return
	}
	level, rest, more := cut(pattern)
	if child := n.child(level); child != nil {
		child.remove(rest, more, e)
		if child.empty() {
			n.removeChild(level)
		}
	}
}

// collect appends the entries that match what is left of a topic. With hidden
// set, no wildcard matches its next level.
func (n *node[T]) collect(topic string, more, hidden bool, found []*entry[T]) []*entry[T] {
	found = n.below.appendItems(found)
	if !more {
		return n.here.appendItems(found)
	}
	level, rest, more := cut(topic)
	if !n.literals.empty() {
		if child := n.literals.get(hashLevel(level), level); child != nil {
			found = child.collect(rest, more, false, found)
		}
	}
	w := n.wild.Load()
	if w == nil || hidden {
		return found
	}
	for _, length := range *w.lengths.Load() {
		if length > len(level) {
			break
		}
		if child := w.stems.get(hashLevel(level[:length]), level[:length]); child != nil {
			found = child.collect(rest, more, false, found)
		}
	}
	return found
}
