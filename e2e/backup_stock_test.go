package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// decades is near the longest duration that a setting takes, so that a stored fixture does not age.
const decades = "18000d"

var neverExpires = mqtttest.Expiry(1<<32 - 1)

var rootEnv = []string{"SLUICE_USER=root", "SLUICE_PASSWORD=secret"}

// stock gives an empty broker one of everything that is stored. What is random goes in the queue facts.
func (b *broker) stock() {
	b.t.Helper()
	b.api().ok("PUT", "/v1/tenants/acme", `{"max_queues": 7}`)
	b.api().ok("POST", "/v1/users", strings.ReplaceAll(`{"users": [
		{"name": "root", HASH, "admin": true},
		{"name": "billing", HASH, "publish": ["orders/#"]},
		{"name": "boss", HASH, "admin": true, "tenant": "acme"}]}`, "HASH", fmt.Sprintf(`"password_hash": %q`, cheapHash(b.t, "secret"))))
	root, boss := b.as("root", "secret"), b.as("boss", "secret")
	boss.putQueue("orders", "")
	boss.fill("orders", "t", "acme's own")

	root.putQueue("orders", `{"subscriptions": ["orders/#"], "partitions": 4, "owner": "billing", "dedup_window": "`+decades+`",
		"redelivery_delay": "1ms", "retention": "`+decades+`"}`)
	root.fill("orders", "orders/1", "acked", "rejected", "failed")
	taken := root.take("orders", "c")
	root.answer("orders", "ack", taken[0])
	root.answer("orders", "reject", taken[1])
	root.answer("orders", "fail", taken[2])
	root.awaitDead("orders_dmq", 1)
	id := root.ok("POST", "/v1/topics/orders/1", "once", "Idempotency-Key: k", "Sluice-Property-colour: red", "Sluice-TTL: "+decades).get("id").Str
	root.ok("POST", "/v1/topics/orders/2", "delayed", "Sluice-Delay: "+decades)

	root.putQueue("sorted", `{"type": "sorted", "sort_key": "topic"}`)
	root.fill("sorted", "b", "second")
	root.fill("sorted", "a", "first")
	root.putQueue("latest", `{"type": "last-value", "last_value_key": "topic"}`)
	root.fill("latest", "k", "old")
	root.putQueue("events", `{"subscriptions": ["events"]}`)
	root.ok("PUT", "/v1/webhooks/hook", `{"verify": "token", "secret": "a-long-enough-token", "topic": "events"}`)
	b.sendEvent()
	absent := freeAddress(b.t)
	if *writeFixtures {
		absent = "127.0.0.1:15970" // A fixture outlasts this test's hold on its port, so it names one that no test is given.
	}
	root.ok("PUT", "/v1/bridges/cloud", `{"url": "mqtt://`+absent+`", "out": ["up/#"]}`)
	root.ok("POST", "/v1/topics/up/1", "outbound")
	root.ok("POST", "/v1/topics/state/door", "shut", "Sluice-Retain: true")

	login := mqtttest.Login("root", "secret")
	root.putQueue("exact", `{"subscriptions": ["exact"]}`)
	device, sender := b.rawClient("device", login, mqtttest.Persistent, neverExpires).Subscribe("cmd", 2), b.rawClient("sender", login, mqtttest.Persistent, neverExpires)
	sender.Send(sender.Message("exact", "unreleased", 2))
	sender.Expect(packets.Pubrec)
	sender.Publish("cmd", "received", 2)
	received := device.Receive("received").PacketID
	device.Send(mqtttest.New(packets.Pubrec, received))
	device.Expect(packets.Pubrel)
	device.Disconnect()
	sender.Publish("cmd", "waiting", 1)
	sender.Disconnect()

	root.putQueue("facts", "")
	root.fill("facts", "t", id, root.ok("POST", "/v1/users/billing/tokens", "").get("token").Str, strconv.Itoa(int(received)))
}

func (b *broker) sendEvent() {
	b.t.Helper()
	b.api().ok("POST", "/hooks/hook", "event", "Authorization: Bearer a-long-enough-token", "Idempotency-Key: e1")
}

// expectStock requires all that [broker.stock] made, and uses some of it up.
func (b *broker) expectStock() {
	t := b.t
	t.Helper()
	root := b.as("root", "secret")
	has := func(path, fields, want string) {
		t.Helper()
		if got := root.ok("GET", path, "").get(fields).Raw; got != want {
			t.Errorf("%s has %s = %s, want %s", path, fields, got, want)
		}
	}
	facts := root.look("facts")
	id, token, received := facts[0].Payload, facts[1].Payload, facts[2].Payload
	b.api().do("GET", "/v1/queues", "").expect(401)
	has("/v1/tenants/acme", "max_queues", "7")
	expectPayloads(t, b.as("boss", "secret").look("orders"), "acme's own")

	has("/v1/queues/orders", "[owner,partitions,stats.enqueued,stats.dequeued,stats.dead,stats.depth,stats.delayed]", `["billing",4,5,1,1,3,1]`)
	has("/v1/queues/orders/messages", `messages.#(payload=="failed").[failures,last_error]`, `[1,"no good"]`)
	has("/v1/queues/orders_dmq/messages", "messages.#.[payload,dead.reason]", `[["rejected","rejected"]]`)
	b.api().ok("POST", "/v1/topics/orders/3", "by token", "Authorization: Bearer "+token)
	if again := root.ok("POST", "/v1/topics/orders/1", "twice", "Idempotency-Key: k"); !again.get("duplicate").Bool() || again.get("id").Str != id {
		t.Errorf("a repeat of %s got %s", id, again.body)
	}
	var ordered []held
	eventually(t, "the orders", func() bool {
		for _, m := range root.take("orders", "c") {
			if root.answer("orders", "ack", m); m.Topic == "orders/1" {
				ordered = append(ordered, m)
			}
		}
		return root.stats("orders").Depth == 1
	})
	if once := expectPayloads(t, ordered, "failed", "once")[1]; once.ID != id || once.ExpiresAt == "" || once.Properties["colour"] != "red" {
		t.Errorf("message %s came as %+v", id, once)
	}
	root.ok("POST", "/v1/queues/orders/replay", `{"from": "start"}`)
	eventually(t, "the history", func() bool {
		return slices.ContainsFunc(root.take("orders", "c"), func(m held) bool { return m.Payload == "acked" })
	})

	expectPayloads(t, root.take("sorted", "c"), "first", "second")
	root.fill("latest", "k", "new")
	expectPayloads(t, root.look("latest"), "new")
	expectPayloads(t, root.look("events"), "event")
	b.sendEvent()
	has("/v1/bridges/cloud", "out", `["up/#"]`)
	expectPayloads(t, root.look("cloud_bridge"), "outbound")

	login := mqtttest.Login("root", "secret")
	device, sender := b.rawClient("device", login, mqtttest.Persistent, neverExpires), b.rawClient("sender", login, mqtttest.Persistent, neverExpires)
	if released := device.Expect(packets.Pubrel).PacketID; strconv.Itoa(int(released)) != received {
		t.Errorf("PUBREL is for %d, want %s", released, received)
	}
	sender.Send(sender.Message("exact", "unreleased", 2, mqtttest.Dup))
	sender.Expect(packets.Pubrec)
	expectPayloads(t, root.look("exact"), "unreleased")
	sender.Publish("cmd", "new", 1)
	device.Consume("waiting", "new")
	sender.Subscribe("state/#", 0).Consume("shut")
}
