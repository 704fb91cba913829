// Compare runs sluice bench on Sluice's two spools and on other brokers, side
// by side on loopback, and prints the medians of interleaved runs. The brokers
// store under TMPDIR, which must be on the disk that is to be measured.
//
//	go run ./e2e/compare -sluice bin/sluice [flags] [WORKLOAD...]
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/cmd/sluice/bench"
)

type options struct {
	programs
	only     string
	runs     int
	duration time.Duration
	depth    int
}

func main() {
	var o options
	flag.StringVar(&o.sluice, "sluice", "bin/sluice", "the sluice `program`")
	flag.StringVar(&o.redis, "redis", "", "the redis-server `program`; this and the next three are otherwise looked for on PATH")
	flag.StringVar(&o.nats, "nats", "", "the nats-server `program`")
	flag.StringVar(&o.mosquitto, "mosquitto", "", "the mosquitto `program`")
	flag.StringVar(&o.rabbitmq, "rabbitmq", "", "the rabbitmq-server `program`, with Erlang beside it or on PATH")
	flag.StringVar(&o.only, "only", "", "run only these `brokers`, joined by commas: embedded, redis, nats, nats-synced, mosquitto, rabbitmq")
	flag.IntVar(&o.runs, "runs", 3, "the `number` of runs to take the median of")
	flag.DurationVar(&o.duration, "duration", 3*time.Second, "how long each run publishes")
	flag.IntVar(&o.depth, "depth", 0, "the --depth of sluice bench")
	flag.Parse()
	workloads := flag.Args()
	if len(workloads) == 0 {
		workloads = []string{"stream", "fleet", "group", "large", "latency"}
	}
	if err := o.compare(workloads); err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func (o *options) compare(workloads []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	contenders, err := o.contenders(strings.FieldsFunc(o.only, func(r rune) bool { return r == ',' }))
	if err != nil {
		return err
	}
	var all report
	for _, workload := range workloads {
		entrants := contenders
		if bench.NeedsSluice(workload) {
			entrants = slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return !c.sluice })
		}
		if err = errors.Join(err, o.heat(ctx, workload, entrants, &all)); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(all.print(os.Stdout), err)
}

// heat runs one workload or suite on brokers that have served nothing else, so that
// their peak memory is due to it. Only Sluice's failures are errors.
func (o *options) heat(ctx context.Context, workload string, contenders []contender, all *report) (failures error) {
	var brokers []*broker
	for _, c := range contenders {
		b, err := c.start(ctx)
		defer b.stop()
		if err != nil {
			return fmt.Errorf("starting %s: %w", c.name, err)
		}
		brokers = append(brokers, b)
	}
	for run := range o.runs {
		for turn := range brokers {
			b := brokers[(run+turn)%len(brokers)]
			results, err := o.bench(ctx, b, workload)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			for _, r := range results {
				fmt.Fprintf(os.Stderr, "run %d: %s on %s: %.0f a second\n", run+1, r.Workload, b.name, r.Rate)
				all.add(b, r)
			}
			if err != nil && b.sluice {
				failures = errors.Join(failures, fmt.Errorf("%s failed on %s: %w", workload, b.name, err))
			}
		}
	}
	return failures
}

// bench returns what was measured even if the run then failed.
func (o *options) bench(ctx context.Context, b *broker, workload string) (results []bench.Result, err error) {
	args := []string{"bench", workload, "--json", "--mqtt", b.mqtt, "--duration", o.duration.String(), "--depth", strconv.Itoa(o.depth)}
	if b.sluice {
		args = append(args, "--server", "http://"+b.http)
	} else {
		args = append(args, "--generic")
	}
	cmd := exec.CommandContext(ctx, o.sluice, args...)
	cmd.Env, cmd.Stderr = environment(), os.Stderr
	output, err := cmd.Output()
	err = cmp.Or(err, json.Unmarshal(output, &results))
	return results, err
}

// environment leaves out the caller's own settings for Sluice.
func environment() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SLUICE_") })
}
