// Package serve is the command that runs the broker: it opens the spool,
// starts the gateway on it, and puts the listeners in front.
package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/cmd/sluice/config"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/bridge"
	"github.com/sluice/sluice/httpapi/push"
	"github.com/sluice/sluice/observability"
	"github.com/sluice/sluice/spool"
	"github.com/sluice/sluice/spool/embedded"
	"github.com/sluice/sluice/spool/redis"
)

// Command returns sluice serve.
func Command(version string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker",
		Example: `  sluice serve
  sluice serve --config sluice.yaml
  sluice serve --redis redis://127.0.0.1:6379`,
		Long: `Run the broker until SIGTERM or SIGINT.

Each flag is also an environment variable (--redis-prefix is SLUICE_REDIS_PREFIX)
and a key of the config file. A flag wins over the environment, and that over the file.

While no user exists and every listener but --hooks is on loopback, anyone on this
machine is an admin. ` + config.AdminPasswordVariable + ` makes the user admin.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s := &server{version: version, load: func() (*config.Config, error) { return config.Load(cmd.Flags(), os.LookupEnv) }}
			return s.run(cmd.Context())
		},
	}
	config.AddFlags(cmd.Flags())
	return cmd
}

// server is one run of the broker.
type server struct {
	version string
	load    func() (*config.Config, error)
	// config is what the run started with.
	config    *config.Config
	log       *slog.Logger
	logLevel  slog.LevelVar
	telemetry *observability.Telemetry
	keys      keyring
	gateway   *gateway.Gateway
}

func (s *server) run(ctx context.Context) (err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	if s.config, err = s.load(); err != nil {
		return err
	}
	if os.Getenv("GOGC") == "" {
		paceCollections(pace{at: time.Now()})
	}
	s.logLevel.Set(s.config.LogLevel)
	s.telemetry, err = observability.Start(ctx, observability.Options{
		Log: observability.NewLogHandler(os.Stderr, s.config.LogFormat, &s.logLevel), Version: s.version, Instance: s.config.NodeName,
	})
	if err != nil {
		return err
	}
	defer s.telemetry.Close()
	s.log = s.telemetry.Log
	useKeys, err := s.keys.read(&s.config.Settings, s.log)
	if err != nil {
		return err
	}
	useKeys()
	store, err := s.openSpool(ctx)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	if err = s.startGateway(ctx, store); err != nil {
		return unlessStopped(ctx, err)
	}
	defer func() { err = errors.Join(err, s.closeGateway()) }()
	front := newListeners(s.telemetry)
	defer front.shutdown()
	if err = front.open(s.gateway, &s.config.Settings, s.keys.tlsConfig(), s.version); err != nil {
		return err
	}
	s.log.LogAttrs(ctx, slog.LevelInfo, "Sluice is ready", append(front.addresses, s.describeSpool(), slog.String("version", s.version))...)
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // systemd itself reports a word that never came

	for renewals := time.Tick(renewalPeriod); ; {
		select {
		case <-renewals:
			s.keys.renew(s.log)
		case <-hangups:
			if err := s.reload(); err != nil {
				s.log.Error("the configuration was not reloaded, and nothing changed", "error", err)
			}
		case err := <-front.failed:
			return err
		case <-ctx.Done():
			s.log.Info("Sluice is stopping")
			s.gateway.HandOver()
			return nil
		}
	}
}

// unlessStopped drops the error of a start that a signal cut short.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *server) openSpool(ctx context.Context) (spool.Spool, error) {
	c := s.config
	if c.Redis == "" {
		return embedded.Open(c.Data, c.Durability, s.log)
	}
	return redis.Open(ctx, redis.Options{URL: c.Redis, Prefix: c.RedisPrefix, CAFile: c.RedisCA, Durability: c.Durability, Log: s.log})
}

// describeSpool leaves out the Redis URL, which may hold passwords.
func (s *server) describeSpool() slog.Attr {
	if s.config.Redis == "" {
		return slog.String("data", s.config.Data)
	}
	return slog.String("redis-prefix", s.config.RedisPrefix)
}

func (s *server) startGateway(ctx context.Context, store spool.Spool) (err error) {
	c := s.config
	jwts, err := s.keys.issuer(ctx, s.log)
	if err != nil {
		return err
	}
	s.gateway, err = gateway.Start(ctx, gateway.Options{
		Spool: store, Node: s.nodeSettings(), Log: s.log, Telemetry: s.telemetry, Declared: c.Declared, PublicURL: c.PublicURL, AllowOpenMode: s.exposed() == "", Push: push.New, Bridge: bridge.Run,
		MaxMessageSize: int64(c.MaxMessageSize), SpoolLimit: int64(c.SpoolLimit), SessionQuota: int64(c.SessionQuota),
		Issuer: jwts, CertificateName: c.CertificateName, Limits: c.Limits,
	})
	return s.explain(c, err)
}

func (s *server) closeGateway() error {
	if err := s.gateway.Close(); err != nil {
		return fmt.Errorf("the spool did not answer during the stop, so some acked messages may be delivered again: %w", err)
	}
	return nil
}

// exposed says what other machines can reach, so that open mode would not be safe, or "".
func (s *server) exposed() string {
	for _, l := range s.config.Listeners() {
		if l.Address.Exposed() {
			return fmt.Sprintf("--%s %s", l.Name, l.Address)
		}
	}
	switch {
	case len(s.config.Proxies) > 0:
		return "Sluice through --trusted-proxies"
	case s.config.AcceptsJWTs():
		return "Sluice with JWTs, which open mode would not check"
	}
	return ""
}

// explain adds the way out to the gateway's refusal of c.
func (s *server) explain(c *config.Config, err error) error {
	switch {
	case errors.Is(err, gateway.ErrNoUser):
		return fmt.Errorf("%w, and other machines can reach %s: set %s to make the user admin, list users in the config file, or listen on 127.0.0.1",
			err, s.exposed(), config.AdminPasswordVariable)
	case errors.Is(err, spool.ErrHeld):
		return fmt.Errorf("%w: stop any process of an earlier release that uses it, or give this one another --redis-prefix or Redis", err)
	}
	return c.Locate(err)
}

// reload applies the users, queues, webhooks, bridges, log level, certificates and keys, all or none.
func (s *server) reload() error {
	next, err := s.load()
	if err != nil {
		return err
	}
	useKeys, err := s.keys.read(&next.Settings, s.log)
	if err != nil {
		return err
	}
	if err := s.gateway.Declare(next.Declared); err != nil {
		return s.explain(next, err)
	}
	useKeys()
	s.logLevel.Set(next.LogLevel)
	if names := s.config.NeedRestart(next); len(names) > 0 {
		s.log.Warn("some changed settings need a restart", "settings", strings.Join(names, ", "))
	}
	s.log.Info("the configuration was reloaded", "users", len(next.Declared.Users), "queues", len(next.Declared.Queues), "webhooks", len(next.Declared.Webhooks),
		"bridges", len(next.Declared.Bridges))
	return nil
}
