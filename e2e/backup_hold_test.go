package e2e

import (
	"strings"
	"testing"
)

func TestARestoredBrokerReachesNothingUntilItIsResumed(t *testing.T) {
	everyBroker(t, func(t *testing.T, restored *broker) {
		live, cloud := startBroker(t, embeddedSpool), startBroker(t, embeddedSpool)
		sink := &pushSink{t: t, address: freeAddress(t)}
		here, there, network := live.api(), cloud.api(), layCable(t, cloud.mqtt, 0)
		there.putQueue("orders", `{"subscriptions": ["down/#"]}`)
		there.putQueue("readings", `{"subscriptions": ["out/#"]}`)
		here.putQueue("inbox", `{"subscriptions": ["down/#"]}`)
		here.putQueue("kept", "")
		here.fill("kept", "t", "mirrored")
		here.putPushQueue(sink.url(), "", `"redelivery_delay": "1ms",`)
		here.putBridge("cloud", network.url, `"out": ["out/#"], "in": ["$share/orders/down/#"]`)
		here.putBridge("inland", network.url, `"mirror": ["kept"]`)
		here.publishOut(1, 1)
		file := cli{b: live}.ok("backup", "-")
		live.stop()
		sink.start()
		network.mend()
		there.ok("POST", "/v1/topics/down/1", "order")

		c, a := cli{b: restored}, restored.api()
		c.expect(c.fed(file).ok("restore", "-"), "Holding 1 push target and 2 bridges", "sluice resume")
		for _, node := range restored.processes() {
			awaitReadiness(t, node, 200)
		}
		expectHeld := func() {
			t.Helper()
			a.awaitAlerts("bridge:cloud bridge", "bridge:inland bridge", "out push")
			a.awaitPush("be held", func(s pushStats) bool { return s.State == "held" })
			a.awaitBridge("cloud", "state", "held")
			a.awaitBridge("inland", "problem", "sluice resume")
			there.ok("GET", "/v1/status", "").expectJSON("published", "1")
			there.ok("GET", "/v1/clients", "").expectJSON("clients.#", "0")
			if pushed := len(sink.all()); pushed > 0 {
				t.Fatalf("a held push made %d requests", pushed)
			}
		}
		expectHeld()
		a.ok("PATCH", "/v1/bridges/cloud", `{"keepalive": "1m"}`)
		restored.stop()
		restored.start()
		expectHeld()

		c.expect(c.ok("resume"), "Resumed 1 push target and 2 bridges")
		sink.await(1)
		a.awaitDepth("inbox", 1)
		there.awaitDepth("readings", 1)
		there.awaitDepth("kept", 1)
		a.awaitAlerts()
		restored.stop()
		restored.start()
		c.expect(c.ok("resume"), "Nothing was held")
		a.awaitBridge("cloud", "state", "connected")
	})
}

func TestOnlyARestoreThatSucceedsDecidesWhatIsHeld(t *testing.T) {
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		empty, sink := cli{b: startBroker(t, embeddedSpool)}.ok("backup", "-"), startPushSink(t, nil)
		b := startBroker(t, kind, "--config", writeFile(t, "sluice.yaml", `queues: [{name: out, subscriptions: ["out/#"], push: {url: "`+sink.url()+`"}}]`))
		c, a := cli{b: b}, b.api()
		c.expect(c.fed(empty).ok("restore", "-"), "Holding")
		c.fed(empty[:len(empty)-1]).fails(2, "cut short", "restore", "-", "--resume")
		b.stop()
		b.start()
		a.awaitAlerts("out push")
		c.fed(empty).ok("restore", "-", "--resume")
		a.publishOut(1, 1)
		sink.await(1)

		// With nothing to hold, a push that is added later starts.
		b = startBroker(t, kind)
		if said := (cli{b: b}).fed(empty).ok("restore", "-"); strings.Contains(said, "resume") {
			t.Errorf("a restore with no push or bridge says %s", said)
		}
		b.api().putPushQueue(sink.url(), "", "")
		b.api().publishOut(1, 1)
		sink.await(2)
	})
}
