package gateway

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/gateway/backup"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/spool"
)

// A restore stores the backup's frames beside the running broker, and checks
// them. One commit of its mark then halts every node. They load again, as at any
// start, once one of them has put the frames in place.

const restoreLock = "restore"

var errRestoring = message.Errorf(message.Unavailable, "a backup is being restored; try again shortly")

// Restored says what a restore brought.
type Restored struct {
	backup.Summary
	Users    int      `json:"users"`
	Queues   int      `json:"queues"`
	Messages int64    `json:"messages" doc:"How many those queues hold now."`
	Held     Outreach `json:"held" doc:"What waits for a resume."`
	Warning  string   `json:"warning,omitempty" doc:"Why the config file could not be applied to what was restored."`
}

// shardOp is a write that no node needs to hear of.
type shardOp struct {
	Shard spool.Shard
	Op    spool.Op
}

// Restore makes a broker that has no data the one in a backup, wholly or not at
// all. It ends every [Caller], c included. Unless resume is set, its pushes and bridges wait for [Caller.Resume].
func (g *Gateway) Restore(ctx context.Context, c *Caller, from io.Reader, resume bool) (Restored, error) {
	if err := c.standing().needOperator("restore a backup"); err != nil {
		return Restored{}, err
	}
	b := c.b
	mark := &backup.Mark{ID: b.engine.NewID(), Node: b.node.ID(), Stage: backup.Receiving, Hold: !resume}
	receiving, release := c.whileLoggedIn(ctx)
	defer release()
	summary, err := c.receive(receiving, g.declared.Load(), mark, from)
	if err != nil {
		return Restored{}, b.explainCopy(receiving, "restore", err)
	}
	for g.current.Load() == b {
		select {
		case <-ctx.Done():
			return Restored{}, message.Errorf(message.Unavailable, "Sluice is stopping; it has the whole backup, and will finish the restore when it starts")
		case <-time.After(10 * time.Millisecond):
		}
	}
	return g.describeRestore(ctx, mark.ID, summary)
}

// receive ends the broker if it succeeds. If not, it leaves nothing behind.
func (c *Caller) receive(ctx context.Context, declared *Declared, mark *backup.Mark, from io.Reader) (backup.Summary, error) {
	b := c.b
	if err := b.checkVacant(ctx, declared); err != nil {
		return backup.Summary{}, err
	}
	unlock, err := b.node.Lock(restoreLock)
	if err != nil {
		return backup.Summary{}, err
	}
	defer unlock()
	summary, err := b.stage(ctx, declared, mark, from)
	if err != nil {
		_ = b.discardRestore() // It fails only as the broker ends, and the next one does it.
		return summary, err
	}
	_ = c.audited(nil, "broker.restore", "", slog.Time("taken_at", summary.TakenAt), slog.Int64("bytes", summary.Bytes), slog.Bool("resume", !mark.Hold))
	mark.Stage = backup.Received
	_ = b.node.Store([]shard.Record{mark.Record()}) // The other nodes end before they answer. The spool will say whether it was written.
	b.engine.End(errRestoring)
	return summary, nil
}

// checkVacant spares a refused restore its upload.
func (b *broker) checkVacant(ctx context.Context, declared *Declared) error {
	if err := b.node.Sync(true); err != nil {
		return err
	}
	switch mark, err := backup.ReadMark(ctx, b.options.Spool); {
	case err != nil:
		return err
	case mark.Stage == backup.Receiving && b.isMember(mark.Node):
		return message.Errorf(message.Conflict, "another restore is under way; wait for it to end")
	}
	_, obstacle, err := backup.Survey(ctx, b.options.Spool, declared.judge())
	if obstacle != "" {
		return errOccupied(obstacle)
	}
	return err
}

func (b *broker) isMember(node uint64) bool { return node == b.node.ID() || b.node.Knows(node) }

// stage stores and checks the frames.
func (b *broker) stage(ctx context.Context, declared *Declared, mark *backup.Mark, from io.Reader) (backup.Summary, error) {
	if err := b.node.Write([]shard.Record{mark.Record()}); err != nil {
		return backup.Summary{}, err
	}
	if err := b.dropFrames(); err != nil {
		return backup.Summary{}, err
	}
	b.log.Info("receiving a backup to restore")
	writes, writing := errgroup.WithContext(ctx)
	writes.SetLimit(4) // so that reading goes on during a sync
	var bytes, records int64
	summary, err := backup.Read(from, func(f backup.Frame) error {
		bytes, records = bytes+int64(len(f.Records)), records+int64(len(f.Ops))
		if err := declared.checkKeeps(f); err != nil {
			return err
		}
		if err := b.checkRoomToPlace(writing, bytes, records); err != nil {
			return err
		}
		op := shardOp{f.Shard, mark.Add(f)}
		writes.Go(func() error { return b.applyAtOwner(op) })
		return writing.Err()
	})
	if failure := writes.Wait(); failure != nil {
		err = failure
	}
	return summary, err
}

// checkRoomToPlace asks for what it will take to put the frames so far in place, since that cannot turn back.
func (b *broker) checkRoomToPlace(ctx context.Context, bytes, records int64) error {
	// A disk has the frames and their records at once. Redis frees each frame, but spends more on a record.
	const spare, redisRecordBytes = 8 << 20, 100
	needed := spare + bytes
	if b.node.Shared() {
		needed = spare + records*redisRecordBytes
	}
	usage, err := b.options.Spool.Usage(ctx)
	if err == nil && usage.Capacity > 0 && usage.Capacity-usage.Used < needed {
		return message.Errorf(message.SpoolFull, "the spool is full after %v of the backup; give it more room (disk or maxmemory), and restore again", units.Size(bytes))
	}
	return err
}

func (b *broker) applyAtOwner(op shardOp) error {
	_, err := b.calls.apply.AtOwner(context.Background(), op.Shard, op)
	return err
}

func (b *broker) dropFrames() error {
	var drops errgroup.Group
	for s := range shard.Every.All() {
		drops.Go(func() error { return b.applyAtOwner(shardOp{s, backup.DropFrames}) })
	}
	return drops.Wait()
}

// discardRestore is for one who has the restore's lock.
func (b *broker) discardRestore() error {
	if err := b.dropFrames(); err != nil {
		return err
	}
	return b.node.Write([]shard.Record{(&backup.Mark{}).Record()})
}

// discardAbandonedRestore frees the frames that a node was receiving when it left. It fails only as the broker ends.
func (b *broker) discardAbandonedRestore() {
	abandoned := func() bool {
		mark, err := backup.ReadMark(b.engine.Context(), b.options.Spool)
		return err == nil && mark.Stage == backup.Receiving && !b.isMember(mark.Node)
	}
	if !abandoned() {
		return
	}
	unlock, err := b.node.Lock(restoreLock)
	if err != nil {
		return
	}
	defer unlock()
	if abandoned() && b.discardRestore() == nil {
		b.log.Warn("a restore was cut short, and has changed nothing; run it again")
	}
}

// readRestore ends the node, or its start, if a backup must be put in place first.
func (b *broker) readRestore(key string, stored []byte, loading bool) error {
	if key == backup.OriginKey {
		return b.readOrigin(stored, loading)
	}
	mark, err := backup.DecodeMark(stored)
	if err == nil && mark.Halts() {
		return errRestoring
	}
	return err
}

// open loads a broker, after finishing any restore that halts it.
func (g *Gateway) open(ctx context.Context) (*broker, error) {
	for {
		b, err := openBroker(ctx, g.options, g.verifier)
		if !errors.Is(err, errRestoring) {
			return b, err
		}
		if err := backup.Place(ctx, g.options.Spool, g.declared.Load().judge(), g.options.Log); err != nil {
			return nil, err
		}
	}
}

// describeRestore reads the outcome of a restore, once the broker has loaded again.
func (g *Gateway) describeRestore(ctx context.Context, id uint64, summary backup.Summary) (Restored, error) {
	b := g.current.Load()
	switch mark, err := backup.ReadMark(ctx, b.options.Spool); {
	case err != nil:
		return Restored{}, b.explainCopy(ctx, "restore", err)
	case mark.ID != id || mark.Stage != backup.Ended:
		return Restored{}, message.Errorf(message.Unavailable, "the spool failed, and the restore has changed nothing; run it again")
	case mark.Obstacle != "":
		return Restored{}, errOccupied(mark.Obstacle)
	}
	result := Restored{Summary: summary}
	// The load has applied the config file, and told only the log of a failure.
	if err := b.declareAgain(*g.declared.Load()); err != nil {
		result.Warning = "the config file does not fit what was restored, so only its users were applied: " + err.Error()
	}
	if result.Held = b.held(); result.Held == (Outreach{}) {
		_ = b.resume() // What is added later is this broker's own. If this fails, that shows as held.
	}
	var places []shard.Place
	for _, spec := range b.queueSpecs() {
		places = append(places, spec.at())
	}
	stats, _ := b.node.Stats(places, false) // The restore is done, whatever has become of a queue since.
	for _, s := range stats {
		result.Messages += s.Depth
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	result.Users, result.Queues = len(b.users), len(places)
	return result, nil
}
