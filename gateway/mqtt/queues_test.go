package mqtt

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func TestConsuming(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["w/+"], "partitions": 1, "redelivery_delay": 0}`)
		c, p := r.connect(5, "c"), r.connect(5, "p")
		equal(t, "QoS 0", c.Ask("$share/q/w/+", 0), 0x83)
		r.awaitLog("allow_qos0")
		equal(t, "a narrow filter", c.Ask("$share/q/w/a", 1), 0x83)
		equal(t, "QoS 2", c.Ask("$share/q/w/+", 2), 1)

		p.Publish("w/a", "m", 0, retain)
		for i, code := range []byte{0x80, 0x99} {
			pk := c.Receive("m")
			equal(t, "the header", []any{pk.TopicName, pk.FixedHeader.Qos, pk.FixedHeader.Dup, pk.FixedHeader.Retain}, []any{"w/a", byte(1), i > 0, false})
			equal(t, "partition and count", property(pk, "sluice-partition")+property(pk, "sluice-delivery-count"), "0"+strconv.Itoa(i+1))
			_, err := message.ParseID(property(pk, "sluice-id"))
			must(t, err)
			c.Send(mqtttest.New(packets.Puback, pk.PacketID, reason(code)))
		}
		r.awaitDepth("q_dmq", 1)
		dead := c.Subscribe("$queue/q_dmq", 1).Receive("m")
		equal(t, "the death", property(dead, "sluice-dead-reason")+" "+property(dead, "sluice-dead-from"), "rejected q")

		p.Publish("$queue/q/w/direct", "direct", 2)
		open := c.Receive("direct")
		equal(t, "the topic", open.TopicName, "w/direct")
		c.Unsubscribe("$share/q/w/+")
		p.Publish("w/a", "later", 1)
		c.Ack(open)
		r.awaitDepth("q", 1)
		equal(t, "deliveries after UNSUBSCRIBE", c.Unread(), 0)
		equal(t, "a queue that is not there", p.Offer("$queue/none", "", 1), 0x90)
	})
}

func TestLostConsumer(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["t"]}`)
		first, p := r.connect(5, "first", window(2)).Subscribe("plain", 1).Subscribe("$queue/q", 1), r.connect(4, "p")
		standby := r.connect(4, "standby").Subscribe("$queue/q", 1)
		p.Publish("plain", "takes a place in the window", 1)
		first.Expect(packets.Publish)
		flood(p, "t", 3)
		first.Receive("0")
		r.lose(first, "first")
		for i := range 3 { // the second was in the outbox, and never sent
			equal(t, "DUP", standby.Ack(standby.Receive(strconv.Itoa(i))).FixedHeader.Dup, i == 0)
		}
		r.awaitDepth("q", 0)
	})
}

func TestLateAcksInAnyOrder(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["t"]}`)
		c := r.connect(4, "telegraf", persistent).Subscribe("$share/q/t", 1).Subscribe("t", 1)
		flood(r.connect(4, "p"), "t", 1000)
		var acks []*packet
		for range 2000 {
			acks = append(acks, mqtttest.New(packets.Puback, c.Expect(packets.Publish).PacketID))
		}
		slices.Reverse(acks)
		c.Send(append(acks, acks[0])...)
		r.awaitDepth("q", 0)
		eventually(t, "the session to empty", func() bool { return r.session("telegraf").Stats.Depth == 0 })

		c.Disconnect()
		r.restart()
		r.connect(4, "p").Publish("$queue/q/t", "rebound", 1)
		r.connect(4, "telegraf", persistent).Consume("rebound")
	})
}

func TestQoS0AndSelectiveConsumers(t *testing.T) {
	r := newRig(t)
	r.putQueue("q", `{"subscriptions": ["t/#"], "access": "round-robin", "allow_qos0": true, "max_unacked": 3}`)
	p := r.connect(5, "p")
	p.Publish("t/x", "red", 1, mqtttest.Property("colour", "red"))
	r.connect(4, "zero").Subscribe("$share/q/t/0", 0).Consume(flood(p, "t/0", 50)...)
	p.Publish("t/x", "blue", 1, mqtttest.Property("colour", "blue"))
	r.connect(5, "picky").Subscribe("$queue/q", 1, mqtttest.Property("selector", "colour = 'blue'")).Consume("blue")
	r.awaitDepth("q", 1)
}

func TestTooLargeForAConsumer(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["t"]}`)
		c, p := r.connect(5, "c", maxPacket(200)).Subscribe("$queue/q", 1), r.connect(5, "p")
		p.Publish("t", strings.Repeat("x", 200), 1)
		p.Publish("t", "next", 1)
		c.Consume("next")
		r.awaitDepth("q_dmq", 1)
		r.awaitDepth("q", 0)
		equal(t, "acked", r.stats("q").Dequeued, 1)
	})
}

func TestUnboundConsumerIsTold(t *testing.T) {
	r := newRig(t)
	r.putQueue("q", `{"subscriptions": ["t"], "ack_timeout": "50ms"}`)
	slow := r.connect(5, "slow").Subscribe("$queue/q", 1)
	r.connect(5, "p").Publish("t", "m", 1)
	slow.ExpectEnd(0x83)
	r.putQueue("other", `{}`)
	c := r.connect(5, "c").Subscribe("$queue/other", 1)
	must(t, r.admin.DeleteQueue(t.Context(), "other", true))
	c.ExpectEnd(0x98)
	r.awaitLog("queue other was deleted")
}

func TestRefusedMeansNowhere(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("full", `{"subscriptions": ["t"], "max_messages": 1}`)
		p := r.connect(5, "p")
		p.Publish("t", "fills", 1)
		live, stored := r.connect(5, "live").Subscribe("t", 1), r.connect(5, "stored", persistent).Subscribe("t", 1)
		equal(t, "QoS 1", p.Offer("t", "refused", 1, retain), 0x97)
		again := p.Message("t", "refused", 2)
		for range 2 { // [MQTT-4.3.3-9] the id is free after a refusal
			p.Send(again)
			equal(t, "QoS 2", p.Expect(packets.Pubrec).ReasonCode, 0x97)
		}
		r.awaitLog("a publish was refused")
		late := r.connect(5, "late").Subscribe("t", 1)
		p.Publish("t", "skips the full queue", 0)
		for _, c := range []*client{live, stored, late} {
			c.Consume("skips the full queue")
		}
	})
}

func TestDuplicatesReachNobody(t *testing.T) {
	everywhere(t, func(_ *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["t"]}`)
		c, p := r.connect(5, "c").Subscribe("t", 1), r.connect(5, "p")
		for _, id := range []string{"a", "b", "a"} {
			p.Publish("t", id, 1, retain, mqtttest.Property("message-id", id))
		}
		r.connect(5, "late").Subscribe("t", 1).Consume("b")
		p.Publish("t", "end", 1)
		c.Consume("a", "b", "end")
	})
}

func TestWaitingPublisherStillPingsAndAcks(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["t"], "max_messages": 1}`)
		c := r.connect(4, "c", persistent).Subscribe("$queue/q", 1).Subscribe("two", 2)
		c.Publish("t", "first", 1)
		open, waiting := c.Receive("first"), c.Message("t", "second", 1)
		c.Send(waiting)
		c.Ping()
		mqtttest.Dup(waiting) // as ESP-IDF does
		c.Send(waiting)
		r.connect(4, "p").Publish("two", "exactly once", 2)
		c.Consume("exactly once")
		c.Ack(open)
		equal(t, "the ack", c.Expect(packets.Puback).PacketID, waiting.PacketID)
		c.Consume("second")
		c.Publish("t", "third", 1)
		c.Consume("third")
	})
}

func TestOldPublisherIsCutOffAtARefusal(t *testing.T) {
	r := newRig(t)
	r.putQueue("q", `{"subscriptions": ["t"]}`)
	watcher, c := r.connect(4, "watcher").Subscribe("live", 1), r.connect(4, "c")
	c.Send(c.Message("t", "before", 1), c.Message("$queue/none", "", 1), c.Message("t", "after", 1), c.Message("live", "after", 1))
	equal(t, "acks", len(c.Rest()), 1)
	equal(t, "stored", r.stats("q").Depth, 1)
	equal(t, "delivered", watcher.Unread(), 0)
}

func TestRequestAndReply(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		asker := r.connect(5, "asker", as("alice"), persistent).Subscribe("$queue/tmp_1", 1)
		worker := r.connect(5, "worker", as("bob"))
		equal(t, "a queue that bob may not make", worker.Ask("$queue/other", 1), 0x87)
		worker.Subscribe("$queue/jobs-1", 1)
		equal(t, "another's temporary queue", r.connect(5, "admin", as("admin")).Ask("$queue/tmp_1", 1), 0x87)
		_, _, err := r.login("alice").Receive(t.Context(), "tmp_1", gateway.Receive{Max: 1})
		equal(t, "receiving from it", message.CodeOf(err), message.Forbidden)
		_, err = r.admin.PatchQueue("tmp_1", patchOf(t, `{"durable": true}`))
		equal(t, "making it durable", message.CodeOf(err), message.Invalid)
		_, err = r.login("alice").PatchQueue("tmp_1", patchOf(t, `{"quota": "100GB"}`))
		equal(t, "raising its quota without create_queues", message.CodeOf(err), message.Forbidden)

		asker.Publish("$queue/jobs-1", "question", 1, func(pk *packet) { pk.Properties.ResponseTopic = "$queue/tmp_1" })
		replyTo := worker.Ack(worker.Receive("question")).Properties.ResponseTopic
		worker.Publish(replyTo, "answer", 1)
		equal(t, "the topic", asker.Receive("answer").TopicName, "tmp_1")
		asker.Disconnect()
		equal(t, "replying too late", worker.Offer(replyTo, "", 1), 0x90)
		equal(t, "subscriptions kept", r.session("asker").Subscriptions, []string{})
	}, withUsers)
}
