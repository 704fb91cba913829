package gateway

import (
	"context"
	"log/slog"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/selector"
	"github.com/sluice/sluice/gateway/shard"
)

// MaxBrowse is the most messages that one browse returns.
const MaxBrowse = 1000

// cursorPrefix tells a place in a queue from a message id.
const cursorPrefix = "p"

// scan visits the messages that a queue holds now, a page at a time, until
// visit returns false. Other calls get their turns between the pages.
func (b *broker) scan(ctx context.Context, at shard.Place, browse queue.Browse, visit func([]queue.Item) (bool, error)) error {
	for ctx.Err() == nil {
		page, err := b.calls.browse.On(at, browse)
		if err != nil {
			return err
		}
		if len(page.Items) > 0 {
			if more, err := visit(page.Items); err != nil || !more {
				return err
			}
		}
		if browse.After = page.Next; page.Next == 0 {
			return nil
		}
		if browse.Through == 0 {
			browse.Through = page.Newest
		}
	}
	return message.Errorf(message.Unavailable, "the call was cancelled before it had been through the queue")
}

func (b *broker) findMessage(ctx context.Context, at shard.Place, wanted message.ID) (found *queue.Item, err error) {
	if wanted == (message.ID{}) {
		return nil, nil
	}
	err = b.scan(ctx, at, queue.Browse{ID: wanted, Limit: 1}, func(items []queue.Item) (bool, error) {
		found = &items[0]
		return false, nil
	})
	return found, err
}

// Browse returns messages in the order of their arrival, and consumes none.
// after is empty, a message's id, or next from the call before; next is empty
// once there is no more. Large messages may make a page shorter than limit.
func (c *Caller) Browse(ctx context.Context, name, after, condition string, limit int) (items []queue.Item, next string, err error) {
	spec, err := c.queue(name, access.ReadOnly)
	if err != nil {
		return nil, "", err
	}
	if limit < 1 || limit > MaxBrowse {
		return nil, "", message.BadField("limit", "must be from 1 to %d", MaxBrowse)
	}
	browse := queue.Browse{Limit: limit}
	if browse.Selector, err = selector.Parse(condition); err != nil {
		return nil, "", err
	}
	if browse.After, err = c.b.placeOf(ctx, spec.at(), after); err != nil {
		return nil, "", err
	}
	const mostBytes = 8 << 20
	bytes := 0
	err = c.b.scan(ctx, spec.at(), browse, func(page []queue.Item) (bool, error) {
		for _, item := range page {
			items, bytes = append(items, item), bytes+item.Message.Size()
			if len(items) == limit || bytes >= mostBytes {
				next = cursorPrefix + strconv.FormatUint(item.Seq, 36)
				return false, nil
			}
		}
		return true, nil
	})
	return items, next, err
}

func (b *broker) placeOf(ctx context.Context, at shard.Place, after string) (uint64, error) {
	if after == "" {
		return 0, nil
	}
	if text, ok := strings.CutPrefix(after, cursorPrefix); ok {
		if place, err := strconv.ParseUint(text, 36, 63); err == nil {
			return place, nil
		}
	}
	messageID, err := message.ParseID(after)
	if err != nil {
		return 0, message.BadField("after", "%.64q is neither a message id nor the next of an earlier browse", after)
	}
	item, err := b.findMessage(ctx, at, messageID)
	if item == nil {
		return messageID.Stamp, err // it has left, but others keep their places
	}
	return item.Seq, nil
}

// DeleteMessage removes one message from a queue.
func (c *Caller) DeleteMessage(ctx context.Context, name string, id message.ID) error {
	spec, err := c.queue(name, access.Consume)
	for err == nil {
		var item *queue.Item
		if item, err = c.b.findMessage(ctx, spec.at(), id); err == nil && item == nil {
			return message.Errorf(message.NotFound, "queue %s holds no message %v", name, id)
		}
		if err == nil {
			var removed int
			if removed, err = c.b.calls.remove.On(spec.at(), removal{[]queue.Location{item.Location}, queue.Discarded}); removed > 0 {
				return c.audited(nil, "message.delete", spec.Name, slog.String("id", id.String()))
			}
		}
	}
	return err
}
