package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// ackAll takes and acks until the queue is empty, the last message of each answer first.
func (a api) ackAll(queue string) (all []held) {
	a.t.Helper()
	for a.stats(queue).Depth > 0 {
		messages := a.takeWhenReady(queue, "")
		all = append(all, messages...)
		slices.Reverse(messages)
		a.answer(queue, "ack", messages...)
	}
	return all
}

func TestReplayFromTheStartATimeOrAnID(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		replay := func(from string) response {
			return a.do("POST", "/v1/queues/q/replay", fmt.Sprintf(`{"from": %q}`, from))
		}
		a.putQueue("q", "")
		replay("start").refusedAs(409, "conflict")
		a.ok("PATCH", "/v1/queues/q", `{"retention": "1h"}`)
		a.fill("q", "t", "1")
		between := time.Now().Format(time.RFC3339Nano)
		a.fill("q", "t", "2", "3")
		first := a.ackAll("q")
		a.fill("q", "t", "4")

		replay("yesterday").refusedAs(400, "invalid")
		a.do("POST", "/v1/queues/q/replay", "").refusedAs(400, "invalid")
		replay(a.look("q")[0].ID).refusedAs(404, "not_found")
		replay("start").expect(200).expectJSON("messages", "3")
		if again := expectPayloads(t, a.ackAll("q"), "1", "2", "3", "4"); again[0].ID != first[0].ID {
			t.Errorf("a replayed message has the id %s, not %s", again[0].ID, first[0].ID)
		}
		replay(between).expect(200)
		expectPayloads(t, a.ackAll("q"), "2", "3", "4")

		output, err := sluice(t, "queue", "replay", "q", "--from", first[2].ID, "--server", b.url()).CombinedOutput()
		if err != nil || !strings.Contains(string(output), "Replaying 2 messages") {
			t.Fatalf("%v: %s", err, output)
		}
		consumer := dialRules(t, b, "consumer")
		consumer.subscribe("$queue/q")
		consumer.ack(consumer.expect("3"), 0)
		consumer.ack(consumer.expect("4"), 0)
		a.awaitDepth("q", 0)
		a.ok("GET", "/v1/queues/q", "").expectJSON("stats.history", "4", "stats.replayed", "8", "stats.replay.state", "done")
		if kept := scrape(a)["sluice_queue_history q"]; kept != 4 && b.trio == nil { // each node shows its own queues
			t.Errorf("the metric shows a history of %v", kept)
		}

		a.do("DELETE", "/v1/queues/q", "").refusedAs(409, "queue_not_empty")

		a.ok("PATCH", "/v1/queues/q", `{"retention": "1ms"}`)
		replay("start").expect(200).expectJSON("messages", "0")
		a.ok("GET", "/v1/alerts", "").expectJSON("alerts.#", "0") // leaving for its age is no loss
		a.ok("DELETE", "/v1/queues/q", "")
	})
}

func TestReplayKeepsOrderPerKeyThroughAKill(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		// The quota is small, so that the replay is copied in many parts.
		const count, keys = 3000, 7
		a := b.api()
		a.putQueue("q", `{"retention": "1h", "partitions": 4, "quota": "24KB", "max_unacked": 300}`)
		a.postMany("q", count, keys, "")
		a.ackAll("q")
		a.ok("POST", "/v1/queues/q/replay", `{"from": "start"}`).expectJSON("messages", strconv.Itoa(count))
		a.fill("q", "k"+strconv.Itoa(count%keys), strconv.Itoa(count))

		var got []held
		for len(got) < count/3 {
			messages := a.takeWhenReady("q", "")
			got = append(got, messages...)
			a.answer("q", "ack", messages...)
		}
		a.takeWhenReady("q", "")
		b.restart()
		got = append(got, a.ackAll("q")...)

		seen := map[string]int{}
		for _, m := range got {
			n, _ := strconv.Atoi(m.Payload)
			if n/keys != seen[m.Key] {
				t.Fatalf("%d came as message %d of its key", n, seen[m.Key])
			}
			seen[m.Key]++
		}
		if len(got) != count+1 {
			t.Errorf("got %d messages", len(got))
		}
	})
}

// displace makes a history, and requires that the queue then holds as many messages as it could without.
func displace(t *testing.T, a api, settings string, acked, fit int) {
	t.Helper()
	payload := strings.Repeat("x", 250_000)
	history := func() int64 { return a.ok("GET", "/v1/queues/q", "").get("stats.history").Int() }
	a.putQueue("q", `{"retention": "1h"`+settings+`}`)
	for range acked {
		a.post("q", "t", payload).expect(200)
		a.answer("q", "ack", a.take("q", "c")...)
	}
	before := history()
	for range fit { // A store's free space is measured only now and then.
		eventually(t, "room for a message", func() bool { return a.post("q", "t", payload).status == 200 })
	}
	eventually(t, "the history to give way", func() bool { return history() < before })
	eventually(t, "the alert", func() bool { return a.ok("GET", "/v1/alerts", "").get(`alerts.#(kind=="history").queue`).Str == "q" })
}

func TestHistoryGivesWayToNewMessages(t *testing.T) {
	t.Parallel()
	t.Run("quota", func(t *testing.T) { displace(t, startBroker(t, embeddedSpool).api(), `, "quota": "1.1MB"`, 6, 4) })
	t.Run("spool limit", func(t *testing.T) {
		displace(t, startBroker(t, embeddedSpool, "--spool-limit", "1.1MB").api(), "", 6, 4)
	})
	t.Run("spool limit on three nodes", func(t *testing.T) { displace(t, startBroker(t, threeNodes, "--spool-limit", "1.1MB").api(), "", 6, 4) })
	t.Run("maxmemory", func(t *testing.T) {
		b := newBroker(t, redisSpool)
		b.redis.Kill()
		b.redis.Restart("--maxmemory", "16mb")
		b.start()
		displace(t, b.api(), "", 14, 30)
	})
}
