package redis

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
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

// lossyProxy cuts a connection in place of passing on the reply to a write.
type lossyProxy struct {
	url          string
	writes, lost atomic.Int64
	// period is how many writes there are to each lost reply, or 0.
	period atomic.Int64
}

func startProxy(t *testing.T, server *redistest.Server) *lossyProxy {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	spooltest.Must(t, err)
	t.Cleanup(func() { spooltest.Must(t, listener.Close()) })
	p := &lossyProxy{url: "redis://" + listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.relay(t.Context(), client, server.Addr())
		}
	}()
	return p
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (p *lossyProxy) relay(ctx context.Context, client net.Conn, addr string) {
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return
	}
	var doomed atomic.Bool
	go func() {
		_, _ = io.Copy(writerFunc(func(request []byte) (int, error) {
			if period := p.period.Load(); period > 0 && (bytes.Contains(request, []byte("#!lua")) || bytes.Contains(request, []byte("EXEC"))) {
				doomed.Store(p.writes.Add(1)%period == 0)
			}
			return server.Write(request)
		}), client)
		_ = server.Close()
	}()
	_, _ = io.Copy(writerFunc(func(reply []byte) (int, error) {
		if doomed.Load() {
			p.lost.Add(1)
			return 0, io.ErrClosedPipe
		}
		return client.Write(reply)
	}), server)
}

func TestLostReplies(t *testing.T) {
	proxy := startProxy(t, redistest.Start(t))
	s := open(t, options(proxy.url, spool.Strict))
	// Acquire sends two scripts, and the second is the one that takes leases.
	proxy.writes.Store(1)
	proxy.period.Store(3)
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
	if lost := proxy.lost.Load(); lost < 10 {
		t.Errorf("only %d replies were lost", lost)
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
	spooltest.Must(t, command(t, server, "CONFIG", "SET", "appendfsync", "always").Err())
	spooltest.Must(t, w.Spool.Commit(t.Context(), commit))
	wantBlocks(t, w, 1)
}

func TestEmptiedRedisFences(t *testing.T) {
	server := redistest.Start(t)
	w := spooltest.NewWriter(t, open(t, options(server.URL(), spool.Strict)))
	spooltest.Must(t, command(t, server, "FLUSHALL").Err())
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
	wantMessage(t, command(t, server, "SET", "other", "value").Err(), "OOM")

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
	if stats := command(t, server, "INFO", "commandstats").String(); !strings.Contains(stats, "cmdstat_exec:calls=1,") {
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
