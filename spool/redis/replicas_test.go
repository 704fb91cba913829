package redis

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

func startPair(t *testing.T) (primary, replica *redistest.Server) {
	primary = redistest.Start(t, "--repl-diskless-sync", "no")
	replica = redistest.Start(t, "--replicaof", "127.0.0.1", port(primary))
	spooltest.Eventually(t, "the replica is online", func() bool {
		return strings.Contains(command(t, primary, "INFO", "replication").String(), "state=online")
	})
	return primary, replica
}

func TestReplicasConfirm(t *testing.T) {
	for _, durability := range []spool.Durability{spool.Strict, spool.Replicated} {
		t.Run(string(durability), func(t *testing.T) {
			primary, replica := startPair(t)
			w := spooltest.NewWriter(t, open(t, options(primary.URL(), durability)))
			w.Commit(block(1))
			if n, err := command(t, replica, "XLEN", "sluice:{0}:log").Int(); n != 1 {
				t.Fatalf("the replica has %d blocks: %v", n, err)
			}
			wantRefusal(t, options(replica.URL(), spool.Relaxed), "is a replica")

			spooltest.Must(t, command(t, replica, "CLIENT", "PAUSE", 60_000, "WRITE").Err())
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			commit := []*spool.Batch{w.Batch(0, bulk(2))}
			if err := w.Spool.Commit(ctx, commit); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("got error %v from a commit that no replica has", err)
			}
			spooltest.Must(t, command(t, replica, "CLIENT", "UNPAUSE").Err())
			spooltest.Must(t, w.Spool.Commit(t.Context(), commit))
			wantBlocks(t, w, 2)
		})
	}
}

func TestSentinelFailover(t *testing.T) {
	primary, replica := startPair(t)
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	spooltest.Must(t, os.WriteFile(config, []byte("sentinel monitor main 127.0.0.1 "+port(primary)+" 1\n"+
		"sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n"), 0o600))
	sentinel := redistest.StartSentinel(t, config)
	spooltest.Eventually(t, "Sentinel knows the replica", func() bool {
		return strings.Contains(command(t, sentinel, "SENTINEL", "REPLICAS", "main").String(), "master-link-status:ok")
	})
	wantRefusal(t, options(sentinel.URL(), spool.Strict), "is a Sentinel")
	wantRefusal(t, options("redis+sentinel://"+sentinel.Addr()+"/unknown", spool.Strict), "/unknown")

	w := spooltest.NewWriter(t, open(t, options("redis+sentinel://"+sentinel.Addr()+"/main", spool.Strict)))
	w.Commit(block(1))
	primary.Kill()
	w.Commit(block(2))
	if n, err := command(t, replica, "XLEN", "sluice:{0}:log").Int(); n != 2 {
		t.Fatalf("the new primary has %d blocks: %v", n, err)
	}
}
