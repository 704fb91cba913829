package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/spool/redis/redistest"
)

const (
	// Messages on stormTopics are for queues on several nodes, and those on soloTopics for one queue.
	stormTopics, tightTopics, soloTopics = "storm/", "storm/tight/", "solo/"
	// stormArchive is not consumed, and so shows at the end just what was stored. No other queue is in its shard.
	stormArchive, stormSession, tightQueue = "archived", "session", "tight"
	stormRetained                          = stormTopics + "retained"
)

var stormQueues = map[string]struct{ topics, settings string }{
	stormArchive:  {stormTopics, `"access": "exclusive"`},
	"exclusive":   {stormTopics, `"access": "exclusive"`},
	"shared":      {stormTopics, `"access": "round-robin"`},
	"partitioned": {stormTopics, `"partitions": 8`},
	"pulled":      {stormTopics, `"partitions": 4`},
	tightQueue:    {tightTopics, `"max_messages": 6`},
	"solo":        {soloTopics, `"access": "exclusive"`},
}

var stormPublishers = []stormPublisher{
	{topic: stormTopics + "v3-qos1", qos: 1},
	{topic: stormTopics + "v3-qos2", qos: 2},
	{topic: stormTopics + "v5-qos1", qos: 1, v5: true},
	{topic: stormTopics + "v5-id", qos: 1, v5: true, withID: true},
	{topic: stormTopics + "v5-qos2", qos: 2, v5: true},
	{topic: stormRetained, qos: 1, v5: true, withID: true, retain: true},
	{topic: stormTopics + "http", overHTTP: true},
	{topic: stormTopics + "http-id", overHTTP: true, withID: true},
	{topic: soloTopics + "v3-qos2", qos: 2},
	{topic: soloTopics + "v5-qos1", qos: 1, v5: true},
	{topic: soloTopics + "http-id", overHTTP: true, withID: true},
	{topic: tightTopics + "v3", qos: 1},
	{topic: tightTopics + "v5", qos: 1, v5: true},
	{topic: tightTopics + "http", overHTTP: true},
}

const stormWork = 10 * time.Millisecond

var stormConsumers = []stormConsumer{
	{queue: "exclusive", work: stormWork, restless: true},
	{queue: "exclusive", work: stormWork, v5: true},
	{queue: "partitioned", work: stormWork},
	{queue: "partitioned", work: stormWork, v5: true},
	{queue: "partitioned", work: stormWork, v5: true, restless: true},
	{queue: "shared", work: stormWork, v5: true},
	{queue: "shared", work: stormWork, overHTTP: true},
	{queue: "pulled", work: stormWork, overHTTP: true},
	{queue: "pulled", work: stormWork, overHTTP: true},
	{queue: "solo", work: stormWork, v5: true},
	{queue: tightQueue, work: 5 * stormWork, v5: true},
	{queue: stormSession, work: stormWork, restless: true},
}

// storm is three nodes on one Redis, under load from clients that keep a ledger.
type storm struct {
	t      *testing.T
	random *rand.Rand
	redis  *redistest.Deployment
	nodes  []*stormNode
	ledger *ledger

	stopPublishing context.CancelFunc
	publishing     sync.WaitGroup
}

type stormNode struct {
	*broker
	name string
	// link is what younger nodes connect to.
	link *redistest.Proxy
}

// startStorm returns once messages flow. pace is the publishers' pause between bursts.
func startStorm(t *testing.T, redis *redistest.Deployment, seed uint64, pace time.Duration) *storm {
	s := &storm{t: t, random: rand.New(rand.NewPCG(seed, 0)), redis: redis, ledger: newLedger()}
	for i := range 3 {
		n := &stormNode{broker: &broker{t: t}, name: fmt.Sprint("node", i), link: redistest.StartProxy(t)}
		listen := freeAddress(t)
		n.link.Target(listen)
		n.args = []string{"--redis", redis.URL() + "?client_name=" + n.name, "--node-name", n.name, "--node-listen", listen, "--node-advertise", n.link.Addr()}
		t.Cleanup(func() {
			if n.cmd != nil {
				n.kill() // A fault may be under way.
			}
			rewriteFile(t, filepath.Join(t.ArtifactDir(), n.name+".log"), n.log())
			n.end()
		})
		n.revive()
		s.nodes = append(s.nodes, n)
	}
	s.ledger.addQueue(stormSession, stormTopics, true)
	for name, q := range stormQueues {
		s.ledger.addQueue(name, q.topics, name != "shared")
		s.mustCall("PUT", "/v1/queues/"+name, fmt.Sprintf(`{"subscriptions": ["%s#"], %s, "max_unacked": 200, `+
			`"rebalance_delay": "50ms", "redelivery_delay": "10ms", "redelivery_max_delay": "100ms"}`, q.topics, q.settings), new(struct{}))
	}
	s.startClients(seed, pace)
	s.awaitCalm()
	return s
}

func (s *storm) startClients(seed uint64, pace time.Duration) {
	clients := uint64(0)
	client := func(role string) *stormClient {
		clients++
		c := &stormClient{name: fmt.Sprint(role, clients), test: s.t.Context(), ledger: s.ledger, random: rand.New(rand.NewPCG(seed, clients)), pace: pace}
		for _, n := range s.nodes {
			c.mqtt, c.http = append(c.mqtt, n.mqtt), append(c.http, n.http)
		}
		return c
	}
	for _, consumer := range stormConsumers {
		subscribed := make(chan struct{})
		go consumer.run(s.t.Context(), client(consumer.queue), sync.OnceFunc(func() { close(subscribed) }))
		await(s.t, "a consumer to subscribe", subscribed)
	}
	var publishing context.Context
	publishing, s.stopPublishing = context.WithCancel(s.t.Context())
	for _, publisher := range stormPublishers {
		c := client("publisher")
		s.publishing.Go(func() { publisher.run(publishing, c) })
	}
}

// revive starts a node, and again if Redis or another node was in no state for it.
func (n *stormNode) revive() {
	n.t.Helper()
	eventually(n.t, n.name+" to start", func() bool {
		_, ready := n.awaitStart(n.launch())
		if !ready {
			n.wait()
		}
		return ready
	})
}

// call reports whether a node answered.
func (n *stormNode) call(method, path, body string, answer any) bool {
	r, err := n.api().try(method, path, body)
	return err == nil && r.status/100 == 2 && json.Unmarshal([]byte(r.body), answer) == nil
}

func (s *storm) mustCall(method, path, body string, answer any) {
	s.t.Helper()
	eventually(s.t, method+" "+path, func() bool { return s.nodes[0].call(method, path, body, answer) })
}

func (s *storm) stats(queue string) queueStats {
	s.t.Helper()
	var answer struct{ Stats queueStats }
	s.mustCall("GET", "/v1/queues/"+queue, "", &answer)
	return answer.Stats
}

// members returns the nodes as one sees them, oldest first, or none if it does not say.
func (n *stormNode) members() []node {
	var answer struct{ Nodes []node }
	n.call("GET", "/v1/nodes", "", &answer)
	return answer.Nodes
}

// until waits for obstacle to name nothing, and otherwise ends the test with what it named.
func (s *storm) until(obstacle func() string) {
	s.t.Helper()
	const tellEvery = 5 * time.Second
	for told, deadline := time.Now(), time.Now().Add(patience); ; time.Sleep(stormBackoff) {
		what := obstacle()
		if what == "" {
			return
		}
		if time.Since(told) > tellEvery {
			told = time.Now()
			s.t.Logf("  %s %s", timeOfDay(told), what)
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("stuck at %s: %s\n%s", timeOfDay(time.Now()), what, strings.Join(s.ledger.found(), "\n"))
		}
	}
}

func (s *storm) awaitShares(nodes ...*stormNode) {
	s.t.Helper()
	s.until(func() string {
		for _, n := range nodes {
			members := n.members()
			if len(members) != len(nodes) || slices.ContainsFunc(members, func(m node) bool { return m.State != "serving" || len(m.Shards) < 64/len(nodes) }) {
				return fmt.Sprintf("%s sees the nodes %+v", n.name, members)
			}
		}
		return ""
	})
}

// awaitFlow waits until every publisher gets through, and all that came before has been consumed.
func (s *storm) awaitFlow() {
	s.t.Helper()
	since := time.Now()
	s.until(func() string {
		for _, p := range stormPublishers {
			if p.resends() && !s.ledger.ackedSince(p.topic, since) {
				return "nothing is acknowledged on " + p.topic
			}
		}
		for _, c := range stormConsumers {
			if owed := s.ledger.owed(c.queue, since); owed != "" {
				var answer struct{ Stats queueStats }
				s.nodes[0].call("GET", "/v1/queues/"+c.queue, "", &answer)
				return fmt.Sprintf("%s: %+v", owed, answer.Stats)
			}
		}
		return ""
	})
}

func (s *storm) awaitCalm() {
	s.t.Helper()
	s.awaitShares(s.nodes...)
	s.awaitFlow()
}

func (s *storm) endPublishing() {
	s.t.Helper()
	s.stopPublishing()
	ended := make(chan struct{})
	go func() {
		s.publishing.Wait()
		close(ended)
	}()
	await(s.t, "the last publishes to be answered", ended)
}

// checkConsumed waits for the backlog to drain, and judges what the consumers saw.
func (s *storm) checkConsumed() {
	s.t.Helper()
	ended := time.Now()
	s.until(func() string { return s.ledger.owed(stormSession, ended) })
	s.ledger.judge(stormSession, func(topic string) bool { return strings.HasSuffix(topic, "qos2") })
	for queue := range stormQueues {
		if queue == stormArchive {
			continue
		}
		var stats queueStats
		s.until(func() string {
			if stats = s.stats(queue); stats.Depth > 0 {
				return fmt.Sprintf("%s does not drain: %+v", queue, stats)
			}
			return ""
		})
		distinct, _, mostCopies := s.ledger.judge(queue, func(string) bool { return false })
		want := queueStats{Enqueued: stats.Enqueued, Dequeued: stats.Enqueued, Redelivered: stats.Redelivered, Consumers: stats.Consumers}
		if _, refused, unanswered := s.ledger.totals(); queue == tightQueue {
			// A crash may lose the count of its last refusals.
			want.Refused = min(max(stats.Refused, 1), refused+unanswered)
		}
		if stats != want || stats.Enqueued < distinct || stats.Enqueued > mostCopies {
			s.ledger.find("counters: %s has %+v, after %d to %d messages", queue, stats, distinct, mostCopies)
		}
	}
	s.ledger.judgeOverlaps()
}

// checkRetained has each node give a new subscriber the newest value that was acknowledged.
func (s *storm) checkRetained() {
	s.t.Helper()
	newest := s.ledger.newestAcked(stormRetained)
	for _, n := range s.nodes {
		c := n.dial5().Connect("judge").Subscribe(stormRetained, 0)
		if got, _ := strconv.Atoi(string(c.Expect(packets.Publish).Payload)); got < newest {
			s.ledger.find("retained: %s has %d, and %d was acknowledged", n.name, got, newest)
		}
		c.Disconnect()
	}
}

// checkStored kills every node, so that only Redis speaks, and judges what the archive holds.
func (s *storm) checkStored() {
	s.t.Helper()
	for _, n := range s.nodes {
		if n.cmd != nil {
			n.kill()
		}
	}
	s.nodes[0].revive()
	for after, more := "", true; more; more = after != "" {
		var page struct {
			Messages []struct{ Topic, Payload string }
			Next     string
		}
		s.mustCall(http.MethodGet, "/v1/queues/"+stormArchive+"/messages?limit=1000&after="+url.QueryEscape(after), "", &page)
		for _, m := range page.Messages {
			s.ledger.delivered(stormArchive, nil, m.Topic, m.Payload)
		}
		after = page.Next
	}
	_, held, _ := s.ledger.judge(stormArchive, func(string) bool { return true })
	if stats := s.stats(stormArchive); stats != (queueStats{Depth: held, Pending: held, Enqueued: held, Bytes: stats.Bytes}) {
		s.ledger.find("counters: %s has %+v, and holds %d messages", stormArchive, stats, held)
	}
}

func (s *storm) report() {
	s.t.Helper()
	const most = 30
	findings := s.ledger.found()
	for _, finding := range findings[:min(most, len(findings))] {
		s.t.Error(finding)
	}
	acked, refused, unanswered := s.ledger.totals()
	s.t.Logf("%d findings; %d messages acknowledged, %d refused, %d unanswered", len(findings), acked, refused, unanswered)
}
