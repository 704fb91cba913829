package spooltest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/sluice/sluice/spool"
)

// noise is n bytes that do not compress.
func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data) // It never fails.
	return data
}

func testLargeCommit(t *testing.T, w *Writer) {
	const n = 10_000
	var ops []spool.Op
	for i := range n {
		key := fmt.Sprintf("%05d", i)
		ops = append(ops,
			spool.Op{Verb: spool.Insert, In: "index", Key: key},
			spool.Op{Verb: spool.Put, In: "table", Key: key, Value: []byte(key)})
	}
	count := func(want int) {
		t.Helper()
		keys, err := w.Spool.Scan(t.Context(), spool.Name{Key: "index"}, "", 2*n)
		Must(t, err)
		records := 0
		Must(t, w.Spool.Each(t.Context(), spool.Name{Key: "table"}, func(string, []byte) error {
			records++
			return nil
		}))
		if len(keys) != want || records != want {
			t.Fatalf("got %d keys and %d records, want %d", len(keys), records, want)
		}
	}
	w.Commit(ops...)
	count(n)
	w.Commit(spool.Op{Verb: spool.Drop, In: "index"}, ops[0], spool.Op{Verb: spool.Drop, In: "table"}, ops[1])
	count(1)
}

func testLargeBlocks(t *testing.T, w *Writer) {
	data := noise(33 << 20)
	w.Commit(
		spool.Op{Verb: spool.Append, In: "log", ID: 1, Value: data},
		spool.Op{Verb: spool.Append, In: "log", ID: 2, Value: data[:9]})
	got, err := w.Spool.Read(t.Context(), []spool.Range{{Log: spool.Name{Key: "log"}, Limit: 16}})
	Must(t, err)
	if len(got[0]) != 1 || !bytes.Equal(got[0][0].Data, data) {
		t.Fatalf("got %d blocks, want the large one, whole and alone", len(got[0]))
	}
}

func testOwnership(t *testing.T, w *Writer) {
	data := []byte("block")
	w.Commit(spool.Op{Verb: spool.Append, In: "log", ID: 1, Value: data})
	clear(data)
	clear(w.Blocks("log")[0].Data)
	if got := w.Blocks("log")[0].Data; string(got) != "block" {
		t.Fatalf("the block became %q", got)
	}
}

func testEachStops(t *testing.T, w *Writer) {
	w.Commit(put("one"), spool.Op{Verb: spool.Put, In: "table", Key: "other", Value: []byte("two")})
	stop, visits := errors.New("stop"), 0
	wantError(t, w.Spool.Each(t.Context(), spool.Name{Key: "table"}, func(string, []byte) error {
		visits++
		return stop
	}), stop)
	if visits != 1 {
		t.Fatalf("got %d visits, want 1", visits)
	}
}

func testSpaceReturns(t *testing.T, w *Writer) {
	const blocks, size = 200, 64 << 10
	used := func() int64 {
		usage, err := w.Spool.Usage(t.Context())
		Must(t, err)
		if usage.Capacity != 0 && usage.Capacity < usage.Used {
			t.Fatalf("got usage %+v", usage)
		}
		return usage.Used
	}
	empty, data := used(), noise(size)
	var erases []spool.Op
	for id := range uint64(blocks) {
		w.Commit(
			spool.Op{Verb: spool.Append, In: "erased", ID: id, Value: data},
			spool.Op{Verb: spool.Append, In: "dropped", ID: id, Value: data})
		erases = append(erases, spool.Op{Verb: spool.Erase, In: "erased", ID: id})
	}
	if grown := used() - empty; grown < 2*blocks*size*9/10 {
		t.Fatalf("usage grew by only %d bytes", grown)
	}
	// The first block stays, as a stuck message would.
	w.Commit(erases[1:]...)
	Eventually(t, "erased blocks are free", func() bool { return used()-empty < blocks*size*3/2 })
	w.Commit(spool.Op{Verb: spool.Drop, In: "dropped"})
	Eventually(t, "the dropped log is free", func() bool { return used()-empty < blocks*size/4 })
}

func testConcurrentShards(t *testing.T, w *Writer) {
	const shards, commits = 4, 25
	leases := append([]spool.Lease(nil), w.Leases...)
	var group sync.WaitGroup
	for shard := range spool.Shard(shards) {
		group.Go(func() {
			for i := 1; i <= commits; i++ {
				_, usageErr := w.Spool.Usage(t.Context())
				commitErr := w.send(w.Batch(shard, put(strconv.Itoa(i))))
				if err := errors.Join(usageErr, commitErr, w.Spool.Renew(t.Context(), leases, longLease)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	for shard := range spool.Shard(shards) {
		w.wantValue(shard, strconv.Itoa(commits))
	}
}
