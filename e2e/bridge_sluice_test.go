package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// twoSites runs a test with a broker of each kind at either end.
func twoSites(t *testing.T, test func(t *testing.T, near, far *broker), farArgs ...string) {
	t.Helper()
	everyKind(t, func(t *testing.T, kind spoolKind) { test(t, startBroker(t, kind), startBroker(t, kind, farArgs...)) })
}

func (b *broker) mqttURL() string { return "mqtt://" + b.mqtt }

func TestABridgeBetweenSluicesStoresEachMessageOnceAndInOrder(t *testing.T) {
	const count = 1200
	twoSites(t, func(t *testing.T, edge, cloud *broker) {
		here, there, network := edge.api(), cloud.api(), layCable(t, cloud.mqtt, 0)
		there.putQueue("all", `{"subscriptions": ["pier/#"], "max_messages": 1000}`)
		here.putBridge("cloud", network.url, `"out": ["up/#"], "remote_prefix": "pier", "keepalive": "1s"`)
		here.publishNumbers("up", 0, count, 100)
		network.crashAfter(count*40, edge)
		network.crashAfter(count*40, cloud)
		network.mend()

		there.awaitDepth("all", 1000)
		here.awaitBridge("cloud", "problem", "may be full")
		there.ok("PATCH", "/v1/queues/all", `{"max_messages": 0}`)
		here.awaitDepth("cloud_bridge", 0)
		expectList(t, "the messages", there.browseAll("all", "payload"), counting(0, count))
		here.awaitAlerts()

		here.ok("POST", "/v1/queues/cloud_bridge/messages?topic=odd", "all of it", "Sluice-Partition-Key: crane-7", "Sluice-Priority: 8",
			"Sluice-TTL: 1h", "Content-Type: text/csv", "Sluice-Property-Unit: kg")
		there.awaitDepth("all", count+1)
		there.ok("GET", "/v1/queues/all/messages?selector=unit%3D'kg'", "").expectJSON("messages.0.topic", "pier/odd",
			"messages.0.key", "crane-7", "messages.0.priority", "8", "messages.0.content_type", "text/csv", "messages.#(expires_at).payload", "all of it")
	})
}

func TestWhatASluiceRefusesIsDeadAndCanBeRedriven(t *testing.T) {
	twoSites(t, func(t *testing.T, edge, cloud *broker) {
		hash := fmt.Sprintf(`"password_hash": %q`, cheapHash(t, "secret"))
		cloud.api().ok("POST", "/v1/users", `{"users": [{"name": "root", "admin": true, `+hash+`},
			{"name": "pier", "publish": ["up/#", "!up/closed"], "publish_rate": 40, `+hash+`}]}`)
		here, there, network := edge.api(), cloud.as("root", "secret"), layCable(t, cloud.mqtt, 0)
		there.putQueue("all", `{"subscriptions": ["up/#", "!up/tiny"]}`)
		there.putQueue("tiny", `{"subscriptions": ["up/tiny"], "quota": 100}`)
		here.putBridge("cloud", network.url, `"out": ["up/#"], "in": ["down"], "username": "pier", "password": "secret", "keepalive": "1s"`)
		here.publishNumbers("up", 0, 5, 1)
		here.ok("POST", "/v1/topics/up/closed", "later")
		here.ok("POST", "/v1/topics/up/large", strings.Repeat("x", 2000))
		here.ok("POST", "/v1/topics/up/tiny", strings.Repeat("x", 200))
		here.publishNumbers("up", 5, 80, 1)
		network.mend()
		here.awaitDepth("cloud_bridge", 0)
		expectList(t, "the dead messages", here.browseAll("cloud_bridge_dmq", "topic"), []string{"up/closed", "up/large", "up/tiny"})
		expectList(t, "the messages", there.browseAll("all", "payload"), counting(0, 80))
		here.awaitBridge("cloud", "problem", `refused the subscription "down"`)

		there.ok("PATCH", "/v1/users/pier", `{"publish": ["up/#"], "subscribe": ["down"]}`)
		here.ok("POST", "/v1/queues/cloud_bridge_dmq/redrive", `{"ids": ["`+here.browseAll("cloud_bridge_dmq", "id")[0]+`"]}`)
		there.awaitDepth("all", 81)
		here.awaitBridge("cloud", "state", "connected")
	}, "--max-message-size", "1000")
}

func TestABridgeTakesFromAQueueOnlyWhatItHasStored(t *testing.T) {
	const count = 600
	twoSites(t, func(t *testing.T, cloud, edge *broker) {
		here, there, network := edge.api(), cloud.api(), layCable(t, cloud.mqtt, 0)
		there.putQueue("orders", `{"subscriptions": ["down/#"], "redelivery_delay": "1h", "redelivery_max_delay": "1h"}`)
		there.ok("POST", "/v1/topics/down/huge", strings.Repeat("x", 600<<10))
		there.ok("POST", "/v1/topics/down/large", strings.Repeat("x", 2000))
		there.publishNumbers("down", 0, count, 100)
		here.putQueue("all", `{"subscriptions": ["cloud/down/#"], "max_messages": 10}`)
		here.putBridge("cloud", network.url, `"in": ["$share/orders/down/#"], "local_prefix": "cloud"`)
		network.mend()
		here.awaitBridge("cloud", "dropped", "2")
		here.awaitDepth("all", 10)
		there.awaitDepth("orders", count-10)
		expectList(t, "the dead messages", there.browseAll("orders_dmq", "topic"), []string{"down/huge", "down/large"})

		network.cut()
		here.ok("PATCH", "/v1/queues/all", `{"max_messages": 0}`)
		network.crashAfter(count*100, edge)
		network.mend()
		there.awaitDepth("orders", 0)
		expectNoGap(t, here.browseAll("all", "payload"), count)
	}, "--max-message-size", "1000")
}

func TestMessagesNeverGoRoundBetweenSluices(t *testing.T) {
	const out, in, old = `"out": ["#"],`, `"in": ["#"],`, `"protocol": "3.1.1",`
	everyKind(t, func(t *testing.T, kind spoolKind) {
		one, two := startBroker(t, kind), startBroker(t, kind)
		sites := []*broker{one, two}
		for i, bridges := range [][2]string{{out + in}, {out, out}, {in, in}, {out + old, out + old}, {in + old, in + old}, {out + in + old}} {
			name := fmt.Sprint("case", i)
			for j, site := range sites {
				site.api().putQueue(name, `{"subscriptions": ["`+name+`/#"]}`)
				if bridges[j] != "" {
					site.api().putBridge(name, sites[1-j].mqttURL(), fmt.Sprintf(`%s "local_prefix": %q, "remote_prefix": %[2]q`, bridges[j], name))
				}
			}
			// Retained, in case a subscription is yet to be made. An echo would arrive before the next message does.
			for n := range 4 {
				sites[n%2].api().ok("POST", fmt.Sprintf("/v1/topics/%s/%d", name, n), fmt.Sprint(n), "Sluice-Retain: true")
				sites[1-n%2].api().awaitStats(name, func(s queueStats) bool { return s.Depth > n })
			}
			for _, site := range sites {
				expectList(t, fmt.Sprint(bridges), site.api().browseAll(name, "payload"), counting(0, 4))
			}
		}

		// A reply that copies a request's properties is a new message.
		worker := two.dial5().Connect("worker").Subscribe("case0/ask", 1)
		one.api().ok("POST", "/v1/topics/case0/ask", "ping")
		request := worker.Ack(worker.Receive("ping"))
		worker.Publish("case0/answer", "pong", 1, func(pk *mqtttest.Packet) { pk.Properties.User = request.Properties.User })
		one.api().awaitDepth("case0", 6)
	})
}

func TestANewPasswordAtTheOtherSluiceKillsNoMessage(t *testing.T) {
	t.Parallel()
	const count = 1000
	edge, cloud := startBroker(t, embeddedSpool), startBroker(t, embeddedSpool)
	user := func(password string) string {
		return fmt.Sprintf(`"admin": true, "password_hash": %q`, cheapHash(t, password))
	}
	cloud.api().ok("POST", "/v1/users", `{"users": [{"name": "root", `+user("secret")+`}, {"name": "pier", `+user("old")+`}]}`)
	here, there, network := edge.api(), cloud.as("root", "secret"), layCable(t, cloud.mqtt, 0)
	there.putQueue("all", `{"subscriptions": ["up/#"], "max_messages": 300}`)
	here.putBridge("cloud", network.url, `"out": ["up/#"], "username": "pier", "password": "old"`)
	here.publishNumbers("up", 0, count, 1)
	network.mend()
	there.awaitDepth("all", 300)
	there.ok("PUT", "/v1/users/pier", "{"+user("new")+"}")
	here.awaitBridge("cloud", "problem", "wrong user name or password")
	there.ok("PATCH", "/v1/queues/all", `{"max_messages": 0}`)
	here.ok("PATCH", "/v1/bridges/cloud", `{"password": "new"}`)
	here.awaitDepth("cloud_bridge", 0)
	expectNoGap(t, there.browseAll("all", "payload"), count)
}

func TestMessagesGoOnceAroundARingOfSluices(t *testing.T) {
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		all := []*broker{startBroker(t, kind), startBroker(t, kind), startBroker(t, kind), startBroker(t, kind)}
		// A letter is the link from one site to the next: o is an out of the first, i an in of
		// the second, and b an out of each. That gives a message two ways to every other site.
		for _, ring := range []string{"ooo", "iii", "oioi", "bbb"} {
			sites, copies := all[:len(ring)], map[bool]int{false: 1, true: 2}[ring[0] == 'b']
			var bridges []func() int64
			link := func(name string, at, to *broker, way string) {
				at.api().putBridge(name, to.mqttURL(), fmt.Sprintf(`%q: ["%s/#"]`, way, ring))
				bridges = append(bridges, func() int64 { return at.api().ok("GET", "/v1/bridges/"+name, "").get("stats.looped").Int() })
			}
			for _, site := range sites {
				site.api().putQueue(ring, `{"subscriptions": ["`+ring+`/#"]}`)
			}
			for i, letter := range ring {
				from, to := sites[i], sites[(i+1)%len(ring)]
				if letter == 'i' {
					link(ring+"-in", to, from, "in")
				} else {
					link(ring+"-on", from, to, "out")
				}
				if letter == 'b' {
					link(ring+"-back", to, from, "out")
				}
			}
			for i, site := range sites { // Retained, in case a subscription is yet to be made.
				site.api().ok("POST", fmt.Sprintf("/v1/topics/%s/%d", ring, i), fmt.Sprint(i), "Sluice-Retain: true")
			}

			// Once every way has ended at a bridge that held its message back, nothing more can come.
			// Both ways round, that is one step back at the second site, and both steps at the third.
			ends := int64(len(ring) * map[int]int{1: 1, 2: 6}[copies])
			eventually(t, "the messages to come round "+ring, func() bool {
				var looped int64
				for _, count := range bridges {
					looped += count()
				}
				return looped >= ends
			})
			for i, site := range sites {
				want := []string{fmt.Sprint(i)}
				for range copies {
					want = append(want, slices.Delete(counting(0, len(ring)), i, i+1)...)
				}
				got := site.api().browseAll(ring, "payload")
				expectList(t, ring, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
			}
		}
	})
}
