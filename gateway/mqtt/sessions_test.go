package mqtt

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func TestPersistentSession(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		c, p := r.connect(4, "c", persistent).Subscribe("t", 2).Subscribe("gone", 1), r.connect(4, "p")
		equal(t, "[MQTT-3.2.2-3] a new session is present", c.Connack.SessionPresent, false)
		c.Unsubscribe("gone")
		p.Publish("t", "one", 1)
		p.Publish("t", "two", 2)
		p.Publish("t", "released", 2)
		one, two, released := c.Receive("one"), c.Receive("two"), c.Receive("released")
		c.Send(mqtttest.New(packets.Pubrec, released.PacketID))
		c.Expect(packets.Pubrel)
		r.lose(c, "c")
		p.Publish("t", "QoS 0 does not wait", 0)
		offline := flood(p, "t", 100)

		r.restart()
		c, p = r.connect(4, "c", persistent), r.connect(4, "p")
		equal(t, "[MQTT-3.2.2-3] the session is present", c.Connack.SessionPresent, true)
		equal(t, "[MQTT-4.4.0-1] PUBREL again", c.Expect(packets.Pubrel).PacketID, released.PacketID)
		c.Send(mqtttest.New(packets.Pubcomp, released.PacketID))
		for _, before := range []*packet{one, two} {
			pk := c.Ack(c.Receive(string(before.Payload)))
			equal(t, "[MQTT-4.4.0-1] [MQTT-3.3.1-1] id and DUP", []any{pk.PacketID, pk.FixedHeader.Dup}, []any{before.PacketID, true})
		}
		c.Consume(offline...)
		p.Publish("gone", "unsubscribed", 1)
		p.Publish("t", "still subscribed", 1)
		c.Consume("still subscribed")
		c.Disconnect()

		r.restart()
		c = r.connect(4, "c", persistent)
		equal(t, "anything sent again", c.Unread(), 0)
		equal(t, "[MQTT-3.1.2-4] after a clean start", r.connect(4, "c").Connack.SessionPresent, false)
		r.restart()
		equal(t, "and after a restart", r.connect(4, "c", persistent).Connack.SessionPresent, false)
	})
}

func TestExactlyOnceIn(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["t"]}`)
		p := r.connect(5, "p", persistent).Subscribe("out", 2)
		pk := p.Message("t", "m", 2)
		pk.PacketID = 1
		p.Send(pk)
		p.Expect(packets.Pubrec)
		mqtttest.Dup(pk)
		for _, between := range []func(){func() {}, func() { r.restart(); p = r.connect(5, "p", persistent) }} {
			between()
			p.Send(pk)
			equal(t, "PUBREC", p.Expect(packets.Pubrec).ReasonCode, 0)
			equal(t, "[MQTT-4.3.3-10] copies", r.stats("q").Depth, 1)
		}

		r.connect(5, "other").Publish("out", "the two directions have their own ids", 2)
		equal(t, "the id", p.Ack(p.Expect(packets.Publish)).PacketID, pk.PacketID)
		for _, code := range []byte{0, 0x92} {
			p.Send(mqtttest.New(packets.Pubrel, pk.PacketID))
			equal(t, "[MQTT-4.3.3-11] PUBCOMP", p.Expect(packets.Pubcomp).ReasonCode, code)
		}
		r.restart()
		p = r.connect(5, "p", persistent)
		p.Send(pk)
		p.Expect(packets.Pubrec)
		equal(t, "[MQTT-4.3.3-12] copies once the id was released", r.stats("q").Depth, 2)
	})
}

// [MQTT-4.3.3-10]
func TestARepeatAtQoS2SharesTheFirstOnesFate(t *testing.T) {
	r := newRig(t)
	r.putQueue("q", `{"subscriptions": ["t"], "max_messages": 1}`)
	p := r.connect(5, "p")
	for _, codes := range [][]byte{{0, 0}, {0x97}} {
		first := p.Message("t", "m", 2)
		again := *first
		mqtttest.Dup(&again)
		p.Send(first, &again, p.Message("end", "", 1))
		for _, code := range codes {
			equal(t, "PUBREC", p.Expect(packets.Pubrec).ReasonCode, code)
		}
		p.Expect(packets.Puback)
	}
	equal(t, "copies", r.stats("q").Depth, 1)
}

func TestALatePubrecIsNotTakenForTheNextMessages(t *testing.T) {
	r := newRig(t)
	r.putQueue("q", `{"subscriptions": ["t"], "max_messages": 1, "overflow": "block"}`)
	p := r.connect(5, "p")
	pk := p.Message("t", "fills", 2)
	p.Send(pk)
	p.Expect(packets.Pubrec)
	mqtttest.Dup(pk)
	p.Send(p.Message("t", "waits", 1), pk)
	p.Send(mqtttest.New(packets.Pubrel, pk.PacketID))
	p.Expect(packets.Pubcomp)
	next := p.Message("$queue/none", "refused", 2)
	next.PacketID = pk.PacketID
	p.Send(next)
	p.Ping()

	r.connect(5, "c").Subscribe("$queue/q", 1).Consume("fills", "waits")
	p.Expect(packets.Puback)
	equal(t, "the PUBREC", p.Expect(packets.Pubrec).ReasonCode, 0x90)
}

func TestPubrecAheadOfTheResend(t *testing.T) {
	r := newRig(t)
	c, p := r.connect(5, "c", persistent).Subscribe("t", 2), r.connect(5, "p")
	p.Publish("t", "first", 1)
	p.Publish("t", "once", 2)
	c.Receive("first")
	id := c.Receive("once").PacketID
	r.lose(c, "c")

	c = r.connect(5, "c", persistent, window(1))
	first := c.Receive("first")
	const stray = sessionIDs + 1
	c.Send(mqtttest.New(packets.Pubrec, id), mqtttest.New(packets.Pubrec, stray))
	equal(t, "[MQTT-4.3.3-6] the first PUBREL", c.Expect(packets.Pubrel).PacketID, stray)
	c.Ack(first)
	equal(t, "the id", c.Ack(c.Receive("once")).PacketID, id)
}

func TestExpiry(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.connect(5, "ended", persistent).Disconnect(mqtttest.Expiry(0))
		equal(t, "a session that DISCONNECT ended", r.session("ended").ID, "")
		r.connect(5, "c", persistent).Subscribe("t", 1).Disconnect()
		r.connect(5, "extended", mqtttest.Expiry(1)).Disconnect(mqtttest.Expiry(3600))
		p := r.connect(5, "p")
		p.Publish("t", "expires", 1, ttl(1))
		p.Publish("t", "lasts", 1, ttl(100))
		p.Publish("r/expires", "expires", 1, ttl(1), retain)
		p.Publish("r/lasts", "retained", 1, ttl(100), retain)
		live := r.connect(5, "live", window(1)).Subscribe("u", 1)
		p.Publish("u", "blocks", 1)
		p.Publish("u", "expires", 1, ttl(1))
		p.Publish("u", "end", 1)
		r.connect(5, "brief", mqtttest.Expiry(1)).Disconnect()
		eventually(t, "[MQTT-4.1.0-2] the session to expire", func() bool { return r.session("brief").ID == "" })
		live.Consume("blocks", "end")
		equal(t, "dropped", r.session("live").Stats.Dropped, 1)

		r.restart()
		equal(t, "the extended session", r.session("extended").ID, "extended")
		c := r.connect(5, "c", persistent)
		for _, pk := range []*packet{c.Receive("lasts"), c.Subscribe("r/#", 1).Receive("retained")} { // [MQTT-3.3.2-5]
			if left := pk.Properties.MessageExpiryInterval; left == 0 || left >= 100 {
				t.Errorf("[MQTT-3.3.2-6] %d seconds are left", left)
			}
		}
		eventually(t, "the expired retained message to go", func() bool {
			status, err := r.admin.Status()
			return err == nil && status.Retained == 1
		})
	})
}

func TestASessionsMessageExpiresInTheOutbox(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["work"]}`)
		c, p := r.connect(5, "c", persistent, window(1)).Subscribe("$queue/q", 1).Subscribe("t", 1), r.connect(5, "p")
		p.Publish("work", "fills the window", 1)
		first := c.Receive("fills the window")
		p.Publish("t", "expires", 1, ttl(1))
		p.Publish("t", "lasts", 1)
		r.connect(5, "brief", mqtttest.Expiry(1)).Disconnect()
		eventually(t, "a second to pass", func() bool { return r.session("brief").ID == "" })
		c.Ack(first)
		c.Consume("lasts") // [MQTT-3.3.2-5]
		equal(t, "dropped", r.session("c").Stats.Dropped, 1)
	})
}

func TestWhatWasSentDoesNotExpire(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		c, p := r.connect(5, "c", persistent, window(2)).Subscribe("t", 2), r.connect(5, "p")
		p.Publish("t", "one", 1, ttl(3))
		one := c.Receive("one")
		p.Publish("t", "two", 2, ttl(3))
		two := c.Receive("two")
		p.Publish("t", "never sent", 2, ttl(3))
		r.lose(c, "c")
		eventually(t, "the last to expire", func() bool { return r.session("c").Stats.Dropped > 0 })
		r.restart()
		c = r.connect(5, "c", persistent)
		equal(t, "the messages kept", r.session("c").Stats.Depth, 2)
		for _, before := range []*packet{one, two} {
			equal(t, "[MQTT-4.3.3-7] [MQTT-4.4.0-1] the id", c.Ack(c.Receive(string(before.Payload))).PacketID, before.PacketID)
		}
	})
}

func TestTakeover(t *testing.T) {
	everywhere(t, func(_ *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["node/#"]}`)
		old := r.connect(5, "node", persistent, mqtttest.Will("node/death", "death", 0))
		old.Publish("node/data", "data", 0)
		old.Ping()
		fresh := r.connect(5, "node", persistent)
		fresh.Publish("node/birth", "birth", 0)
		old.ExpectEnd(0x8E) // [MQTT-3.1.4-3]
		fresh.Subscribe("$queue/q", 1).Consume("data", "death", "birth")

		var rivals []*client
		for i := range 10 {
			rivals = append(rivals, r.dial(5))
			rivals[i].Send(mqtttest.Hello(5, "contested", func(pk *packet) { pk.Connect.Clean = i%2 == 0 }, mqtttest.Expiry(uint32(i%3))))
		}
		for _, c := range rivals {
			c.Expect(packets.Connack)
		}
		r.connect(5, "contested").Ping()
		for _, c := range rivals {
			c.ExpectEnd(0x8E)
		}
	})
}

func TestWills(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		watcher := r.connect(5, "watcher", persistent).Subscribe("will", 1)
		will := func(payload string, delay uint32) option { return mqtttest.Will("will", payload, delay) }
		r.connect(4, "a", will("[MQTT-3.14.4-3] withdrawn", 0)).Disconnect()
		r.lose(r.connect(4, "a", will("", 0)), "a")
		asking := r.connect(5, "a", will("asked for", 0))
		asking.SendBytes([]byte{0xE0, 1, 0x04})
		asking.Rest()
		r.lose(r.connect(5, "a", will("the session ends first", 3600)), "a")
		watcher.Consume("", "asked for", "the session ends first")

		r.lose(r.connect(5, "a", persistent, will("[MQTT-3.1.3-9] back in time", 3600)), "a")
		r.lose(r.connect(5, "a", persistent, will("a clean start ends the session", 3600)), "a")
		r.connect(5, "a")
		watcher.Consume("a clean start ends the session")
		watcher.Disconnect()

		began := time.Now()
		r.lose(r.connect(5, "b", persistent, will("delayed", 1), func(pk *packet) { pk.Connect.WillRetain = true }), "b")
		r.restart()
		r.connect(5, "watcher", persistent).Consume("delayed")
		if waited := time.Since(began); waited < time.Second {
			t.Errorf("[MQTT-3.1.2-8] the will came after only %v", waited)
		}
		equal(t, "[MQTT-3.1.2-15] retained", r.connect(5, "late").Subscribe("will", 0).Receive("delayed").FixedHeader.Retain, true)
		equal(t, "its session", r.session("b").ID, "b")
	})
}

func TestSessionQuota(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.connect(4, "away", persistent).Subscribe("t", 1).Disconnect()
		p := r.connect(4, "p")
		var payloads []string
		for i := range 10 {
			payloads = append(payloads, strconv.Itoa(i)+strings.Repeat("x", 298))
			p.Publish("t", payloads[i], 1)
		}
		p.Publish("t", strings.Repeat("larger than the quota", 100), 1)
		equal(t, "dropped", r.session("away").Stats.Dropped, 8)
		r.awaitLog("queue=session:away kind=discarding")
		r.connect(4, "away", persistent).Consume(payloads[7:]...)
	}, func(r *rig) { r.settings.SessionQuota = 1000 })
}

func TestSessionQuotaSparesAnExchangeThatHasBegun(t *testing.T) {
	r := newRig(t, func(r *rig) { r.settings.SessionQuota = 1000 })
	c, p := r.connect(4, "away", persistent).Subscribe("t", 2), r.connect(4, "p")
	p.Publish("t", "begun", 2)
	begun := c.Receive("begun")
	r.lose(c, "away")
	for i := range 10 {
		p.Publish("t", strconv.Itoa(i)+strings.Repeat("x", 298), 2)
	}
	equal(t, "dropped", r.session("away").Stats.Dropped, 7)
	equal(t, "[MQTT-4.4.0-1] the id", r.connect(4, "away", persistent).Receive("begun").PacketID, begun.PacketID)
}

func TestPacketIDsWrapAroundAnOpenMessage(t *testing.T) {
	r := newRig(t)
	c, p := r.connect(4, "c", persistent).Subscribe("t", 2), r.connect(4, "p")
	p.Publish("t", "held", 1)
	p.Publish("t", "held", 1)
	first, second := c.Receive("held"), c.Receive("held")
	for left := sessionIDs - 2; left > 0; left -= 900 {
		var acks []*packet
		for _, payload := range flood(p, "t", min(left, 900)) {
			acks = append(acks, mqtttest.New(packets.Puback, c.Receive(payload).PacketID))
		}
		c.Send(acks...)
	}
	p.Publish("t", "takes another id", 1)
	p.Publish("t", "waits for its own", 2)
	if id := c.Receive("takes another id").PacketID; id == first.PacketID {
		t.Errorf("[MQTT-2.2.1-4] id %d is in use", id)
	}
	equal(t, "deliveries", c.Unread(), 0)
	c.Ack(second)
	equal(t, "the id", c.Receive("waits for its own").PacketID, second.PacketID)
}
