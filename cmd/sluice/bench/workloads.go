package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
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
)

// workload is a shape of traffic. Each publisher has a topic of its own.
type workload struct {
	name, suite, about string
	pattern            pattern

	publishers, window, consumers, size int
	qos0, mqtt5                         bool
	pause                               time.Duration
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

const (
	coreSuite    = "core"
	fanOutSuite  = "fanout"
	featureSuite = "features"
	// baseline is the feature workload that the others are compared with.
	baseline = "plain"
)

func workloads() []workload {
	const groups, priorities = 1024, 10
	shape := func(suite, name, about string, change func(*workload)) workload {
		w := workload{suite: suite, name: name, about: about, publishers: 4, window: 64, consumers: 1, size: 256, keys: 1, versions: 1}
		w.mqtt5 = suite == featureSuite
		change(&w)
		return w
	}
	fan := func(consumers, qos int) workload {
		return shape(fanOutSuite, fmt.Sprintf("fanout-%d-qos%d", consumers, qos), fmt.Sprintf("plain subscriptions, 1 to %d, at QoS %d", consumers, qos),
			func(w *workload) { w.pattern, w.publishers, w.consumers, w.qos0 = fanOut, 1, consumers, qos == 0 })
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
			w.settings, w.keys = `"access": "grouped"`, groups
			w.properties = func(b []byte, publisher, seq uint64) []byte {
				return appendNumber(b, "partition-key", publisher*groups+seq%groups)
			}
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

func appendNumber(b []byte, name string, value uint64) []byte {
	var digits [20]byte
	return appendProperty(b, name, strconv.AppendUint(digits[:0], value, 10))
}

// choose returns the workloads and suites that are named, and the baseline if any needs it.
func choose(names []string) ([]workload, error) {
	all := workloads()
	valid := []string{coreSuite, fanOutSuite, featureSuite}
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
