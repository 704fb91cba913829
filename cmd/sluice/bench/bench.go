// Package bench is the command that measures an MQTT broker end to end, and
// checks that it loses and reorders nothing meanwhile.
package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/httpapi/client"
)

type options struct {
	target
	server, token string
	generic, json bool
	// override holds what replaces each workload's own figures, where it is not 0.
	override workload
	size     units.Size
}

// Command returns sluice bench.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "bench [WORKLOAD|SUITE...]",
		Short: "Measure an MQTT broker, and check for loss and reordering",
		Long: `Measure an MQTT broker end to end: published, stored, delivered and acked.
The default is the suite core. The exit code is 1 if a message is lost or out of order.

On Sluice, each workload makes a queue through the HTTP API and removes it again.
With --generic, persistent sessions stand in for it. The suite features needs Sluice.
` + describeWorkloads(),
		Example: "  sluice bench stream\n  sluice bench features --depth 1000000\n  sluice bench --generic --mqtt 127.0.0.1:1884",
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			if o.server = cmp.Or(o.server, os.Getenv("SLUICE_SERVER")); o.server != "" && !o.generic && !cmd.Flags().Changed("mqtt") {
				return errors.New("a server is named, so give its MQTT address too, with --mqtt")
			}
			return o.run(ctx, args, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.address, "mqtt", "127.0.0.1:1883", "the `ADDR` of the broker's MQTT listener")
	flags.StringVar(&o.server, "server", "", "the `URL` of Sluice's HTTP listener (SLUICE_SERVER, else "+defaultServer+")")
	flags.BoolVar(&o.generic, "generic", false, "use MQTT alone, for a broker other than Sluice")
	flags.StringVar(&o.user, "user", "", "the `NAME` to log in with (SLUICE_USER)")
	flags.StringVar(&o.password, "password", "", "that user's `PASSWORD` (SLUICE_PASSWORD)")
	flags.StringVar(&o.token, "token", "", "an API `TOKEN` or JWT, in place of user and password (SLUICE_TOKEN)")
	flags.DurationVar(&o.duration, "duration", 3*time.Second, "how long each workload publishes")
	flags.DurationVar(&o.lostAfter, "lost-after", 10*time.Second, "the silence after which what has not arrived is lost")
	flags.IntVar(&o.override.depth, "depth", 0, "fill the queue with `N` messages first, and keep it that deep")
	flags.IntVar(&o.override.publishers, "publishers", 0, "`N` publishers, in place of the workload's")
	flags.IntVar(&o.override.window, "window", 0, "`N` unacknowledged messages for each publisher, likewise")
	flags.IntVar(&o.override.consumers, "consumers", 0, "`N` consumers, likewise")
	flags.Func("size", "a payload of this `SIZE`, likewise", func(text string) error { return o.size.UnmarshalText([]byte(text)) })
	flags.BoolVar(&o.json, "json", false, "print JSON")
	return cmd
}

const defaultServer = "http://127.0.0.1:8080"

// NeedsSluice reports whether a workload or suite uses what only Sluice has.
func NeedsSluice(name string) bool {
	chosen, _ := choose([]string{name})
	return slices.ContainsFunc(chosen, func(w workload) bool { return w.suite == featureSuite })
}

func (o *options) run(ctx context.Context, names []string, out io.Writer) (err error) {
	if len(names) == 0 {
		names = []string{coreSuite}
	}
	chosen, err := choose(names)
	for i := 0; err == nil && i < len(chosen); i++ {
		err = o.adjust(&chosen[i])
	}
	if err != nil {
		return err
	}
	o.chooseLogin()
	if !o.generic {
		if o.api, err = client.New(cmp.Or(o.server, defaultServer), o.user, o.password); err != nil {
			return err
		}
		defer o.api.Close()
	}

	all, plain := []Result{}, 0.0
	if o.json {
		defer func() { err = errors.Join(err, json.NewEncoder(out).Encode(all)) }()
	}
	for _, w := range chosen {
		results, failure := o.measure(ctx, w)
		if failure != nil {
			return errors.Join(err, fmt.Errorf("%s: %w", w.name, failure))
		}
		for _, result := range results {
			if w.name == baseline {
				plain = result.Rate
			}
			if w.suite == featureSuite {
				result.compareWith(plain)
			}
			if all, err = append(all, result), errors.Join(err, result.fault()); !o.json {
				result.print(out, len(all) == 1)
			}
		}
	}
	return err
}

// chooseLogin keeps the environment's token from another broker, and from a run that names a user.
func (o *options) chooseLogin() {
	if o.user == "" && !o.generic {
		o.token = cmp.Or(o.token, os.Getenv("SLUICE_TOKEN"))
	}
	o.user, o.password = cmp.Or(o.user, os.Getenv("SLUICE_USER")), cmp.Or(o.password, os.Getenv("SLUICE_PASSWORD"))
	if token := strings.TrimSpace(o.token); token != "" { // Both protocols take it as a password, with any name.
		o.user, o.password = cmp.Or(o.user, "token"), token
	}
}

// adjust puts the flags' figures into a workload.
func (o *options) adjust(w *workload) error {
	const largestSize = 16 << 20
	w.publishers, w.consumers = cmp.Or(o.override.publishers, w.publishers), cmp.Or(o.override.consumers, w.consumers)
	w.window, w.size = cmp.Or(o.override.window, w.window), cmp.Or(int(o.size), w.size)
	if w.stores() {
		w.depth = cmp.Or(o.override.depth, w.depth)
	}
	switch {
	case w.publishers < 0 || w.consumers < 0 || w.depth < 0 || o.duration <= 0 || o.lostAfter <= 0:
		return errors.New("--publishers, --consumers, --depth, --duration and --lost-after must be above 0")
	case w.window < 0 || w.window >= maxPacketID:
		return fmt.Errorf("--window must be from 1 to %d", maxPacketID-1)
	case w.size < stampSize || w.size > largestSize:
		return fmt.Errorf("--size must be from %d bytes to 16MiB", stampSize)
	case w.pattern == idle && w.publishers != 1:
		return errors.New("idle has one publisher; set its number of connections with --consumers")
	case o.generic && w.suite == featureSuite:
		return errors.New("the feature workloads need Sluice's queues, so they cannot run with --generic")
	case o.generic && w.stores() && w.consumers != 1 && w.consumers != w.publishers:
		return fmt.Errorf("%s: with --generic there must be one consumer, or one for each publisher", w.name)
	}
	return nil
}
