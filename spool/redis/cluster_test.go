package redis

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

// keepCommitting makes commits 1, 2, ... until stop, which says how many there were.
func keepCommitting(t *testing.T, w *spooltest.Writer, batches func(id uint64) []*spool.Batch) (stop func() int) {
	var stopped atomic.Bool
	var id uint64
	done := make(chan error, 1)
	go func() {
		var err error
		for err == nil && !stopped.Load() {
			id++
			err = w.Spool.Commit(t.Context(), batches(id))
		}
		done <- err
	}()
	return func() int {
		t.Helper()
		stopped.Store(true)
		spooltest.Must(t, <-done)
		return int(id)
	}
}

func record(verb spool.Verb, table, key string) spool.Op {
	return spool.Op{Verb: verb, In: table, Key: key, Value: []byte(key)}
}

func wantRecords(t *testing.T, w *spooltest.Writer, table string, want int) {
	t.Helper()
	got := 0
	spooltest.Must(t, w.Spool.Each(t.Context(), spool.Name{Key: table}, func(string, []byte) error {
		got++
		return nil
	}))
	if got != want {
		t.Fatalf("%s has %d records, want %d", table, got, want)
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	d := redistest.StartCluster(t, 0)
	for name, test := range map[string]func(*testing.T, *redistest.Deployment, *spooltest.Writer){
		"spread": testSpread, "usage": testFullestPrimary, "resend": testResendByShard,
		"migration": testEachStageOfMigration, "resharding": testReshardingUnderLoad,
	} {
		t.Run(name, func(t *testing.T) {
			o := options(d.URL(), spool.Strict)
			o.Prefix = name
			test(t, d, spooltest.NewWriter(t, open(t, o)))
		})
	}
}

func testSpread(t *testing.T, d *redistest.Deployment, w *spooltest.Writer) {
	keys := w.Spool.(*Spool).keys
	for shard := range spool.Shard(spool.Shards) {
		slot := number(d.Nodes[0].Must("CLUSTER", "KEYSLOT", keys.fence(shard)))
		if slot != keys.slots[shard] || slot/256 != int64(shard) {
			t.Errorf("shard %d is in slot %d, and is taken to be in %d", shard, slot, keys.slots[shard])
		}
	}
}

func testFullestPrimary(t *testing.T, d *redistest.Deployment, w *spooltest.Writer) {
	for i, limit := range []string{"0", "100mb", "200mb"} {
		d.Nodes[i].Must("CONFIG", "SET", "maxmemory", limit)
		defer d.Nodes[i].Must("CONFIG", "SET", "maxmemory", 0)
	}
	if usage, err := w.Spool.Usage(t.Context()); err != nil || usage.Capacity != 100<<20 || usage.Used == 0 {
		t.Errorf("got usage %+v and error %v", usage, err)
	}
}

func testResendByShard(t *testing.T, d *redistest.Deployment, w *spooltest.Writer) {
	var batches []*spool.Batch
	for shard := range spool.Shard(spool.Shards) {
		batches = append(batches, w.Batch(shard, block(1)))
	}
	batches[5].Ops[0] = bulk(1)
	spooltest.Must(t, w.Spool.Commit(t.Context(), batches[10:30]))
	spooltest.Must(t, w.Spool.Commit(t.Context(), batches))

	loseReplies(d)
	for _, n := range d.Nodes {
		defer n.Proxy.Tamper(nil)
	}
	spooltest.Must(t, w.Spool.Commit(t.Context(), []*spool.Batch{w.Batch(0, block(2)), w.Batch(1, bulk(2)), w.Batch(63, block(2))}))
	for shard, lease := range w.Leases {
		got, err := w.Spool.Read(t.Context(), []spool.Range{{Log: spool.Name{Shard: lease.Shard, Key: "log"}, Limit: 1, From: lease.Commits}})
		if err != nil || len(got[0]) != 1 {
			t.Fatalf("shard %d lacks its last block: %v", shard, err)
		}
	}
	wantBlocks(t, w, 2)
}

func testEachStageOfMigration(t *testing.T, d *redistest.Deployment, w *spooltest.Writer) {
	w.Commit(block(1), record(spool.Put, "table", "old"))
	stages := 0
	var emptying func(context.Context) error
	d.Reshard(logKey(w), func() {
		if stages++; stages == 1 {
			w.Commit(block(2)) // Its keys all exist, and none has moved.
			emptying = committing(w, w.Batch(0, record(spool.Delete, "table", "old"), record(spool.Put, "table", "new"), block(3)))
		}
		wantWait(t, "a commit that empties a key and fills it again", emptying)
		wantBlocks(t, w, 2)
		wantRecords(t, w, "table", 1)
		wantRecords(t, w, "missing", 0)
		_, err := w.Spool.(*Spool).Join(t.Context(), 1, nil)
		spooltest.Must(t, errors.Join(err, w.Spool.Renew(t.Context(), w.Leases, time.Hour)))
	})
	spooltest.Must(t, emptying(t.Context()))
	wantBlocks(t, w, 3)
	wantRecords(t, w, "table", 1)
}

func testReshardingUnderLoad(t *testing.T, d *redistest.Deployment, w *spooltest.Writer) {
	var commits atomic.Uint64
	stop := keepCommitting(t, w, func(id uint64) []*spool.Batch {
		commits.Store(id)
		key, last := strconv.FormatUint(id, 10), strconv.FormatUint(id-1, 10)
		ops := []spool.Op{block(id), record(spool.Put, "all", key)}
		switch id % 4 {
		case 0:
			ops[0] = bulk(id)
		case 1:
			ops = append(ops, record(spool.Put, "new"+key, key))
		case 2:
			ops = append(ops, spool.Op{Verb: spool.Drop, In: "new" + last}, record(spool.Put, "new"+last, key))
		case 3:
			ops = append(ops, spool.Op{Verb: spool.Drop, In: "new" + strconv.FormatUint(id-2, 10)})
		}
		return []*spool.Batch{w.Batch(0, ops...), w.Batch(1, block(id)), w.Batch(40, block(id))}
	})
	for range 6 {
		d.Reshard(logKey(w), func() {})
		goal := commits.Load() + 5
		spooltest.Eventually(t, "commits flow", func() bool { return commits.Load() > goal })
	}
	count := stop()
	wantBlocks(t, w, count)
	wantRecords(t, w, "all", count)
}

func TestRedirections(t *testing.T) {
	for host, want := range map[string]string{"": "127.0.0.1:7", "::1": "[::1]:7", "[::1]": "[::1]:7", "localhost": "localhost:7"} {
		if got := endpoint(host, "7", "127.0.0.1:1"); got != want {
			t.Errorf("got %s for host %q, want %s", got, host, want)
		}
	}
}
