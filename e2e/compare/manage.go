package main

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/cmd/sluice/bench"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/queue"
)

// chore is work other than traffic. Each builds on what those before it left on the broker.
type chore func(ctx context.Context, b *broker) error

func (o *options) management() []trial {
	queues, sessions := o.counts()
	concurrent, declared := setup{purpose: "concurrent"}, setup{purpose: "declared"}
	return []trial{
		{label: "nothing, for a second", run: o.besideTraffic(rest)},
		{label: "create " + queues + ", one by one", run: o.besideTraffic(o.createQueues(1))},
		{label: "`GET /v1/queues`", run: o.besideTraffic(get(userName, "/v1/queues"))},
		{label: "`sluice queue list`", run: o.besideTraffic(listByCommand)},
		{label: "`GET /metrics`", run: o.besideTraffic(get(adminName, "/metrics"))},
		{label: "start with them", run: restart},
		{label: sessions + " connect and subscribe", run: o.besideTraffic(o.enrol)},
		{label: "a message into each queue and session", run: o.besideTraffic(o.greetAll)},
		{label: "`GET /v1/clients`", run: o.besideTraffic(get(adminName, "/v1/clients"))},
		{label: "start with both", run: restart},
		{label: "create " + queues + ", 32 at a time", setup: concurrent, run: o.besideTraffic(o.createQueues(32))},
		{label: "delete them, 32 at a time", setup: concurrent, run: o.besideTraffic(o.deleteQueues)},
		{label: "add " + queues + " to the config file, and SIGHUP", setup: declared, run: o.besideTraffic(o.declareQueues)},
		{label: "start with that file", setup: declared, run: restart},
	}
}

func (o *options) clusterManagement() []trial {
	queues, sessions := o.counts()
	trio := setup{nodes: 3}
	return []trial{
		{label: "create " + queues + ", 32 at a time", setup: trio, run: o.besideTraffic(o.createQueues(32)).on(2)},
		{label: "`GET /v1/queues`", setup: trio, run: o.besideTraffic(get(userName, "/v1/queues")).on(2)},
		{label: sessions + " connect and subscribe", setup: trio, run: o.besideTraffic(o.enrol).on(2)},
		{label: "a message into each queue and session", setup: trio, run: o.besideTraffic(o.greetAll).on(2)},
		{label: "SIGTERM to the traffic's node, until the others run its shards", setup: trio, run: o.besideTraffic(handOver).on(2)},
		{label: "it starts again, until it runs its share", setup: trio, run: o.besideTraffic(rejoin).on(1)},
	}
}

func (o *options) counts() (queues, sessions string) {
	return humanize.Comma(int64(o.queues)) + " queues", humanize.Comma(int64(10*o.queues)) + " persistent sessions"
}

// besideTraffic times a chore, and returns the latencies of the traffic that flowed meanwhile.
func (o *options) besideTraffic(work chore) runner {
	return func(ctx context.Context, b *broker, t bench.Target) (sample, error) {
		const margin = 20 * time.Millisecond
		var took time.Duration
		t.Beside = func() error {
			time.Sleep(margin)
			start := time.Now()
			err := work(ctx, b)
			took = time.Since(start)
			time.Sleep(margin)
			return err
		}
		s, err := workload(o.beside)(ctx, b, t)
		s.took = took
		return s, err
	}
}

func restart(ctx context.Context, b *broker, _ bench.Target) (s sample, err error) {
	s.took, err = b.restart(ctx, b.nodes[0])
	s.spent.nodes[0], s.peak = b.nodes[0].processorTime(), b.memory("VmHWM")
	return s, err
}

func rest(context.Context, *broker) error {
	time.Sleep(time.Second)
	return nil
}

func get(user, path string) chore {
	return func(ctx context.Context, b *broker) error { return b.call(ctx, user, http.MethodGet, path, nil, nil) }
}

func listByCommand(ctx context.Context, b *broker) error {
	cmd := exec.CommandContext(ctx, b.program, "queue", "list", "--server", b.nodes[0].http, "--user", userName)
	cmd.Env = append(environment(), "SLUICE_PASSWORD="+password)
	return cmd.Run()
}

func (o *options) eachQueue(ctx context.Context, atOnce int, do func(name string, index int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i := 0; i < o.queues && ctx.Err() == nil; i++ {
		group.Go(func() error { return do(fmt.Sprintf("bench-crowd-%d", i), i) })
	}
	return group.Wait()
}

func (o *options) createQueues(atOnce int) chore {
	return func(ctx context.Context, b *broker) error {
		return o.eachQueue(ctx, atOnce, func(name string, index int) error {
			_, err := b.nodes[index%len(b.nodes)].api.PutQueue(ctx, name, queue.Patch{"subscriptions": []byte(bystanders(index))}, gateway.CreateOnly)
			return err
		})
	}
}

func (o *options) deleteQueues(ctx context.Context, b *broker) error {
	return o.eachQueue(ctx, 32, func(name string, _ int) error { return b.nodes[0].api.DeleteQueue(ctx, name, false) })
}

func (o *options) declareQueues(ctx context.Context, b *broker) error {
	if _, err := b.writeConfig(o.queues); err != nil {
		return err
	}
	if err := syscall.Kill(b.nodes[0].id, syscall.SIGHUP); err != nil {
		return err
	}
	return await(ctx, "the config file to be read", func() bool { return strings.Contains(b.nodes[0].output(), "the configuration was reloaded") })
}

// enrol shares the sessions among the nodes.
func (o *options) enrol(ctx context.Context, b *broker) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, n := range b.nodes {
		t := b.target(o.duration)
		t.MQTT, t.ID, t.Consumers, t.Keep = n.listeners["mqtt"], n.sessionsID(), o.sessionsEach(b), true
		group.Go(func() error {
			_, err := t.Measure(ctx, "sessions")
			return err
		})
	}
	return group.Wait()
}

func (n *node) sessionsID() string { return "bench-sessions-" + n.name }

func (o *options) sessionsEach(b *broker) int { return 10 * o.queues / len(b.nodes) }

// greetAll leaves something in the spool for each, which a start or a handover must load.
func (o *options) greetAll(ctx context.Context, b *broker) error {
	var topics []string
	for i := range o.queues {
		topics = append(topics, fmt.Sprintf("bench/plant/%d/power", i))
	}
	for _, n := range b.nodes {
		for i := range o.sessionsEach(b) {
			topics = append(topics, bench.Topic(n.sessionsID(), i))
		}
	}
	for some := range slices.Chunk(topics, batchSize) {
		if err := b.publishBatch(ctx, adminName, batchOf(some)); err != nil {
			return err
		}
	}
	return nil
}

func handOver(ctx context.Context, b *broker) error {
	if err := b.nodes[2].terminate(ctx); err != nil {
		return err
	}
	_, err := b.awaitBalance(ctx)
	return err
}

func rejoin(ctx context.Context, b *broker) error {
	if err := b.startNode(ctx, b.nodes[2]); err != nil {
		return err
	}
	_, err := b.awaitBalance(ctx)
	return err
}
