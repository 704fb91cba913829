package gateway

import (
	"context"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// FromStart is where a replay of all that a queue has kept begins.
const FromStart = "start"

// Replay has a queue deliver its acked messages again, from [FromStart], an
// RFC 3339 time or a message's id. It returns once they are counted, or when
// ctx ends, and the replay goes on.
func (c *Caller) Replay(ctx context.Context, name, from string) (queue.ReplayStats, error) {
	spec, err := c.queue(name, access.Consume)
	if err != nil {
		return queue.ReplayStats{}, err
	}
	from = strings.TrimSpace(from)
	position, err := c.b.replayPosition(ctx, spec, from)
	if err != nil {
		return queue.ReplayStats{}, err
	}
	_, err = c.b.calls.replay.On(spec.at(), position)
	err = c.audited(err, "queue.replay", spec.Name, slog.String("from", from))
	if err != nil {
		return queue.ReplayStats{}, err
	}
	return c.b.awaitCount(ctx, spec)
}

// replayPosition returns the first arrival that a replay takes.
func (b *broker) replayPosition(ctx context.Context, spec *queueSpec, from string) (uint64, error) {
	if strings.EqualFold(from, FromStart) {
		return 0, nil
	}
	if at, err := time.Parse(time.RFC3339, strings.ToUpper(from)); err == nil {
		return uint64(max(at.Sub(time.Unix(0, 0)), 0)), nil
	}
	id, err := message.ParseID(from)
	if err != nil || id == (message.ID{}) {
		return 0, message.BadField("from", `%.64q is not "start", a time such as 2030-01-31T12:00:00Z, or a message's id`, from)
	}
	if spec.Config.Retention == 0 {
		return math.MaxInt64, nil // the queue says what it lacks
	}
	var position uint64
	err = b.scan(ctx, spec.at(), queue.Browse{History: true, ID: id, Limit: 1}, func(items []queue.Item) (bool, error) {
		position = items[0].Arrived
		return false, nil
	})
	if err == nil && position == 0 {
		err = message.Errorf(message.NotFound, "the history of queue %s has no message %v: it was not acked, or is no longer kept; replay from a time or the start", spec.Name, id)
	}
	return position, err
}

func (b *broker) awaitCount(ctx context.Context, spec *queueSpec) (queue.ReplayStats, error) {
	const longestPause = 100 * time.Millisecond
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		stats, err := b.node.Stats([]shard.Place{spec.at()}, false)
		if err != nil {
			return queue.ReplayStats{}, err
		}
		replay := stats[0].Replay
		if replay == nil {
			return queue.ReplayStats{}, noSuchQueue(spec.Name)
		}
		if replay.State != queue.ReplayReading {
			return *replay, nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return *replay, nil
		}
	}
}
