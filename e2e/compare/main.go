// Compare measures Sluice's two spools and other brokers side by side on
// loopback, with the load of sluice bench, and prints the tables of
// docs/performance.md. Sluice runs at its default settings, and its clients log
// in as a user with narrow rights. The brokers store under TMPDIR, which must
// be on the disk that is to be measured.
//
//	go run ./e2e/compare -sluice bin/sluice [flags] [TABLE|WORKLOAD...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

type options struct {
	programs
	only, chart, beside string
	runs, depth, queues int
	duration            time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.sluice, "sluice", "bin/sluice", "the sluice `program`")
	flag.StringVar(&o.redis, "redis", "", "the redis-server `program`; this and the next three are otherwise looked for on PATH")
	flag.StringVar(&o.nats, "nats", "", "the nats-server `program`")
	flag.StringVar(&o.mosquitto, "mosquitto", "", "the mosquitto `program`")
	flag.StringVar(&o.rabbitmq, "rabbitmq", "", "the rabbitmq-server `program`, with Erlang beside it or on PATH")
	flag.StringVar(&o.only, "only", "", "run only these `brokers`, joined by commas: embedded, redis, nats, nats-synced, mosquitto, rabbitmq")
	flag.IntVar(&o.runs, "runs", 3, "the `number` of runs to take the median of; idle, backlog, bulk, deep and the tables of management have one")
	flag.DurationVar(&o.duration, "duration", 3*time.Second, "how long each run publishes")
	flag.IntVar(&o.depth, "depth", 0, "a `number` of messages, in place of ten million for backlog and bulk, and one million for deep")
	flag.IntVar(&o.queues, "queues", 10_000, "the `number` of queues in crowd, manage and nodes, with ten times as many subscriptions and sessions")
	flag.StringVar(&o.beside, "beside", "latency", "the `workload` that runs beside management, to show stalls")
	flag.StringVar(&o.chart, "chart", "", "draw core into this SVG `file`")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Name tables, or single workloads of sluice bench. The default is core.")
		for _, t := range o.tables() {
			fmt.Fprintf(os.Stderr, "  %-11s %s\n", t.name, t.about)
		}
		flag.PrintDefaults()
	}
	flag.Parse()
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"core"}
	}
	if err := o.compare(names); err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func (o *options) compare(names []string) (failures error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	contenders, err := o.contenders(strings.FieldsFunc(o.only, func(r rune) bool { return r == ',' }))
	if err != nil {
		return err
	}
	for _, name := range names {
		t, start := o.table(name), time.Now()
		s := &sheet{table: t, contenders: t.admit(contenders), samples: map[cell][]sample{}}
		err := o.fill(ctx, s)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		fmt.Fprintf(os.Stderr, "%s took %.0f s\n", name, time.Since(start).Seconds())
		failures = errors.Join(failures, err, o.report(s))
	}
	return failures
}
