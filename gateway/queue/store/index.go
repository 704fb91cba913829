package store

import (
	"github.com/tidwall/btree"

	"github.com/sluice/sluice/spool"
)

// Index is an ordered set of keys, of which one stretch is in memory.
type Index struct {
	store *Store
	name  spool.Name
	// window holds exactly the keys in (low, high], or all above low if open.
	window    btree.Set[string]
	low, high string
	open      bool
	// held has the keys that the spool was not told of.
	held btree.Set[string]
	// recent holds the writes that a scan may not see yet.
	recent []indexWrite
	// used says that the spool may hold keys.
	used bool
}

type indexWrite struct {
	key   string
	verb  spool.Verb
	batch uint64
}

// Index opens one of the store's indexes; empty says that it is known to be.
func (s *Store) Index(suffix string, empty bool) *Index {
	return &Index{store: s, name: s.name(suffix), open: empty, used: !empty}
}

// Insert adds a key.
func (x *Index) Insert(key string) {
	x.write(spool.Insert, key)
	x.used = true
	if key <= x.low || !x.open && key > x.high {
		return
	}
	x.keep(key)
	if x.window.Len() > x.windowLimit() {
		x.window.PopMax()
		x.store.env.cacheKeys--
		x.high, _ = x.window.Max()
		x.open = false
	}
}

// Hold adds a key in memory alone, until [Index.WriteHeld]. The owner bounds
// such keys, and finds them again after a start.
func (x *Index) Hold(key string) { x.held.Insert(key) }

// Held counts the keys that are in memory alone.
func (x *Index) Held() int { return x.held.Len() }

// HeldKeys lists them in order.
func (x *Index) HeldKeys() []string { return x.held.Keys() }

// WriteHeld makes them keys like any other.
func (x *Index) WriteHeld() {
	x.held.Scan(func(key string) bool {
		x.Insert(key)
		return true
	})
	x.held.Clear()
}

// Remove takes a key out, and reports whether it was in memory alone.
func (x *Index) Remove(key string) (held bool) {
	if before := x.held.Len(); before > 0 {
		x.held.Delete(key)
		if x.held.Len() < before {
			return true
		}
	}
	x.write(spool.Remove, key)
	before := x.window.Len()
	x.window.Delete(key)
	x.store.env.cacheKeys -= before - x.window.Len()
	return false
}

// Drop empties the index.
func (x *Index) Drop() {
	if x.used {
		x.write(spool.Drop, "")
	}
	x.Release()
	x.open, x.used = true, false
}

// Release gives back the index's memory.
func (x *Index) Release() {
	x.moveTo("")
	x.held.Clear()
	delete(x.store.env.keyCaches, x)
}

// After returns the first key above key.
func (x *Index) After(key string) (next string, ok bool) {
	next, ok = x.writtenAfter(key)
	if held, found := above(&x.held, key); found && (!ok || held < next) {
		return held, true
	}
	return next, ok
}

func above(keys *btree.Set[string], key string) (next string, ok bool) {
	keys.Ascend(key, func(k string) bool {
		next, ok = k, k != key
		return !ok
	})
	return next, ok
}

func (x *Index) writtenAfter(key string) (next string, ok bool) {
	if key < x.low || !x.open && key > x.high {
		x.moveTo(key)
	}
	for {
		next, ok = above(&x.window, key)
		if ok || x.open {
			return next, ok
		}
		if x.window.Len() >= x.windowLimit() {
			x.moveTo(key)
		}
		x.extend()
	}
}

func (x *Index) windowLimit() int { return 32 * x.store.env.Limits.IndexPage }

func (x *Index) keep(key string) {
	env := x.store.env
	if x.window.Len() == 0 {
		env.keyCaches[x] = struct{}{}
	}
	x.window.Insert(key)
	env.cacheKeys++
}

func (x *Index) moveTo(key string) {
	x.store.env.cacheKeys -= x.window.Len()
	x.window.Clear()
	x.low, x.high, x.open = key, key, false
}

func (x *Index) shed() {
	x.window.Clear()
	x.high, x.open = x.low, false
}

// extend reads the page above the window.
func (x *Index) extend() {
	env, from := x.store.env, x.high
	keys, err := env.reader.Scan(x.name, from, env.Limits.IndexPage)
	check(err)
	x.open = len(keys) < env.Limits.IndexPage
	if !x.open {
		x.high = keys[len(keys)-1]
	}
	present := make(map[string]bool, len(keys))
	for _, key := range keys {
		present[key] = true
	}
	for _, w := range x.recent {
		if w.verb == spool.Drop {
			clear(present)
		} else if w.key > from && (x.open || w.key <= x.high) {
			present[w.key] = w.verb == spool.Insert
		}
	}
	for key, is := range present {
		if is {
			x.keep(key)
		}
	}
}

func (x *Index) write(verb spool.Verb, key string) {
	env := x.store.env
	x.store.write(spool.Op{Verb: verb, In: x.name.Key, Key: key})
	for len(x.recent) > 0 && x.recent[0].batch <= env.commits {
		x.recent = x.recent[1:]
	}
	x.recent = append(x.recent, indexWrite{key, verb, env.building})
}
