package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/spool/redis/redistest"
)

// A node reads the roster eight times in its timeout. So in these tests a brisk
// node learns of a loss seconds before a drowsy one would by itself.
var drowsy = []string{"--node-timeout", "1m"}

func TestSessionExpiresWhileItsLastNodeWaitsForALostOne(t *testing.T) {
	t.Parallel()
	last := startBroker(t, redisSpool, drowsy...)
	owner, lost := last.join("owner"), last.join("lost")
	awaitSpread(t, last, owner, lost)
	id := owner.nameOn("brief")
	c := last.dial5().Connect(id, mqtttest.Expiry(1))
	lost.kill()
	c.Send(mqtttest.New(packets.Disconnect, 0))
	owner.awaitLog("a node has left")
	last.awaitLog("a node has left")
	owner.dial5().Connect(id, mqtttest.Persistent).Ping()
}

func TestEvictedNodeUsesNoRightThatWasRemovedSince(t *testing.T) {
	t.Parallel()
	owner := startBroker(t, redisSpool, slices.Concat(drowsy, []string{"--config", writeFile(t, "sluice.yaml", opsAlone)})...)
	proxy := redistest.StartProxy(t)
	proxy.Target(owner.redis.Addr())
	evictor, cutOff := owner.join("evictor"), owner.join("cut-off", "--redis", "redis://"+proxy.Addr())
	eventually(t, "the shards to spread", func() bool { return len(owner.as("ops", "pw").ownShards()) == 22 })
	admin, queue := evictor.as("ops", "pw"), owner.as("ops", "pw").nameHere("q%d")
	admin.putQueue(queue, `{"subscriptions": ["t"]}`)
	admin.ok("PUT", "/v1/users/meter", `{"password": "secret", "publish": ["t"]}`)
	meter := cutOff.dial5().Connect("meter", mqtttest.Login("meter", "secret"))
	meter.Publish("t", "before", 1)

	defer proxy.Hold(func([]byte) bool { return true })()
	admin.ok("DELETE", "/v1/users/meter", "")
	meter.Send(meter.Message("t", "after", 1))
	meter.Rest()
	cutOff.kill()
	if stats := admin.stats(queue); stats.Enqueued != 1 {
		t.Errorf("the queue has %+v", stats)
	}
}

func TestSharedSubscriptionKeepsItsBacklogWhenItIsReplaced(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 2, unhurried...)
	filter := nodes[0].nameOn("$share/g/t")
	topic := strings.TrimPrefix(filter, "$share/g/")
	member := nodes[1].dial5().Connect("member", func(pk *mqtttest.Packet) { pk.Properties.ReceiveMaximum = 1 }).Subscribe(filter, 1)
	p := nodes[0].dial5().Connect("publisher")
	p.Publish(topic, "open", 1)
	p.Publish(topic, "waiting", 1)
	open := member.Receive("open")
	member.Subscribe(filter, 1, func(pk *mqtttest.Packet) {
		pk.Properties.SubscriptionIdentifier, pk.Filters[0].Identifier = []int{7}, 7
	})
	p.Publish(topic, "later", 1)
	member.Ack(open)
	member.Consume("waiting", "later")
}

func TestNodeThatJoinsAgainAppliesItsFileOnlyToAnEmptySpool(t *testing.T) {
	t.Parallel()
	older := startBroker(t, redisSpool, slices.Concat(brisk, []string{"--config", writeFile(t, "older.yaml", opsAlone+"  - {name: former, password: secret}\n")})...)
	older.join("newer", "--config", writeFile(t, "newer.yaml", opsAlone)).stop()
	rejoin := func(lose ...any) {
		before := len(older.log())
		older.redis.Must(lose...)
		eventually(t, "the node to join again", func() bool { return strings.Contains(older.log()[before:], "the spool is back") })
	}
	rejoin("EVAL", "return redis.call('DEL', redis.call('KEYS', '*:#roster')[1])", 0)
	older.as("ops", "pw").do("GET", "/v1/users/former", "").expect(404)
	rejoin("FLUSHALL")
	older.as("ops", "pw").ok("GET", "/v1/users/former", "")
}

func TestNodeWithNoFileKeepsDeclaredUsersThoughItStartsFirst(t *testing.T) {
	t.Parallel()
	declarer := startBroker(t, redisSpool, "--config", writeFile(t, "sluice.yaml", opsAlone))
	declarer.stop()
	declarer.join("bare").as("ops", "pw").ok("GET", "/v1/users/ops", "")
}

func TestLeapOfTheClockOfRedisEvictsNobody(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 2, "--node-timeout", "8s")
	// Each run makes it look as if the clock had leapt a minute since every beat, and returns the least count of beats.
	const leap = `
local roster, least = redis.call('KEYS', '*:#roster')[1], math.huge
local entries = redis.call('HGETALL', roster)
for i = 2, #entries, 2 do
  local at, card = string.match(entries[i], '^(%d+) (.*)')
  redis.call('HSET', roster, entries[i - 1], string.format('%.0f %s', at - 60000, card))
  least = math.min(least, cjson.decode(card).beats)
end
return least`
	eventually(t, "several beats", func() bool {
		if log := nodes[0].log() + nodes[1].log(); strings.Contains(log, "taken off the roster") {
			t.Fatal("a node was evicted")
		}
		beats, _ := nodes[0].redis.Do("EVAL", leap, 0).Int()
		return beats > 7
	})
}

func TestARetainedPublishThatWaitsForRoomHoldsUpNobodyElse(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		b.api().putQueue("full", `{"subscriptions": ["state/stuck"], "max_messages": 1, "overflow": "block"}`)
		p := b.dial5().Connect("p")
		p.Publish("state/stuck", "fits", 1)
		p.Send(p.Message("state/free", "first", 1, mqtttest.Retain), p.Message("state/stuck", "waits", 1, mqtttest.Retain))
		p.Expect(packets.Puback)

		c := b.dial5().Connect("c").Subscribe("state/#", 1)
		c.Consume("first")
		b.api().ok("POST", "/v1/topics/state/free", "second", "Sluice-Retain: true")
		c.Consume("second")
		b.api().ok("POST", "/v1/queues/full/purge", "")
		c.Consume("waits")
	})
}

func TestBytesCountWhileTheirShardMoves(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 2, "--spool-limit", "10KB")
	here, there, large := nodes[0].nameOn("here"), nodes[1].nameOn("there"), strings.Repeat("x", 6000)
	a := nodes[0].api()
	a.putQueue(here, "")
	a.putQueue(there, "")
	a.fill(there, "t", large)
	nodes[1].signal(syscall.SIGTERM)
	eventually(t, "the shards to move", func() bool {
		a.post(here, "t", large).expect(429)
		return len(a.ownShards()) == 64
	})
	a.post(here, "t", large).expect(429)
	nodes[1].wait()
}

func TestRivalsKeepOneOrderThoughTheRetainedTopicsNodeDies(t *testing.T) {
	t.Parallel()
	nodes, proxy := startNodes(t, 2), redistest.StartProxy(t)
	proxy.Target(nodes[0].redis.Addr())
	owner := nodes[0].join("owner", "--redis", "redis://"+proxy.Addr())
	awaitSpread(t, nodes[0], nodes[1], owner)
	topic := owner.nameOn("state")
	subscriber := nodes[0].dial5().Connect(owner.nameOn("subscriber"), mqtttest.Persistent).Subscribe(topic, 1)
	first, second := nodes[0].dial5().Connect("first"), nodes[1].dial5().Connect("second")

	// The owner stores the first value, and never learns that it has.
	var sendings atomic.Int32
	proxy.Tamper(func(request []byte) bool {
		return bytes.Contains(request, []byte("first value")) && sendings.Add(1) == 1
	})
	defer proxy.Hold(func([]byte) bool { return sendings.Load() > 1 })()
	first.Send(first.Message(topic, "first value", 1, mqtttest.Retain))
	eventually(t, "the commit to be sent again", func() bool { return sendings.Load() > 1 })
	second.Send(second.Message(topic, "second value", 1, mqtttest.Retain))
	owner.kill()
	first.Expect(packets.Puback)
	second.Expect(packets.Puback)

	subscriber.Consume("first value", "second value")
	nodes[1].dial5().Connect("judge").Subscribe(topic, 1).Consume("second value")
}

func TestBytesCountWhileANewNodeTakesThem(t *testing.T) {
	t.Parallel()
	// What leaves is more than the distance from a limit within which every publish asks the other nodes.
	const limit, queues, size = "200MiB", 64, 3 << 20
	first := newBroker(t, redisSpool, "--spool-limit", limit, "--durability", "relaxed")
	first.redis.Must("CONFIG", "SET", "appendonly", "no") // So much would hold up the syncs of other tests.
	first.unwatched = true
	first.start()
	a, large := first.api(), strings.Repeat("x", size)
	for i := range queues {
		a.putQueue(fmt.Sprint("q", i), `{"subscriptions": ["t"]}`)
	}
	a.ok("POST", "/v1/topics/t", large)
	second := &broker{t: t, redis: first.redis, unwatched: true, args: first.args}
	t.Cleanup(second.end)
	launched := second.launch()
	eventually(t, "the shards to move", func() bool {
		a.do("POST", "/v1/topics/t", large[:200<<10]).expect(429)
		return readyLine.MatchString(second.log()[launched:]) && len(second.shards()) == 32
	})
}

func TestQoS2ComesOnceThoughItsClientLeavesDuringAFailover(t *testing.T) {
	t.Parallel()
	near, proxy := startNodes(t, 1)[0], redistest.StartProxy(t)
	proxy.Target(near.redis.Addr())
	owner := near.join("owner", "--redis", "redis://"+proxy.Addr())
	awaitSpread(t, near, owner)
	id := owner.nameOn("subscriber")
	c, p := near.dial5().Connect(id, mqtttest.Persistent).Subscribe("t", 2), near.dial5().Connect("publisher")
	p.Publish("t", "once", 2)
	once := c.Receive("once")

	// The client's answer reaches the owner, whose commit of it never reaches Redis.
	var committing atomic.Bool
	proxy.Tamper(func(request []byte) bool {
		committing.CompareAndSwap(false, bytes.Contains(request, []byte("qos2")))
		return false
	})
	proxy.Hold(func([]byte) bool { return committing.Load() })
	c.Send(mqtttest.New(packets.Pubrec, once.PacketID))
	eventually(t, "the commit", committing.Load)
	c.Send(mqtttest.New(packets.Disconnect, 0))
	near.awaitLog("a node has left")
	owner.kill()

	c = near.dial5().Connect(id, mqtttest.Persistent)
	c.Send(mqtttest.New(packets.Pubcomp, c.Expect(packets.Pubrel).PacketID))
	p.Publish("t", "next", 2)
	c.Consume("next")
}
