package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/spool/redis/redistest"
)

// Copies of bulkyPayload for so many queues take three commits.
const bulkyQueues, bulkySize = 15, 1 << 20

var bulkyPayload = strings.Repeat("x", bulkySize)

func (a api) putBulkyQueues() (names []string) {
	a.t.Helper()
	for i := range bulkyQueues {
		names = append(names, fmt.Sprint("q", i))
		a.putQueue(names[i], `{"subscriptions": ["t"]}`)
	}
	return names
}

func (a api) queuesOfDepth(depth int) int64 {
	a.t.Helper()
	return a.ok("GET", "/v1/queues", "").get(fmt.Sprintf("queues.#(stats.depth==%d)#|#", depth)).Int()
}

// watch returns a consumer of all of some queues, since any may be the first to get a message.
func (b *broker) watch(queues []string) *mqtttest.Client {
	b.t.Helper()
	c := b.dial5().Connect("lookout", func(pk *mqtttest.Packet) { pk.Properties.ReceiveMaximum = 1 })
	for _, queue := range queues {
		c.Subscribe("$queue/"+queue, 1)
	}
	return c
}

// crashInBulkyPublish kills a broker during the last commit of what publish sends, and starts it again.
func crashInBulkyPublish(t *testing.T, publish func(*broker)) (b *broker, queues []string) {
	b, proxy := newBroker(t, redisSpool), redistest.StartProxy(t)
	proxy.Target(b.redis.Addr())
	direct := b.args
	b.args = append(b.args, "--redis", "redis://"+proxy.Addr())
	b.start()
	queues, passed := b.api().putBulkyQueues(), 0
	cut := cutWhen(proxy, func(request []byte) bool {
		passed += len(request)
		return passed > (bulkyQueues-1)*bulkySize
	})
	publish(b)
	eventually(t, "the last commit", cut)
	b.args = direct
	b.restart()
	return b, queues
}

func TestABulkyPublishTakesSeveralCommits(t *testing.T) {
	t.Parallel()
	b, queues := crashInBulkyPublish(t, func(b *broker) { b.api().postLater("/v1/topics/t", bulkyPayload, "Idempotency-Key: 1") })
	if held := b.api().queuesOfDepth(1); held == 0 || held == bulkyQueues {
		t.Errorf("without its last commit, %d queues have the message", held)
	}
	b.api().ok("POST", "/v1/topics/t", bulkyPayload, "Idempotency-Key: 1").expectJSON("duplicate", "false", "queues.#", fmt.Sprint(bulkyQueues))
	b.api().expectEnqueued(1, queues...)
}

func TestAnotherMessageIsNotTakenForAHalfStoredOneWithItsPacketID(t *testing.T) {
	t.Parallel()
	b, _ := crashInBulkyPublish(t, func(b *broker) {
		p := b.dial5().Connect("p", mqtttest.Persistent)
		p.Send(p.Message("t", bulkyPayload, 2))
	})
	halfStored := b.api().queuesOfDepth(1)
	b.dial5().Connect("p", mqtttest.Persistent).Publish("t", "another", 2, mqtttest.Dup)
	if both := b.api().queuesOfDepth(2); both != halfStored || both == 0 {
		t.Errorf("%d queues had the first message, and %d have both", halfStored, both)
	}
}

func TestABulkyPublishIsRefusedWholeAndKeptOnceThroughAKill(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		queues := b.api().putBulkyQueues()
		b.api().putQueue("small", `{"subscriptions": ["t"], "quota": "1KB"}`)
		b.api().do("POST", "/v1/topics/t", bulkyPayload).expect(429)
		b.api().ok("DELETE", "/v1/queues/small", "")

		lookout := b.watch(queues)
		p := b.dial5().Connect("p", mqtttest.Persistent)
		once := p.Message("t", bulkyPayload, 2, mqtttest.Retain)
		p.Send(once)
		lookout.Expect(packets.Publish)
		b.restart()

		p = b.dial5().Connect("p", mqtttest.Persistent)
		mqtttest.Dup(once)
		p.Send(once)
		p.Expect(packets.Pubrec)
		b.api().expectEnqueued(1, queues...)
		b.dial5().Connect("judge").Subscribe("t", 0).Receive(bulkyPayload)
	})
}

func TestARivalOfABulkyRetainedPublishComesBeforeOrAfterItEverywhere(t *testing.T) {
	bothSpools(t, func(t *testing.T, b *broker) {
		queues := b.api().putBulkyQueues()
		lookout, rival := b.watch(queues), b.dial5().Connect("rival")
		answered := b.api().postLater("/v1/topics/t", bulkyPayload, "Sluice-Retain: true")
		lookout.Expect(packets.Publish)
		rival.Publish("t", "later", 1, mqtttest.Retain)
		await(t, "the answer", answered).expect(200)
		for _, queue := range queues {
			b.api().ok("GET", "/v1/queues/"+queue+"/messages", "").expectJSON("messages.1.payload", "later")
		}
		b.dial5().Connect("judge").Subscribe("t", 0).Receive("later")
	})
}
