package redis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

const (
	// snapshotLease is how long a snapshot outlives its reader.
	snapshotLease = 5 * time.Second
	// gateTime is the longest that a cluster's commits wait for all shards to begin a snapshot.
	gateTime = 500 * time.Millisecond
	// pageBytes and pageCollections bound how long one read of a snapshot keeps Redis from the commits.
	pageBytes, pageCollections = 512 << 10, 256
)

// snapshot is one being read. keep.go says what Redis holds for it.
type snapshot struct {
	*Spool
	id string
	// collections has the keys of each shard's, once that is listed.
	collections [spool.Shards][]string
	listed      [spool.Shards]bool
}

// Snapshot implements [spool.Spool]. A spool has one at a time. What is removed
// meanwhile takes its memory until it has been visited.
func (s *Spool) Snapshot(ctx context.Context, want func(spool.Name) bool, visit func(spool.Shard, *spool.Op) error) error {
	snap := &snapshot{Spool: s, id: rand.Text()}
	ctx, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	defer snap.end()
	defer renewer.Wait()
	defer stop()
	if err := snap.begin(ctx); err != nil {
		return err
	}
	renewer.Go(func() {
		for pause(ctx, snapshotLease/5) {
			_ = s.send(ctx, promptly, snap.step(ctx, "renew")...) // The next read reports a snapshot that was lost.
		}
	})
	for _, sample := range s.routes.samples() {
		p := s.routes.of(sample)
		if err := onOneConnection(ctx, p, func(conn *redis.Conn) error { return snap.list(ctx, p, conn) }); err != nil {
			return err
		}
	}
	for shard := range spool.Shard(spool.Shards) {
		if err := snap.read(ctx, shard, want, visit); err != nil {
			return err
		}
	}
	return nil
}

// step returns the calls of watchScript for every shard.
func (s *snapshot) step(ctx context.Context, step string) (calls []*call) {
	gate := gateTime
	if s.Atomic() {
		gate = 0
	}
	for _, part := range atoms(s.Spool, everyShard()) {
		var fences []string
		for _, shard := range part {
			fences = append(fences, s.keys.fence(shard))
		}
		calls = append(calls, watchScript.call(ctx, part[0], fences, step, s.id, snapshotLease.Milliseconds(), gate.Milliseconds()))
	}
	return calls
}

func everyShard() (shards []spool.Shard) {
	for shard := range spool.Shard(spool.Shards) {
		shards = append(shards, shard)
	}
	return shards
}

// begin outwaits a reader that has died. In a cluster no commit passes until
// every shard has begun, so that there is a moment which all of them show.
func (s *snapshot) begin(ctx context.Context) error {
	for deadline := time.Now().Add(snapshotLease + time.Second); ; {
		calls := s.step(ctx, "begin")
		err := fencedOr(s.sendOnce(ctx, plainly, calls), calls)
		if err == nil {
			return s.send(ctx, plainly, s.step(ctx, "open")...)
		}
		s.end()
		switch busy := errors.Is(err, spool.ErrFenced); {
		case !busy && !transient(err):
			return err
		case time.Now().Before(deadline) && pause(ctx, longestPause):
		case busy:
			return spool.ErrBusy
		default:
			return fmt.Errorf("cannot begin a snapshot of Redis at %s: %w", s.where, err)
		}
	}
}

// end tries once. What it misses is left to [Spool.sweep].
func (s *snapshot) end() {
	ctx, cancel := context.WithTimeout(s.open, snapshotLease)
	defer cancel()
	_ = s.sendOnce(ctx, plainly, s.step(ctx, "end"))
}

// sweep ends the snapshots of readers that have died, until the spool is closed.
func (s *Spool) sweep() {
	for pause(s.open, snapshotLease) {
		(&snapshot{Spool: s}).end()
	}
}

// onOneConnection never tries again, since a cursor means nothing to another server or a restarted one.
func onOneConnection(ctx context.Context, p *primary, work func(*redis.Conn) error) error {
	var failure error
	// The work's error stays out of use, which would take a visitor's for a broken connection.
	err := p.main.use(ctx, func(client *redis.Client) error {
		conn := client.Conn()
		defer conn.Close()
		failure = work(conn)
		return nil
	})
	return errors.Join(err, failure)
}

func (s *snapshot) eval(ctx context.Context, conn redis.Scripter, script *script, shard spool.Shard, args ...any) *redis.Cmd {
	return conn.Eval(ctx, script.source, []string{s.keys.fence(shard), s.keys.absent(shard)}, append([]any{s.id}, args...)...)
}

// list finds the collections of a primary's shards. One that SCAN misses has been written since the snapshot began.
func (s *snapshot) list(ctx context.Context, p *primary, conn *redis.Conn) error {
	shards := map[string]spool.Shard{}
	for shard, base := range s.keys.shards {
		if s.routes.of(spool.Shard(shard)) == p {
			shards[base] = spool.Shard(shard)
		}
	}
	// Asking before the scan as well shows that the shards were here throughout.
	if err := s.listWritten(ctx, conn, shards); err != nil {
		return err
	}
	prefix, _, _ := strings.Cut(s.keys.shards[home], "{")
	keys := conn.Scan(ctx, 0, prefix+"{*", 1000).Iterator()
	for key := range keys.Vals(ctx) {
		tagged, name, _ := strings.Cut(key, "}:")
		if shard, ours := shards[tagged+"}:"]; ours && !strings.Contains(name, "#") {
			s.collections[shard] = append(s.collections[shard], key)
		}
	}
	if err := keys.Err(); err != nil {
		return s.failed(err)
	}
	return s.listWritten(ctx, conn, shards)
}

func (s *snapshot) listWritten(ctx context.Context, conn *redis.Conn, shards map[string]spool.Shard) error {
	pipe, replies := conn.Pipeline(), map[spool.Shard]*redis.Cmd{}
	for _, shard := range shards {
		replies[shard] = s.eval(ctx, pipe, writtenScript, shard)
	}
	_, _ = pipe.Exec(ctx) // Each reply has its error.
	for shard, reply := range replies {
		keys, err := reply.StringSlice()
		if err != nil {
			return s.failed(err)
		}
		s.collections[shard], s.listed[shard] = append(s.collections[shard], keys...), true
	}
	return nil
}

var verbOfType = map[string]spool.Verb{"stream": spool.Append, "zset": spool.Insert, "hash": spool.Put}

func (s *snapshot) read(ctx context.Context, shard spool.Shard, want func(spool.Name) bool, visit func(spool.Shard, *spool.Op) error) error {
	if !s.listed[shard] {
		return s.failed(errors.New("a shard moved to another primary"))
	}
	base := s.keys.shards[shard]
	keys := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(s.collections[shard]))), func(key string) bool {
		return !want(spool.Name{Shard: shard, Key: key[len(base):]})
	})
	return onOneConnection(ctx, s.routes.of(shard), func(conn *redis.Conn) error {
		for at := ""; len(keys) > 0; {
			args := []any{pageBytes, at}
			for _, key := range keys[:min(len(keys), pageCollections)] {
				args = append(args, key)
			}
			page, err := s.eval(ctx, conn, pageScript, shard, args...).Slice()
			if err != nil {
				return s.failed(err)
			}
			at, page = page[0].(string), page[1:]
			for i, members := range page {
				if err := visitMembers(spool.Name{Shard: shard, Key: keys[i][len(base):]}, members.([]any), visit); err != nil {
					return err
				}
			}
			keys = keys[len(page)-min(len(at), 1):]
		}
		return nil
	})
}

// visitMembers takes one list of pageScript's result.
func visitMembers(name spool.Name, list []any, visit func(spool.Shard, *spool.Op) error) (err error) {
	op := &spool.Op{Verb: verbOfType[list[0].(string)], In: name.Key}
	for i := 1; i < len(list) && err == nil; i += 2 {
		key := list[i].(string)
		if op.Verb != spool.Insert {
			op.Value = append(op.Value[:0], list[i+1].(string)...)
		}
		if op.Verb != spool.Append {
			op.Key = key
		} else if op.ID, err = blockID(key); err != nil {
			return err
		}
		err = visit(name.Shard, op)
	}
	return err
}

func (s *snapshot) failed(err error) error {
	return fmt.Errorf("reading a snapshot of Redis at %s: %w", s.where, err)
}
