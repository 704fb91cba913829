// Package embedded is the spool in a local folder, on Pebble.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sluice/sluice/spool"
)

// Spool is a [spool.Spool] in one folder, which it locks while it is open.
type Spool struct {
	dir  string
	db   *pebble.DB
	lock *pebble.Lock
	log  *slog.Logger

	shards [spool.Shards]shard
	// leasing is held to change leases, and shared by commits.
	leasing sync.RWMutex

	garbage garbage

	stop   context.CancelFunc
	upkeep sync.WaitGroup
}

var _ spool.Spool = (*Spool)(nil)

// Open opens the spool in dir, and makes both if they are missing. A folder
// that is in use gives [spool.ErrHeld].
func Open(dir string, durability spool.Durability, log *slog.Logger) (*Spool, error) {
	switch durability {
	case spool.Strict, spool.Relaxed:
	case spool.Replicated:
		return nil, errors.New("durability replicated needs a Redis with a replica, and a data folder has none: " +
			"give --redis, or use --durability strict or relaxed")
	default:
		return nil, fmt.Errorf("unknown durability %q: use strict or relaxed", durability)
	}
	lock, err := lockFolder(dir)
	if err != nil {
		return nil, err
	}
	s := &Spool{dir: dir, lock: lock, log: log}
	relaxed := durability == spool.Relaxed
	if err := s.start(options(lock, relaxed, log), relaxed); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return s, nil
}

func (s *Spool) start(o *pebble.Options, relaxed bool) (err error) {
	s.db, err = openOrExit(s.dir, o)
	if relaxed && isGap(err) {
		if err = s.cutAtGap(); err == nil {
			s.db, err = openOrExit(s.dir, o)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot open the data folder %s: %w; %s", s.dir, err, remedy(err, relaxed))
	}
	if err := errors.Join(s.checkFormat(), s.loadCommits()); err != nil {
		return errors.Join(err, s.db.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.upkeep.Go(func() { s.reclaimSpace(ctx) })
	return nil
}

func remedy(err error, relaxed bool) string {
	switch {
	case isGap(err) && !relaxed:
		return "if it lost power under --durability relaxed, start once with that, which gives up the commits after the gap; " +
			"otherwise it is damaged, so restore a backup into another folder"
	case pebble.IsCorruptionError(err):
		return "it is damaged, so restore a backup into another folder"
	}
	return "check its permissions and free space, or give another with --data"
}

func lockFolder(dir string) (*pebble.Lock, error) {
	unwritable := func(err error) error {
		return fmt.Errorf("cannot write to the data folder %s: %w; let this user write there, or give another with --data", dir, err)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, unwritable(err)
	}
	lock, err := pebble.LockDirectory(dir, vfs.Default)
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, unwritable(err)
	}
	if err != nil {
		return nil, fmt.Errorf("the data folder %s is locked: %w; stop that process, or give another folder with --data", dir, spool.ErrHeld)
	}
	return lock, nil
}

func (s *Spool) checkFormat() error {
	want := fmt.Sprintf("version %d with %d shards", spool.FormatVersion, spool.Shards)
	got, closer, err := s.db.Get(formatKey)
	if errors.Is(err, pebble.ErrNotFound) {
		return s.db.Set(formatKey, []byte(want), pebble.Sync)
	}
	if err != nil {
		return err
	}
	if string(got) != want {
		err = fmt.Errorf("the data folder %s holds format %q, and this Sluice reads %q: "+
			"run the release that wrote it, or give another folder with --data", s.dir, got, want)
	}
	return errors.Join(err, closer.Close())
}

// Close syncs what was committed and unlocks the folder. No other call may be
// in progress, or follow.
func (s *Spool) Close() error {
	s.stop()
	s.upkeep.Wait()
	return errors.Join(s.db.Close(), s.lock.Close())
}
