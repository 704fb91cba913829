package httpapi

import (
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

var (
	errStopping = message.Errorf(message.Unavailable, "Sluice is stopping")
	errNoSpool  = message.Errorf(message.Unavailable, "the spool is unavailable; try again shortly")
)

func (c call) health() error { return c.answer(wire.Health{Status: "ok"}, nil) }

func (c call) ready() error {
	switch {
	case c.Stopping.Err() != nil:
		return errStopping
	case !c.gateway.Ready():
		return errNoSpool
	}
	return c.health()
}

func (c call) status() error {
	status, err := c.caller.Status()
	return c.answer(wire.Status{Version: c.Version, OpenMode: c.gateway.OpenMode(), Status: status}, err)
}

func (c call) alerts() error {
	alerts, err := c.caller.Alerts()
	return c.answer(wire.Alerts{Alerts: alerts}, err)
}

func (c call) route() error {
	topic := c.query.Get("topic")
	queues, err := c.caller.Route(topic)
	return c.answer(wire.Route{Topic: topic, Queues: queues}, err)
}

func (c call) nodes() error {
	nodes, err := c.caller.Nodes()
	return c.answer(wire.Nodes{Nodes: nodes}, err)
}
