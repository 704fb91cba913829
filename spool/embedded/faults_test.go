package embedded

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/spooltest"
)

// A lost page reads as zeros in a new log, and as what it held before in a recycled one.
func TestRelaxedOpensAfterLosingAPage(t *testing.T) {
	const commits, page = 100, 4096
	for _, stale := range []byte{0, 0x5A} {
		dir := t.TempDir()
		spooltest.Must(t, open(t, dir, spool.Relaxed).Close()) // A folder's first log has an older format.
		w := spooltest.NewWriter(t, open(t, dir, spool.Relaxed))
		for id := range uint64(commits) {
			w.Commit(spool.Op{Verb: spool.Append, In: "log", ID: id + 1, Value: bytes.Repeat([]byte{1}, page)})
		}
		spooltest.Must(t, w.Spool.Close())
		logs, err := filepath.Glob(filepath.Join(dir, "*.log"))
		spooltest.Must(t, err)
		file, err := os.OpenFile(logs[len(logs)-1], os.O_WRONLY, 0)
		spooltest.Must(t, err)
		_, err = file.WriteAt(bytes.Repeat([]byte{stale}, page), commits/2*page)
		spooltest.Must(t, errors.Join(err, file.Close()))

		wantRefusal(t, dir, spool.Strict, "if it lost power under --durability relaxed")
		var log bytes.Buffer
		s, err := Open(dir, spool.Relaxed, slog.New(slog.NewTextHandler(&log, nil)))
		spooltest.Must(t, err)
		spooltest.Must(t, s.Close())
		if !strings.Contains(log.String(), "are given up") {
			t.Errorf("the log has %q", &log)
		}
		w = spooltest.NewWriter(t, open(t, dir, spool.Strict))
		if got := uint64(len(w.Blocks("log"))); got != commits/2-1 || got != w.Leases[0].Commits {
			t.Errorf("got %d blocks in %d commits, want the %d before the gap", got, w.Leases[0].Commits, commits/2-1)
		}
		spooltest.Must(t, w.Spool.Close())
	}
}

// fullDisk has no room for a table, and tells of each attempt while there is a listener.
type fullDisk struct {
	vfs.FS
	attempts chan struct{}
}

func (f fullDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if !strings.HasSuffix(name, ".sst") {
		return f.FS.Create(name, category)
	}
	select {
	case f.attempts <- struct{}{}:
	default:
	}
	return nil, syscall.ENOSPC
}

type lineCount struct{ atomic.Int64 }

func (c *lineCount) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}

func TestAFailingFlushIsLoggedOnceAndLosesNothing(t *testing.T) {
	dir, lines := t.TempDir(), &lineCount{}
	lock, err := lockFolder(dir)
	spooltest.Must(t, err)
	s := &Spool{dir: dir, lock: lock, log: slog.New(slog.NewTextHandler(lines, nil))}
	o := options(lock, false, s.log)
	disk := fullDisk{o.FS, make(chan struct{})}
	o.FS = disk
	spooltest.Must(t, s.start(o, false))

	w := spooltest.NewWriter(t, s)
	w.Commit(spool.Op{Verb: spool.Append, In: "log", ID: 1, Value: make([]byte, worthReclaiming)})
	w.Commit(spool.Op{Verb: spool.Erase, In: "log", ID: 1}) // which calls for a flush
	for range 3 {
		<-disk.attempts
	}
	w.Commit(spool.Op{Verb: spool.Append, In: "log", ID: 2, Value: []byte("kept")})
	spooltest.Must(t, s.Close())
	if got := lines.Load(); got != 1 {
		t.Errorf("%d lines were logged", got)
	}
	w = spooltest.NewWriter(t, open(t, dir, spool.Strict))
	if got := w.Blocks("log"); len(got) != 1 {
		t.Errorf("got the blocks %v", got)
	}
	spooltest.Must(t, w.Spool.Close())
}
