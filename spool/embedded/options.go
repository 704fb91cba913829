package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/time/rate"
)

// options tunes Pebble for a queue: most blocks are erased before they leave
// the memtable, and the rest are written once and read once.
func options(lock *pebble.Lock, relaxed bool, log *slog.Logger) *pebble.Options {
	o := &pebble.Options{
		// Named, so that a newer Pebble does not change the files by itself.
		FormatMajorVersion: pebble.FormatValueSeparation,
		FS:                 walFS{FS: vfs.Default, relaxed: relaxed},
		Lock:               lock,
		Logger:             logger{log},
		EventListener:      &pebble.EventListener{BackgroundError: paceRetries(log)},
		// The memtables count against the cache.
		CacheSize:                   64 << 20,
		MemTableSize:                16 << 20,
		MemTableStopWritesThreshold: 4,
		// Each compaction rewrites a table of message ids whole, so let many flushes gather.
		L0CompactionThreshold: 12,
		// Slower reads are better than stalled commits.
		L0StopWritesThreshold: 1000,
	}
	o.TargetFileSizes[0] = 16 << 20
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	// What is read is about to be erased, so compacting it would be wasted.
	o.Experimental.ReadSamplingMultiplier = -1
	// Blocks go to files of their own, and compactions move only their keys.
	o.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		return pebble.ValueSeparationPolicy{
			Enabled:               true,
			MinimumSize:           1 << 10,
			MaxBlobReferenceDepth: 1000,
			// A quiet Pebble never looks again at a file that was too young.
			RewriteMinimumAge:  0,
			TargetGarbageRatio: 0.2,
		}
	}
	return o
}

// openOrExit ends the process if the last run's log cannot be written to tables,
// as on a full disk. Pebble would try that for ever, and cannot be told to stop.
func openOrExit(dir string, o *pebble.Options) (*pebble.DB, error) {
	var opened atomic.Bool
	defer opened.Store(true)
	o.EventListener.FlushEnd = func(flush pebble.FlushInfo) {
		if _, failed := errors.AsType[*fs.PathError](flush.Err); failed && !opened.Load() {
			o.Logger.Fatalf("%v", flush.Err)
		}
	}
	return pebble.Open(dir, o)
}

// retryPause follows a failed flush or compaction. Pebble may hold its lock
// meanwhile, which reads and most commits do not need.
const retryPause = 100 * time.Millisecond

// paceRetries handles a failed flush or compaction, which Pebble repeats at
// once and for ever. On a full disk that would take a core and flood the log.
func paceRetries(log *slog.Logger) func(error) {
	seldom := rate.Sometimes{Interval: 10 * time.Second}
	return func(err error) {
		seldom.Do(func() {
			log.Error("cannot write the data folder's files, and will keep trying; check the disk and its free space", "error", err)
		})
		time.Sleep(retryPause)
	}
}

// logger passes on Pebble's errors and drops its routine reports.
type logger struct{ log *slog.Logger }

func (logger) Infof(string, ...any) {}

func (l logger) Errorf(format string, args ...any) {
	l.log.Error("data folder fault; check the disk and its free space", "error", fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble calls it when it cannot tell what is on disk.
func (l logger) Fatalf(format string, args ...any) {
	l.log.Error("cannot go on with the data folder; check the disk and its free space, then start again",
		"error", fmt.Sprintf(format, args...))
	os.Exit(1)
}
