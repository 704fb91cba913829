package e2e

import (
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestQueueTypesKeepTheirOrderAcrossACrash(t *testing.T) {
	config := writeFile(t, "sluice.yaml", `
queues:
  - {name: jobs, type: priority}
  - {name: due, type: sorted, sort_key: "json:n"}
  - {name: prices, type: last-value, last_value_key: "topic[2]"}
  - {name: groups, access: grouped}
`)
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.post("jobs", "t", "low", "Sluice-Priority: 1").expect(200)
		a.fill("jobs", "t", "unset")
		a.post("jobs", "t", "high", "Sluice-Priority: 9").expect(200)
		a.fill("due", "t", `{"n":10}`, `{"n":"b"}`, `{"n":9}`, `{"n":-1.5}`)
		a.fill("prices", "x/gold", "1", "2")
		a.fill("prices", "x/tin", "3")
		a.fill("groups", "a", "a1", "a2")
		a.fill("groups", "b", "b1")
		b.restart()
		a.fill("prices", "y/gold", "4")
		a.do("PATCH", "/v1/queues/jobs", `{"type": "standard"}`).refusedAs(409, "queue_not_empty")

		expectPayloads(t, a.take("jobs", "c"), "high", "unset", "low")
		expectPayloads(t, a.take("due", "c"), `{"n":-1.5}`, `{"n":9}`, `{"n":10}`, `{"n":"b"}`)
		expectPayloads(t, a.take("prices", "c"), "3", "4")
		first := expectPayloads(t, a.take("groups", "one"), "a1", "b1")
		expectPayloads(t, a.take("groups", "two"))
		a.answer("groups", "ack", first[0])
		expectPayloads(t, a.take("groups", "two"), "a2")
	}, "--config", config)
}

func TestDelaysSurviveACrash(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("all", `{"delivery_delay": "1h"}`)
		a.putQueue("some", `{}`)
		a.fill("all", "t", "1", "2")
		a.post("some", "t", "never", "Sluice-Delay: 1h").expect(200)
		sent := time.Now()
		a.post("some", "t", "late", "Sluice-Delay: 1s").expect(200)
		b.restart()

		expectPayloads(t, a.takeWhenReady("some", "c"), "late")
		if waited := time.Since(sent); waited < time.Second {
			t.Errorf("a message with a delay of 1s came after %v", waited)
		}
		a.fill("some", "t", "now")
		expectPayloads(t, a.take("some", "c"), "now")
		expectPayloads(t, a.take("all", "c"))
		if s := a.stats("all"); s.Delayed != 2 || s.Pending != 0 {
			t.Errorf("stats: %+v, want 2 delayed", s)
		}
		a.ok("PATCH", "/v1/queues/all", `{"delivery_delay": 0}`)
		a.fill("all", "t", "3")
		expectPayloads(t, a.take("all", "c"), "1", "2", "3")
	})
}

func TestMessagesExpireDeepInABacklog(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("deep", `{}`)
		a.putQueue("deep_dmq", `{"incoming": false}`) // until after the kill, which may repeat a move that is under way
		a.putQueue("capped", `{"max_ttl": "1s", "dead_queue": "none"}`)
		a.putQueue("floored", `{"min_ttl": "1h"}`)
		a.putQueue("deaf", `{"respect_ttl": false}`)
		a.postMany("deep", 3000, 1, "")
		for _, queue := range []string{"floored", "deaf", "deep"} {
			a.post(queue, "t", "brief", "Sluice-TTL: 1s").expect(200)
		}
		a.postMany("deep", 3000, 1, `, "ttl": "1h"`)
		a.fill("capped", "t", "no ttl")
		b.restart()
		a.ok("PATCH", "/v1/queues/deep_dmq", `{"incoming": true}`)

		dead := expectPayloads(t, a.awaitDead("deep_dmq", 1), "brief")[0]
		if dead.Dead.Reason != "expired" || dead.Properties["sluice-dead-from"] != "deep" || dead.ExpiresAt != "" {
			t.Errorf("the dead message: %+v", dead)
		}
		a.awaitStats("deep", func(s queueStats) bool { return s.Depth == 6000 && s.Expired == 1 && s.Dead == 1 })
		a.awaitStats("capped", func(s queueStats) bool { return s.Depth == 0 && s.Expired == 1 && s.Discarded == 1 })
		expectPayloads(t, a.look("floored"), "brief")
		expectPayloads(t, a.look("deaf"), "brief")
	})
}

func TestRepartitioningKeepsOrderPerKey(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		const batch, keys = 2000, 20
		a := b.api()
		a.putQueue("q", `{"partitions": 8, "max_unacked": 500}`)
		next, rounds := map[string]int{}, 0
		consume := func(count int) {
			messages := a.takeWhenReady("q", "c")
			for _, m := range messages {
				number, _ := strconv.Atoi(m.Payload)
				if number/keys != next[m.Key]%(batch/keys) || m.Partition >= count {
					t.Fatalf("%s: got %d in partition %d of %d, after %d of its key", m.Key, number, m.Partition, count, next[m.Key])
				}
				next[m.Key]++
			}
			a.answer("q", "ack", messages...)
		}
		for _, count := range []int{3, 50, 1, 16} {
			a.postMany("q", batch, keys, "")
			rounds++
			a.ok("PATCH", "/v1/queues/q", `{"partitions": `+strconv.Itoa(count)+`}`)
			if count == 50 {
				b.restart()
			}
			consume(count)
		}
		for a.stats("q").Depth > 0 {
			consume(16)
		}
		if s := a.stats("q"); s.Dequeued != rounds*batch || len(next) != keys {
			t.Errorf("stats: %+v, want %d dequeued", s, rounds*batch)
		}
	})
}

func TestSelectors(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("eu", `{"subscriptions": ["orders"], "access": "round-robin", "selector": "\"x-region\" = 'eu' AND NOT (amount < 10)"}`)
		a.putQueue("ordered", `{}`)
		for _, amount := range []string{"9", "10", "200"} {
			for _, region := range []string{"eu", "us"} {
				a.ok("POST", "/v1/topics/orders", region+amount, "Sluice-Property-X-Region: "+region, "Sluice-Property-Amount: "+amount)
			}
		}
		a.ok("POST", "/v1/topics/orders", "unknown amount", "Sluice-Property-X-Region: eu")
		expectPayloads(t, a.look("eu"), "eu10", "eu200")
		expectPayloads(t, a.messagesOf("GET", "/v1/queues/eu/messages?selector="+url.QueryEscape("amount < 99"), ""), "eu10")
		expectPayloads(t, a.messagesOf("POST", "/v1/queues/eu/receive", `{"max": 9, "selector": "amount > 99"}`), "eu200")
		a.do("POST", "/v1/queues/ordered/receive", `{"selector": "amount > 99"}`).refusedAs(400, "invalid")
		if r := a.do("PATCH", "/v1/queues/eu", `{"selector": "amount >", "quota": 1}`); r.status/100 != 4 || !strings.Contains(r.body, "position 9") {
			t.Errorf("a bad selector gave %d %s", r.status, r.body)
		}
		a.post("eu", "t", "the quota is as it was", "Sluice-Property-X-Region: eu", "Sluice-Property-Amount: 50").expect(200)
	})
}

func TestDedupAndDurability(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("kept", `{"subscriptions": ["t/#"]}`)
		a.putQueue("fleeting", `{"subscriptions": ["t/#"], "durable": false}`)
		a.putQueue("hasty", `{"persistence": "never"}`)
		var first, again struct {
			ID        string
			Duplicate bool
		}
		a.ok("POST", "/v1/topics/t/a", "1", "Idempotency-Key: k").decode(&first)
		a.answer("kept", "ack", expectPayloads(t, a.take("kept", "c"), "1")...)
		a.fill("hasty", "t", "at once")
		expectPayloads(t, a.take("hasty", "c"), "at once")
		b.restart()

		a.do("GET", "/v1/queues/fleeting", "").refusedAs(404, "not_found")
		a.ok("POST", "/v1/topics/t/a", "repeat", "Idempotency-Key: k").decode(&again)
		if first.Duplicate || !again.Duplicate || again.ID != first.ID {
			t.Errorf("first %+v, then %+v", first, again)
		}
		device := dialRules(t, b, "device")
		device.send("t/b", "other topic", "message-id", "k")
		device.send("t/b", "repeat", "message-id", "k")
		expectPayloads(t, a.look("kept"), "other topic")
	})
}
