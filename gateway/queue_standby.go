package gateway

import (
	"context"
	"encoding/json"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/topics"
)

type following struct {
	At     shard.Place
	Update *queue.Update
}

func (b *broker) follow(_ context.Context, _ *cluster.Peer, f following) (queue.Progress, error) {
	return b.engine.Follow(f.At, f.Update)
}

// Follow applies to a standby queue an update from the client, which is its
// active site, and returns once that is stored. It keeps data.
func (c *Client) Follow(name string, data []byte) (queue.Progress, error) {
	update, err := queue.ReadUpdate(data)
	if err != nil {
		return queue.Progress{}, err
	}
	spec, err := c.caller.standbyFor(name, update)
	if err != nil {
		return queue.Progress{}, err
	}
	for {
		progress, err := c.caller.b.calls.follow.AtOwner(c.caller.Context(), spec.Shard, following{spec.at(), update})
		if err != nil || progress.Swept == update.Sweep.Through {
			return progress, err
		}
		update.Copies, update.Sweep.After = nil, progress.Swept
	}
}

// standbyFor checks that the caller may send an update, and makes its queue if need be.
func (c *Caller) standbyFor(name string, update *queue.Update) (*queueSpec, error) {
	s := c.standing()
	if c.tenant().findQueue(name) == nil && len(update.Settings) > 0 {
		if err := c.createStandby(strings.Clone(name), update.Settings); err != nil {
			return nil, err
		}
	}
	spec := c.tenant().findQueue(name)
	if spec == nil {
		return nil, noSuchQueue(name)
	}
	if err := s.checkOwner(spec, "mirror to it"); err != nil {
		return nil, err
	}
	if !spec.Config.Durable {
		return nil, message.Errorf(message.Conflict, "queue %s is not durable, and so cannot be a standby", name)
	}
	for _, copied := range update.Copies {
		if err := topics.ValidateTopic(copied.Message.Topic); err != nil {
			return nil, message.BadField("topic", "%v", err)
		}
		if err := s.checkImpersonation(copied.Message.Topic); err != nil && !s.spec.Admin {
			return nil, err
		}
	}
	return spec, nil
}

// createStandby leaves out the settings that name things of the other site, or only pause it.
func (c *Caller) createStandby(name string, settings []byte) error {
	var patch queue.Patch
	if err := json.Unmarshal(settings, &patch); err != nil {
		return message.Errorf(message.Invalid, "the queue's settings cannot be read: %v", err)
	}
	for _, field := range []string{"owner", "push", "incoming", "outgoing"} {
		delete(patch, field)
	}
	if string(patch["dead_queue"]) != `"`+queue.NoDeadQueue+`"` {
		delete(patch, "dead_queue")
	}
	return c.manage(func(ch *change) error {
		if ch.queue(name) != nil {
			return nil
		}
		return ch.patchQueue(c.standing(), name, patch, true)
	})
}

// Promotion is a queue as it was promoted.
type Promotion struct {
	Queue      string    `json:"queue"`
	WasStandby bool      `json:"was_standby" doc:"False for a queue that followed no site. It will not do so from now on either."`
	Depth      int64     `json:"depth" doc:"Messages held."`
	NewestAt   time.Time `json:"newest_at,omitzero" doc:"When the last message that it copied had arrived at the active site. Later ones are missing."`
}

func promote(q *queue.Queue, _ none) (Promotion, error) {
	figures := q.Extract(queue.Extract{After: math.MaxUint64})
	p := Promotion{Queue: q.Name, WasStandby: q.Promote(), Depth: figures.Depth}
	if p.WasStandby && figures.Newest != 0 {
		p.NewestAt = time.Unix(0, int64(figures.Newest)).UTC()
	}
	return p, nil
}

// Promote makes a standby queue serve publishers and consumers. Once it
// returns, no other site can add to the queue or drop from it.
func (c *Caller) Promote(name string) (Promotion, error) {
	spec, err := c.queue(name, access.ReadOnly)
	if err == nil {
		err = c.standing().checkOwner(spec, "promote it")
	}
	if err != nil {
		return Promotion{}, err
	}
	p, err := c.b.calls.promote.On(spec.at(), none{})
	return p, c.audited(err, "queue.promote", spec.Name, slog.Int64("messages", p.Depth))
}
