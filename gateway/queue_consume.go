package gateway

import (
	"context"
	"time"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/selector"
	"github.com/sluice/sluice/gateway/shard"
)

// Consumer is a binding to a queue.
type Consumer struct {
	engine  *shard.Engine
	binding shard.Binding
}

// bind makes sink a consumer of a named queue; options.User is set here. The
// sink may get deliveries before bind returns.
func (c *Caller) bind(name string, client *Client, options queue.ConsumerOptions, sink queue.Sink) (*Consumer, error) {
	spec, err := c.consumable(name, client)
	if err != nil {
		return nil, err
	}
	if options.User = c.standing().spec.ID; options.Filter != nil && options.Filter.String() == "#" {
		options.Filter = nil // it covers $ topics too
	}
	return c.b.bind(spec.at(), options, sink)
}

func (b *broker) bind(at shard.Place, options queue.ConsumerOptions, sink queue.Sink) (*Consumer, error) {
	binding, err := b.node.Bind(at, options, sink)
	if err != nil {
		return nil, err
	}
	return &Consumer{b.engine, binding}, nil
}

// consumable returns a queue that the caller may consume from, through a client or with none.
func (c *Caller) consumable(name string, client *Client) (*queueSpec, error) {
	spec, err := c.queue(name, access.Consume)
	if err == nil && spec.temporary() && (client == nil || spec.holder != client) {
		return nil, message.Errorf(message.Forbidden, "queue %s is temporary, and only the connection that made it may consume from it", name)
	}
	return spec, err
}

// Stop ends the deliveries. What is open can still be settled.
func (c *Consumer) Stop() { c.engine.Tell(shard.Word{Binding: c.binding, Stop: true}) }

// SetWindow changes how many messages it may have open.
func (c *Consumer) SetWindow(window int) {
	c.engine.Tell(shard.Word{Binding: c.binding, Window: window})
}

// Settle is [Caller.Settle] for one who has no caller.
func (c *Consumer) Settle(settlements []queue.Settlement) { c.engine.Settle(settlements) }

// Unbind sends what is open to other consumers. Lost says that the consumer
// vanished without a word, which counts against a message that keeps causing it.
func (c *Consumer) Unbind(lost bool) {
	c.engine.Tell(shard.Word{Binding: c.binding, Unbind: true, Lost: lost})
}

// Settle answers deliveries that the caller's own sinks were given, and keeps
// the slice. It does not wait; the answers are stored within a moment.
func (c *Caller) Settle(settlements []queue.Settlement) { c.b.engine.Settle(settlements) }

// giveBack returns deliveries that never reached the consumer.
func (c *Caller) giveBack(deliveries []queue.Delivery) {
	if len(deliveries) > 0 {
		c.Settle(unsent(deliveries))
	}
}

func unsent(deliveries []queue.Delivery) []queue.Settlement {
	settlements := make([]queue.Settlement, len(deliveries))
	for i, d := range deliveries {
		settlements[i] = queue.Settlement{Receipt: d.Receipt, Outcome: queue.Unsent}
	}
	return settlements
}

// The limits of a [Receive].
const (
	MaxReceive     = 10_000
	MaxReceiveWait = 5 * time.Minute
	maxNameBytes   = 200
)

// Receive asks a queue for messages.
type Receive struct {
	// Consumer names a binding that outlasts the call; it may be empty.
	Consumer         string
	Max              int
	Wait, AckTimeout time.Duration
	Selector         string
}

// Receive returns messages as soon as there are any, or none after the wait.
func (c *Caller) Receive(ctx context.Context, name string, r Receive) (deliveries []queue.Delivery, standby bool, err error) {
	spec, err := c.consumable(name, nil)
	switch {
	case err != nil:
		return nil, false, err
	case r.Max < 1 || r.Max > MaxReceive:
		return nil, false, message.BadField("max", "must be from 1 to %d", MaxReceive)
	case r.Wait > MaxReceiveWait:
		return nil, false, message.BadField("wait", "must be at most %v", MaxReceiveWait)
	case len(r.Consumer) > maxNameBytes:
		return nil, false, message.BadField("consumer", "must be at most %d bytes", maxNameBytes)
	case !c.b.engine.Ready():
		return nil, false, shard.ErrUnavailable
	}
	options := queue.ConsumerOptions{Name: r.Consumer, User: c.standing().spec.ID}
	if options.Selector, err = selector.Parse(r.Selector); err != nil {
		return nil, false, err
	}
	pulled := c.b.node.Pull(ctx, spec.at(), queue.Pull{Consumer: options, Max: r.Max, Wait: r.Wait, AckTimeout: r.AckTimeout})
	if pulled.Err != nil {
		return nil, false, pulled.Err
	}
	// The caller may have lost its right, or gone, while it waited.
	if _, err = c.queue(name, access.Consume); err != nil || ctx.Err() != nil {
		_, _ = c.b.calls.settle.On(spec.at(), pulledAnswers{options.User, unsent(pulled.Deliveries)}) // or else they time out
		return nil, false, err
	}
	return pulled.Deliveries, pulled.Standby, nil
}

// SettleReceived answers deliveries that the caller's user received from a
// queue. Once that is stored, it returns the receipts that were stale.
func (c *Caller) SettleReceived(name string, settlements []queue.Settlement) (stale []queue.Receipt, err error) {
	spec, err := c.queue(name, access.Consume)
	if err != nil {
		return nil, err
	}
	return c.b.calls.settle.On(spec.at(), pulledAnswers{c.standing().spec.ID, settlements})
}

// pulledAnswers settle deliveries that a user received.
type pulledAnswers struct {
	User        uint64
	Settlements []queue.Settlement
}

func settlePulled(q *queue.Queue, answers pulledAnswers) (stale []queue.Receipt, _ error) {
	for i := range answers.Settlements {
		if s := &answers.Settlements[i]; !q.PulledBy(s.Receipt, answers.User) || !q.Settle(s) {
			stale = append(stale, s.Receipt)
		}
	}
	return stale, nil
}
