package e2e

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
)

func TestOverflowAndDiscardModes(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("ring", `{"max_messages": 2, "overflow": "ring"}`)
		a.fill("ring", "t", "1", "2", "3")
		expectPayloads(t, a.look("ring"), "2", "3")

		for mode, want := range map[string]struct{ full, off int }{"always": {429, 503}, "when-enabled": {429, 200}, "never": {200, 200}} {
			a.putQueue(mode, `{"subscriptions": ["`+mode+`"], "max_messages": 1, "reject_on_discard": "`+mode+`"}`)
			a.putQueue(mode+"-other", `{"subscriptions": ["`+mode+`"]}`)
			accepted := 1
			a.ok("POST", "/v1/topics/"+mode, "fits")
			for _, status := range []int{want.full, want.off} {
				a.do("POST", "/v1/topics/"+mode, "more").expect(status)
				a.ok("PATCH", "/v1/queues/"+mode, `{"incoming": false}`)
				if status == 200 {
					accepted++
				}
			}
			if s, other := a.stats(mode), a.stats(mode+"-other"); s.Depth != 1 || s.Discarded != accepted-1 || s.Refused != 3-accepted || other.Depth != accepted {
				t.Errorf("%s: %+v, and its neighbour %+v", mode, s, other)
			}
		}
		a.awaitAlert("never", "discarding", true)

		a.putQueue("picky", `{"low_priority_limit": 2, "alerts": {"low_priority": {"raise": "100%"}}}`)
		a.fill("picky", "t", "1", "2")
		a.post("picky", "t", "low").refusedAs(429, "quota_exceeded")
		a.post("picky", "t", "high", "Sluice-Priority: 5").expect(200)
		a.awaitAlert("picky", "low_priority", true)
	})
}

func TestBlockHoldsPublishersUntilThereIsRoom(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a, device := b.api(), dialRules(t, b, "device")
		a.putQueue("q", `{"max_messages": 10, "overflow": "block"}`)
		a.postMany("q", 10, 1, "")
		device.start("$queue/q", "held")
		device.write(&packets.Pingreq{})
		next[*packets.Pingresp](device)
		device.subscribe("nothing") // Unlike a ping, this is answered after the publish has gone to its queue.

		open := a.take("q", "c")
		a.answer("q", "ack", open[0])
		if s := a.stats("q"); s.Enqueued != 10 {
			t.Fatalf("a queue that is 90%% full took a held message: %+v", s)
		}
		a.answer("q", "ack", open[1])
		device.awaitAck(0)
		expectPayloads(t, a.take("q", "c"), "held")
	})
}

// fillSpool publishes until the spool refuses, and requires that it then drains and takes more.
func fillSpool(t *testing.T, b *broker) {
	t.Helper()
	a, payload := b.api(), strings.Repeat("x", 256<<10)
	a.putQueue("q", `{"quota": "100GB"}`)
	stored := 0
	for r := a.post("q", "t", payload); ; r = a.post("q", "t", payload) {
		if r.status != 200 {
			r.refusedAs(429, "spool_full")
			break
		}
		stored++
	}
	for left := stored; left > 0; {
		messages := a.messagesOf("POST", "/v1/queues/q/receive", `{"max": 16}`)
		a.answer("q", "ack", messages...)
		left -= len(messages)
	}
	eventually(t, "room in the spool", func() bool { return a.post("q", "t", payload).status == 200 })
	if stored == 0 {
		t.Error("the spool took nothing")
	}
}

func TestSpoolLimitRefusesAndDrains(t *testing.T) { everyBroker(t, fillSpool, "--spool-limit", "2MB") }

func TestFullRedisRefusesAndDrains(t *testing.T) {
	t.Parallel()
	b := newBroker(t, redisSpool)
	b.redis.Kill()
	b.redis.Restart("--maxmemory", "16mb")
	b.start()
	fillSpool(t, b)
}

func TestAlertsAreListedLoggedAndPublished(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a, admin := b.api(), dialRules(t, b, "admin")
		admin.subscribe("$SYS/sluice/alerts/q")
		a.putQueue("q", `{"max_messages": 5, "alerts": {"depth": {"raise": 3, "clear": 1}, "bytes": {"raise": "1KB"},
			"age": {"raise": "50ms"}, "message_size": {"raise": 900}}}`)
		a.fill("q", "t", "1", "2", "3", strings.Repeat("x", 1000))
		kinds := []string{"quota", "depth", "bytes", "age", "message_size"}
		for _, kind := range kinds {
			a.awaitAlert("q", kind, true)
			b.awaitLog("kind=" + kind)
		}
		if news := string(next[*packets.Publish](admin).Payload); !strings.Contains(news, `"state":"raised"`) {
			t.Errorf("published: %s", news)
		}
		a.fill("q", "t", "small")
		a.ok("POST", "/v1/queues/q/purge", "")
		for _, kind := range kinds {
			a.awaitAlert("q", kind, false)
		}
	})
}
