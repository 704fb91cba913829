package backup

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

const (
	// leaseTime is how long others wait for a process that died while it placed a backup.
	leaseTime = 2 * time.Second
	// logEvery is how often the log tells how far that is.
	logEvery = 5 * time.Second
)

// Judge names the data that a record is part of, or gives "" if nothing is lost with it.
type Judge func(shard spool.Shard, op *spool.Op) (obstacle string)

var errObstacle = errors.New("the spool holds data")

// Survey lists the collections that a restore would replace, unless it meets an obstacle.
func Survey(ctx context.Context, in spool.Spool, judge Judge) (names []spool.Name, obstacle string, err error) {
	err = in.Snapshot(ctx, copied, func(shard spool.Shard, op *spool.Op) error {
		if obstacle = judge(shard, op); obstacle != "" {
			return errObstacle
		}
		if name := (spool.Name{Shard: shard, Key: op.In}); len(names) == 0 || names[len(names)-1] != name {
			names = append(names, name)
		}
		return nil
	})
	if obstacle != "" {
		return nil, obstacle, nil
	}
	return names, "", err
}

// Place returns once the spool's mark no longer halts it. Every node calls it,
// and the one that gets all the leases does the work. Each step is a commit,
// so another, or the next start, goes on from where a crash left off.
func Place(ctx context.Context, in spool.Spool, judge Judge, log *slog.Logger) error {
	for {
		mark, err := ReadMark(ctx, in)
		if err != nil || !mark.Halts() {
			return err
		}
		leases, err := in.Acquire(ctx, slices.Collect(shard.Every.All()), leaseTime)
		if err == nil {
			err = (&placer{spool: in, leases: leases, judge: judge, log: log}).run(ctx)
		}
		if !errors.Is(err, spool.ErrHeld) && !errors.Is(err, spool.ErrFenced) && !errors.Is(err, spool.ErrBusy) {
			return err
		}
		const meanPause = 50 * time.Millisecond
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rand.N(2 * meanPause)):
		}
	}
}

// placer holds every lease of a spool.
type placer struct {
	spool  spool.Spool
	leases []spool.Lease
	judge  Judge
	log    *slog.Logger
	// commits counts its own, by shard.
	commits [spool.Shards]uint64
}

func (p *placer) run(ctx context.Context) error {
	defer p.keepLeases(ctx)()
	mark, err := ReadMark(ctx, p.spool) // Another may have gone on since the last look.
	if err != nil || !mark.Halts() {
		return err
	}
	if mark.Stage == Received {
		if err := p.clear(ctx, mark); err != nil {
			return err
		}
	}
	if mark.Obstacle == "" {
		err = p.placeFrames(ctx, mark)
	} else {
		err = p.commitAll(ctx, func(spool.Shard) []spool.Op { return []spool.Op{DropFrames} })
	}
	if err != nil {
		return err
	}
	return p.advance(ctx, mark, Ended)
}

// keepLeases ignores failures: a commit reports a lease that was lost, and one that is not released runs out.
func (p *placer) keepLeases(ctx context.Context) (release func()) {
	renewing, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for ticks := time.Tick(leaseTime / 8); ; {
			select {
			case <-renewing.Done():
				return
			case <-ticks:
				_ = p.spool.Renew(renewing, p.leases, leaseTime)
			}
		}
	})
	return func() {
		stop()
		renewer.Wait()
		releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseTime)
		defer cancel()
		_ = p.spool.Release(releasing, p.leases)
	}
}

// clear looks for data again, now that no more can arrive, and empties the spool if there is none.
func (p *placer) clear(ctx context.Context, mark *Mark) error {
	names, obstacle, err := Survey(ctx, p.spool, p.judge)
	if mark.Obstacle = obstacle; err != nil {
		return err
	}
	var drops [spool.Shards][]spool.Op
	for _, name := range names {
		drops[name.Shard] = append(drops[name.Shard], spool.Op{Verb: spool.Drop, In: name.Key})
	}
	if err := p.commitAll(ctx, func(s spool.Shard) []spool.Op { return drops[s] }); err != nil {
		return err
	}
	return p.advance(ctx, mark, Placing)
}

func (p *placer) advance(ctx context.Context, mark *Mark, to Stage) error {
	mark.Stage = to
	ops := []spool.Op{put(mark.Record())}
	if to == Ended && mark.Obstacle == "" {
		ops = append(ops, put(Origin{ID: mark.ID, Held: mark.Hold}.Record()))
	}
	return p.spool.Commit(ctx, []*spool.Batch{p.batch(MarkTable.Shard, ops)})
}

func put(r shard.Record) spool.Op {
	return spool.Op{Verb: spool.Put, In: r.Table.Key, Key: r.Key, Value: r.Value}
}

// placeFrames reads each frame while the one before it is committed.
func (p *placer) placeFrames(ctx context.Context, mark *Mark) error {
	group, ctx := errgroup.WithContext(ctx)
	ready := make(chan *spool.Batch)
	group.Go(func() error {
		defer close(ready)
		return p.readFrames(ctx, mark, ready)
	})
	group.Go(func() error {
		for batch := range ready {
			if err := p.spool.Commit(ctx, []*spool.Batch{batch}); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

// readFrames makes batches that each write a frame's records and remove the frame, so none is written twice.
func (p *placer) readFrames(ctx context.Context, mark *Mark, to chan<- *spool.Batch) error {
	var total, done int
	for _, count := range mark.Frames {
		total += count
	}
	var logged time.Time
	for s := range shard.Every.All() {
		for i := range mark.Frames[s] {
			if done++; time.Since(logged) > logEvery {
				logged = time.Now()
				p.log.Info("putting a backup in place", "percent", 100*(done-1)/total)
			}
			key := strconv.Itoa(i)
			values, err := p.spool.Get(ctx, []spool.Lookup{{Table: spool.Name{Shard: s, Key: framesTable}, Keys: []string{key}}})
			if err != nil {
				return err
			}
			if values[0][0] == nil {
				continue
			}
			ops, err := decodeRecords(nil, values[0][0])
			if err != nil {
				return err
			}
			select {
			case to <- p.batch(s, append(ops, spool.Op{Verb: spool.Delete, In: framesTable, Key: key})):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

func (p *placer) commitAll(ctx context.Context, opsOf func(spool.Shard) []spool.Op) error {
	var batches []*spool.Batch
	for s := range shard.Every.All() {
		batches = append(batches, p.batch(s, opsOf(s)))
	}
	return p.spool.Commit(ctx, batches)
}

func (p *placer) batch(s spool.Shard, ops []spool.Op) *spool.Batch {
	p.commits[s]++
	return &spool.Batch{Shard: s, Token: p.leases[s].Token, Number: p.leases[s].Commits + p.commits[s], Ops: ops}
}
