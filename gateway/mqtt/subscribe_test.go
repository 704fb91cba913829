package mqtt

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/gateway/mqtt/props"
)

// eachSession runs a test with a session in memory and with one in the spool, which share no delivery path.
func eachSession(t *testing.T, test func(t *testing.T, r *rig, session option), setups ...func(*rig)) {
	t.Parallel()
	t.Run("clean", func(t *testing.T) {
		everywhere(t, func(t *testing.T, r *rig) { test(t, r, func(*packet) {}) }, setups...)
	})
	t.Run("persistent", func(t *testing.T) {
		everywhere(t, func(t *testing.T, r *rig) { test(t, r, persistent) }, setups...)
	})
}

func subscriptionID(id int) option {
	return func(pk *packet) { pk.Properties.SubscriptionIdentifier = []int{id} }
}

func TestPlainSubscriptions(t *testing.T) {
	eachSession(t, func(t *testing.T, r *rig, session option) {
		p := r.connect(5, "publisher")
		for _, version := range []byte{4, 5} {
			c := r.connect(version, "v"+strconv.Itoa(int(version)), session)
			for granted := range byte(3) {
				c.Subscribe("qos", granted) // [MQTT-3.8.4-3] it replaces the last
				for sent := range byte(3) {
					p.Publish("qos", "m", sent)
					equal(t, "[MQTT-3.8.4-8] the QoS", c.Ack(c.Receive("m")).FixedHeader.Qos, min(granted, sent))
				}
			}
			c.Unsubscribe("qos")
		}

		c := r.connect(5, "overlaps", session).Subscribe("r/+/#", 0, subscriptionID(7)).Subscribe("r/b", 2, subscriptionID(268435455))
		p.Publish("r/b", "once", 2)
		pk := c.Ack(c.Receive("once"))
		equal(t, "[MQTT-3.3.4-2] the highest QoS", pk.FixedHeader.Qos, 2)
		equal(t, "[MQTT-3.3.4-4] the ids", slices.Sorted(slices.Values(pk.Properties.SubscriptionIdentifier)), []int{7, 268435455})
		equal(t, "UNSUBACK", c.Unsubscribe("r/+/#").ReasonCodes, []byte{0})
		equal(t, "[MQTT-3.10.4-5] UNSUBACK again", c.Unsubscribe("r/+/#").ReasonCodes, []byte{0x11})
		c.Subscribe("own", 1, func(pk *packet) { pk.Filters[0].NoLocal = true }).Publish("own", "[MQTT-3.8.3-3] local", 1)
		p.Publish("r/c", "[MQTT-3.10.4-2] unsubscribed", 1)
		p.Publish("own", "foreign", 1)
		c.Consume("foreign")

		c.Subscribe("#", 1)
		p.Publish("$hidden", "[MQTT-4.7.2-1]", 1)
		for _, topic := range []string{"a b.c:d", "*", "a/>", "!a", "%2F", "/", "a//b/", "温度/ü", "a/../b"} {
			p.Publish(topic, topic, 1)
			equal(t, "the topic", c.Ack(c.Receive(topic)).TopicName, topic)
		}
		c.Consume(flood(p, "[MQTT-4.6.0-5] order", 1500)...)
	})
}

func TestRefusedFilters(t *testing.T) {
	r := newRig(t, func(r *rig) { r.options.DenyFilters = []string{"#"} })
	c := r.connect(5, "c")
	for _, filter := range []string{"a+/b", "a/#/b", "", "$share/g", "$share//a", "$share/+/a", "$queue/", "$queue/q/a"} {
		equal(t, filter, c.Ask(filter, 1), 0x8F)
	}
	equal(t, "a denied filter", c.Ask("#", 1), 0x80)
	equal(t, "a selector with no queue", c.Ask("a", 1, mqtttest.Property("selector", "a = 1")), 0x83)
	old := r.connect(4, "old")
	old.Send(mqtttest.New(packets.Subscribe, 1, func(pk *packet) {
		pk.Filters = packets.Subscriptions{{Filter: "a", Qos: 2}, {Filter: "a+"}, {Filter: "b"}}
	}))
	equal(t, "[MQTT-3.9.3-1] a code for each filter", old.Expect(packets.Suback).ReasonCodes, []byte{2, 0x80, 0})
}

func TestDeepFiltersWeighMore(t *testing.T) {
	c, deep, long := newRig(t).connect(5, "c"), strings.Repeat("/", 255), strings.Repeat("x", 65_000)
	for i := range 500 { // which leave room for thousands of filters as short as the deep ones
		c.Subscribe(strconv.Itoa(i)+long, 0)
	}
	refused := 0
	for i := range 30 {
		if c.Ask("more"+strconv.Itoa(i)+deep, 0) == 0x97 {
			refused++
		}
	}
	equal(t, "any refused", refused > 0, true)
	c.Unsubscribe("more10" + deep)
	c.Subscribe("new"+deep, 0)
}

func TestProperties(t *testing.T) {
	eachSession(t, func(t *testing.T, r *rig, session option) {
		// mochi's encoder would strip properties for such a client.
		terse := func(pk *packet) { pk.Properties.RequestProblemInfoFlag = true }
		c, p := r.connect(5, "c", session, terse).Subscribe("t", 1), r.connect(5, "p")
		sent := packets.Properties{
			PayloadFormat: 1, PayloadFormatFlag: true, ContentType: "text/plain", ResponseTopic: "reply", CorrelationData: []byte{0, 255},
			User: []packets.UserProperty{{Key: "b", Val: "1"}, {Key: "a", Val: ""}, {Key: "b", Val: "2"}},
		}
		p.Publish("t", "m", 1, func(pk *packet) { pk.Properties = sent }, mqtttest.Property("sluice-id", "forged"))
		equal(t, "[MQTT-3.3.2-15] to [MQTT-3.3.2-20]", c.Receive("m").Properties, sent)

		for client, wanted := range map[*client]bool{c: false, p: true} {
			client.Send(client.Message("t", "m", 1, mqtttest.Property("priority", "high")))
			ack := client.Expect(packets.Puback)
			equal(t, "the reason code", ack.ReasonCode, 0x83)
			equal(t, "[MQTT-3.1.2-29] a reason string", ack.Properties.ReasonString != "", wanted)
		}

		r.publish(
			&message.Message{Topic: "t", QoS: 1, Payload: []byte("unsendable"), ContentType: strings.Repeat("x", 70_000)},
			&message.Message{Topic: "t", QoS: 1, Payload: []byte("http"), Properties: []message.Property{{Name: "n", Value: "a\xff\x00"}}},
		)
		equal(t, "[MQTT-1.5.4-1] text from HTTP", property(c.Receive("http"), "n"), "a\uFFFD\uFFFD")
	})
}

func TestTopicAliases(t *testing.T) {
	r := newRig(t)
	alias := func(pk *packet) { pk.Properties.TopicAlias, pk.Properties.TopicAliasFlag = 1, true }
	c := r.connect(5, "c", maxPacket(100), func(pk *packet) { pk.Properties.TopicAliasMaximum = 1 }).Subscribe("#", 0)
	plain, p := r.connect(5, "plain").Subscribe("#", 0), r.connect(5, "p")
	p.Publish("unsent", strings.Repeat("x", 100), 1) // which must not use up the alias
	plain.Expect(packets.Publish)
	for i, step := range []struct {
		sent, meant, got string
		alias            uint16
	}{{"a", "a", "a", 1}, {"", "a", "", 1}, {"b", "b", "b", 0}, {"", "b", "b", 0}} {
		p.Publish(step.sent, strconv.Itoa(i), 1, alias)
		pk, whole := c.Receive(strconv.Itoa(i)), plain.Receive(strconv.Itoa(i))
		equal(t, "the topic", pk.TopicName, step.got)
		equal(t, "[MQTT-3.1.2-26] the alias", pk.Properties.TopicAlias, step.alias)
		equal(t, "[MQTT-3.1.2-27] no alias", whole.TopicName+strconv.Itoa(int(whole.Properties.TopicAlias)), step.meant+"0")
	}
	fitting := strings.Repeat("x", 100-6)
	p.Publish("a", fitting, 1)
	equal(t, "the topic where its alias would not fit", c.Receive(fitting).TopicName, "a")
}

func TestReceiveMaximum(t *testing.T) {
	eachSession(t, func(t *testing.T, r *rig, session option) {
		r.putQueue("q", `{"subscriptions": ["work"]}`)
		c, p := r.connect(5, "c", session, window(2)).Subscribe("t", 1).Subscribe("$queue/q", 1), r.connect(5, "p")
		flood(p, "t", 10)
		flood(p, "work", 10)
		next := map[string]int{}
		for range 10 {
			first, second := c.Expect(packets.Publish), c.Expect(packets.Publish)
			equal(t, "[MQTT-3.3.4-9] deliveries past the window", c.Unread(), 0)
			for _, pk := range []*packet{first, second} {
				equal(t, "the order", string(c.Ack(pk).Payload), strconv.Itoa(next[pk.TopicName]))
				next[pk.TopicName]++
			}
		}
	})
}

func TestServersReceiveMaximum(t *testing.T) {
	c := newRig(t).connect(5, "c")
	var pks []*packet
	for range c.Connack.Properties.ReceiveMaximum + 1 {
		pks = append(pks, c.Message("t", "", 2))
	}
	c.Send(pks...)
	c.ExpectEnd(0x93) // [MQTT-3.3.4-7]
}

func TestMaximumPacketSize(t *testing.T) {
	eachSession(t, func(t *testing.T, r *rig, session option) {
		c, p := r.connect(5, "c", session, maxPacket(32), window(1)).Subscribe("t", 1), r.connect(5, "p")
		fitting := strings.Repeat("x", 32-8)
		p.Publish("t", fitting+"x", 1)
		p.Publish("t", fitting, 1)
		c.Consume(fitting) // [MQTT-3.1.2-24] [MQTT-3.1.2-25]
		equal(t, "dropped", r.session("c").Stats.Dropped, 1)
		c.Send(c.Message("$queue/none", "", 1))
		equal(t, "[MQTT-3.4.2-2] a reason string that does not fit", c.Expect(packets.Puback).Properties.ReasonString, "")
	})
}

// [MQTT-3.1.2-24]
func TestNoAnswerPassesTheMaximumPacketSize(t *testing.T) {
	r := newRig(t)
	many := func(pk *packet) { pk.Filters = slices.Repeat(packets.Subscriptions{{Filter: "t"}}, 40) }
	for _, kind := range []byte{packets.Subscribe, packets.Unsubscribe} {
		c := r.connect(5, "c", maxPacket(32))
		c.Send(mqtttest.New(kind, 1, many))
		equal(t, "the reason code", c.Expect(packets.Disconnect).ReasonCode, 0x95)
	}

	holder := r.connect(5, "held")
	equal(t, "a CONNACK that would not fit", r.dial(5).Try("held", maxPacket(8)), 0x83)
	holder.Ping()
	refused := r.dial(5)
	equal(t, "a bad user name", refused.Try("c", maxPacket(20), mqtttest.Login("\xff", "")), 0x81)
	equal(t, "[MQTT-3.2.2-19] its reason string", refused.Connack.Properties.ReasonString, "")
	linked := r.connect(5, "linked", maxPacket(20), mqtttest.Property(props.Site, "there"))
	equal(t, "[MQTT-3.2.2-20] user properties", len(linked.Connack.Properties.User), 0)
}

func TestSharedSubscriptions(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		a, b, p := r.connect(5, "a", window(1)), r.connect(5, "b", window(1), persistent), r.connect(5, "p")
		equal(t, "the QoS granted", a.Ask("$share/g/t", 2), 1)
		b.Subscribe("$share/g/t", 1, subscriptionID(3))
		other := r.connect(4, "other").Subscribe("$share/h/t", 0)
		r.awaitLog("standard shared subscription")
		other.Consume(flood(p, "t", 3)...)
		a.Receive("0")
		pk := b.Receive("1")
		equal(t, "the id", pk.Properties.SubscriptionIdentifier, []int{3})
		r.lose(a, "a")
		b.Send(mqtttest.New(packets.Puback, pk.PacketID, reason(0x80))) // [MQTT-4.8.2-6] not sent again
		b.Consume("0", "2")
		b.Disconnect()

		p.Publish("t", "while away", 1, retain)
		r.restart()
		r.putQueue("g", `{"subscriptions": ["t"]}`)
		b, p = r.connect(5, "b", persistent), r.connect(5, "p")
		b.Consume("while away")
		p.Publish("t", "by the queue", 1)
		equal(t, "the count", property(b.Ack(b.Receive("by the queue")), "sluice-delivery-count"), "1")

		c := r.connect(5, "c").Subscribe("$share/late/u", 1)
		r.putQueue("late", `{"subscriptions": ["u"]}`)
		p.Publish("u", "first", 1)
		p.Publish("u", "second", 1)
		c.Consume("first", "second")
		r.awaitDepth("late", 0)
	})
}

func TestUnroutedAreCounted(t *testing.T) {
	r := newRig(t)
	c := r.connect(5, "c").Subscribe("heard", 0)
	c.Publish("heard", "", 1)
	c.Publish("unheard", "", 1) // with reason code 0, since some clients take 0x10 for a failure
	c.Publish("unheard", "", 2)
	status, err := r.admin.Status()
	must(t, err)
	equal(t, "published and unrouted", []int64{status.Published, status.Unrouted}, []int64{3, 2})
}

func TestStalledSubscriber(t *testing.T) {
	r := newRig(t, func(r *rig) { r.settings.SessionQuota = 1 << 20 })
	stalled, p := r.connect(4, "stalled").Subscribe("t", 0), r.connect(4, "p")
	healthy, watcher := r.connect(4, "healthy").Subscribe("t", 0), r.connect(4, "watcher").Subscribe("$SYS/sluice/alerts/#", 0)
	payload := strings.Repeat("x", 100_000)
	for r.session("stalled").Stats.Dropped == 0 {
		p.Publish("t", payload, 0)
		healthy.Consume(payload)
	}
	p.Publish("t", "newest", 1)
	if bytes := r.session("stalled").Stats.Bytes; bytes > 1<<20 {
		t.Errorf("the session holds %d bytes", bytes)
	}
	equal(t, "the alert's topic", watcher.Expect(packets.Publish).TopicName, "$SYS/sluice/alerts/session:stalled")
	r.awaitLog("--session-quota")
	for pk := stalled.Expect(packets.Publish); string(pk.Payload) != "newest"; {
		pk = stalled.Expect(packets.Publish)
	}
	open, err := r.admin.Alerts()
	equal(t, "the error", err, nil)
	equal(t, "open alerts", len(open), 0)
}

func TestEmptyPropertiesAndLongIDsCountAgainstQuotas(t *testing.T) {
	r := newRig(t)
	r.putQueue("q", `{"subscriptions": ["t"], "quota": 10000}`)
	many := func(pk *packet) { pk.Properties.User = make([]packets.UserProperty, 1000) }
	equal(t, "empty properties", r.connect(5, "p").Offer("t", "", 1, many), 0x97)
	equal(t, "a long client id", r.connect(5, strings.Repeat("x", 20_000)).Offer("t", "", 1), 0x97)
}

func TestDroppedPropertiesAreNotKeptAlive(t *testing.T) {
	r := newRig(t)
	p := r.connect(5, "p")
	raw := mqtttest.Encode(t, 5, p.Message("t", "m", 0, mqtttest.Property("message-id", "a"), mqtttest.Property("sluice-id", strings.Repeat("x", 60_000))))
	_, width, err := readVarint(raw[1:])
	must(t, err)
	var b burst
	must(t, decode(&b.packet, frame{raw[0], raw[1+width:], true}, 5))
	must(t, r.server.connections(nil)[0].handlePublish(&b))
	clear(raw)
	m := b.publications[0].Message
	equal(t, "the message without its packet", []any{m.Topic, string(m.Payload), m.DedupID, m.Properties},
		[]any{"t", "m", "a", []message.Property{{Name: "message-id", Value: "a"}}})
}
