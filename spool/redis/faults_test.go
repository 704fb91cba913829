package redis

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/redis/redistest"
	"github.com/sluice/sluice/spool/spooltest"
)

func block(id uint64) spool.Op {
	return spool.Op{Verb: spool.Append, In: "log", ID: id, Value: make([]byte, 1000)}
}

func bulk(id uint64) spool.Op {
	return spool.Op{Verb: spool.Append, In: "log", ID: id, Value: make([]byte, bulkBytes)}
}

func wantBlocks(t *testing.T, w *spooltest.Writer, want int) {
	t.Helper()
	if got := len(w.Blocks("log")); got != want {
		t.Fatalf("got %d blocks, want %d", got, want)
	}
}

// loseReplies cuts a connection in place of every second reply to a write, and counts those.
func loseReplies(d *redistest.Deployment) (lost *atomic.Int64) {
	lost = new(atomic.Int64)
	for _, n := range d.Nodes {
		lose := false
		n.Proxy.Tamper(func(request []byte) bool {
			if !bytes.Contains(request, []byte("#!lua")) && !bytes.Contains(request, []byte("EXEC")) {
				return false
			}
			if lose = !lose; lose {
				lost.Add(1)
			}
			return lose
		})
	}
	return lost
}

func TestLostReplies(t *testing.T) {
	d := redistest.StartStandalone(t, 0)
	s := open(t, options(d.URL(), spool.Strict))
	lost := loseReplies(d)
	w := spooltest.NewWriter(t, s)
	for id := range uint64(20) {
		if id < 10 {
			w.Commit(block(id))
		} else {
			w.Commit(bulk(id))
		}
	}
	spooltest.Must(t, s.Renew(t.Context(), w.Leases, time.Hour))
	wantBlocks(t, w, 20)
	if lost.Load() < 20 {
		t.Errorf("only %d replies were lost", lost.Load())
	}
}

func TestKillAndRestart(t *testing.T) {
	// The delay makes Redis answer LOADING for a while after each start.
	server := redistest.Start(t, "--key-load-delay", "100", "--loading-process-events-interval-bytes", "1024")
	w := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
	var commits atomic.Uint64
	var backlog []spool.Op
	for range 8000 { // Redis serves clients once in 1,024 loaded commands.
		backlog = append(backlog, block(commits.Add(1)))
	}
	w.Commit(backlog...)
	var stop atomic.Bool
	done := make(chan error, 1)
	go func() {
		var err error
		for err == nil && !stop.Load() {
			err = w.Spool.Commit(t.Context(), []*spool.Batch{w.Batch(0, block(commits.Add(1)))})
		}
		done <- err
	}()
	for range 3 {
		goal := commits.Load() + 30
		spooltest.Eventually(t, "commits flow", func() bool { return commits.Load() > goal || len(done) > 0 })
		server.Restart()
	}
	stop.Store(true)
	spooltest.Must(t, <-done)
	wantBlocks(t, w, int(commits.Load()))
}

func TestOutageEndsWithTheContext(t *testing.T) {
	server := redistest.Start(t)
	s := open(t, options(server.URL(), spool.Strict))
	server.Kill()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := s.Usage(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got error %v", err)
	}
}

func TestUnsafeAfterRestart(t *testing.T) {
	server := redistest.Start(t)
	w := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
	server.Restart("--appendfsync", "everysec")
	commit := []*spool.Batch{w.Batch(0, block(1))}
	wantMessage(t, w.Spool.Commit(t.Context(), commit), "CONFIG SET appendfsync always")
	spooltest.Must(t, server.Do("CONFIG", "SET", "appendfsync", "always").Err())
	spooltest.Must(t, w.Spool.Commit(t.Context(), commit))
	wantBlocks(t, w, 1)
}

func TestEmptiedRedisFences(t *testing.T) {
	server := redistest.Start(t)
	w := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
	spooltest.Must(t, server.Do("FLUSHALL").Err())
	commit := w.Spool.Commit(t.Context(), []*spool.Batch{w.Batch(0, block(1))})
	if renew := w.Spool.Renew(t.Context(), w.Leases, time.Hour); !errors.Is(commit, spool.ErrFenced) || !errors.Is(renew, spool.ErrFenced) {
		t.Errorf("got errors %v and %v", commit, renew)
	}
}

func TestFullMemory(t *testing.T) {
	const capacity, blocks = 4 << 20, 6000
	server := redistest.Start(t, "--maxmemory", "4mb")
	o := options(server.URL(), spool.Strict)
	w := spooltest.NewWriter(t, open(t, o))
	var appends, erases []spool.Op
	for id := range uint64(blocks) {
		appends = append(appends, block(id))
		erases = append(erases, spool.Op{Verb: spool.Erase, In: "log", ID: id})
	}
	w.Commit(appends...)
	wantMessage(t, server.Do("SET", "other", "value").Err(), "OOM")

	// A new process can start on it, read, and drain it.
	spooltest.Must(t, errors.Join(w.Spool.Renew(t.Context(), w.Leases, time.Hour), w.Spool.Release(t.Context(), w.Leases)))
	w = spooltest.NewWriter(t, open(t, o))
	wantBlocks(t, w, blocks)
	full := func() bool {
		usage, err := w.Spool.Usage(t.Context())
		if err != nil || usage.Capacity != capacity {
			t.Fatalf("got usage %+v and error %v", usage, err)
		}
		return usage.Used > capacity
	}
	if !full() {
		t.Error("the usage is under the capacity")
	}
	w.Commit(block(blocks))
	w.Commit(bulk(blocks + 1)) // Redis refuses the transaction, and takes the script.
	wantBlocks(t, w, blocks+2)
	w.Commit(erases...)
	spooltest.Eventually(t, "there is room", func() bool { return !full() })
}

func TestBulkCommits(t *testing.T) {
	server := redistest.Start(t)
	w := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
	send := func(batch *spool.Batch) error { return w.Spool.Commit(t.Context(), []*spool.Batch{batch}) }
	w.Commit(block(1))
	resent := w.Batch(0, bulk(2))
	spooltest.Must(t, errors.Join(send(resent), send(resent)))
	if stats := server.Do("INFO", "commandstats").String(); !strings.Contains(stats, "cmdstat_exec:calls=1,") {
		t.Errorf("want one transaction:\n%s", stats)
	}
	wantMessage(t, send(w.Batch(0, bulk(2))), "equal or smaller")

	spooltest.Must(t, w.Spool.Release(t.Context(), w.Leases))
	spooltest.NewWriter(t, w.Spool)
	if err := send(w.Batch(0, bulk(3))); !errors.Is(err, spool.ErrFenced) {
		t.Errorf("got error %v after a takeover", err)
	}
	wantBlocks(t, w, 2)
}
