package httpapi

import (
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/httpapi/wire"
)

func (c call) listQueues() error {
	queues, err := c.caller.Queues()
	return c.answer(wire.Queues{Queues: queues}, err)
}

func (c call) listQueueStats() error {
	queues, err := c.caller.Queues()
	return c.answer(wire.Brief(queues), err)
}

func (c call) getQueue() error { return c.answer(c.caller.Queue(c.path("name"))) }

func (c call) putQueue() error {
	var patch queue.Patch
	if err := c.decode(&patch); err != nil {
		return err
	}
	return c.answerPut(c.caller.PutQueue(c.path("name"), patch, c.putMode()))
}

func (c call) patchQueue() error {
	var patch queue.Patch
	if err := c.decode(&patch); err != nil {
		return err
	}
	return c.answer(c.caller.PatchQueue(c.path("name"), patch))
}

func (c call) deleteQueue() error {
	force, err := c.flag("force")
	if err != nil {
		return err
	}
	return c.answerEmpty(c.caller.DeleteQueue(c.r.Context(), c.path("name"), force))
}

func (c call) subscribe() error {
	filters, err := c.readSubscriptions()
	if err != nil {
		return err
	}
	return c.answer(c.caller.ChangeSubscriptions(c.path("name"), filters, nil))
}

func (c call) unsubscribe() error {
	filters, err := c.readSubscriptions()
	if err != nil {
		return err
	}
	return c.answer(c.caller.ChangeSubscriptions(c.path("name"), nil, filters))
}

func (c call) readSubscriptions() ([]string, error) {
	var request wire.Subscriptions
	err := c.decode(&request)
	if err == nil && request.Subscriptions == nil {
		err = message.BadField("subscriptions", `give the topic filters, as in {"subscriptions": ["orders/#"]}`)
	}
	return request.Subscriptions, err
}

func (c call) resetStats() error {
	if err := c.decode(&nothing{}); err != nil {
		return err
	}
	if err := c.caller.ResetStats(c.path("name")); err != nil {
		return err
	}
	return c.getQueue()
}
