package httpapi

import (
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

const defaultBrowse = 100

// nothing is the body of a call that takes no keys. A purge that ignored a
// selector would remove more than its caller meant.
type nothing struct{}

func (c call) browse() (err error) {
	limit := defaultBrowse
	if text := c.query.Get("limit"); text != "" {
		if limit, err = strconv.Atoi(text); err != nil {
			return message.BadField("limit", "%.40q is not a whole number", text)
		}
	}
	items, next, err := c.caller.Browse(c.r.Context(), c.path("name"), c.query.Get("after"), c.query.Get("selector"), limit)
	answer := wire.Browsed{Messages: make([]wire.Message, len(items)), Next: next}
	for i := range items {
		answer.Messages[i] = wire.Held(&items[i])
	}
	return c.answer(&answer, err)
}

func (c call) deleteMessage() error {
	id, err := message.ParseID(c.path("id"))
	if err != nil {
		return message.Errorf(message.NotFound, "%.200v", err)
	}
	return c.answerEmpty(c.caller.DeleteMessage(c.r.Context(), c.path("name"), id))
}

func (c call) purge() error {
	if err := c.decode(&nothing{}); err != nil {
		return err
	}
	purged, err := c.caller.Purge(c.path("name"))
	return c.answer(wire.Purged{Purged: purged}, err)
}

func (c call) replay() error {
	var request wire.Replay
	if err := c.decode(&request); err != nil {
		return err
	}
	return c.answer(c.caller.Replay(c.r.Context(), c.path("name"), request.From))
}

func (c call) redrive() error {
	var request wire.Redrive
	if err := c.decode(&request); err != nil {
		return err
	}
	if request.IDs != nil && len(request.IDs) == 0 {
		return message.BadField("ids", "is empty; leave it out to redrive every message")
	}
	redrive := gateway.Redrive{Selector: request.Selector, To: request.To}
	for _, text := range request.IDs {
		id, err := message.ParseID(text)
		if err != nil {
			return message.BadField("ids", "%.200v", err)
		}
		redrive.IDs = append(redrive.IDs, id)
	}
	ctx := c.r.Context()
	return c.answer(c.caller.Redrive(ctx, c.path("name"), redrive))
}
