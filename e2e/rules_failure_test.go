package e2e

import (
	"fmt"
	"testing"
)

func TestAFailureHoldsBackOnlyItsKey(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("q", `{"redelivery_delay": "1h", "redelivery_max_delay": "1h"}`)
		a.fill("q", "a", "a1")
		a.answer("q", "fail", expectPayloads(t, a.take("q", "c"), "a1")...)
		a.postMany("q", 1, 1, "")
		a.fill("q", "a", "a2")
		a.answer("q", "ack", expectPayloads(t, a.take("q", "c"), "0")...)
		b.restart()

		a.fill("q", "b", "b1")
		expectPayloads(t, a.take("q", "c"), "b1")
		a.ok("DELETE", "/v1/queues/q/messages/"+a.look("q")[0].ID, "")
		expectPayloads(t, a.take("q", "c"), "a2")
	})
}

func TestExhaustedMessagesDieAndAreRedriven(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("q", `{"max_redeliveries": 2, "redelivery_delay": "10ms"}`)
		a.fill("q", "t", "stubborn")
		for attempt := 1; attempt <= 3; attempt++ {
			m := expectPayloads(t, a.takeWhenReady("q", "c"), "stubborn")[0]
			if m.DeliveryCount != attempt {
				t.Fatalf("delivery_count is %d, want %d", m.DeliveryCount, attempt)
			}
			a.answer("q", "fail", m)
			if attempt == 1 {
				b.restart()
			}
		}
		a.awaitDead("q_dmq", 1)
		a.fill("q", "t", "bad", "worse")
		a.answer("q", "reject", expectPayloads(t, a.take("q", "c"), "bad", "worse")...)
		dead := expectPayloads(t, a.awaitDead("q_dmq", 3), "stubborn", "bad", "worse")
		if d := dead[0].Dead; d.Reason != "exhausted" || d.From != "q" || d.Failures != 3 || d.LastError != "no good" || dead[1].Dead.Reason != "rejected" {
			t.Errorf("the dead: %+v", dead)
		}

		for i, pick := range []string{`{"selector": "\"sluice-dead-reason\" = 'exhausted'"}`, fmt.Sprintf(`{"ids": [%q]}`, dead[1].ID), `{}`} {
			a.ok("POST", "/v1/queues/q_dmq/redrive", pick)
			m := expectPayloads(t, a.take("q", "c"), dead[i].Payload)[0]
			if m.DeliveryCount != 1 || m.ID != dead[i].ID || m.Dead.Reason != "" {
				t.Errorf("redriven by %s: %+v", pick, m)
			}
		}
		a.awaitDepth("q_dmq", 0)
	})
}

func TestMQTTConsumersFailRejectAndSelect(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a, device, worker := b.api(), dialRules(t, b, "device"), dialRules(t, b, "worker")
		a.putQueue("q", `{"subscriptions": ["t"], "access": "round-robin", "type": "priority", "redelivery_delay": "10ms",
			"dead_queue": "graves", "respect_dmq_eligible": true}`)
		device.send("t", "not for this worker", "kind", "y")
		device.send("t", "delayed", "kind", "x", "delay", "1h")
		device.send("t", "ineligible", "kind", "x")
		device.send("t", "eligible", "kind", "x", "priority", "9", "dmq-eligible", "true", "sluice-dead-from", "forged")
		worker.subscribe("$share/q/t", "selector", "kind = 'x'")
		worker.ack(worker.expect("eligible", "sluice-delivery-count", "1", "sluice-dead-from", ""), 0x80)
		worker.ack(worker.expect("ineligible"), 0x99)
		again := worker.expect("eligible", "sluice-delivery-count", "2")
		if !again.Duplicate {
			t.Error("a redelivery has no DUP")
		}
		worker.ack(again, 0x99)

		a.awaitDead("graves", 1)
		a.awaitStats("q", func(s queueStats) bool { return s.Dead == 1 && s.Discarded == 1 && s.Pending == 1 && s.Delayed == 1 })
		worker.subscribe("$queue/graves")
		worker.expect("eligible", "sluice-dead-reason", "rejected", "sluice-dead-from", "q")
	})
}

func TestPoisonSparesItsNeighbours(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("q", `{"max_redeliveries": 1, "redelivery_delay": "10ms"}`)
		a.fill("q", "t", "poison", "neighbour")
		for round := range 4 {
			victim := dialRules(t, b, fmt.Sprint("victim", round))
			victim.subscribe("$queue/q")
			victim.expect("poison")
			if open := a.stats("q").Dispatched; round < 2 && open != 2 || round >= 2 && open != 1 {
				t.Fatalf("round %d: %d messages are open", round, open)
			}
			victim.conn.Close()
			a.awaitStats("q", func(s queueStats) bool { return s.Consumers == 0 })
		}
		expectPayloads(t, a.awaitDead("q_dmq", 1), "poison")
		expectPayloads(t, a.takeWhenReady("q", "c"), "neighbour")
	})
}

func TestNoRedeliveryEvenAfterACrash(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a, worker := b.api(), dialRules(t, b, "worker")
		a.putQueue("q", `{"max_redeliveries": 0}`)
		worker.subscribe("$queue/q")
		a.fill("q", "t", "once")
		worker.expect("once")
		b.restart()
		expectPayloads(t, a.take("q", "c"))
		expectPayloads(t, a.awaitDead("q_dmq", 1), "once")
	})
}

func TestAFullDeadQueueStopsNothingElse(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("graves", `{"max_messages": 1}`)
		a.putQueue("q", `{"dead_queue": "graves"}`)
		a.do("PATCH", "/v1/queues/graves", `{"dead_queue": "q"}`).refusedAs(400, "invalid")
		a.fill("q", "t", "1", "2")
		a.answer("q", "reject", a.take("q", "c")...)
		a.awaitAlert("q", "dead_queue", true)
		a.fill("q", "t", "3")
		expectPayloads(t, a.take("q", "c"), "3")
		a.do("DELETE", "/v1/queues/q", "").refusedAs(409, "queue_not_empty")
		a.do("DELETE", "/v1/queues/q?force=true", "").refusedAs(429, "quota_exceeded")
		b.restart()

		a.ok("PATCH", "/v1/queues/graves", `{"max_messages": null}`)
		a.awaitDepth("q", 1)
		a.awaitAlert("q", "dead_queue", false)
		a.ok("DELETE", "/v1/queues/q?force=true", "")
		if last := expectPayloads(t, a.look("graves"), "1", "2", "3")[2]; last.Dead.Reason != "queue-deleted" {
			t.Errorf("what the deleted queue held: %+v", last)
		}
	})
}
