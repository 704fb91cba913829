package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sluice/sluice/cmd/sluice/bench"
)

// sample is one run of a trial on a broker.
type sample struct {
	bench.Result
	spent usage
	// took is the time of a management call, or of the restart with a backlog.
	took           time.Duration
	fillRate       float64
	resident, peak int64
}

// fill runs a table's trials, with the contenders taking turns. Only Sluice's failures are errors.
func (o *options) fill(ctx context.Context, s *sheet) (failures error) {
	type kind struct {
		contender string
		setup     setup
	}
	brokers, runs := map[kind]*broker{}, o.runs
	if s.once {
		runs = 1
	}
	for _, t := range s.trials {
		for _, c := range s.contenders {
			if brokers[kind{c.name, t.setup}] != nil {
				continue
			}
			b, err := c.start(ctx, t.setup)
			defer b.stop()
			if err != nil {
				return fmt.Errorf("starting %s: %w", c.name, err)
			}
			brokers[kind{c.name, t.setup}] = b
		}
	}
	for run := range runs {
		for row, t := range s.trials {
			for turn := range s.contenders {
				b := brokers[kind{s.contenders[(run+turn)%len(s.contenders)].name, t.setup}]
				got, err := t.run(ctx, b, b.target(o.duration))
				if ctx.Err() != nil {
					return ctx.Err()
				}
				fmt.Fprintf(os.Stderr, "run %d: %s on %s: %s\n", run+1, t.label, b.name, got.summary(err))
				if got.Rate > 0 || got.took > 0 && err == nil {
					s.samples[cell{row, b.name}] = append(s.samples[cell{row, b.name}], got)
				}
				if err != nil && b.sluice {
					failures = errors.Join(failures, fmt.Errorf("%s failed on %s: %w", t.label, b.name, err))
				}
			}
		}
	}
	return failures
}

func (s sample) summary(err error) string {
	switch {
	case err != nil:
		return err.Error()
	case s.took > 0:
		return fmt.Sprintf("%v, and %v of processor time", s.took.Round(time.Millisecond), s.spent.total())
	}
	return fmt.Sprintf("%.0f a second", s.Rate)
}

// workload runs one of sluice bench.
func workload(name string) runner {
	return func(ctx context.Context, b *broker, t bench.Target) (s sample, _ error) {
		t.Timing = func() func() {
			before := b.usage()
			return func() { s.spent = b.usage().since(before) }
		}
		results, err := t.Measure(ctx, name)
		if len(results) > 0 {
			s.Result, s.peak = results[len(results)-1], b.memory("VmHWM")
		}
		if len(results) > 1 {
			s.fillRate = results[0].Rate
		}
		return s, err
	}
}

func idle(ctx context.Context, b *broker, t bench.Target) (sample, error) {
	var resident int64
	t.Beside = func() error {
		time.Sleep(t.Duration)
		resident = b.memory("VmRSS")
		return nil
	}
	s, err := workload("idle")(ctx, b, t)
	s.resident = resident
	return s, err
}

func backlog(depth int) runner {
	return func(ctx context.Context, b *broker, t bench.Target) (sample, error) {
		var peak int64
		var took time.Duration
		t.Depth, t.Filled = depth, func() (err error) {
			peak = b.memory("VmHWM")
			took, err = b.restart(ctx, b.nodes[0])
			return err
		}
		s, err := workload("backlog")(ctx, b, t)
		s.took, s.peak = took, max(s.peak, peak)
		return s, err
	}
}

// on has the run's queues, in turn, belong to some nodes.
func (run runner) on(nodes ...int) runner {
	return func(ctx context.Context, b *broker, t bench.Target) (_ sample, err error) {
		if t.ID, err = b.runID(ctx, nodes); err != nil {
			return sample{}, err
		}
		return run(ctx, b, t)
	}
}

func (b *broker) target(duration time.Duration) bench.Target {
	t := bench.Target{MQTT: b.mqtt, Duration: duration, LostAfter: 10 * time.Second}
	if b.sluice {
		t.API, t.TLS = b.nodes[0].api, b.trust
		t.User, t.Password = b.setup.login()
	}
	return t
}
