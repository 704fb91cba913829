package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// replyTimeout is how long a silent Redis is given before a resend.
	replyTimeout = 5 * time.Second
	dialTimeout  = 2 * time.Second
	poolSize     = 8
)

// dialer makes connections as the URL and --redis-ca say.
type dialer struct {
	url    *redis.Options
	caFile string
	log    *slog.Logger
	// roots is the last content of caFile that could be used.
	roots atomic.Pointer[x509.CertPool]
	// unusable says that the file's present fault was logged.
	unusable atomic.Bool
}

func newDialer(at *address, caFile string, log *slog.Logger) (*dialer, error) {
	d := &dialer{url: at.options, caFile: caFile, log: log}
	switch {
	case caFile == "":
		return d, nil
	case at.scheme == plainScheme:
		return nil, errors.New("--redis-ca is for TLS, which redis:// does not use: write rediss://")
	}
	return d, d.readRoots()
}

func (d *dialer) readRoots() error {
	pem, err := os.ReadFile(d.caFile)
	if err != nil {
		return fmt.Errorf("cannot read --redis-ca: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return fmt.Errorf("--redis-ca %s holds no PEM certificate", d.caFile)
	}
	d.roots.Store(roots)
	return nil
}

// dial reads the authorities anew, so that they can be renewed at any time.
func (d *dialer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	config := d.url.TLSConfig
	if d.caFile != "" {
		err := d.readRoots()
		if logged := d.unusable.Swap(err != nil); err != nil && !logged {
			d.log.Warn("the authorities for Redis cannot be used, so the former ones stay in use", "error", err)
		}
		config = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: d.roots.Load()}
	}
	if config == nil {
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	return (&tls.Dialer{Config: config}).DialContext(ctx, network, addr)
}

// options are for a client that never tries twice: [Spool.retry] does that.
func (d *dialer) options(addr string) redis.Options {
	o := d.url
	return redis.Options{
		Addr: addr, Dialer: d.dial, Username: o.Username, Password: o.Password, DB: o.DB, ClientName: o.ClientName,
		// RESP2 spares every command a check for push messages.
		Protocol:              2,
		DisableIdentity:       true,
		MaxRetries:            -1,
		DialerRetries:         1,
		ContextTimeoutEnabled: true,
		DialTimeout:           cmp.Or(o.DialTimeout, dialTimeout),
		ReadTimeout:           cmp.Or(o.ReadTimeout, replyTimeout),
		WriteTimeout:          cmp.Or(o.WriteTimeout, replyTimeout),
		PoolSize:              cmp.Or(o.PoolSize, poolSize),
		// Pipelines share the one pool, and so its write buffer.
		PipelinePoolSize: -1,
	}
}
