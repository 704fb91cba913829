package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// rawClient connects a client that sends and expects single MQTT 5 packets.
func (b *broker) rawClient(id string, options ...mqtttest.Option) *mqtttest.Client {
	b.t.Helper()
	return mqtttest.Dial(b.t, b.mqtt, 5).Connect(id, options...)
}

func TestMQTTSessionsSurviveAKill(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		b.api().putQueue("in", `{"subscriptions": ["in"]}`)
		c := b.rawClient("c", mqtttest.Persistent).Subscribe("t", 2).Subscribe("$share/g/shared", 1)
		p := b.rawClient("p", mqtttest.Persistent)
		p.Publish("t", "released", 2)
		p.Publish("t", "open", 2)
		released, open := c.Receive("released"), c.Receive("open")
		c.Send(mqtttest.New(packets.Pubrec, released.PacketID))
		c.Expect(packets.Pubrel)
		p.Publish("shared", "shared", 1)
		p.Publish("state/cleared", "cleared", 1, mqtttest.Retain)
		p.Publish("state/cleared", "", 1, mqtttest.Retain)
		b.api().ok("POST", "/v1/topics/state/kept", "kept", "Sluice-Retain: true")
		once := p.Message("in", "once", 2)
		p.Send(once)
		p.Expect(packets.Pubrec)

		b.restart()
		c, p = b.rawClient("c", mqtttest.Persistent), b.rawClient("p", mqtttest.Persistent)
		if id := c.Expect(packets.Pubrel).PacketID; id != released.PacketID {
			t.Errorf("PUBREL is for %d, want %d", id, released.PacketID)
		}
		ids := map[string]uint16{}
		for range 2 {
			pk := c.Expect(packets.Publish)
			ids[string(pk.Payload)] = pk.PacketID
		}
		if ids["open"] != open.PacketID || ids["shared"] == 0 {
			t.Errorf("got %v, want shared, and open with the id %d", ids, open.PacketID)
		}
		mqtttest.Dup(once)
		p.Send(once)
		p.Expect(packets.Pubrec)
		if depth := b.api().stats("in").Depth; depth != 1 {
			t.Errorf("a QoS 2 publish that was sent again was stored %d times", depth)
		}
		p.Subscribe("state/#", 0).Consume("kept")
	})
}

func TestMQTTWillsSurviveAKill(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		b.api().putQueue("wills", `{"subscriptions": ["will"]}`)
		b.rawClient("left", mqtttest.Will("will", "withdrawn", 0)).Disconnect()
		b.rawClient("returns", mqtttest.Persistent, mqtttest.Will("will", "back in time", 3600))
		b.rawClient("delayed", mqtttest.Persistent, mqtttest.Will("will", "delayed", 1))
		b.rawClient("node", mqtttest.Will("will", "death", 0)).Publish("will", "data", 1)

		b.restart()
		b.rawClient("node").Publish("$queue/wills", "birth", 1)
		b.rawClient("returns", mqtttest.Persistent)
		b.api().awaitDepth("wills", 4)

		b.restart()
		b.rawClient("returns").Publish("will", "end", 1)
		c, order := b.rawClient("reader").Subscribe("$queue/wills", 1), ""
		for !strings.HasSuffix(order, "end ") { // The second kill may come so soon after the delayed will that it is repeated.
			if payload := string(c.Expect(packets.Publish).Payload); payload != "delayed" {
				order += payload + " "
			}
		}
		if want := "data death birth end "; order != want {
			t.Errorf("got %q, want %q", order, want)
		}
	})
}

// A subscriber that keeps QoS 2's rules gets each message once and in order, through kills in mid-exchange.
func TestMQTTExactlyOnceThroughKills(t *testing.T) {
	const rounds, perRound = 3, 200
	everyBroker(t, func(t *testing.T, b *broker) {
		b.rawClient("c", mqtttest.Persistent).Subscribe("t", 2).Disconnect()
		next, unreleased := 0, map[uint16]bool{}
		// Each round's messages are all unreleased when the broker is killed, and are sent again.
		var earlier []*mqtttest.Packet
		for round := range rounds + 1 {
			p, pks := b.rawClient("p", mqtttest.Persistent), earlier
			for i := 0; i < perRound && round < rounds; i++ {
				pk := p.Message("t", strconv.Itoa(round*perRound+i), 2)
				pk.PacketID = uint16(1 + round*perRound + i)
				pks = append(pks, pk)
			}
			p.Send(pks...)
			for _, pk := range pks {
				p.Expect(packets.Pubrec)
				mqtttest.Dup(pk)
			}
			earlier = pks

			c := b.rawClient("c", mqtttest.Persistent)
			for next < min(round*perRound+perRound/2, rounds*perRound) {
				pk := c.Next()
				if pk.FixedHeader.Type == packets.Pubrel {
					delete(unreleased, pk.PacketID)
					c.Send(mqtttest.New(packets.Pubcomp, pk.PacketID))
					continue
				}
				if !unreleased[pk.PacketID] {
					if string(pk.Payload) != strconv.Itoa(next) {
						t.Fatalf("got %s, want %d", pk.Payload, next)
					}
					unreleased[pk.PacketID], next = true, next+1
				}
				c.Send(mqtttest.New(packets.Pubrec, pk.PacketID))
			}
			if round < rounds {
				b.restart()
			}
		}
	})
}
