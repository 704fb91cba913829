package spooltest

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/spool"
)

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func testExclusiveLeases(t *testing.T, w *Writer) {
	ctx, s := t.Context(), w.Spool
	w.Commit(put("one"))
	Must(t, s.Release(ctx, w.Leases[:1]))
	_, err := s.Acquire(ctx, []spool.Shard{0, 1}, longLease)
	wantError(t, err, spool.ErrHeld)

	// The refusal left shard 0 free.
	before := time.Now().Truncate(time.Microsecond)
	leases, err := s.Acquire(ctx, []spool.Shard{0}, longLease)
	Must(t, err)
	got := leases[0]
	if got.Shard != 0 || got.Commits != 1 || got.Token == w.Leases[0].Token {
		t.Fatalf("got lease %+v after %+v", got, w.Leases[0])
	}
	if epoch := time.Unix(0, int64(got.Epoch)); epoch.Before(before) || epoch.After(time.Now()) {
		t.Fatalf("the epoch %v is not the time of acquisition", epoch)
	}
}

// lapse lets the leases of shards 0 and 1 run out, and takes over shard 1.
func lapse(t *testing.T, w *Writer) spool.Lease {
	Must(t, w.Spool.Renew(t.Context(), w.Leases[:2], time.Millisecond))
	var leases []spool.Lease
	Eventually(t, "the lease lapses", func() bool {
		var err error
		if leases, err = w.Spool.Acquire(t.Context(), []spool.Shard{1}, longLease); err != nil {
			wantError(t, err, spool.ErrHeld)
		}
		return err == nil
	})
	return leases[0]
}

func testLapsedLease(t *testing.T, w *Writer) {
	lapse(t, w)
	w.Commit(put("late"))
	w.wantValue(0, "late")
	Must(t, w.Spool.Renew(t.Context(), w.Leases[:1], longLease))
	_, err := w.Spool.Acquire(t.Context(), []spool.Shard{0}, longLease)
	wantError(t, err, spool.ErrHeld)
}

func testTakeover(t *testing.T, w *Writer) {
	ctx, s := t.Context(), w.Spool
	last := w.Batch(1, put("old"))
	Must(t, w.send(last))
	taken := lapse(t, w)

	wantError(t, s.Renew(ctx, w.Leases, longLease), spool.ErrFenced)
	wantError(t, w.send(last), spool.ErrFenced)
	wantError(t, w.send(w.Batch(0, put("beside")), w.Batch(1, put("stale"))), spool.ErrFenced)
	w.wantBeside(0, "beside")
	w.wantValue(1, "old")

	Must(t, s.Release(ctx, w.Leases))
	_, err := s.Acquire(ctx, []spool.Shard{1}, longLease)
	wantError(t, err, spool.ErrHeld)

	// The last number, under the new token, is no resend.
	last.Token = taken.Token
	wantError(t, w.send(last), spool.ErrFenced)
	w.Leases[1] = taken
	Must(t, w.send(w.Batch(1, put("new"))))
	w.wantValue(1, "new")
}

func testCommitNumbers(t *testing.T, w *Writer) {
	w.Commit(put("one"))
	w.Commit(put("two"))
	other := w.Batch(1, put("wrong"))
	numbers := []uint64{0, 1, 4}
	if w.atomic() {
		numbers = append(numbers, 2) // Half of a commit cannot be a resend.
	}
	for _, number := range numbers {
		wrong := &spool.Batch{Token: w.Leases[0].Token, Number: number, Ops: []spool.Op{put("wrong")}}
		wantError(t, w.send(other, wrong), spool.ErrFenced)
	}
	w.wantValue(0, "two")
	w.wantBeside(1, "wrong")
}

func (w *Writer) atomic() bool {
	shared, is := w.Spool.(spool.Shared)
	return !is || shared.Atomic()
}

// wantBeside checks a shard's first batch, which was sent beside one that was fenced.
func (w *Writer) wantBeside(shard spool.Shard, value string) {
	w.t.Helper()
	if w.atomic() {
		value = ""
	}
	w.wantValue(shard, value)
}

func testResend(t *testing.T, w *Writer) {
	batches := []*spool.Batch{
		w.Batch(0, spool.Op{Verb: spool.Append, In: "log", ID: 7, Value: []byte("block")}),
		w.Batch(1, put("first")),
	}
	Must(t, w.send(batches...))
	batches[1].Ops[0] = put("second")
	Must(t, w.send(batches...))
	w.wantValue(1, "first")
	if got := w.Blocks("log"); len(got) != 1 {
		t.Fatalf("got %d blocks, want 1", len(got))
	}
}

func testReopen(t *testing.T, open func() spool.Spool) {
	w := NewWriter(t, open())
	w.Commit(spool.Op{Verb: spool.Append, In: "log", ID: 7, Value: []byte("block")})
	w.Commit(put("last"))
	Must(t, w.Spool.Release(t.Context(), w.Leases))
	Must(t, w.Spool.Close())
	stale := w.Batch(0, put("stale"))

	w = NewWriter(t, open())
	defer func() { Must(t, w.Spool.Close()) }()
	if w.Leases[0].Commits != 2 || w.Leases[1].Commits != 0 {
		t.Fatalf("got leases %+v, want 2 and 0 commits", w.Leases[:2])
	}
	wantError(t, w.send(stale), spool.ErrFenced)
	w.wantValue(0, "last")
	if got := w.Blocks("log"); len(got) != 1 || string(got[0].Data) != "block" {
		t.Fatalf("got blocks %v", got)
	}
}
