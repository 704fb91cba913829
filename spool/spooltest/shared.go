package spooltest

import (
	"errors"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/spool"
)

// Roster checks the roster of a spool that has no members yet.
func Roster(t *testing.T, s spool.Shared) {
	const first, second, binary = 7, math.MaxUint64, " \x00\xff two"
	ctx := t.Context()
	wantEviction := func(id uint64, silence time.Duration, want bool) {
		t.Helper()
		if off, err := s.Evict(ctx, id, silence); err != nil || off != want {
			t.Fatalf("evicting %d after %v gave %v and error %v", id, silence, off, err)
		}
	}
	_, err := s.Beat(ctx, first, nil)
	wantError(t, err, spool.ErrFenced)
	for _, id := range []uint64{second, second, first} {
		_, err = s.Join(ctx, id, []byte(binary))
		Must(t, err)
	}
	var roster []spool.Member
	Eventually(t, "the second node has been silent", func() bool {
		roster, err = s.Beat(ctx, first, nil)
		Must(t, err)
		return len(roster) != 2 || roster[1].Silence >= 20*time.Millisecond
	})
	if len(roster) != 2 || roster[0].ID != first || roster[0].Silence != 0 || len(roster[0].Record) != 0 ||
		roster[1].ID != second || string(roster[1].Record) != binary {
		t.Fatalf("got roster %+v", roster)
	}
	wantEviction(second, time.Hour, false)
	wantEviction(second, 20*time.Millisecond, true)
	wantEviction(second, time.Hour, true)
	_, err = s.Beat(ctx, second, nil)
	wantError(t, err, spool.ErrFenced)
	wantEviction(first, 0, true)
}

func testLeaseSubsets(t *testing.T, w *Writer) {
	ctx, s := t.Context(), w.Spool
	Must(t, errors.Join(s.Renew(ctx, nil, longLease), s.Release(ctx, nil), s.Release(ctx, w.Leases[3:6])))
	for _, shard := range []spool.Shard{5, 3} {
		leases, err := s.Acquire(ctx, []spool.Shard{shard}, longLease)
		Must(t, err)
		w.Leases[shard] = leases[0]
	}
	Must(t, s.Renew(ctx, []spool.Lease{w.Leases[5], w.Leases[0], w.Leases[3]}, longLease))
	Must(t, w.send(w.Batch(5, put("five")), w.Batch(0, put("zero")), w.Batch(3, put("three"))))
	w.wantValue(3, "three")
}

// testEachWhileWritten makes the table grow and shrink under a scan.
func testEachWhileWritten(t *testing.T, w *Writer) {
	const kept = 2000
	write := func(verb spool.Verb, prefix string, count int) {
		ops := make([]spool.Op, count)
		for i := range ops {
			ops[i] = spool.Op{Verb: verb, In: "table", Key: prefix + strconv.Itoa(i), Value: []byte(prefix)}
		}
		w.Commit(ops...)
	}
	write(spool.Put, "kept", kept)
	visits, seen := 0, map[string]bool{}
	Must(t, w.Spool.Each(t.Context(), spool.Name{Key: "table"}, func(key string, value []byte) error {
		if string(value) != "kept" {
			return nil
		}
		visits++
		seen[key] = true
		switch visits {
		case 1:
			write(spool.Put, "passing", 10*kept)
		case kept / 2:
			write(spool.Delete, "passing", 10*kept)
		}
		return nil
	}))
	if visits != kept || len(seen) != kept {
		t.Fatalf("got %d visits to %d of %d records", visits, len(seen), kept)
	}
}
