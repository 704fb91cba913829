package e2e

import (
	"fmt"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func TestARetainedPublishThatWaitsForRoomHoldsUpNobodyElse(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		b.api().putQueue("full", `{"subscriptions": ["state/stuck"], "max_messages": 1, "overflow": "block"}`)
		p := b.dial5().Connect("p")
		p.Publish("state/stuck", "fits", 1)
		p.Send(p.Message("state/free", "first", 1, mqtttest.Retain), p.Message("state/stuck", "waits", 1, mqtttest.Retain))
		p.Expect(packets.Puback)

		c := b.dial5().Connect("c").Subscribe("state/#", 1)
		c.Consume("first")
		b.api().ok("POST", "/v1/topics/state/free", "second", "Sluice-Retain: true")
		c.Consume("second")
		b.api().ok("POST", "/v1/queues/full/purge", "")
		c.Consume("waits")
	})
}

func TestRivalsKeepOneOrderThoughTheRetainedTopicsNodeDies(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 2)
	owner, proxy := nodes[0].joinByProxy("owner")
	awaitSpread(t, nodes[0], nodes[1], owner)
	topic := owner.nameOn("state")
	subscriber := nodes[0].dial5().Connect(owner.nameOn("subscriber"), mqtttest.Persistent).Subscribe(topic, 1)
	first, second := nodes[0].dial5().Connect("first"), nodes[1].dial5().Connect("second")

	// The owner stores the first value, and never learns that it has.
	stored := cutAfter(proxy, "first value")
	first.Send(first.Message(topic, "first value", 1, mqtttest.Retain))
	eventually(t, "the commit to be sent again", stored)
	second.Send(second.Message(topic, "second value", 1, mqtttest.Retain))
	owner.kill()
	first.Expect(packets.Puback)
	second.Expect(packets.Puback)

	subscriber.Consume("first value", "second value")
	nodes[1].dial5().Connect("judge").Subscribe(topic, 1).Consume("second value")
}

func TestARepeatedIDInOneBatchRetainsNothing(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		b.api().putQueue("states", `{"subscriptions": ["state"]}`)
		const line = `{"topic": "state", "payload": %q, "retain": true, "idempotency_key": "1"}` + "\n"
		b.api().ok("POST", "/v1/publish", fmt.Sprintf(line+line, "first", "repeat")).expectJSON("results.1.duplicate", "true")
		b.dial5().Connect("judge").Subscribe("state", 1).Consume("first")
	})
}

func TestAResendRetainsWhatItsDeadNodeHadOnlyQueued(t *testing.T) {
	t.Parallel()
	survivor := startNodes(t, 1)[0]
	doomed, proxy := survivor.joinByProxy("doomed")
	awaitSpread(t, survivor, doomed)
	topic, queue, id := doomed.nameOn("state"), survivor.nameOn("states"), mqtttest.Property("message-id", "1")
	survivor.api().putQueue(queue, `{"subscriptions": ["#"]}`)
	p := doomed.dial5().Connect("first")
	p.Publish(topic, "old value", 1, mqtttest.Retain)

	committing := cutAt(proxy, "new value")
	p.Send(p.Message(topic, "new value", 1, mqtttest.Retain, id))
	eventually(t, "the commit", committing)
	survivor.awaitLog("a node has left")
	doomed.kill()

	survivor.dial5().Connect("second").Publish(topic, "new value", 1, mqtttest.Retain, id)
	survivor.dial5().Connect("judge").Subscribe(topic, 1).Consume("new value")
	survivor.api().awaitDepth(queue, 2)
}
