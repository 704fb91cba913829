package embedded

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/spooltest"
)

// noise fails a test that logs anything.
type noise struct{ t testing.TB }

func (n noise) Write(line []byte) (int, error) {
	n.t.Errorf("the spool logged %s", line)
	return len(line), nil
}

func open(t testing.TB, dir string, durability spool.Durability) *Spool {
	t.Helper()
	s, err := Open(dir, durability, slog.New(slog.NewTextHandler(noise{t}, nil)))
	spooltest.Must(t, err)
	return s
}

func store(t testing.TB) func() spool.Spool {
	dir := t.TempDir()
	return func() spool.Spool { return open(t, dir, spool.Strict) }
}

func TestContract(t *testing.T) { spooltest.Run(t, store) }

func BenchmarkSpool(b *testing.B) { spooltest.Bench(b, store) }

// BenchmarkDisk is the floor under a commit: overwriting a file, and a sync.
func BenchmarkDisk(b *testing.B) {
	for _, messages := range []int{1, 256} {
		b.Run(fmt.Sprint(messages, " messages"), func(b *testing.B) {
			const size = 16 << 20
			file, err := options(nil, false, nil).FS.Create(filepath.Join(b.TempDir(), "file"), "")
			spooltest.Must(b, err)
			_, err = file.Write(make([]byte, size))
			spooltest.Must(b, errors.Join(err, file.Sync()))
			data := make([]byte, messages*spooltest.MessageBytes)
			for at := 0; b.Loop(); at = (at + len(data)) % (size - len(data)) {
				_, err := file.WriteAt(data, int64(at))
				spooltest.Must(b, errors.Join(err, file.SyncData()))
			}
			spooltest.Must(b, file.Close())
		})
	}
}

func wantRefusal(t *testing.T, dir string, durability spool.Durability, want string) {
	t.Helper()
	_, err := Open(dir, durability, slog.New(slog.DiscardHandler))
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one with %q", err, want)
	}
}

func TestRefusals(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	wantRefusal(t, dir, spool.Replicated, "needs a Redis with a replica")
	wantRefusal(t, dir, "fast", `unknown durability "fast"`)

	s := open(t, dir, spool.Strict)
	info, err := os.Stat(dir)
	spooltest.Must(t, err)
	if runtime.GOOS != "windows" && info.Mode().Perm() != 0o700 {
		t.Errorf("the folder's mode is %v", info.Mode())
	}
	wantRefusal(t, dir, spool.Strict, "is locked")
	wantRefusal(t, filepath.Join(dir, "LOCK", "below a file"), spool.Strict, "cannot write to the data folder")

	spooltest.Must(t, errors.Join(s.db.Set(formatKey, []byte("version 99 with 8 shards"), pebble.Sync), s.Close()))
	for range 2 { // A refusal leaves the folder unlocked.
		wantRefusal(t, dir, spool.Strict, `holds format "version 99 with 8 shards"`)
	}
}

func TestSmallDropsLeaveNoRangeTombstones(t *testing.T) {
	s := open(t, t.TempDir(), spool.Strict)
	w := spooltest.NewWriter(t, s)
	w.Commit(spool.Op{Verb: spool.Append, In: "tiny", ID: 1, Value: []byte("block")})
	out := s.db.NewBatch()
	spooltest.Must(t, errors.Join(s.drop(out, spool.Name{Key: "empty"}), s.drop(out, spool.Name{Key: "tiny"})))
	reader := out.Reader()
	if kind, _, _, _, _ := reader.Next(); kind != pebble.InternalKeyKindDelete || out.Count() != 1 {
		t.Errorf("got %d records, the first a %v; want one point deletion", out.Count(), kind)
	}
	spooltest.Must(t, s.Close())
}

// TestKill runs itself as a writer that prints the id of each commit it made.
func TestKill(t *testing.T) {
	if dir := os.Getenv("SPOOL_DIR"); dir != "" {
		w := spooltest.NewWriter(t, open(t, dir, spool.Durability(os.Getenv("SPOOL_DURABILITY"))))
		for {
			id := w.Leases[0].Commits + 1
			w.Commit(spool.Op{Verb: spool.Append, In: "log", ID: id, Value: make([]byte, 1+id*997%9000)})
			fmt.Println(id)
		}
	}
	for _, durability := range []spool.Durability{spool.Strict, spool.Relaxed} {
		t.Run(string(durability), func(t *testing.T) {
			dir := t.TempDir()
			for _, commits := range []int{3, 700} {
				last := writeUntilKilled(t, dir, durability, commits)
				w := spooltest.NewWriter(t, open(t, dir, durability))
				if got := uint64(len(w.Blocks("log"))); got < last || got != w.Leases[0].Commits {
					t.Errorf("got %d blocks in %d commits, after %d were confirmed", got, w.Leases[0].Commits, last)
				}
				spooltest.Must(t, w.Spool.Close())
			}
		})
	}
}

func writeUntilKilled(t *testing.T, dir string, durability spool.Durability, commits int) (last uint64) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKill$")
	cmd.Env = append(os.Environ(), "SPOOL_DIR="+dir, "SPOOL_DURABILITY="+string(durability))
	out, err := cmd.StdoutPipe()
	spooltest.Must(t, errors.Join(err, cmd.Start()))
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if _, err := fmt.Sscan(lines.Text(), &last); err != nil {
			t.Errorf("the writer printed %q", lines.Text())
		}
		if commits--; commits == 0 {
			wantRefusal(t, dir, durability, "is locked")
			spooltest.Must(t, cmd.Process.Kill())
		}
	}
	if err := cmd.Wait(); commits > 0 {
		t.Fatalf("the writer ended early: %v", err)
	}
	return last
}
