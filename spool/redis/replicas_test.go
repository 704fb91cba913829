package redis

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

// logKey is where [block] and [bulk] write in shard 0.
func logKey(w *spooltest.Writer) string {
	return w.Spool.(*Spool).keys.collection(spool.Name{Key: "log"})
}

// wantWait checks that work is still waiting for Redis when its context ends.
func wantWait(t *testing.T, what string, work func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := work(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got error %v from %s, which should wait", err, what)
	}
}

func committing(w *spooltest.Writer, batches ...*spool.Batch) func(context.Context) error {
	return func(ctx context.Context) error { return w.Spool.Commit(ctx, batches) }
}

func TestEveryReplicaConfirms(t *testing.T) {
	t.Parallel()
	for _, durability := range []spool.Durability{spool.Strict, spool.Replicated} {
		t.Run(string(durability), func(t *testing.T) {
			d := redistest.StartStandalone(t, 2)
			s, replica := open(t, options(d.URL(), durability)), d.Nodes[2]
			wantRefusal(t, options(replica.URL(), spool.Relaxed), "is a replica")
			w := spooltest.NewWriter(t, s)
			w.Commit(block(1))
			if n := replica.Must("XLEN", logKey(w)); n != "1" {
				t.Fatalf("the replica has %s blocks", n)
			}

			replica.Must("CLIENT", "PAUSE", 60_000, "WRITE")
			spooltest.Must(t, s.Release(t.Context(), w.Leases[1:]))
			commit := committing(w, w.Batch(0, bulk(2)))
			wantWait(t, "Commit", commit)
			wantWait(t, "Acquire", func(ctx context.Context) error {
				_, err := s.Acquire(ctx, []spool.Shard{1}, time.Hour)
				return err
			})
			wantWait(t, "Join", func(ctx context.Context) error {
				_, err := s.Join(ctx, 1, nil)
				return err
			})
			replica.Must("CLIENT", "UNPAUSE")
			spooltest.Must(t, commit(t.Context()))
			wantBlocks(t, w, 2)
		})
	}
}

// eachFailover runs a test under Sentinel and on a cluster, once a block is in shard 0 on primary.
func eachFailover(t *testing.T, test func(t *testing.T, d *redistest.Deployment, w *spooltest.Writer, primary *redistest.Node)) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, int, ...string) *redistest.Deployment{
		"sentinel": redistest.StartSentinel, "cluster": redistest.StartCluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t, 1)
			w := spooltest.NewWriter(t, open(t, options(d.URL(), spool.Strict)))
			w.Commit(block(1))
			test(t, d, w, d.Owner(logKey(w)))
		})
	}
}

func TestPromotedPrimaryIsChecked(t *testing.T) {
	eachFailover(t, func(t *testing.T, d *redistest.Deployment, w *spooltest.Writer, primary *redistest.Node) {
		replicated := open(t, options(d.URL(), spool.Replicated))
		join := func(ctx context.Context) error {
			_, err := replicated.Join(ctx, 1, nil)
			return err
		}
		replica := d.Replicas(primary)[0]
		replica.Must("CONFIG", "SET", "appendfsync", "everysec")
		primary.Kill()
		commit := committing(w, w.Batch(0, block(2)), w.Batch(spool.Shards-1, block(2)))
		wantMessage(t, commit(t.Context()), "CONFIG SET appendfsync always")
		replica.Must("CONFIG", "SET", "appendfsync", "always")
		spooltest.Must(t, commit(t.Context()))
		wantBlocks(t, w, 2)

		_, err := replicated.Usage(t.Context())
		spooltest.Must(t, err)
		wantWait(t, "a replicated write with no replica", join)
		primary.Restart()
		spooltest.Must(t, join(t.Context()))
	})
}

func TestFrozenPrimaryIsLeft(t *testing.T) {
	eachFailover(t, func(t *testing.T, d *redistest.Deployment, w *spooltest.Writer, primary *redistest.Node) {
		// Only the failover can end a call that waits on the frozen primary.
		w.Spool = open(t, options(d.URL()+"?read_timeout=1h", spool.Strict))
		w.Commit(block(2))
		primary.Freeze()
		if len(d.Sentinels) > 0 {
			d.Sentinels[0].Freeze() // It shares the primary's machine.
		}
		w.Commit(block(3))
		spooltest.Must(t, w.Spool.Renew(t.Context(), w.Leases, time.Hour))
		primary.Thaw()
		w.Commit(block(4))
		wantBlocks(t, w, 4)
	})
}

// A primary that is cut off sees its replica go, and must not be trusted alone.
func TestIsolatedPrimaryAcknowledgesNothing(t *testing.T) {
	eachFailover(t, func(t *testing.T, d *redistest.Deployment, w *spooltest.Writer, primary *redistest.Node) {
		replica := d.Replicas(primary)[0]
		d.Isolate(primary)
		primary.Must("CLIENT", "KILL", "TYPE", "replica")
		w.Commit(block(2))
		if n := replica.Must("XLEN", logKey(w)); n != "2" {
			t.Fatalf("the next primary has %s of 2 blocks", n)
		}
	})
}

func TestStrictOutlivesItsReplica(t *testing.T) {
	eachFailover(t, func(t *testing.T, d *redistest.Deployment, w *spooltest.Writer, primary *redistest.Node) {
		replica := d.Replicas(primary)[0]
		replica.Freeze()
		w.Commit(block(2))
		replica.Thaw()
		id := uint64(2)
		spooltest.Eventually(t, "commits wait for the replica again", func() bool {
			id++
			primary.Must("CONFIG", "RESETSTAT")
			w.Commit(block(id))
			return strings.Contains(primary.Must("INFO", "commandstats"), "cmdstat_wait:")
		})
		replica.Kill()
		w.Commit(block(id + 1))
		wantBlocks(t, w, int(id+1))
	})
}

func TestPlannedFailover(t *testing.T) {
	eachFailover(t, func(t *testing.T, d *redistest.Deployment, w *spooltest.Writer, primary *redistest.Node) {
		replica := d.Replicas(primary)[0]
		stop := keepCommitting(t, w, func(id uint64) []*spool.Batch { return []*spool.Batch{w.Batch(0, block(1+id))} })
		if len(d.Sentinels) > 0 {
			wantRefusal(t, options(d.Sentinels[0].URL(), spool.Strict), "is a Sentinel")
			wantRefusal(t, options(strings.Replace(d.URL(), "/main", "/other", 1), spool.Strict), `no primary named "other"`)
			d.Sentinels[0].Must("SENTINEL", "FAILOVER", "main")
		} else {
			replica.Must("CLUSTER", "FAILOVER")
		}
		spooltest.Eventually(t, "writes go to the new primary", func() bool {
			return w.Spool.(*Spool).routes.of(0).addr == replica.Proxy.Addr()
		})
		wantBlocks(t, w, 1+stop())
	})
}
