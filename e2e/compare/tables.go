package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/cmd/sluice/bench"
)

// table has a row for each trial, and a column for each figure of each contender.
type table struct {
	name, about string
	// entrants names the contenders; nil is all.
	entrants []string
	// once is for trials that are long, or that need a broker which has served nothing else.
	once    bool
	trials  []trial
	figures []figure
}

// trial is one measurement. Those of a table that have the same setup share a broker.
type trial struct {
	label string
	setup setup
	run   runner
	// rebase makes it the one that it and later rows are a share of, in place of the first.
	rebase bool
}

// runner takes a sample. The target is ready to log in at the broker's first node.
type runner func(ctx context.Context, b *broker, t bench.Target) (sample, error)

var spools = []string{"embedded", "redis"}

func (t table) admit(all []contender) []contender {
	return slices.DeleteFunc(slices.Clone(all), func(c contender) bool { return t.entrants != nil && !slices.Contains(t.entrants, c.name) })
}

func (o *options) table(name string) table {
	for _, t := range o.tables() {
		if t.name == name {
			return t
		}
	}
	return table{name: name, about: "a workload of sluice bench", trials: workloads(name), figures: []figure{perSecond}}
}

func (o *options) tables() []table {
	crowd := fmt.Sprintf("%s subscriptions over %s queues", humanize.Comma(int64(10*o.queues)), humanize.Comma(int64(o.queues)))
	stream := workload("stream")
	return []table{
		{name: "core", about: "messages a second, beside other brokers", trials: workloads("stream", "fleet", "group", "large", "latency")},
		{
			name: "fanout", about: "deliveries a second to plain subscriptions", entrants: []string{"embedded", "mosquitto"},
			trials: workloads("fanout-1-qos0", "fanout-1-qos1", "fanout-1000-qos0", "fanout-1000-qos1"), figures: []figure{perSecond},
		},
		{
			name: "idle", about: "the memory of 10,000 idle subscribed connections", entrants: []string{"embedded", "redis", "nats", "mosquitto"}, once: true,
			trials: []trial{{label: "`idle`", run: idle}}, figures: []figure{resident, peak},
		},
		{
			name: "backlog", about: "fill a queue, restart, and drain it", entrants: spools, once: true,
			trials:  []trial{{label: "`stream`", run: stream}, {label: "`backlog`, draining", run: backlog(cmp.Or(o.depth, 10_000_000))}},
			figures: []figure{perSecond, share, filling, restarting, peak},
		},
		{name: "bulk", about: "calls on such a backlog, with traffic beside", entrants: spools, once: true, trials: o.bulk(cmp.Or(o.depth, 10_000_000)), figures: append(stalls, peak)},
		{name: "features", about: "each feature's share of the plain rate", entrants: spools, trials: features(0), figures: []figure{perSecond, share}},
		{
			name: "deep", about: "the same, on a queue that stays deep", entrants: spools, once: true,
			trials: features(cmp.Or(o.depth, 1_000_000)), figures: []figure{perSecond, share},
		},
		{
			name: "crowd", about: "what a login, and queues that get none of it, cost stream", entrants: spools, figures: []figure{perSecond, share, processorTime},
			trials: []trial{{label: "`stream`", run: stream}, {label: "in open mode", setup: setup{open: true}, run: stream}, {label: crowd, setup: setup{queues: o.queues}, run: stream}},
		},
		{name: "http", about: "publishing over HTTP; needs wrk", entrants: spools, trials: httpTrials(), figures: []figure{perSecond, share}},
		{name: "transports", about: "stream and large over TLS and WebSocket", entrants: spools, trials: transports(), figures: []figure{perSecond, share, processorTime}},
		{name: "shapes", about: "other shapes of traffic", entrants: spools, trials: shapes(), figures: []figure{perSecond, share, processorTime}},
		{
			name: "cluster", about: "stream at the first of two nodes", entrants: []string{"redis"}, trials: clusterTrials(),
			figures: []figure{publishes, publishes.asShare(), timeOfNode(0), timeOfNode(1), timeOfRedis},
		},
		{name: "manage", about: "many queues and sessions, with traffic beside", entrants: spools, once: true, trials: o.management(), figures: stalls},
		{name: "nodes", about: "the same on three nodes, and a handover", entrants: []string{"redis"}, once: true, trials: o.clusterManagement(), figures: stalls},
	}
}

func workloads(names ...string) (trials []trial) {
	for _, name := range names {
		trials = append(trials, trial{label: "`" + name + "`", run: workload(name)})
	}
	return trials
}

// with changes the target of a runner.
func (run runner) with(change func(*broker, *bench.Target)) runner {
	return func(ctx context.Context, b *broker, t bench.Target) (sample, error) {
		change(b, &t)
		return run(ctx, b, t)
	}
}

func features(depth int) []trial {
	trials := append(workloads("plain", "priority", "sorted", "last-value", "grouped", "ttl", "delay", "message-delay", "selector", "dedup"),
		trial{label: "rights of 1,000 filters", setup: setup{rights: 1000}, run: workload("plain")},
		trial{label: "1% traced", setup: setup{traced: true}, run: workload("plain")})
	for i := range trials {
		trials[i].run = trials[i].run.with(func(_ *broker, t *bench.Target) { t.Depth = depth })
	}
	return trials
}

func transports() (trials []trial) {
	for _, name := range []string{"stream", "large"} {
		for _, scheme := range schemes {
			trials = append(trials, trial{
				label: fmt.Sprintf("`%s` over `%s://`", name, scheme), setup: setup{transports: true}, rebase: scheme == "mqtt",
				run: workload(name).with(func(b *broker, t *bench.Target) { t.MQTT = scheme + "://" + b.nodes[0].listeners[scheme] }),
			})
		}
	}
	return trials
}

func shapes() []trial {
	thousand := trial{label: "`queues`, 1,000 of them", run: workload("queues").with(func(_ *broker, t *bench.Target) { t.Consumers = 1000 })}
	return slices.Concat(workloads("stream", "properties", "qos2", "session-qos1", "session-qos2", "queues"), []trial{thousand},
		workloads("partitions-100", "partitions-1000", "retained-10000", "retained-100000"))
}

func clusterTrials() []trial {
	pair := setup{nodes: 2}
	return []trial{
		{label: "one node alone", run: workload("stream")},
		{label: "the queue is on that node", setup: pair, run: workload("stream").on(0)},
		{label: "forwarded to the other", setup: pair, run: workload("stream").on(1)},
		{label: "into a queue on each", setup: pair, run: workload("queues").with(func(_ *broker, t *bench.Target) { t.Consumers = 2 }).on(0, 1)},
		{label: "`retained-10000`, with no queue", setup: pair, run: workload("retained-10000")},
	}
}
