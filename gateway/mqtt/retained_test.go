package mqtt

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
)

func handling(choice byte) option { return func(pk *packet) { pk.Filters[0].RetainHandling = choice } }

func retained(topic, payload string) *message.Message {
	return &message.Message{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: true}
}

func TestRetained(t *testing.T) {
	eachSession(t, func(t *testing.T, r *rig, session option) {
		p, large := r.connect(5, "p"), strings.Repeat("z", 1500_000)
		p.Publish("r", "replaced", 1, retain)
		p.Publish("r", "parent", 2, retain) // [MQTT-3.3.1-5]
		p.Publish("r", "[MQTT-3.3.1-8] passing", 1)
		p.Publish("r/cleared", "cleared", 1, retain)
		p.Publish("r/cleared", "", 1, retain) // [MQTT-3.3.1-6] [MQTT-3.3.1-7]
		p.Publish("rx", "outside", 1, retain)
		r.publish(retained("r/large", large))
		r.restart()

		c, p := r.connect(5, "c", session).Subscribe("r/#", 2), r.connect(5, "p")
		header := c.Ack(c.Receive("parent")).FixedHeader
		equal(t, "[MQTT-3.3.1-9] retain and QoS", []any{header.Retain, header.Qos}, []any{true, byte(2)})
		c.Consume(large)
		c.Subscribe("r/#", 2, handling(1)).Subscribe("rx", 2, handling(2)).Subscribe("$share/g/rx", 1) // [MQTT-3.3.1-10] [MQTT-3.3.1-11]
		p.Publish("r/new", "live", 1, retain)
		equal(t, "[MQTT-3.3.1-12] retain", c.Ack(c.Receive("live")).FixedHeader.Retain, false)
		c.Subscribe("r/new", 1, handling(1), func(pk *packet) { pk.Filters[0].RetainAsPublished = true }).Consume("live")
		p.Publish("r/new", "", 1, retain)
		equal(t, "[MQTT-3.3.1-13] retain", c.Ack(c.Receive("")).FixedHeader.Retain, true)

		c.Publish("quick", "just published", 0, retain)
		equal(t, "retain", c.Subscribe("quick", 0).Receive("just published").FixedHeader.Retain, true)
	})
}

func (r *rig) retainMany(n int) {
	messages := make([]*message.Message, n)
	for i := range messages {
		messages[i] = retained(fmt.Sprintf("many/%06d", i), strconv.Itoa(i))
	}
	r.publish(messages...)
}

func TestRetainedArePacedNotDropped(t *testing.T) {
	const n = 3000
	eachSession(t, func(t *testing.T, r *rig, session option) {
		r.retainMany(n)
		c := r.connect(5, "c", session, window(10)).Subscribe("many/#", 1)
		// These are in the outbox, or not read yet.
		r.publish(retained("many/000100", "newer"), retained("many/002000", "newer"), retained("many/002001", ""))
		last := map[string]string{}
		for range n {
			pk := c.Ack(c.Expect(packets.Publish))
			last[pk.TopicName] = string(pk.Payload)
		}
		equal(t, "topics", len(last), n)
		equal(t, "the changed ones", []string{last["many/000100"], last["many/002000"], last["many/002001"]}, []string{"newer", "newer", ""})
		equal(t, "dropped", r.session("c").Stats.Dropped, 0)
	}, func(r *rig) { r.settings.SessionQuota = 20_000 })
}

func TestReplayGoesOnInTheNextConnection(t *testing.T) {
	const n = 2000
	everywhere(t, func(_ *testing.T, r *rig) {
		r.retainMany(n)
		r.connect(5, "c", persistent, window(10)).Subscribe("many/#", 1).Disconnect()
		r.restart()
		c := r.connect(5, "c", persistent)
		for i := range n {
			c.Consume(strconv.Itoa(i))
		}
	})
}

// Whenever a client subscribes, the last value that it gets is the one that stays retained.
func TestSubscribingAmidRetainedPublishes(t *testing.T) {
	eachSession(t, func(t *testing.T, r *rig, session option) {
		for round := range 25 {
			topic := "race/" + strconv.Itoa(round)
			c := r.connect(5, topic, session).Subscribe("end", 1)
			var publishers sync.WaitGroup
			for p := range 3 {
				publishers.Go(func() {
					for i := range 1 + round%3 {
						if err := r.adminOn(p).Publish(t.Context(), &gateway.Publication{Message: retained(topic, fmt.Sprint(p, i))}); err != nil {
							t.Error(err)
						}
					}
				})
			}
			c.Subscribe(topic, 1)
			publishers.Wait()
			r.publish(&message.Message{Topic: "end", QoS: 1})
			last, seen := "", map[string]bool{}
			for pk := c.Expect(packets.Publish); pk.TopicName != "end"; pk = c.Expect(packets.Publish) {
				if last = string(pk.Payload); seen[last] {
					t.Errorf("%q came twice", last)
				}
				seen[last] = true
			}
			r.connect(5, "judge").Subscribe(topic, 0).Receive(last)
			c.Disconnect()
		}
	})
}
