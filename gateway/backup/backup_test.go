package backup

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/embedded"
	"github.com/sluice/sluice/spool/spooltest"
)

var quiet = slog.New(slog.DiscardHandler)

func newSpool(t *testing.T) *spooltest.Writer {
	s, err := embedded.Open(t.TempDir(), spool.Relaxed, quiet)
	spooltest.Must(t, err)
	t.Cleanup(func() { spooltest.Must(t, s.Close()) })
	return spooltest.NewWriter(t, s)
}

func record(in, key string) spool.Op {
	return spool.Op{Verb: spool.Put, In: in, Key: key, Value: []byte("value")}
}

// sample is a backup of each kind of collection in two shards.
func sample(t *testing.T, blockBytes int) []byte {
	w := newSpool(t)
	for _, shard := range []spool.Shard{0, 9} {
		ops := []spool.Op{record("table", "key"), record("journal-ends", "left out"), {Verb: spool.Insert, In: "index", Key: "\x00"}}
		for id := range uint64(3) {
			ops = append(ops, spool.Op{Verb: spool.Append, In: "log", ID: id, Value: bytes.Repeat([]byte{'b'}, blockBytes)})
		}
		spooltest.Must(t, w.Spool.Commit(t.Context(), []*spool.Batch{w.Batch(shard, ops...)}))
	}
	return backupOf(t, w.Spool)
}

func backupOf(t *testing.T, s spool.Spool) []byte {
	var file bytes.Buffer
	_, err := NewWriter(&file, Header{}).Copy(t.Context(), s)
	spooltest.Must(t, err)
	return file.Bytes()
}

func expectRefusal(t *testing.T, what string, file []byte) {
	t.Helper()
	if _, err := Check(bytes.NewReader(file)); message.CodeOf(err) != message.Invalid {
		t.Fatalf("%s: got %v, want a refusal", what, err)
	}
}

func TestEveryCutAndFlippedBitIsRefused(t *testing.T) {
	file := sample(t, 5)
	if summary, err := Check(bytes.NewReader(file)); err != nil || summary.Bytes != int64(len(file)) {
		t.Fatalf("a whole backup of %d bytes gave %v, %v", len(file), summary, err)
	}
	for at := range file {
		expectRefusal(t, "cut at "+strconv.Itoa(at), file[:at])
		for bit := range 8 {
			damaged := slices.Clone(file)
			damaged[at] ^= 1 << bit
			expectRefusal(t, "flipped at "+strconv.Itoa(at), damaged)
		}
		for end := at + 1; end <= len(file); end++ {
			expectRefusal(t, "a hole at "+strconv.Itoa(at), slices.Concat(file[:at], file[end:]))
		}
	}
}

func TestRecordsThatNoSpoolWouldTakeAreRefused(t *testing.T) {
	block := spool.Op{Verb: spool.Append, In: "a", ID: 1, Value: []byte("b")}
	for what, ops := range map[string][]spool.Op{
		"a block twice":    {block, block},
		"two kinds in one": {block, record("a", "k")},
		"a name again":     {record("a", "k"), record("b", "k"), record("a", "l")},
		"no name":          {record("", "k")},
		"the spool's own":  {record("#fence", "k")},
		"a restore's mark": {record(MarkTable.Key, markKey)},
		"a removal":        {{Verb: spool.Drop, In: "a"}},
		"no value":         {{Verb: spool.Put, In: "a", Key: "k"}},
	} {
		var file bytes.Buffer
		w := NewWriter(&file, Header{})
		for _, op := range ops {
			spooltest.Must(t, w.add(0, &op))
		}
		spooltest.Must(t, errors.Join(w.flush(), w.send(newFrame(nil, endFrame))))
		expectRefusal(t, what, file.Bytes())
	}
}

func TestAnAbandonedBackupSaysWhy(t *testing.T) {
	var file bytes.Buffer
	w := NewWriter(&file, Header{})
	spooltest.Must(t, w.flush())
	w.Abandon("the reason")
	if _, err := Check(&file); err == nil || !strings.Contains(err.Error(), "the reason") {
		t.Errorf("got %v", err)
	}
}

var errCrash = errors.New("crash")

// crashing is a spool whose process dies after so many commits.
type crashing struct {
	spool.Spool
	left int
}

func (c *crashing) Commit(ctx context.Context, batches []*spool.Batch) error {
	if c.left--; c.left < 0 {
		return errCrash
	}
	return c.Spool.Commit(ctx, batches)
}

func TestPlacingGoesOnAfterACrashAtEveryCommit(t *testing.T) {
	file := sample(t, frameBytes/2)
	for _, obstacle := range []string{"", "data"} {
		w, mark := newSpool(t), &Mark{Stage: Received}
		w.Commit(record("table", "former"), record("former", "key"))
		want := file
		if obstacle != "" {
			want = backupOf(t, w.Spool)
		}
		_, err := Read(bytes.NewReader(file), func(f Frame) error {
			return w.Spool.Commit(t.Context(), []*spool.Batch{w.Batch(f.Shard, mark.Add(f))})
		})
		spooltest.Must(t, err)
		w.Commit(spool.Op{Verb: spool.Put, In: MarkTable.Key, Key: markKey, Value: mark.Record().Value})
		spooltest.Must(t, w.Spool.Release(t.Context(), w.Leases))

		judge := func(spool.Shard, *spool.Op) string { return obstacle }
		// The first and the last step have two commits, and are also cut between them.
		for _, commits := range []int{0, 1, 2, 1, 1, 1, 1, 2} {
			if err = Place(t.Context(), &crashing{w.Spool, commits}, judge, quiet); !errors.Is(err, errCrash) {
				break
			}
		}
		spooltest.Must(t, err)
		if mark, err = ReadMark(t.Context(), w.Spool); err != nil || mark.Stage != Ended || mark.Obstacle != obstacle {
			t.Errorf("the mark is %+v, %v", mark, err)
		}
		if !bytes.Equal(backupOf(t, w.Spool), want) {
			t.Errorf("with the obstacle %q, the spool holds something else", obstacle)
		}
		spooltest.Must(t, w.Spool.Snapshot(t.Context(), func(name spool.Name) bool { return name.Key == framesTable }, func(spool.Shard, *spool.Op) error {
			return errors.New("a frame is left")
		}))
	}
}
