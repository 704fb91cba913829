package store

import "github.com/sluice/sluice/spool"

// Table holds values by key, and remembers those lately read or written.
type Table struct {
	store *Store
	name  spool.Name
	cache map[string]record
	// complete says that a key which is not cached does not exist.
	complete bool
	// sieve, unless nil, has every key that exists. It takes over from a
	// complete cache that has to be shed, until it is full in its turn.
	sieve *sieve
	// droppedIn numbers the commit until which the spool may hold dropped records.
	droppedIn uint64
	wanted    []string
}

type record struct {
	value []byte
	batch uint64
}

// Table opens one of the store's tables; empty says that it is known to be.
func (s *Store) Table(suffix string, empty bool) *Table {
	return &Table{store: s, name: s.name(suffix), complete: empty}
}

// Want makes the next [Env.Fetch] load a key.
func (t *Table) Want(key string) {
	if _, known := t.recall(key); known {
		return
	}
	if len(t.wanted) == 0 {
		t.store.env.wantedKeys = append(t.store.env.wantedKeys, t)
	}
	t.wanted = append(t.wanted, key)
}

// Get returns a key's value, or nil.
func (t *Table) Get(key string) []byte {
	value, known := t.recall(key)
	if known {
		return value
	}
	t.Want(key)
	t.store.env.fetchKeys()
	return t.cache[key].value
}

// recall answers from memory, if it can.
func (t *Table) recall(key string) (value []byte, known bool) {
	r, cached := t.cache[key]
	return r.value, cached || t.complete || t.sieve != nil && !t.sieve.mayHold(key)
}

func (t *Table) sift(key string) {
	if t.sieve != nil && !t.sieve.add(t.store.env, key) {
		t.dropSieve()
	}
}

func (t *Table) dropSieve() {
	if t.sieve != nil {
		t.store.env.sieveBytes -= t.sieve.bytes
		t.sieve = nil
	}
}

// Put sets a key's value, which must not change afterwards.
func (t *Table) Put(key string, value []byte) {
	t.store.write(spool.Op{Verb: spool.Put, In: t.name.Key, Key: key, Value: value})
	t.keep(key, record{value, t.store.env.building})
	t.sift(key)
}

// Delete removes a key.
func (t *Table) Delete(key string) {
	t.store.write(spool.Op{Verb: spool.Delete, In: t.name.Key, Key: key})
	t.keep(key, record{nil, t.store.env.building})
}

// Each visits what the spool holds. It is for a table not written since it was opened.
func (t *Table) Each(visit func(key string, value []byte)) {
	check(t.store.env.reader.Each(t.name, func(key string, value []byte) error {
		visit(key, value)
		return nil
	}))
}

// Drop empties the table.
func (t *Table) Drop() {
	env := t.store.env
	if t.complete && len(t.cache) == 0 {
		return
	}
	t.store.write(spool.Op{Verb: spool.Drop, In: t.name.Key})
	t.Release()
	t.complete, t.droppedIn = true, env.building
}

// Release gives back the memory of a table whose writes are all committed.
func (t *Table) Release() {
	env := t.store.env
	t.dropSieve()
	env.cacheKeys -= len(t.cache)
	delete(env.keyCaches, t)
	t.cache, t.complete = nil, false
}

func (t *Table) keep(key string, r record) {
	env := t.store.env
	if t.cache == nil {
		t.cache = map[string]record{}
		env.keyCaches[t] = struct{}{}
	}
	before := len(t.cache)
	t.cache[key] = r
	env.cacheKeys += len(t.cache) - before
}

func (t *Table) shed() {
	env, old := t.store.env, t.cache
	keepAll := t.droppedIn > env.commits
	if fresh := (&sieve{}); t.complete && !keepAll && fresh.grow(env, sieveGrowth*len(old)) {
		t.sieve = fresh
		for key, r := range old {
			if r.value != nil {
				t.sift(key)
			}
		}
	}
	t.cache, t.complete = nil, t.complete && keepAll
	for key, r := range old {
		if keepAll || r.batch > env.commits {
			t.keep(key, r)
		}
	}
}

func (e *Env) fetchKeys() {
	tables := e.wantedKeys
	if len(tables) == 0 {
		return
	}
	e.wantedKeys = nil
	lookups := make([]spool.Lookup, len(tables))
	for i, t := range tables {
		lookups[i], t.wanted = spool.Lookup{Table: t.name, Keys: t.wanted}, nil
	}
	values, err := e.reader.Get(lookups)
	check(err)
	for i, t := range tables {
		for j, key := range lookups[i].Keys {
			if _, written := t.cache[key]; !written && !t.complete {
				t.keep(key, record{value: values[i][j]})
			}
		}
	}
}
