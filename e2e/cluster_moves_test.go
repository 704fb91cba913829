package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/spool/spooltest"
)

func TestHTTPConsumersAndFleetingQueuesOutlastAMove(t *testing.T) {
	t.Parallel()
	nodes := startBroker(t, threeNodes).processes()
	a, b, owner := nodes[0].api(), nodes[1].api(), nodes[2]
	pulled, idle, fleeting := owner.nameOn("pulled"), owner.nameOn("idle"), owner.nameOn("fleeting")
	a.putQueue(pulled, "")
	a.putQueue(idle, "")
	a.putQueue(fleeting, `{"durable": false}`)
	b.fill(pulled, "t", "0", "1")
	b.fill(fleeting, "t", "fleeting")
	open := expectPayloads(t, a.take(pulled, "c"), "0", "1")
	polled := make(chan response, 1)
	go func() {
		r, _ := a.try("POST", "/v1/queues/"+idle+"/receive", `{"wait": "50s"}`) // The answer is checked below.
		polled <- r
	}()
	b.awaitStats(idle, func(s queueStats) bool { return s.Consumers == 1 })

	owner.stop()
	b.answer(pulled, "ack", open[0])
	expectPayloads(t, b.take(pulled, "standby"))
	b.fill(idle, "t", "late")
	await(t, "the long poll", polled).expectJSON("messages.#.payload", `["late"]`)
	owner.start()
	awaitSpread(t, nodes...)
	owner.api().answer(pulled, "ack", open[1])
	if stats := a.stats(pulled); stats.Depth != 0 || stats.Redelivered != 0 {
		t.Errorf("the queue has %+v", stats)
	}
	expectPayloads(t, owner.api().look(fleeting), "fleeting")
}

func TestAPushMovesWithItsShardAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	const keys, perKey = 4, 60
	nodes := startBroker(t, threeNodes).processes()
	owner, a, queue := nodes[2], nodes[0].api(), nodes[2].nameOn("out")
	var gate sync.RWMutex
	sink := startPushSink(t, func(pushed, http.Header) int {
		gate.RLock()
		defer gate.RUnlock()
		return http.StatusOK
	})
	a.putQueue(queue, fmt.Sprintf(`{"subscriptions": ["out/#"], "push": {"url": %q}}`, sink.url()))

	// A request of each key is open while the shard moves.
	gate.Lock()
	open := sync.OnceFunc(gate.Unlock)
	defer open()
	a.publishOut(keys, perKey)
	sink.await(keys)
	owner.signal(syscall.SIGTERM)
	eventually(t, "the shards to move", func() bool { return len(nodes[0].shards())+len(nodes[1].shards()) == 64 })
	open()
	if code := owner.wait(); code != 0 {
		t.Errorf("the node exited with code %d", code)
	}
	a.awaitDepth(queue, 0)
	got := map[string][]string{}
	for _, p := range sink.all() {
		got[p.key()] = append(got[p.key()], p.body)
	}
	for key := range keys {
		if bodies := got[fmt.Sprint("out/", key)]; !slices.Equal(bodies, counting(0, perKey)) {
			t.Errorf("key %d was pushed as %v", key, bodies)
		}
	}
	a.ok("GET", "/v1/queues/"+queue, "").expectJSON("stats.redelivered", "0", "stats.push.state", "active")
}

func TestAKilledNodesClientsLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	const count = 500
	nodes := startBroker(t, threeNodes).processes()
	a, b, victim := nodes[0], nodes[1], nodes[2]
	victim.stop()
	victim.args = append(victim.args, brisk...)
	victim.start()
	awaitSpread(t, nodes...)
	queues := []string{a.nameOn("q"), b.nameOn("q"), victim.nameOn("q")}
	for _, queue := range queues {
		a.api().putQueue(queue, `{"subscriptions": ["t"]}`)
	}
	fleeting, doomed, kept := victim.nameOn("fleeting"), a.nameOn("tmp_doomed"), victim.nameOn("tmp_kept")
	a.api().putQueue(fleeting, `{"durable": false}`)
	victim.dial5().Connect("doomed").Subscribe("$queue/"+doomed, 1)
	survivor := b.dial5().Connect("survivor").Subscribe("$queue/"+kept, 1)

	// The first delivery comes after some queue has stored the messages, and before their packet ids are stored.
	lookout := a.dial5().Connect("lookout").Subscribe("$queue/"+queues[0], 1)
	p := victim.rawClient("p", mqtttest.Persistent)
	var sent []*mqtttest.Packet
	for _, payload := range counting(0, count) {
		sent = append(sent, p.Message("t", payload, 2))
	}
	p.Send(sent...)
	first := lookout.Receive("0")
	victim.kill()

	p = b.rawClient("p", mqtttest.Persistent)
	for _, pk := range sent {
		mqtttest.Dup(pk)
	}
	p.Send(sent...)
	for range sent {
		expectCode(t, "a resend", p.Expect(packets.Pubrec).ReasonCode, 0)
	}
	lookout.Ack(first)
	lookout.Consume(counting(1, count)...)
	for _, queue := range queues[1:] {
		expectPayloads(t, a.api().take(queue, "c"), counting(0, count)...)
	}
	b.api().ok("GET", "/v1/queues/"+queues[0], "").expectJSON("stats.enqueued", strconv.Itoa(count))

	a.api().awaitJSON("/v1/queues/"+doomed, "code", "not_found")
	a.api().fill(kept, "t", "still here")
	survivor.Consume("still here")
	b.api().fill(fleeting, "t", "the broker never stopped")
}

// stream counts up on a topic until its stop, or until its connection ends.
type stream struct {
	topic    string
	acked    atomic.Int64
	stopping atomic.Bool
	ended    chan error
}

func startStream(t *testing.T, b *broker, topic string) *stream {
	t.Helper()
	l, err := paho5Kit.connect(b, party{id: topic}, nil)
	spooltest.Must(t, err)
	s := &stream{topic: topic, ended: make(chan error, 1)}
	go func() {
		defer l.leave()
		for !s.stopping.Load() {
			if err := l.send(topic, strconv.FormatInt(s.acked.Load(), 10)); err != nil {
				s.ended <- err
				return
			}
			s.acked.Add(1)
		}
		s.ended <- nil
	}()
	return s
}

func awaitMoreOf(t *testing.T, streams ...*stream) {
	t.Helper()
	for _, s := range streams {
		goal := s.acked.Load() + 5
		eventually(t, "more acks on "+s.topic, func() bool { return s.acked.Load() >= goal || len(s.ended) > 0 })
	}
}

func TestARollingRestartRefusesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	nodes := startBroker(t, threeNodes).processes()
	var queues []string
	for _, n := range nodes {
		queue := n.nameOn("q")
		n.api().putQueue(queue, `{"subscriptions": ["all/#", "`+queue+`/#"]}`)
		queues = append(queues, queue)
	}
	for round, restarted := range nodes {
		publishing, consuming, suffix := nodes[(round+1)%3], nodes[(round+2)%3], "/"+strconv.Itoa(round)
		// One publisher is on the node that stops, and the others outlast it.
		stranded, streams := startStream(t, restarted, "all/stranded"+suffix), []*stream{startStream(t, publishing, "all"+suffix)}
		var seen journal
		var consumers []link
		for _, queue := range queues {
			l, err := paho5Kit.connect(consuming, party{id: queue}, &seen)
			spooltest.Must(t, err)
			spooltest.Must(t, l.subscribe("$queue/"+queue))
			consumers, streams = append(consumers, l), append(streams, startStream(t, publishing, queue+suffix))
		}
		awaitMoreOf(t, append(streams, stranded)...)
		restarted.stop()
		if err := await(t, "the stranded publisher", stranded.ended); errors.As(err, new(publishRefusal)) {
			t.Errorf("the node that stopped answered: %v", err)
		}
		awaitMoreOf(t, streams...)
		restarted.start()
		awaitSpread(t, nodes...)
		awaitMoreOf(t, streams...)
		for _, s := range streams {
			s.stopping.Store(true)
			spooltest.Must(t, await(t, "the publisher of "+s.topic, s.ended))
		}
		for i, queue := range queues {
			publishing.api().awaitDepth(queue, 0)
			consumers[i].leave()
			for _, s := range []*stream{stranded, streams[0], streams[1+i]} {
				var got []string
				for _, a := range seen.all() {
					if a.consumer == queue && a.topic == s.topic {
						got = append(got, a.payload)
					}
				}
				// The stranded publisher may not have read its last ack.
				acked := int(s.acked.Load())
				if !slices.Equal(got, counting(0, acked)) && (s != stranded || !slices.Equal(got, counting(0, acked+1))) {
					t.Errorf("%d were acknowledged on %s, and %s delivered %v", acked, s.topic, queue, got)
				}
			}
		}
	}
}

func TestFullShardsMoveAFewAtATime(t *testing.T) {
	t.Parallel()
	const queues = 5000
	var config strings.Builder
	config.WriteString("queues:\n")
	for i := range queues {
		fmt.Fprintf(&config, "  - {name: q%d, subscriptions: [t]}\n", i)
	}
	leaver := startUnwatched(t, redisSpool, "--config", writeFile(t, "sluice.yaml", config.String()))
	leaver.api().ok("POST", "/v1/topics/t", "before")
	heir := &broker{t: t, redis: leaver.redis, unwatched: true, args: leaver.args}
	t.Cleanup(heir.end)
	heir.start()
	awaitSpread(t, leaver, heir)

	leaver.signal(syscall.SIGTERM)
	heir.api().ok("POST", "/v1/topics/t", "meanwhile")
	leaver.wait()
	_, stopping, _ := strings.Cut(leaver.log(), "Sluice is stopping")
	if steps := strings.Count(stopping, "has shed shards"); steps != 2 {
		t.Errorf("half of %d queues left in %d steps", queues, steps)
	}
	if whole := heir.api().queuesOfDepth(2); whole != queues {
		t.Errorf("%d queues have both messages", whole)
	}
}
