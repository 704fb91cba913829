package gateway

import (
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/spans"
)

// tracePublishes records the publishes that are about to be answered.
func (b *broker) tracePublishes(done []*Publication) {
	if !b.tracer.On() {
		return
	}
	for _, pub := range done {
		if pub.Message != nil && b.tracer.Traces(pub.Message) {
			b.tracer.Publish(pub.Message, b.outcomeOf(pub))
		}
	}
}

func (b *broker) outcomeOf(pub *Publication) spans.Outcome {
	o := spans.Outcome{Err: pub.Err, Original: pub.call.Original, Unrouted: pub.unrouted()}
	for _, t := range pub.call.Targets {
		if t.Holds {
			o.Queues++
		}
	}
	if len(pub.call.Targets) == 1 {
		if spec := b.queueByID(pub.call.Targets[0].Queue); spec != nil {
			o.Sole = new(spec.definition())
		}
	}
	return o
}

// traceLive records the deliveries that come from no queue.
func (c *Client) traceLive(items []outbox.Item) {
	tracer := c.caller.b.tracer
	if !tracer.On() {
		return
	}
	for i := range items {
		// A retained message's trace would grow with every subscription for as long as it is kept.
		if item := &items[i]; item.Delivery == nil && tracer.Traces(item.Message) && !item.Terms.Replay() {
			tracer.Live(item.Message, c.session.id)
		}
	}
}
