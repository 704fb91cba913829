package spooltest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/spool"
)

// member is one block, key or record of a spool.
type member struct {
	in   spool.Name
	verb spool.Verb
	id   uint64
	key  string
}

// contents is a whole spool, with the value of each member.
type contents map[member]string

func everything(spool.Name) bool { return true }

// snapshot returns all that the spool holds, and checks its order. meanwhile runs at each visit.
func (w *Writer) snapshot(want func(spool.Name) bool, meanwhile func()) contents {
	w.t.Helper()
	got, last := contents{}, member{}
	Must(w.t, w.Spool.Snapshot(w.t.Context(), want, func(shard spool.Shard, op *spool.Op) error {
		m := member{spool.Name{Shard: shard, Key: op.In}, op.Verb, op.ID, strings.Clone(op.Key)}
		if shard < last.in.Shard || shard == last.in.Shard && op.In < last.in.Key || m.in == last.in && m.verb == spool.Append && m.id <= last.id {
			return fmt.Errorf("%v came after %v", m, last)
		}
		if value, again := got[m]; again && value != string(op.Value) {
			return fmt.Errorf("%v came with two values", m)
		}
		got[m], last = string(op.Value), m
		meanwhile()
		return nil
	}))
	return got
}

// churn writes at random, and knows what the spool then holds.
type churn struct {
	*Writer
	random *rand.Rand
	holds  contents
	lastID uint64
}

// commit writes so many members, and drops a collection once in dropEvery of them.
func (c *churn) commit(count, dropEvery int) {
	shard := modelShards[c.random.IntN(len(modelShards))]
	var ops []spool.Op
	for range count {
		kind := c.random.IntN(3)
		name := spool.Name{Shard: shard, Key: [][]string{logs, indexes, tables}[kind][c.random.IntN(2)]}
		m := member{in: name, verb: []spool.Verb{spool.Append, spool.Insert, spool.Put}[kind]}
		op := spool.Op{Verb: m.verb, In: name.Key}
		removes := c.random.IntN(3) == 0
		if kind > 0 {
			m.key = "(\xff" + strconv.Itoa(c.random.IntN(600))
		} else if m.id = c.random.Uint64N(c.lastID + 1); !removes {
			c.lastID++
			m.id = c.lastID
		}
		op.ID, op.Key = m.id, m.key
		_, held := c.holds[m]
		switch {
		case c.random.IntN(dropEvery) == 0:
			op = spool.Op{Verb: spool.Drop, In: name.Key}
			maps.DeleteFunc(c.holds, func(m member, _ string) bool { return m.in == name })
		case removes && !held:
			continue
		case removes:
			op.Verb++ // Each verb is followed by its opposite.
			delete(c.holds, m)
		case m.verb == spool.Insert:
			c.holds[m] = ""
		default:
			// The size makes a collection span several reads.
			op.Value = fmt.Appendf(nil, "%*d", c.random.IntN(8000), c.random.Uint64())
			c.holds[m] = string(op.Value)
		}
		ops = append(ops, op)
	}
	Must(c.t, c.send(c.Batch(shard, ops...)))
}

func testSnapshotWhileWritten(t *testing.T, w *Writer) {
	c := &churn{Writer: w, random: rand.New(rand.NewPCG(1, 2)), holds: contents{}}
	const never = 1 << 60
	for round, dropEvery := range []int{never, 1000, 200} {
		for range 6 {
			c.commit(800, never)
		}
		before, visits := maps.Clone(c.holds), 0
		got := w.snapshot(everything, func() {
			if visits++; visits%100 == 1 {
				c.commit(200, dropEvery)
			}
		})
		if !maps.Equal(got, before) {
			t.Fatalf("round %d: the snapshot has %d members that are not the %d of its moment", round, len(got), len(before))
		}
	}
	if got := w.snapshot(everything, func() {}); !maps.Equal(got, c.holds) {
		t.Fatalf("the snapshots left %d members, and the commits made %d", len(got), len(c.holds))
	}
}

// testSnapshotIsOneMoment counts up in the last shard and then in the first, so the first is never ahead.
func testSnapshotIsOneMoment(t *testing.T, w *Writer) {
	const last = spool.Shards - 1
	var stop atomic.Bool
	var counter errgroup.Group
	counter.Go(func() (err error) {
		for n := 1; err == nil && !stop.Load(); n++ {
			err = errors.Join(w.send(w.Batch(last, put(strconv.Itoa(n)))), w.send(w.Batch(0, put(strconv.Itoa(n)))))
		}
		return err
	})
	defer func() {
		stop.Store(true)
		Must(t, counter.Wait())
	}()
	for seen := map[int]bool{}; len(seen) < 20; {
		var counts [spool.Shards]int
		for m, value := range w.snapshot(everything, func() {}) {
			counts[m.in.Shard], _ = strconv.Atoi(value)
		}
		if lead := counts[last] - counts[0]; lead != 0 && lead != 1 {
			t.Fatalf("one snapshot has count %d in the first shard and %d in the last", counts[0], counts[last])
		}
		seen[counts[0]] = true
	}
}

func testSnapshotPicksAndStops(t *testing.T, w *Writer) {
	other := put("other")
	other.In = "tab"
	w.Commit(put("value"), other)
	got := w.snapshot(func(name spool.Name) bool { return name.Key != other.In }, func() {})
	if want := (contents{{in: spool.Name{Key: "table"}, verb: spool.Put, key: "key"}: "value"}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	errStop, visits := errors.New("stop"), 0
	err := w.Spool.Snapshot(t.Context(), everything, func(spool.Shard, *spool.Op) error {
		visits++
		return errStop
	})
	if !errors.Is(err, errStop) || visits != 1 {
		t.Errorf("got %v after %d visits, want the error of the first", err, visits)
	}
}
