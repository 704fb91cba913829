package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/spool/spooltest"
)

// acrossNodes runs scenarios side by side on one trio. Each gets the three nodes.
func acrossNodes(t *testing.T, scenarios map[string]func(t *testing.T, a, b, c *broker), args ...string) {
	t.Parallel()
	nodes := startBroker(t, threeNodes, args...).processes()
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			at := func(i int) *broker { return &broker{t: t, mqtt: nodes[i].mqtt, http: nodes[i].http} }
			scenario(t, at(0), at(1), at(2))
		})
	}
}

// atOnce makes so many calls through each node at the same time, and returns how often each status came.
func atOnce(t *testing.T, each int, nodes []api, call func(a api, n int) (response, error)) map[int]int {
	t.Helper()
	statuses := make([]int, each*len(nodes))
	var calls sync.WaitGroup
	for n := range statuses {
		calls.Go(func() {
			r, err := call(nodes[n%len(nodes)], n)
			if err != nil {
				t.Error(err)
			}
			statuses[n] = r.status
		})
	}
	calls.Wait()
	counts := map[int]int{}
	for _, status := range statuses {
		counts[status]++
	}
	return counts
}

func TestQueuesOnSeveralNodesBehaveAsOnOne(t *testing.T) {
	acrossNodes(t, map[string]func(t *testing.T, a, b, c *broker){
		"dedup": dedupAcrossNodes, "webhook events": eventsAcrossNodes, "block": blockAcrossNodes, "dead messages": deadAcrossNodes,
		"replies": repliesAcrossNodes, "HTTP consumers": pullsAcrossNodes, "retained expiry": retainedExpiryAcrossNodes,
		"management": managementAcrossNodes, "turns and partitions": turnsAcrossNodes, "the last room": lastRoomAcrossNodes,
	})
}

func dedupAcrossNodes(t *testing.T, a, b, c *broker) {
	queues := []string{a.nameOn("once"), b.nameOn("once"), c.nameOn("once")}
	for _, queue := range queues {
		a.api().putQueue(queue, `{"subscriptions": ["once/#"]}`)
	}
	first := a.api().ok("POST", "/v1/topics/once/x", "first", "Idempotency-Key: 1")
	first.expectJSON("duplicate", "false", "queues.#", "3")
	for _, n := range []*broker{a, b, c} {
		n.api().ok("POST", "/v1/topics/once/x", "repeat", "Idempotency-Key: 1").expectJSON("duplicate", "true", "id", first.get("id").Str)
	}
	b.dial5().Connect("once").Publish("once/x", "repeat", 1, mqtttest.Property("message-id", "1"))
	statuses := atOnce(t, 4, []api{a.api(), b.api(), c.api()}, func(a api, _ int) (response, error) {
		return a.try("POST", "/v1/topics/once/x", "raced", "Idempotency-Key: 2")
	})
	if statuses[http.StatusOK] != 12 {
		t.Errorf("the statuses are %v", statuses)
	}
	for _, queue := range queues {
		if m := expectPayloads(t, c.api().look(queue), "first", "raced")[0]; m.ID != first.get("id").Str {
			t.Errorf("%s has the id %s, and the publisher was told %s", queue, m.ID, first.get("id").Str)
		}
	}
}

func eventsAcrossNodes(t *testing.T, a, b, c *broker) {
	// A webhook's event ids are kept in the shard of its unrouted queue.
	unrouted := a.api().nameHere("hook%d_unrouted")
	hook, one, two, picky := strings.TrimSuffix(unrouted, "_unrouted"), b.nameOn("event"), c.nameOn("event"), b.nameOn("picky")
	b.api().ok("PUT", "/v1/webhooks/"+hook, `{"verify": "token", "secret": "t0ken", "topic": "event/{query:to}"}`)
	a.api().putQueue(one, `{"subscriptions": ["event/both", "event/one"]}`)
	a.api().putQueue(two, `{"subscriptions": ["event/both", "event/two"], "max_messages": 1}`)
	a.api().putQueue(picky, `{"subscriptions": ["event/picky"], "incoming": false, "reject_on_discard": "never"}`)
	send := func(id, to string, status int) {
		t.Helper()
		statuses := atOnce(t, 2, []api{a.api(), b.api(), c.api()}, func(a api, _ int) (response, error) {
			return a.try("POST", "/hooks/"+hook+"?to="+to, "x", hookToken, "Idempotency-Key: "+id)
		})
		if statuses[status] != 6 {
			t.Errorf("event %s to %s got the statuses %v, want %d", id, to, statuses, status)
		}
	}
	send("1", "both", 200)
	send("1", "one", 200)
	send("1", "nowhere", 200)
	send("2", "both", 429)
	send("2", "one", 200)
	send("3", "nowhere", 200)
	send("3", "one", 200)
	send("4", "picky", 200)
	c.api().expectTopics(one, "event/both", "event/one")
	a.api().expectTopics(two, "event/both")
	b.api().expectTopics(unrouted, "event/nowhere", "event/picky")
}

// Publishers that each get hold of one queue's last room must not turn each other away.
func lastRoomAcrossNodes(t *testing.T, a, b, c *broker) {
	queues := []string{a.nameOn("last"), b.nameOn("last"), c.nameOn("last")}
	for _, queue := range queues {
		a.api().putQueue(queue, `{"subscriptions": ["last"], "max_messages": 1}`)
	}
	for range 5 {
		statuses := atOnce(t, 1, []api{a.api(), b.api(), c.api()}, func(a api, _ int) (response, error) { return a.try("POST", "/v1/topics/last", "x") })
		if statuses[http.StatusOK] != 1 || statuses[http.StatusTooManyRequests] != 2 {
			t.Errorf("the statuses are %v", statuses)
		}
		for _, queue := range queues {
			a.api().ok("POST", "/v1/queues/"+queue+"/purge", "").expectJSON("purged", "1")
		}
	}
}

func blockAcrossNodes(t *testing.T, a, b, c *broker) {
	tight, roomy := b.nameOn("tight"), c.nameOn("roomy")
	a.api().putQueue(tight, `{"subscriptions": ["block/#"], "max_messages": 10, "overflow": "block"}`)
	a.api().putQueue(roomy, `{"subscriptions": ["block/#"]}`)
	p := a.dial5().Connect("blocked")
	var burst []*mqtttest.Packet
	for _, payload := range counting(0, 12) {
		burst = append(burst, p.Message("block/x", payload, 1))
	}
	p.Send(burst...) // In one write, so that the last two are held by the time that the others are answered.
	for range 10 {
		expectCode(t, "a publish that fits", p.Expect(packets.Puback).ReasonCode, 0)
	}
	open := c.api().take(tight, "c")
	c.api().answer(tight, "ack", open[0])
	c.api().fill(roomy, "t", "other publishers go on")
	if held, free := a.api().stats(tight), a.api().stats(roomy); held.Enqueued != 10 || free.Enqueued != 11 {
		t.Fatalf("at 90%% the queues have %+v and %+v", held, free)
	}
	b.api().answer(tight, "ack", open[1])
	for range 2 {
		expectCode(t, "a held publish", p.Expect(packets.Puback).ReasonCode, 0)
	}
	expectPayloads(t, c.api().take(tight, "c"), "10", "11")
	expectPayloads(t, b.api().look(roomy), slices.Concat(counting(0, 10), []string{"other publishers go on", "10", "11"})...)
}

func deadAcrossNodes(t *testing.T, a, b, c *broker) {
	work, dead := a.nameOn("mortal"), b.nameOn("grave")
	c.api().putQueue(dead, `{"max_messages": 1}`)
	c.api().putQueue(work, `{"dead_queue": "`+dead+`", "max_redeliveries": 0}`)
	b.api().fill(work, "t", "rejected", "failed")
	consumer := dialRules(t, c, "undertaker")
	consumer.subscribe("$queue/" + work)
	rejected, failed := consumer.expect("rejected"), consumer.expect("failed")
	consumer.ack(rejected, 0x99)
	consumer.ack(failed, 0x80)
	// The second waits for room on the other node.
	for _, reason := range []string{"rejected", "exhausted"} {
		m := c.api().awaitDead(dead, 1)[0]
		if m.Dead.Reason != reason || m.Dead.From != work {
			t.Fatalf("the dead message is %+v, want one %s", m, reason)
		}
		c.api().ok("POST", "/v1/queues/"+dead+"/redrive", `{"ids": ["`+m.ID+`"]}`).expectJSON("redriven", "1")
		consumer.ack(consumer.expect(m.Payload, "sluice-id", m.ID, "sluice-delivery-count", "1"), 0)
	}
	if stats := b.api().awaitStats(work, func(s queueStats) bool { return s.Depth == 0 }); stats.Dead != 2 || stats.Dequeued != 2 {
		t.Errorf("the queue has %+v", stats)
	}
	a.api().awaitDepth(dead, 0)
}

func repliesAcrossNodes(_ *testing.T, a, b, c *broker) {
	inbox := c.nameOn("tmp_inbox")
	asker := a.dial5().Connect("asker").Subscribe("$queue/"+inbox, 1)
	b.dial5().Connect("replier").Publish("$queue/"+inbox, "over MQTT", 1)
	c.api().fill(inbox, "t", "over HTTP")
	asker.Consume("over MQTT", "over HTTP")
	asker.Disconnect()
	b.api().awaitJSON("/v1/queues/"+inbox, "code", "not_found")
}

func pullsAcrossNodes(t *testing.T, a, b, c *broker) {
	queue := c.nameOn("pulled")
	a.api().putQueue(queue, `{"redelivery_delay": 0}`)
	polled := make(chan response, 1)
	go func() {
		r, _ := a.api().try("POST", "/v1/queues/"+queue+"/receive", `{"consumer": "first", "wait": "50s"}`) // The answer is checked below.
		polled <- r
	}()
	b.api().awaitStats(queue, func(s queueStats) bool { return s.Consumers == 1 })
	b.api().fill(queue, "t", "0")
	answer := await(t, "the long poll", polled)
	answer.expectJSON("messages.#.payload", `["0"]`)
	b.api().answer(queue, "fail", held{Receipt: answer.get("messages.0.receipt").Str})
	c.api().ok("POST", "/v1/queues/"+queue+"/receive", `{"consumer": "second"}`).expectJSON("standby", "true")
	again := expectPayloads(t, b.api().takeWhenReady(queue, "first"), "0")
	c.api().ok("POST", "/v1/queues/"+queue+"/settle", `{"ack": `+answer.get("messages.#.receipt").Raw+`}`).expectJSON("stale.#", "1")
	a.api().answer(queue, "ack", again...)
	if stats := b.api().stats(queue); stats.Depth != 0 || stats.Redelivered != 1 || stats.Consumers != 2 {
		t.Errorf("the queue has %+v", stats)
	}
}

func retainedExpiryAcrossNodes(t *testing.T, a, b, c *broker) {
	for i := range 6 {
		a.api().ok("POST", "/v1/topics/state/brief"+strconv.Itoa(i), "brief", "Sluice-Retain: true", "Sluice-TTL: 1")
	}
	b.api().ok("POST", "/v1/topics/state/lasting", "lasting", "Sluice-Retain: true", "Sluice-TTL: 1h")
	for i, n := range []*broker{a, b, c} {
		n.api().awaitJSON("/v1/status", "retained", "1")
		late := n.dial5().Connect("late"+strconv.Itoa(i)).Subscribe("state/#", 1)
		if left := late.Receive("lasting").Properties.MessageExpiryInterval; left == 0 || left > 3600 || late.Unread() > 0 {
			t.Errorf("the message has %d s left, or others came", left)
		}
	}
}

func managementAcrossNodes(t *testing.T, a, b, c *broker) {
	nodes := []api{a.api(), b.api(), c.api()}
	statuses := atOnce(t, 3, nodes, func(a api, _ int) (response, error) { return a.try("PUT", "/v1/queues/contested", "") })
	if statuses[http.StatusCreated] != 1 || statuses[http.StatusOK] != 8 {
		t.Errorf("creating one queue gave the statuses %v", statuses)
	}
	atOnce(t, 8, nodes, func(a api, n int) (response, error) {
		return a.try("POST", "/v1/queues/contested/subscriptions", fmt.Sprintf(`{"subscriptions": ["contested/%d"]}`, n))
	})
	for _, n := range nodes {
		n.ok("GET", "/v1/queues/contested", "").expectJSON("subscriptions.#", "24")
	}
	// Each is good alone, and together they are a cycle.
	nodes[0].putQueue("ring0", "")
	nodes[0].putQueue("ring1", "")
	statuses = atOnce(t, 1, nodes[:2], func(a api, n int) (response, error) {
		return a.try("PATCH", fmt.Sprint("/v1/queues/ring", n), fmt.Sprintf(`{"dead_queue": "ring%d"}`, 1-n))
	})
	if statuses[http.StatusOK] != 1 || statuses[http.StatusBadRequest] != 1 {
		t.Errorf("two halves of a cycle gave the statuses %v", statuses)
	}
}

func turnsAcrossNodes(t *testing.T, a, b, c *broker) {
	turns, parted := a.nameOn("turns"), b.nameOn("parted")
	c.api().putQueue(turns, `{"access": "round-robin"}`)
	c.api().putQueue(parted, `{"partitions": 6, "rebalance_delay": 0}`)
	var takers []*mqtttest.Client
	var seen journal
	for i, n := range []*broker{a, b, c} {
		takers = append(takers, n.dial5().Connect("taker"+strconv.Itoa(i)).Subscribe("$queue/"+turns, 1))

		l, err := paho5Kit.connect(n, party{id: "part" + strconv.Itoa(i)}, &seen)
		spooltest.Must(t, err)
		spooltest.Must(t, l.subscribe("$queue/"+parted))
	}
	b.api().postMany(turns, 6, 1, "")
	for i, taker := range takers {
		taker.Consume(strconv.Itoa(i), strconv.Itoa(i+3))
	}
	(&scene{T: t, api: a.api(), name: parted}).awaitBalance(3)
	c.api().postMany(parted, 120, 60, "")
	a.api().awaitDepth(parted, 0)
	holders, busy := map[string]string{}, map[string]bool{}
	for _, got := range seen.all() {
		if first, had := holders[got.topic]; had && first != got.consumer {
			t.Errorf("the key %s went to %s and %s", got.topic, first, got.consumer)
		}
		holders[got.topic], busy[got.consumer] = got.consumer, true
	}
	if len(seen.all()) != 120 || len(busy) != 3 {
		t.Errorf("%d messages came, to %d consumers", len(seen.all()), len(busy))
	}
}
