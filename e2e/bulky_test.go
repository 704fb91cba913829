package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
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
		a.putQueue(names[i], `{"subscriptions": ["t"], "max_messages": 2}`)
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

// stallBulkyPublish returns once what publish sends has stored so many copies, and Redis has fallen silent until resume.
func stallBulkyPublish(t *testing.T, copies int, publish func(*broker)) (b *broker, queues []string, resume func()) {
	proxy := redistest.StartProxy(t) // first, so that it outlasts the broker
	b = newBroker(t, redisSpool)
	proxy.Target(b.redis.Addr())
	direct := b.args
	b.args = append(b.args, "--redis", "redis://"+proxy.Addr())
	b.start()
	b.args, queues = direct, b.api().putBulkyQueues()
	var passed atomic.Int64
	stalled := func() bool { return passed.Load() > int64(copies*bulkySize) }
	resume = proxy.Hold(func([]byte) bool { return stalled() })
	proxy.Tamper(func(request []byte) bool {
		passed.Add(int64(len(request)))
		return false
	})
	publish(b)
	eventually(t, "the commit", stalled)
	return b, queues, resume
}

// crashInBulkyPublish kills a broker during the last commit of what publish sends, and starts it again.
func crashInBulkyPublish(t *testing.T, publish func(*broker)) (b *broker, queues []string) {
	b, queues, _ = stallBulkyPublish(t, bulkyQueues-1, publish)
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
		b.expectLastEverywhere("later", queues)
	})
}

// expectLastEverywhere requires that a payload is retained, and is the second in each queue.
func (b *broker) expectLastEverywhere(payload string, queues []string) {
	b.t.Helper()
	for _, queue := range queues {
		if got := b.api().ok("GET", "/v1/queues/"+queue+"/messages", "").get("messages.1.payload").Str; got != payload {
			b.t.Errorf("queue %s ends with %.20q", queue, got)
		}
	}
	b.dial5().Connect("judge").Subscribe("t", 0).Receive(payload)
}

func TestAQueueCountsABulkyPublishOnceWhileItIsStored(t *testing.T) {
	t.Parallel()
	var bulky <-chan response
	b, queues, resume := stallBulkyPublish(t, 1, func(b *broker) { bulky = b.api().postLater("/v1/topics/t", bulkyPayload) })
	small := b.api().postLater("/v1/topics/t", "fits")
	eventually(t, "a verdict on the small one", func() bool { return len(small) > 0 || b.api().queuesOfDepth(2) > 0 })
	resume()
	await(t, "the bulky answer", bulky).expect(200)
	await(t, "the small answer", small).expect(200)
	b.api().expectEnqueued(2, queues...)
}

func TestBulkyPublishesAtOnceKeepToTheSpoolLimit(t *testing.T) {
	bothSpools(t, func(t *testing.T, b *broker) {
		queues := b.api().putBulkyQueues()
		first, second := b.api().postLater("/v1/topics/t", bulkyPayload), b.api().postLater("/v1/topics/t", bulkyPayload)
		statuses := []int{await(t, "an answer", first).status, await(t, "an answer", second).status}
		if slices.Sort(statuses); !slices.Equal(statuses, []int{200, 429}) {
			t.Errorf("with room for one, the answers were %v", statuses)
		}
		b.api().expectEnqueued(1, queues...)
		b.api().ok("POST", "/v1/topics/t", bulkyPayload[:bulkySize/2])
	}, "--spool-limit", "25MiB")
}

func TestARivalThatWaitedForRoomTakesItsTurnAfterABulkyRetainedPublish(t *testing.T) {
	t.Parallel()
	var bulky <-chan response
	var rival *mqtttest.Client
	b, queues, resume := stallBulkyPublish(t, 1, func(b *broker) {
		b.api().putQueue("full", `{"max_messages": 1, "overflow": "block"}`)
		rival = b.dial5().Connect("rival")
		rival.Send(rival.Message("$queue/full", "fits", 1), rival.Message("$queue/full", "waits", 1), rival.Message("t", "later", 1, mqtttest.Retain))
		rival.Expect(packets.Puback)
		rival.Ping() // so that all three have been read
		bulky = b.api().postLater("/v1/topics/t", bulkyPayload, "Sluice-Retain: true")
	})
	purged := b.api().postLater("/v1/queues/full/purge", "")
	b.api().awaitStats("full", func(s queueStats) bool { return s.Discarded == 1 })
	resume()
	await(t, "the purge", purged).expect(200)
	await(t, "the answer", bulky).expect(200)
	rival.Expect(packets.Puback)
	rival.Expect(packets.Puback)
	b.expectLastEverywhere("later", queues)
}

func TestABatchWithABulkyEventKeepsItsOtherEventsOnce(t *testing.T) {
	t.Parallel()
	a := startBroker(t, embeddedSpool).api()
	queues := a.putBulkyQueues()
	a.ok("PUT", "/v1/webhooks/in", `{"verify": "token", "secret": "t0ken", "topic": "t"}`)
	const event = `{"specversion": "1.0", "source": "s", "type": "t", "id": %q, "data": %q}`
	batch := fmt.Sprintf("["+event+","+event+","+event+"]", "small", "", "small", "", "bulky", bulkyPayload)
	for _, queue := range queues {
		a.ok("PATCH", "/v1/queues/"+queue, `{"max_messages": null}`)
	}
	a.ok("POST", "/hooks/in", batch, hookToken, "Content-Type: application/cloudevents-batch+json")
	a.expectEnqueued(2, queues...)
}
