package redis

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

const snapshotBlocks = 4

// snapshotAround fills a log with a page for each block, and runs meanwhile after the snapshot's first.
func snapshotAround(t *testing.T, w *spooltest.Writer, meanwhile func()) (visits int, err error) {
	for id := range uint64(snapshotBlocks) {
		w.Commit(spool.Op{Verb: spool.Append, In: "log", ID: id, Value: make([]byte, pageBytes)})
	}
	err = w.Spool.Snapshot(t.Context(), func(spool.Name) bool { return true }, func(spool.Shard, *spool.Op) error {
		if visits++; visits == 1 {
			meanwhile()
		}
		return nil
	})
	return visits, err
}

func TestSnapshotOutlastsATakeoverAndLeavesNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
	visits, err := snapshotAround(t, w, func() {
		spooltest.Must(t, w.Spool.Release(t.Context(), w.Leases))
		heir := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
		heir.Commit(spool.Op{Verb: spool.Erase, In: "log", ID: 2}, spool.Op{Verb: spool.Append, In: "log", ID: 9, Value: make([]byte, bulkBytes)})
		// This waits out a lease, which the first snapshot must renew.
		if err := heir.Spool.Snapshot(t.Context(), nil, nil); !errors.Is(err, spool.ErrBusy) {
			t.Errorf("a second snapshot gave %v", err)
		}
		heir.Commit(spool.Op{Verb: spool.Drop, In: "log"})
	})
	if err != nil || visits != snapshotBlocks {
		t.Errorf("got %d blocks and %v, want %d", visits, err, snapshotBlocks)
	}
	if keys := server.Must("KEYS", "*"); strings.Contains(keys, "log") || strings.Contains(keys, "#snapshot") {
		t.Errorf("the snapshot left %s", keys)
	}
}

func TestSnapshotFailsWithARestart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	w := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
	if _, err := snapshotAround(t, w, func() { server.Restart() }); err == nil {
		t.Error("a snapshot went on with the cursors of another run of Redis")
	}
}

func TestSnapshotGivesWayToASlotMigration(t *testing.T) {
	t.Parallel()
	d := redistest.StartCluster(t, 0)
	s := open(t, options(d.URL(), spool.Strict))
	w, writes := spooltest.NewWriter(t, s), 0
	_, err := snapshotAround(t, w, func() {
		w.Commit(spool.Op{Verb: spool.Erase, In: "log", ID: 2})
		d.Reshard(s.keys.fence(0), func() {
			if writes++; writes == 1 { // The slot is migrating, and no key has left.
				w.Commit(spool.Op{Verb: spool.Erase, In: "log", ID: 3})
			}
		})
	})
	if err == nil {
		t.Error("a snapshot went on without a block that was erased")
	}
	if left := len(w.Blocks("log")); left != 2 {
		t.Errorf("the log has %d blocks, want 2", left)
	}
}
