// Package spooltest is the suite that every spool passes, and its benchmarks.
package spooltest

import (
	"testing"
	"time"

	"github.com/sluice/sluice/spool"
)

// Store makes an empty store, and returns a way to open it. The suite closes
// each spool before it opens the next.
type Store func(t testing.TB) (open func() spool.Spool)

// Run checks the whole of the contract in package spool.
func Run(t *testing.T, store Store) {
	for name, test := range map[string]func(*testing.T, *Writer){
		"leases are exclusive":       testExclusiveLeases,
		"a lapsed lease stays good":  testLapsedLease,
		"a takeover fences":          testTakeover,
		"a wrong number fences":      testCommitNumbers,
		"a resend changes nothing":   testResend,
		"large commits":              testLargeCommit,
		"large blocks are paged":     testLargeBlocks,
		"the caller owns its slices": testOwnership,
		"each stops at an error":     testEachStops,
		"each while written":         testEachWhileWritten,
		"any subset of leases":       testLeaseSubsets,
		"space comes back":           testSpaceReturns,
		"concurrent shards":          testConcurrentShards,
		"a snapshot while written":   testSnapshotWhileWritten,
		"a snapshot is one moment":   testSnapshotIsOneMoment,
		"a snapshot picks and stops": testSnapshotPicksAndStops,
		"model":                      testModel,
	} {
		t.Run(name, func(t *testing.T) {
			s := store(t)()
			t.Cleanup(func() { Must(t, s.Close()) })
			test(t, NewWriter(t, s))
		})
	}
	t.Run("reopen", func(t *testing.T) { testReopen(t, store(t)) })
}

// Writer holds every shard of a spool and numbers its commits. Its methods
// fail the test on an error.
type Writer struct {
	Spool spool.Spool
	// Leases are by shard, and their Commits follow the batches made.
	Leases []spool.Lease
	t      testing.TB
}

const longLease = time.Hour

// NewWriter acquires every shard of s.
func NewWriter(t testing.TB, s spool.Spool) *Writer {
	t.Helper()
	shards := make([]spool.Shard, spool.Shards)
	for i := range shards {
		shards[i] = spool.Shard(i)
	}
	leases, err := s.Acquire(t.Context(), shards, longLease)
	Must(t, err)
	return &Writer{Spool: s, Leases: leases, t: t}
}

// Batch makes a shard's next batch.
func (w *Writer) Batch(shard spool.Shard, ops ...spool.Op) *spool.Batch {
	lease := &w.Leases[shard]
	lease.Commits++
	return &spool.Batch{Shard: shard, Token: lease.Token, Number: lease.Commits, Ops: ops}
}

// Commit makes a synced commit to shard 0.
func (w *Writer) Commit(ops ...spool.Op) {
	w.t.Helper()
	Must(w.t, w.send(w.Batch(0, ops...)))
}

// Blocks reads the whole of a log of shard 0.
func (w *Writer) Blocks(log string) []spool.Block {
	w.t.Helper()
	var all []spool.Block
	for from := uint64(0); ; from = all[len(all)-1].ID + 1 {
		got, err := w.Spool.Read(w.t.Context(), []spool.Range{{Log: spool.Name{Key: log}, From: from, Limit: 16}})
		Must(w.t, err)
		if len(got[0]) == 0 {
			return all
		}
		all = append(all, got[0]...)
	}
}

func (w *Writer) send(batches ...*spool.Batch) error {
	return w.Spool.Commit(w.t.Context(), batches)
}

// wantValue checks the record that [put] writes.
func (w *Writer) wantValue(shard spool.Shard, want string) {
	w.t.Helper()
	got, err := w.Spool.Get(w.t.Context(), []spool.Lookup{{Table: spool.Name{Shard: shard, Key: "table"}, Keys: []string{"key"}}})
	Must(w.t, err)
	if string(got[0][0]) != want {
		w.t.Fatalf("shard %d holds %q, want %q", shard, got[0][0], want)
	}
}

func put(value string) spool.Op {
	return spool.Op{Verb: spool.Put, In: "table", Key: "key", Value: []byte(value)}
}

// Eventually waits until done, and fails the test if that takes a minute.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
