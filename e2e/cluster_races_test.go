package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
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
	evictor := owner.join("evictor")
	cutOff, proxy := owner.joinByProxy("cut-off")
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
	near := startNodes(t, 1)[0]
	owner, proxy := near.joinByProxy("owner")
	awaitSpread(t, near, owner)
	id := owner.nameOn("subscriber")
	c, p := near.dial5().Connect(id, mqtttest.Persistent).Subscribe("t", 2), near.dial5().Connect("publisher")
	p.Publish("t", "once", 2)
	once := c.Receive("once")

	// The client's answer reaches the owner, whose commit of it never reaches Redis.
	committing := cutAt(proxy, "qos2")
	c.Send(mqtttest.New(packets.Pubrec, once.PacketID))
	eventually(t, "the commit", committing)
	c.Send(mqtttest.New(packets.Disconnect, 0))
	near.awaitLog("a node has left")
	owner.kill()

	c = near.dial5().Connect(id, mqtttest.Persistent)
	c.Send(mqtttest.New(packets.Pubcomp, c.Expect(packets.Pubrel).PacketID))
	p.Publish("t", "next", 2)
	c.Consume("next")
}
