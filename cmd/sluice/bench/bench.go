// Package bench is the command that measures an MQTT broker end to end, and
// checks that it loses and reorders nothing meanwhile.
package bench

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/httpapi/client"
)

type options struct {
	Target
	server, token, authorities string
	generic, json              bool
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
Its user needs the rights to publish and subscribe to bench/#, and to create bench-*.
With --generic, persistent sessions stand in for the queue, where they can.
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
	flags.StringVar(&o.MQTT, "mqtt", "127.0.0.1:1883", "the `ADDR` of the broker's MQTT listener, which may start with mqtts://, ws:// or wss://")
	flags.StringVar(&o.authorities, "mqtt-ca", "", "a PEM `FILE` of authorities to trust there, in place of the system's")
	flags.StringVar(&o.server, "server", "", "the `URL` of Sluice's HTTP listener (SLUICE_SERVER, else "+defaultServer+")")
	flags.BoolVar(&o.generic, "generic", false, "use MQTT alone, for a broker other than Sluice")
	flags.StringVar(&o.User, "user", "", "the `NAME` to log in with (SLUICE_USER)")
	flags.StringVar(&o.Password, "password", "", "that user's `PASSWORD` (SLUICE_PASSWORD)")
	flags.StringVar(&o.token, "token", "", "an API `TOKEN` or JWT, in place of user and password (SLUICE_TOKEN)")
	flags.DurationVar(&o.Duration, "duration", 3*time.Second, "how long each workload publishes")
	flags.DurationVar(&o.LostAfter, "lost-after", 10*time.Second, "the silence after which what has not arrived is lost")
	flags.IntVar(&o.Depth, "depth", 0, "fill the queue with `N` messages first, and keep it that deep")
	flags.IntVar(&o.Publishers, "publishers", 0, "`N` publishers, in place of the workload's")
	flags.IntVar(&o.Window, "window", 0, "`N` unacknowledged messages for each publisher, likewise")
	flags.IntVar(&o.Consumers, "consumers", 0, "`N` consumers, likewise")
	flags.Func("size", "a payload of this `SIZE`, likewise", func(text string) error { return o.Size.UnmarshalText([]byte(text)) })
	flags.BoolVar(&o.json, "json", false, "print JSON")
	return cmd
}

const defaultServer = "http://127.0.0.1:8080"

func (o *options) run(ctx context.Context, names []string, out io.Writer) (err error) {
	if len(names) == 0 {
		names = []string{coreSuite}
	}
	o.chooseLogin()
	if !o.generic {
		if o.API, err = client.New(cmp.Or(o.server, defaultServer), o.User, o.Password); err != nil {
			return err
		}
		defer o.API.Close()
	}
	if err := o.trust(); err != nil {
		return err
	}
	chosen, err := choose(names)
	for i := 0; err == nil && i < len(chosen); i++ {
		err = o.adjust(&chosen[i])
	}
	if err != nil {
		return err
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
	if o.User == "" && !o.generic {
		o.token = cmp.Or(o.token, os.Getenv("SLUICE_TOKEN"))
	}
	o.User, o.Password = cmp.Or(o.User, os.Getenv("SLUICE_USER")), cmp.Or(o.Password, os.Getenv("SLUICE_PASSWORD"))
	if token := strings.TrimSpace(o.token); token != "" { // Both protocols take it as a password, with any name.
		o.User, o.Password = cmp.Or(o.User, "token"), token
	}
}

func (o *options) trust() error {
	if o.authorities == "" {
		return nil
	}
	text, err := os.ReadFile(o.authorities)
	if err != nil {
		return err
	}
	o.TLS = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	if !o.TLS.RootCAs.AppendCertsFromPEM(text) {
		return fmt.Errorf("--mqtt-ca: %s holds no PEM certificate", o.authorities)
	}
	return nil
}
