package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// consumeWhere acks those of a queue's first messages that pick chooses by their place, and leaves the others.
func (a api) consumeWhere(queue string, first int, pick func(i int) bool) {
	a.t.Helper()
	var acks []string
	for i, receipt := range a.ok("POST", "/v1/queues/"+queue+"/receive", fmt.Sprintf(`{"consumer": "c", "max": %d, "wait": "30s", "ack_timeout": "1h"}`, first)).get("messages.#.receipt").Array() {
		if pick(i) {
			acks = append(acks, receipt.Raw)
		}
	}
	a.ok("POST", "/v1/queues/"+queue+"/settle", `{"ack": [`+strings.Join(acks, ",")+`]}`)
}

func every(int) bool { return true }

// awaitTwin waits until a standby holds what its active queue does.
func awaitTwin(t *testing.T, active, standby api, queue string) {
	t.Helper()
	want := active.browseAll(queue, "id")
	standby.awaitDepth(queue, len(want))
	eventually(t, "the standby to hold the same messages", func() bool { return slices.Equal(standby.browseAll(queue, "id"), want) })
}

func TestAStandbyFollowsThroughCrashesAndTakesOver(t *testing.T) {
	const count = 400
	twoSites(t, func(t *testing.T, active, standby *broker) {
		here, there, network := active.api(), standby.api(), layCable(t, standby.mqtt, 0)
		here.putQueue("orders", `{"subscriptions": ["o/#"], "partitions": 4}`)
		here.publishNumbers("o", 0, 5, 300<<10) // so that copying takes several updates
		here.publishNumbers("o", 5, count, 1)
		here.putBridge("inland", network.url, `"mirror": ["orders"]`)
		here.awaitBridge("inland", "lag", fmt.Sprint(count))
		network.crashAfter(400<<10, active)
		network.crashAfter(400<<10, standby)
		network.mend()
		here.awaitBridge("inland", "lag", "0")
		there.awaitDepth("orders", count)
		there.ok("GET", "/v1/queues/orders", "").expectJSON("stats.standby", "true", "partitions", "4")
		there.ok("POST", "/v1/queues/orders/receive", "").expectJSON("messages.#", "0")
		there.do("POST", "/v1/topics/o/1", "").expect(503)

		// Acks come out of order, and both sides crash while the link is down.
		for _, id := range here.ok("GET", "/v1/queues/orders/messages?limit=5", "").get("messages.#.id").Array() {
			here.ok("DELETE", "/v1/queues/orders/messages/"+id.Str, "")
		}
		here.consumeWhere("orders", 60, func(i int) bool { return i%3 != 0 })
		awaitTwin(t, here, there, "orders")
		network.cut()
		here.consumeWhere("orders", 100, func(i int) bool { return i%5 != 0 })
		here.publishNumbers("o", count, count+100, 1)
		here.ok("POST", "/v1/topics/o/last", "whole", "Sluice-Partition-Key: k", "Sluice-Priority: 7", "Sluice-TTL: 1h", "Sluice-Property-Unit: kg")
		active.restart()
		standby.restart()
		network.mend()
		awaitTwin(t, here, there, "orders")
		const last, fields = "/v1/queues/orders/messages?selector=unit%3D'kg'", "messages.0.[id,topic,payload,key,partition,priority,properties,published_at,expires_at]"
		there.ok("GET", last, "").expectJSON(fields, here.ok("GET", last, "").get(fields).Raw, "messages.0.key", "k")

		// The active site is cut off, not dead, and goes on.
		kept := there.browseAll("orders", "id")
		network.cut()
		worker := standby.dial5().Connect("worker").Subscribe("$share/orders/#", 1)
		cli := cli{b: standby}
		cli.expect(cli.ok("promote"), fmt.Sprintf("Promoted queue orders with %d messages", len(kept)))
		worker.Next()
		worker.Close()
		here.ok("POST", "/v1/queues/orders/purge", "")
		here.publishNumbers("o", 0, 10, 1)
		standby.restart()
		network.mend()
		here.awaitBridge("inland", "problem", "was promoted")
		here.awaitAlerts("bridge:inland bridge")
		expectList(t, "the promoted queue", there.browseAll("orders", "id"), kept)
		there.ok("POST", "/v1/topics/o/1", "new")
		there.consumeWhere("orders", 10, every)
		there.awaitDepth("orders", len(kept)-9)

		// The way back is a mirror in the other direction.
		here.ok("DELETE", "/v1/bridges/inland", "")
		there.putBridge("harbour", active.mqttURL(), `"mirror": ["orders"]`)
		there.awaitBridge("harbour", "problem", "messages of its own")
		here.ok("DELETE", "/v1/queues/orders?force=true", "")
		awaitTwin(t, there, here, "orders")
	})
}

func TestWithoutAckPropagationAStandbyKeepsEverything(t *testing.T) {
	const count = 100
	twoSites(t, func(t *testing.T, active, standby *broker) {
		here, there, network := active.api(), standby.api(), layCable(t, standby.mqtt, 0)
		here.putQueue("audit", `{"subscriptions": ["a/#"]}`)
		there.putQueue("audit", `{"quota": "5GB"}`)
		here.publishNumbers("a", 0, 10, 1)
		network.mend()
		here.putBridge("inland", network.url, `"mirror": ["audit"], "ack_propagation": false`)
		there.awaitDepth("audit", 10)

		network.cut()
		here.publishNumbers("a", 10, count-2, 10<<10)
		here.ok("POST", "/v1/queues/audit/messages", fmt.Sprint(count-2))
		here.ok("POST", "/v1/topics/a/1", fmt.Sprint(count-1), "Sluice-Delay: 1ms")
		eventually(t, "the queue to drain", func() bool {
			here.consumeWhere("audit", count, every)
			return here.stats("audit").Depth == 0
		})
		here.awaitBridge("inland", "lag", fmt.Sprint(count-10))
		network.crashAfter(600<<10, active)
		network.crashAfter(100<<10, standby)
		network.mend()
		here.awaitDepth("audit_inland_journal", 0)
		expectList(t, "the standby", there.browseAll("audit", "payload"), counting(0, count))

		here.ok("PATCH", "/v1/bridges/inland", `{"ack_propagation": true}`)
		there.awaitDepth("audit", 0)
		here.ok("POST", "/v1/topics/a/1", "").expectJSON("queues", `["audit"]`)
	})
}

func TestADeepStandbyDropsWhatLeftFromFarBehindItsHead(t *testing.T) {
	const count = 5000 // more than two steps of a sweep
	t.Parallel()
	active, standby := startBroker(t, embeddedSpool), startBroker(t, embeddedSpool)
	here, there := active.api(), standby.api()
	here.putQueue("orders", `{"subscriptions": ["o/#"], "type": "priority"}`)
	here.putBridge("inland", standby.mqttURL(), `"mirror": ["orders"]`)
	here.publishNumbers("o", 0, count, 1)
	here.ok("POST", "/v1/topics/o/urgent", "", "Sluice-Priority: 9")
	here.awaitBridge("inland", "sent", fmt.Sprint(count+1))
	here.consumeWhere("orders", 2, every)
	there.awaitDepth("orders", count-1)
	there.ok("POST", "/v1/queues/orders/promote", "")
	there.ok("POST", "/v1/queues/orders/receive", `{"wait": "30s"}`).expectJSON("messages.0.payload", "1")
}

func TestAStandbyOutlivesTheLossOfItsActiveQueue(t *testing.T) {
	twoSites(t, func(t *testing.T, active, standby *broker) {
		here, there, network := active.api(), standby.api(), layCable(t, standby.mqtt, 0)
		here.putQueue("orders", `{"subscriptions": ["o/#"], "max_messages": 20}`)
		here.publishNumbers("o", 0, 20, 1)
		network.mend()
		here.putBridge("inland", network.url, `"mirror": ["orders"]`)
		awaitTwin(t, here, there, "orders")

		// A standby that is full of what was consumed makes room, and one that is purged fills again.
		network.cut()
		here.consumeWhere("orders", 20, every)
		here.publishNumbers("o", 20, 39, 1)
		network.mend()
		awaitTwin(t, here, there, "orders")
		there.ok("POST", "/v1/queues/orders/purge", "")
		awaitTwin(t, here, there, "orders")
		here.ok("POST", "/v1/topics/o/large", strings.Repeat("x", 300<<10))
		here.awaitBridge("inland", "refused", "1")

		here.do("DELETE", "/v1/queues/orders?force=true", "").expect(409)
		here.ok("DELETE", "/v1/bridges/inland", "")
		here.ok("DELETE", "/v1/queues/orders?force=true", "")
		here.putQueue("orders", "")
		here.putBridge("inland", network.url, `"mirror": ["orders"]`)
		here.awaitBridge("inland", "problem", "lost, deleted or restored")
		expectList(t, "the standby", there.browseAll("orders", "payload"), counting(20, 39))
	}, "--max-message-size", "1000")
}

func TestAStandbyKeepsWhatARestoredSiteLacks(t *testing.T) {
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		lost, restored, standby := startBroker(t, embeddedSpool), startBroker(t, kind), startBroker(t, embeddedSpool)
		here, there := lost.api(), standby.api()
		here.putQueue("orders", `{"subscriptions": ["o/#"]}`)
		here.putBridge("inland", standby.mqttURL(), `"mirror": ["orders"]`)
		here.publishNumbers("o", 0, 5, 1)
		file := cli{b: lost}.ok("backup", "-")
		here.publishNumbers("o", 5, 20, 1)
		awaitTwin(t, here, there, "orders")
		lost.kill()

		cli{b: restored}.fed(file).ok("restore", "-", "--resume")
		here = restored.api()
		here.publishNumbers("o", 20, 21, 1)
		here.awaitBridge("inland", "problem", "lost, deleted or restored")
		expectList(t, "the standby", there.browseAll("orders", "payload"), counting(0, 20))

		there.ok("POST", "/v1/queues/orders/purge", "")
		awaitTwin(t, here, there, "orders")
		restored.kill()
		restored.start()
		here.publishNumbers("o", 21, 22, 1)
		awaitTwin(t, here, there, "orders")
	})
}

func TestAStandbyGetsTheEventsThatNoQueueTakes(t *testing.T) {
	everyBroker(t, func(t *testing.T, active *broker) {
		standby := startBroker(t, embeddedSpool)
		here, there, network := active.api(), standby.api(), layCable(t, standby.mqtt, 0)
		here.ok("PUT", "/v1/webhooks/in", `{"verify": "token", "secret": "t0ken", "topic": "{query:to}"}`)
		here.putQueue("in_unrouted", "")
		// Its journal has room for what it skips, and that must not pass for a queue that took the event.
		here.putQueue("lossy", `{"subscriptions": ["lossy"], "incoming": false, "reject_on_discard": "never"}`)
		here.putBridge("inland", network.url, `"mirror": ["in_unrouted", "lossy"], "ack_propagation": false`)
		const count = 6 // so that each node gets both kinds
		for n := range count {
			here.ok("POST", "/hooks/in?to="+[]string{"nowhere", "lossy"}[n%2], fmt.Sprint(n), hookToken, fmt.Sprint("Idempotency-Key: ", n))
		}
		here.ok("GET", "/v1/webhooks/in", "").expectJSON("stats.unrouted", fmt.Sprint(count))
		expectPayloads(t, here.ackAll("in_unrouted"), counting(0, count)...)
		here.ok("GET", "/v1/queues/in_unrouted_inland_journal", "").expectJSON("stats.depth", fmt.Sprint(count))
		network.mend()
		here.awaitDepth("in_unrouted_inland_journal", 0)
		expectList(t, "the standby", there.browseAll("in_unrouted", "payload"), counting(0, count))
	})
}
