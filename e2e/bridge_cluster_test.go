package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/shard"
)

func TestABridgeRunsOnOneNodeAndMovesWithItsShard(t *testing.T) {
	t.Parallel()
	const count = 400
	near, far := startNodes(t, 2), startNodes(t, 2, unhurried...)
	doomed, here, there, network := near[0], near[1].api(), far[0].api(), layCable(t, far[0].mqtt, 0)
	name := "b"
	for shards := doomed.shards(); !slices.Contains(shards, int(shard.Of(name+"_bridge"))); {
		name += "b"
	}
	// One queue is on another node than its bridge, and one standby on another than its connection.
	mirrored := []string{doomed.nameOn("first"), near[1].nameOn("second"), far[1].nameOn("third")}
	for _, queue := range mirrored {
		here.putQueue(queue, `{"subscriptions": ["m/#"]}`)
	}
	there.putQueue("all", `{"subscriptions": ["up/#"]}`)
	network.mend()
	here.putBridge(name, network.url, `"out": ["up/#"]`)
	here.putBridge("inland", far[0].mqttURL(), `"mirror": ["`+strings.Join(mirrored, `", "`)+`"]`)
	here.publishNumbers("m", 0, 100, 1)
	here.awaitBridge("inland", "sent", "300")
	here.awaitBridge(name, "state", "connected")
	for i, node := range near {
		if shows := strings.Contains(node.api().ok("GET", "/metrics", "").body, "sluice_bridge_sent_total"); shows != (i == 0) {
			t.Errorf("node %d shows the bridges' metrics: %v", i, shows)
		}
	}

	network.set(true, count*50)
	here.publishNumbers("up", 0, count, 100)
	there.awaitStats("all", func(s queueStats) bool { return s.Depth > 0 })
	doomed.kill()
	network.cut()
	network.mend()
	awaitSpread(t, near[1])
	here.publishNumbers("up", count, 2*count, 100)
	doomed.start()
	here.publishNumbers("m", 100, 200, 1)
	here.consumeWhere(mirrored[2], 150, every)
	awaitSpread(t, near...)
	here.awaitDepth(name+"_bridge", 0)
	expectList(t, "the messages", there.browseAll("all", "payload"), counting(0, 2*count))
	for _, queue := range mirrored {
		awaitTwin(t, here, there, queue)
	}
	eventually(t, "each bridge to have one connection", func() bool {
		return there.ok("GET", "/v1/clients", "").get("clients.#(connected==true)#|#").Int() == 2
	})
}
