package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"strconv"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/selector"
	"github.com/sluice/sluice/gateway/shard"
)

// movePage is how many messages move in one step.
const movePage = 2048

// transfer is one message on its way to another queue.
type transfer struct {
	from queue.Location
	to   *queueSpec
	copy *message.Message
}

// removal takes messages out of a queue.
type removal struct {
	Locations []queue.Location
	Cause     queue.Cause
}

// moving runs work with a queue's turn to move, which comes before the catalogue's
// lock. A move copies before it removes, so two at once would copy the same messages.
func (b *broker) moving(id queue.ID, work func() error) error {
	unlock, err := b.node.Lock("move:" + strconv.FormatUint(uint64(id), 36))
	if err != nil {
		return err
	}
	defer unlock()
	return work()
}

// move stores each copy and only then removes its original, so a crash can
// repeat a message but not lose it. It stops at the first that is refused.
func (b *broker) move(from shard.Place, transfers []transfer, cause queue.Cause) (moved int, err error) {
	calls, pointers := make([]shard.Publish, len(transfers)), make([]*shard.Publish, len(transfers))
	for i, t := range transfers {
		calls[i] = shard.Publish{Arrival: queue.Arrival{Message: t.copy, Moved: true}, Targets: t.to.appendTargets(nil), Direct: true}
		pointers[i] = &calls[i]
	}
	if err := b.node.Publish(shard.Manner{StopAtRefusal: true}, pointers); err != nil {
		return 0, err
	}
	var stored []queue.Location
	for i := 0; i < len(calls) && err == nil; i++ {
		if err = calls[i].Err; err == nil {
			stored = append(stored, transfers[i].from)
		}
	}
	if len(stored) == 0 {
		return 0, err
	}
	_, failure := b.calls.remove.On(from, removal{stored, cause})
	return len(stored), cmp.Or(err, failure)
}

// Redrive picks dead messages to send back. With no IDs and no Selector it picks all.
type Redrive struct {
	IDs      []message.ID
	Selector string
	// To, unless empty, takes them in place of the queues that they came from.
	To string
}

// Redriven is the outcome of a redrive, also of one that failed part of the way.
type Redriven struct {
	Redriven int `json:"redriven" doc:"Messages sent back."`
	Skipped  int `json:"skipped" doc:"Messages left in place: open at a consumer, or with no origin that still exists."`
}

// Redrive moves messages from a dead message queue back to their origins, as new arrivals.
func (c *Caller) Redrive(ctx context.Context, name string, r Redrive) (result Redriven, err error) {
	spec, err := c.queue(name, access.Consume)
	if err != nil {
		return result, err
	}
	if r.To == name {
		return result, message.BadField("to", "must be another queue")
	} else if r.To != "" && spec.tenant.findQueue(r.To) == nil {
		return result, noSuchQueue(r.To)
	}
	browse := queue.Browse{Limit: movePage}
	if browse.Selector, err = selector.Parse(r.Selector); err != nil {
		return result, err
	}
	wanted := make(map[message.ID]bool, len(r.IDs))
	for _, id := range r.IDs {
		wanted[id] = true
	}
	sendBack := func(items []queue.Item) (bool, error) {
		transfers := make([]transfer, 0, len(items))
		for _, item := range items {
			if len(r.IDs) > 0 && !wanted[item.Message.ID] {
				continue
			}
			delete(wanted, item.Message.ID)
			revived, origin := *item.Message, r.To
			if revived.Dead != nil {
				origin = cmp.Or(origin, revived.Dead.From)
			}
			target := spec.tenant.findQueue(origin)
			if target == nil || origin == name || item.State == queue.Dispatched {
				result.Skipped++
				continue
			}
			if err := c.standing().checkSender(target); err != nil {
				return false, err
			}
			revived.Dead = nil
			transfers = append(transfers, transfer{item.Location, target, &revived})
		}
		moved, err := c.b.move(spec.at(), transfers, queue.Redriven)
		result.Redriven += moved
		return len(r.IDs) == 0 || len(wanted) > 0, err
	}
	err = c.b.moving(spec.ID, func() error { return c.b.scan(ctx, spec.at(), browse, sendBack) })
	if err == nil || result.Redriven > 0 {
		_ = c.audited(nil, "queue.redrive", spec.Name, slog.Int("messages", result.Redriven))
	}
	if err != nil && result.Redriven > 0 {
		err = message.Errorf(message.CodeOf(err), "stopped after %d messages: %v", result.Redriven, err)
	}
	return result, err
}
