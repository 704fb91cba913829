package commands

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/remote"
	"github.com/sluice/sluice/httpapi/client"
)

func bridgeCommand() *cobra.Command {
	return group(&cobra.Command{Use: "bridge", Aliases: []string{"bridges"}, Short: "Add, list, show and remove bridges to other brokers"},
		addBridge(), listBridges(), showBridge(), removeBridge())
}

var bridgeNames = completing(func(ctx context.Context, api *client.Client, _ []string) (names []string) {
	answer, _ := api.Bridges(ctx)
	for _, b := range answer.Bridges {
		names = append(names, b.Name)
	}
	return names
})

// addBridgeFlags leaves --user and --password to the login at this Sluice.
func addBridgeFlags(command *cobra.Command) *remote.Spec {
	spec, flags := &remote.Spec{}, command.Flags()
	flags.StringArrayVar(&spec.Out, "out", nil, "a `filter` for topics to send; repeat the flag for more")
	flags.StringArrayVar(&spec.In, "in", nil, "a `filter` for topics to receive; repeat the flag for more")
	flags.StringVar(&spec.LocalPrefix, "local-prefix", "", "the `levels` before those topics here")
	flags.StringVar(&spec.RemotePrefix, "remote-prefix", "", "the `levels` before them at the other broker")
	flags.StringSliceVar(&spec.Mirror, "mirror", nil, "the `queues` of which the other Sluice keeps a standby")
	spec.AckPropagation = flags.Bool("ack-propagation", true, "have the standby drop what is consumed here")
	flags.StringVar((*string)(&spec.Protocol), "protocol", "", "the MQTT `version`: 5 or 3.1.1 (default 5)")
	flags.StringVar(&spec.Username, "remote-user", "", "the `name` to log in with there")
	flags.StringVar(&spec.Password, "remote-password", "", "that user's `password` (default a prompt, or standard input)")
	flags.StringVar(&spec.ClientID, "client-id", "", "the client `id` there (default one of this site's own)")
	flags.StringVar(&spec.TLSCA, "tls-ca", "", "a `file` on the server with the authorities to trust")
	flags.StringVar(&spec.TLSCert, "tls-cert", "", "a `file` on the server with a client certificate")
	flags.StringVar(&spec.TLSKey, "tls-key", "", "a `file` on the server with its key")
	flags.TextVar(&spec.KeepAlive, "keepalive", spec.KeepAlive, "the `time` in which a dead link is noticed (default 30s)")
	flags.Lookup("keepalive").DefValue = ""
	completeFlag(command, "protocol", oneOf(string(remote.MQTT5), string(remote.MQTT3)))
	completeFlag(command, "mirror", completing(queueNames))
	return spec
}

func addBridge() *cobra.Command {
	command := &cobra.Command{
		Use: "add NAME URL", Aliases: []string{"create"}, Short: "Add a bridge to the broker at mqtt://HOST or mqtts://HOST",
		Args: takes(2, 2), ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  sluice bridge add cloud mqtts://mqtt.example.com --remote-user pier-4 --out 'cranes/#' --in 'orders/#' --remote-prefix pier-4
  sluice bridge add inland mqtts://inland.example.com --remote-user harbour --mirror manifests,invoices`,
	}
	spec := addBridgeFlags(command)
	replace := command.Flags().Bool("replace", false, "replace the settings of a bridge that exists")
	command.RunE = run(func(s *session, args []string) (err error) {
		spec.Name, spec.URL = args[0], args[1]
		if spec.Username != "" && !command.Flag("remote-password").Changed {
			if spec.Password, err = s.readSecret("Password of " + spec.Username + " at the other broker"); err != nil {
				return err
			}
		}
		info, err := s.api.PutBridge(s.ctx, *spec, gateway.PutMode(!*replace))
		if message.CodeOf(err) == message.Exists {
			return advised{err, "; --replace gives it new settings"}
		}
		if err == nil {
			info, err = s.awaitFirstAttempt(info)
		}
		return s.show(info, err, func() { s.sayAdded(info) })
	})
	return command
}

// awaitFirstAttempt lets a wrong address or password show at once.
func (s *session) awaitFirstAttempt(info gateway.BridgeInfo) (_ gateway.BridgeInfo, err error) {
	const patience, settling = 3 * time.Second, 200 * time.Millisecond
	for until := time.Now().Add(patience); err == nil && info.Stats.Problem == "" && time.Now().Before(until); {
		if info.Stats.State == remote.Connected && time.Until(until) > settling {
			until = time.Now().Add(settling) // for the answers to its subscriptions and mirrors
		}
		time.Sleep(settling / 4)
		info, err = s.api.Bridge(s.ctx, info.Name)
	}
	return info, err
}

func (s *session) sayAdded(info gateway.BridgeInfo) {
	switch stats := info.Stats; {
	case stats.Problem != "":
		s.say("Saved bridge %s. It keeps trying, but %s", info.Name, stats.Problem)
	case stats.State == remote.Connected:
		s.say("Saved bridge %s. It is connected to %s.", info.Name, info.URL)
	default:
		s.say("Saved bridge %s. It is connecting to %s.", info.Name, info.URL)
	}
	if info.Queue != "" {
		s.say("What it has yet to send waits in queue %s.", info.Queue)
	}
}

func listBridges() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List bridges, their state and their lag", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  sluice bridge list",
		RunE: run(func(s *session, _ []string) error {
			answer, err := s.api.Bridges(s.ctx)
			return s.show(answer, err, func() {
				list(s.output, answer.Bridges, "No bridges. Add one with: sluice bridge add NAME mqtt://HOST --out FILTER",
					"NAME,URL,STATE,LAG,OLDEST,SENT,RECEIVED,PROBLEM", func(b gateway.BridgeInfo) []any {
						has := b.Stats
						return []any{b.Name, b.URL, has.State, has.Messages, age(has.Age), has.Sent, has.Received, shorten(has.Problem, 80)}
					})
			})
		}),
	}
}

func showBridge() *cobra.Command {
	return &cobra.Command{
		Use: "show NAME", Short: "Show a bridge's settings, state, lag and last error", Args: takes(1, 1), ValidArgsFunction: bridgeNames,
		Example: "  sluice bridge show cloud",
		RunE: run(func(s *session, args []string) error {
			info, err := s.api.Bridge(s.ctx, args[0])
			return s.show(info, err, func() { s.printBridge(info) })
		}),
	}
}

func (s *session) printBridge(b gateway.BridgeInfo) {
	has := b.Stats
	rows := [][]string{
		{"name", b.Name}, {"url", b.URL}, {"protocol", string(b.Protocol)}, {"username", b.Username}, {"client_id", b.ClientID},
		{"tls_ca", b.TLSCA}, {"tls_cert", b.TLSCert}, {"tls_key", b.TLSKey}, {"keepalive", cell(b.KeepAlive)},
		{"out", cell(b.Out)}, {"in", cell(b.In)}, {"local_prefix", b.LocalPrefix}, {"remote_prefix", b.RemotePrefix}, {"queue", b.Queue},
	}
	if b.AckPropagation != nil {
		rows = append(rows, []string{"ack_propagation", cell(*b.AckPropagation)})
	}
	rows = append(rows, [][]string{
		{"state", string(has.State)}, {"since", cell(has.Since)}, {"problem", has.Problem}, {"lag", cell(has.Messages)}, {"lag_age", age(has.Age)},
		{"connects", cell(has.Connects)}, {"sent", cell(has.Sent)}, {"received", cell(has.Received)},
		{"refused", cell(has.Refused)}, {"dropped", cell(has.Dropped)}, {"looped", cell(has.Looped)},
		{"last_error", has.LastError}, {"last_error_at", cell(has.LastErrorAt)},
	}...)
	s.table(slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
	if len(has.Mirrors) > 0 {
		s.say("")
		list(s.output, has.Mirrors, "", "MIRROR,LAG,OLDEST,STANDBY DEPTH,PROBLEM", func(m remote.MirrorStats) []any {
			return []any{m.Queue, m.Messages, age(m.Age), m.StandbyDepth, m.Problem}
		})
	}
}

func removeBridge() *cobra.Command {
	return &cobra.Command{
		Use: "remove NAME", Aliases: []string{"delete", "rm"}, Short: "Remove a bridge; its queue stays, and takes nothing more",
		Args: takes(1, 1), ValidArgsFunction: bridgeNames,
		Example: "  sluice bridge remove cloud",
		RunE: run(func(s *session, args []string) error {
			err := s.api.DeleteBridge(s.ctx, args[0])
			return s.show(deleted{args[0]}, err, func() { s.say("Removed bridge %s.", args[0]) })
		}),
	}
}
