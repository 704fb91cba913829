package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// replyTimeout is how long a silent Redis is given before a resend.
	replyTimeout = 5 * time.Second
	dialTimeout  = 2 * time.Second
	// writeBuffer lets a usual commit leave in one write.
	writeBuffer = 512 << 10
	poolSize    = 8
)

// errBadURL quotes nothing, since any part of a bad URL may be the password.
var errBadURL = errors.New("bad --redis URL: write redis://[USER:PASSWORD@]HOST[:PORT][/DB], the same with rediss:// for TLS, " +
	"or redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../MASTER[/DB], and percent-encode any of / ? # % @ in the password")

// address is a parsed URL. With Sentinel, options.Addr is not used.
type address struct {
	options *redis.Options

	master                         string
	sentinels                      []string
	sentinelUser, sentinelPassword string
}

func parseAddress(text, caFile string) (*address, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	authority, tail := rest, ""
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		authority, tail = rest[:i], rest[i:]
	}
	if strings.ContainsAny(tail, "@#") {
		return nil, errBadURL // Part of a password would be taken for the host.
	}
	a := &address{}
	var err error
	switch scheme = strings.ToLower(scheme); scheme {
	case "redis", "rediss":
		a.options, err = redis.ParseURL(scheme + "://" + rest)
	case "redis+sentinel":
		err = a.parseSentinel(authority, tail)
	case "redis+cluster":
		return nil, errors.New("this version does not support Redis Cluster: give --redis a redis://, rediss:// or redis+sentinel:// URL")
	default:
		err = errBadURL
	}
	if err != nil || authority == "" {
		return nil, errBadURL
	}
	if caFile == "" {
		return a, nil
	}
	if scheme == "redis" {
		return nil, errors.New("--redis-ca is for TLS, which redis:// does not use: write rediss://")
	}
	return a, a.trust(caFile)
}

func (a *address) parseSentinel(authority, tail string) error {
	at := strings.LastIndex(authority, "@") + 1
	for host := range strings.SplitSeq(authority[at:], ",") {
		u, err := url.Parse("//" + host)
		if err != nil || u.Hostname() == "" {
			return errBadURL
		}
		a.sentinels = append(a.sentinels, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "26379")))
	}
	// Less the Sentinels' part, it is a plain URL.
	u, err := url.Parse("redis://" + authority[:at] + "primary" + tail)
	if err != nil {
		return err
	}
	master, db, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
	if master == "" {
		return errBadURL
	}
	query := u.Query()
	a.master, a.sentinelUser, a.sentinelPassword = master, query.Get("sentinel_username"), query.Get("sentinel_password")
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	u.Path, u.RawQuery = "/"+db, query.Encode()
	a.options, err = redis.ParseURL(u.String())
	return err
}

func (a *address) trust(caFile string) error {
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return fmt.Errorf("cannot read --redis-ca: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return fmt.Errorf("--redis-ca %s holds no PEM certificate", caFile)
	}
	if a.options.TLSConfig == nil {
		a.options.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	a.options.TLSConfig.RootCAs = roots
	return nil
}

func (a *address) String() string {
	if a.master != "" {
		return strings.Join(a.sentinels, ",") + "/" + a.master
	}
	return a.options.Addr
}

// client makes a client that never tries twice: [Spool.retry] does that.
func (a *address) client(onConnect func(context.Context, *redis.Conn) error) *redis.Client {
	o := a.options
	both := redis.UniversalOptions{
		Addrs: []string{o.Addr}, Username: o.Username, Password: o.Password, DB: o.DB, TLSConfig: o.TLSConfig,
		MasterName: a.master, SentinelUsername: a.sentinelUser, SentinelPassword: a.sentinelPassword,
		ClientName: o.ClientName,
		OnConnect:  onConnect,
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
		WriteBufferSize:       writeBuffer,
		// Pipelines share the one pool, and so its write buffer.
		PipelinePoolSize: -1,
	}
	if a.master == "" {
		return redis.NewClient(both.Simple())
	}
	both.Addrs = a.sentinels
	return redis.NewFailoverClient(both.Failover())
}
