package bench

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// pattern says how a workload's messages reach its consumers.
type pattern uint8

const (
	// queued: the consumers share a queue or, on another broker, divide the
	// publishers among persistent sessions.
	queued pattern = iota
	// backlog: as queued, but all is published before anything is consumed.
	backlog
	// fanOut: every consumer has a plain subscription to everything.
	fanOut
	// idle: every consumer waits on a topic of its own, for one message at the end.
	idle
	// absent: as idle, but each has a persistent session, and leaves once it has subscribed.
	absent
	// spread: every consumer has a queue of its own, which subscribes to everything.
	spread
)

// workload is a shape of traffic. Each publisher has a topic of its own.
type workload struct {
	name, suite, about string
	pattern            pattern

	publishers, window, consumers, size int
	qos                                 byte
	mqtt5                               bool
	// session has a persistent session stand in for the queue on Sluice too.
	session bool
	// retained, unless 0, is how many topics the publishers keep a message on.
	retained int
	pause    time.Duration
	// depth is how many messages the queue holds when the consumers start.
	depth int

	// settings are the queue's, as members of a JSON object.
	settings string
	// properties appends the MQTT 5 properties of one publisher's message.
	properties func(b []byte, publisher, seq uint64) []byte
	// keys is how many keys a publisher takes in turn; order holds within each.
	// It is 0 where the queue reorders on purpose.
	keys uint64
	// versions is how many messages in a row replace each other, so that only the last must arrive.
	versions uint64
}

// stores reports whether the broker must keep the messages for the consumers.
func (w *workload) stores() bool { return w.pattern == queued || w.pattern == backlog }

// addressesEach reports whether the one publisher sends to each consumer's own topic.
func (w *workload) addressesEach() bool { return w.pattern == idle || w.pattern == absent }

// needsSluice reports whether persistent sessions cannot stand in for the workload's queues.
func (w *workload) needsSluice() bool {
	return w.suite == featureSuite || w.pattern == spread || w.keys > 1
}

const (
	shapeSuite   = "shapes"
	coreSuite    = "core"
	fanOutSuite  = "fanout"
	featureSuite = "features"
	// baseline is the feature workload that the others are compared with.
	baseline = "plain"
)

func workloads() []workload {
	const priorities = 10
	shape := func(suite, name, about string, change func(*workload)) workload {
		w := workload{suite: suite, name: name, about: about, publishers: 4, window: 64, consumers: 1, size: 256, qos: 1, keys: 1, versions: 1}
		w.mqtt5 = suite == featureSuite
		change(&w)
		return w
	}
	fan := func(consumers, qos int) workload {
		return shape(fanOutSuite, fmt.Sprintf("fanout-%d-qos%d", consumers, qos), fmt.Sprintf("plain subscriptions, 1 to %d, at QoS %d", consumers, qos),
			func(w *workload) { w.pattern, w.publishers, w.consumers, w.qos = fanOut, 1, consumers, byte(qos) })
	}
	partitioned := func(count int) workload {
		return shape(shapeSuite, fmt.Sprintf("partitions-%d", count), fmt.Sprintf("group with %d partitions, and 8,192 keys spread over them", count), func(w *workload) {
			w.publishers, w.consumers, w.mqtt5, w.keys, w.properties = 8, 8, true, groups, keyInTurn
			w.settings = fmt.Sprintf(`"partitions": %d, "rebalance_delay": 0`, count)
		})
	}
	retaining := func(count int) workload {
		return shape(shapeSuite, fmt.Sprintf("retained-%d", count), fmt.Sprintf("retained messages on %d topics, and a plain subscriber", count),
			func(w *workload) { w.pattern, w.retained = fanOut, count })
	}
	return []workload{
		shape(coreSuite, "stream", "4 publishers with 64 unacknowledged messages each, 1 consumer", func(*workload) {}),
		shape(coreSuite, "fleet", "1,000 publishers that wait for each acknowledgement", func(w *workload) { w.publishers, w.window = 1000, 1 }),
		shape(coreSuite, "group", "8 publishers and 8 consumers; 64 partitions on Sluice", func(w *workload) {
			w.publishers, w.consumers, w.settings = 8, 8, `"partitions": 64, "rebalance_delay": 0`
		}),
		shape(coreSuite, "large", "stream with 16KiB messages, 16 unacknowledged", func(w *workload) { w.size, w.window = 16<<10, 16 }),
		shape(coreSuite, "latency", "one message at a time, 1ms apart", func(w *workload) { w.publishers, w.window, w.pause = 1, 1, time.Millisecond }),
		fan(1, 0), fan(1, 1), fan(1000, 0), fan(1000, 1),
		shape(shapeSuite, "properties", "stream over MQTT 5, with a reply address and six user properties", func(w *workload) {
			w.mqtt5, w.properties = true, appendRequest
		}),
		shape(shapeSuite, "qos2", "stream, published at QoS 2", func(w *workload) { w.qos = 2 }),
		shape(shapeSuite, "session-qos1", "stream to a persistent session", func(w *workload) { w.session = true }),
		shape(shapeSuite, "session-qos2", "the same at QoS 2, both ways", func(w *workload) { w.session, w.qos = true, 2 }),
		shape(shapeSuite, "queues", "every message into 100 queues, with a consumer each; the rate is of copies", func(w *workload) {
			w.pattern, w.consumers = spread, 100
		}),
		partitioned(100), partitioned(1000), retaining(10_000), retaining(100_000),

		shape("", "sessions", "10,000 persistent sessions connect, subscribe and leave, 500 at a time", func(w *workload) {
			w.pattern, w.publishers, w.consumers, w.window, w.keys = absent, 1, 10_000, 500, 0
		}),
		shape("", "idle", "10,000 subscribed connections that wait; the rate is of connecting", func(w *workload) {
			w.pattern, w.publishers, w.consumers, w.keys = idle, 1, 10_000, 0
		}),
		shape("", "backlog", "fill a queue with --depth messages (1,000,000), then drain it", func(w *workload) { w.pattern, w.depth = backlog, 1_000_000 }),

		shape(featureSuite, baseline, "stream over MQTT 5, to compare the features with", func(*workload) {}),
		shape(featureSuite, "priority", "a priority queue, with all ten priorities in turn", func(w *workload) {
			w.settings, w.keys = `"type": "priority"`, priorities
			w.properties = func(b []byte, _, seq uint64) []byte { return appendNumber(b, "priority", seq%priorities) }
		}),
		shape(featureSuite, "sorted", "a sorted queue, by a rising number with much jitter", func(w *workload) {
			w.settings, w.keys = `"type": "sorted", "sort_key": "property:due"`, 0
			w.properties = func(b []byte, _, seq uint64) []byte { return appendNumber(b, "due", seq+seq*0x9e3779b97f4a7c15>>48) }
		}),
		shape(featureSuite, "last-value", "a last-value queue, with two values for each key", func(w *workload) {
			w.settings, w.keys, w.versions = `"type": "last-value", "last_value_key": "property:item"`, 2, 2
			w.properties = func(b []byte, publisher, seq uint64) []byte { return appendNumber(b, "item", publisher<<32|seq/2) }
		}),
		shape(featureSuite, "grouped", "grouped access, with 1,024 keys for each publisher", func(w *workload) {
			w.settings, w.keys, w.properties = `"access": "grouped"`, groups, keyInTurn
		}),
		shape(featureSuite, "ttl", "every message expires in an hour", func(w *workload) {
			w.properties = func(b []byte, _, _ uint64) []byte { return appendExpiry(b, time.Hour) }
		}),
		shape(featureSuite, "delay", "a delivery_delay of 20ms", func(w *workload) { w.settings = `"delivery_delay": "20ms"` }),
		shape(featureSuite, "message-delay", "every message asks for a delay of 20ms", func(w *workload) {
			w.keys = 0
			w.properties = func(b []byte, _, _ uint64) []byte { return appendProperty(b, "delay", "20ms") }
		}),
		shape(featureSuite, "selector", "a selector on two properties, which every message meets", func(w *workload) {
			w.settings = `"selector": "region = 'north' AND level >= 0"`
			w.properties = func(b []byte, _, seq uint64) []byte {
				return appendNumber(appendProperty(b, "region", "north"), "level", seq%100)
			}
		}),
		shape(featureSuite, "dedup", "every message has a message-id", func(w *workload) {
			w.properties = func(b []byte, _, seq uint64) []byte { return appendNumber(b, "message-id", seq) }
		}),
	}
}

// groups is how many keys a publisher has in keyInTurn.
const groups = 1024

func keyInTurn(b []byte, publisher, seq uint64) []byte {
	return appendNumber(b, "partition-key", publisher*groups+seq%groups)
}

// appendRequest appends what a request between services might carry.
func appendRequest(b []byte, publisher, seq uint64) []byte {
	var correlation [16]byte
	binary.BigEndian.PutUint64(correlation[:], seq)
	b = appendText(append(b, packets.PropContentType), "application/octet-stream")
	b = appendText(append(b, packets.PropResponseTopic), "replies/warehouse/7")
	b = appendText(append(b, packets.PropCorrelationData), correlation[:])
	b = appendProperty(appendProperty(b, "source", "warehouse"), "schema", "urn:example:reading:3")
	b = appendProperty(appendProperty(b, "region", "north"), "firmware", "4.12.1")
	return appendNumber(appendNumber(b, "device", publisher), "sequence", seq)
}

func appendNumber(b []byte, name string, value uint64) []byte {
	var digits [20]byte
	return appendProperty(b, name, strconv.AppendUint(digits[:0], value, 10))
}

func find(name string) (workload, error) {
	for _, w := range workloads() {
		if w.name == name {
			return w, nil
		}
	}
	return workload{}, fmt.Errorf("there is no workload %.64q", name)
}

// choose returns the workloads and suites that are named, and the baseline if any needs it.
func choose(names []string) ([]workload, error) {
	all := workloads()
	valid := []string{coreSuite, fanOutSuite, shapeSuite, featureSuite}
	for _, w := range all {
		valid = append(valid, w.name)
	}
	wanted := map[string]bool{}
	for _, name := range names {
		if name = strings.ToLower(name); !slices.Contains(valid, name) {
			return nil, fmt.Errorf("there is no workload %.64q; choose among %s", name, strings.Join(valid, ", "))
		}
		wanted[name] = true
	}
	if slices.ContainsFunc(all, func(w workload) bool { return w.suite == featureSuite && wanted[w.name] }) {
		wanted[baseline] = true
	}
	return slices.DeleteFunc(all, func(w workload) bool { return !wanted[w.name] && !wanted[w.suite] }), nil
}

func describeWorkloads() string {
	var text strings.Builder
	heading := ""
	for _, w := range workloads() {
		next := "Others"
		if w.suite != "" {
			next = "Suite " + w.suite
		}
		if next != heading {
			heading = next
			fmt.Fprintf(&text, "\n%s:\n", heading)
		}
		fmt.Fprintf(&text, "  %-17s %s\n", w.name, w.about)
	}
	return strings.TrimSuffix(text.String(), "\n")
}
