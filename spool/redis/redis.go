// Package redis is the spool on Redis 7.0 or later, standalone or behind
// Sentinel. A log is a stream with one entry a block, an index a sorted set
// whose scores are all zero, and a table a hash.
//
// A commit is one Lua script or, when it is bulky, one transaction. Scripts go
// with their source: hashing a short one costs Redis next to nothing, and a
// restart has no cache to lose.
package redis

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

// Options says which Redis to use, and how.
type Options struct {
	// URL is redis://[USER:PASSWORD@]HOST[:PORT][/DB], the same with rediss://
	// for TLS, or redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../MASTER[/DB],
	// which may end in ?sentinel_username=...&sentinel_password=....
	URL string
	// Prefix starts every key. The default is "sluice".
	Prefix string
	// CAFile names PEM certificates to trust in place of the system's. It
	// turns TLS on for a Sentinel URL.
	CAFile     string
	Durability spool.Durability
	// Log is required. It also gets the client library's reports, as debug.
	Log *slog.Logger
}

// Spool is a [spool.Shared] on Redis.
type Spool struct {
	client *redis.Client
	// pulse carries beats and renewals, which must not wait behind commits.
	pulse *redis.Client
	// where names the server in messages, without its password.
	where      string
	sentinel   bool
	keys       keys
	durability spool.Durability
	log        *slog.Logger

	// server is what the latest inspection found.
	server atomic.Pointer[server]
	// away says that an outage was logged and has not ended.
	away atomic.Bool
}

var _ spool.Shared = (*Spool)(nil)

// Open connects to Redis and checks that it can keep what it is given at the
// durability asked for. It waits only for a Redis that is loading its data.
func Open(ctx context.Context, o Options) (*Spool, error) {
	switch o.Durability {
	case spool.Strict, spool.Replicated, spool.Relaxed:
	default:
		return nil, fmt.Errorf("unknown durability %q: use strict, replicated or relaxed", o.Durability)
	}
	keys, err := newKeys(o.Prefix)
	if err != nil {
		return nil, err
	}
	at, err := parseAddress(o.URL, o.CAFile)
	if err != nil {
		return nil, err
	}
	redis.SetLogger(logger{o.Log})
	s := &Spool{where: at.String(), sentinel: at.master != "", keys: keys, durability: o.Durability, log: o.Log}
	onConnect := func(ctx context.Context, conn *redis.Conn) error { return s.inspect(ctx, conn) }
	s.client, s.pulse = at.client(onConnect), at.client(onConnect)

	err = s.retryIf(ctx, redis.IsLoadingError, func() error { return s.admit(ctx) })
	if err != nil {
		return nil, errors.Join(s.explain(err), s.Close())
	}
	return s, nil
}

// admit makes the checks that only a start can fail: later, a missing primary
// or replica is an outage to wait out.
func (s *Spool) admit(ctx context.Context) error {
	if err := s.client.Ping(ctx).Err(); err != nil {
		return err
	}
	switch found := s.server.Load(); {
	case !found.primary:
		return s.refuse("is a replica: give --redis the primary's address")
	case s.durability == spool.Replicated && found.replicas == 0:
		return s.refuse("has no replica online, which --durability replicated needs: " +
			"attach one with REPLICAOF, or use --durability strict")
	}
	return s.checkFormat(ctx)
}

// explain says what to do about an error at the start.
func (s *Spool) explain(err error) error {
	_, refused := errors.AsType[refusal](err)
	_, answered := errors.AsType[redis.Error](err)
	switch {
	case refused:
		return err
	case redis.IsAuthError(err):
		return s.refuse("did not accept the user and password: put the right ones in the URL, as in redis://USER:PASSWORD@HOST")
	case answered:
		return fmt.Errorf("the Redis at %s refused a command: %w; check the URL's database and the user's rights", s.where, err)
	}
	return fmt.Errorf("cannot reach Redis at %s: %w; check that it is running and that --redis has its address "+
		"(with rediss:// for TLS, and --redis-ca for a private authority)", s.where, err)
}

// formatScript records the format if none is recorded.
//
//	KEYS: the format record
//	ARGV: this format
//	result: the recorded format
const formatScript = `#!lua flags=allow-oom
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET') or ARGV[1]`

func (s *Spool) checkFormat(ctx context.Context) error {
	want := fmt.Sprintf("version %d with %d shards", spool.FormatVersion, spool.Shards)
	got, err := s.client.Eval(ctx, formatScript, []string{s.keys.format()}, want).Text()
	if err == nil && got != want {
		return s.refuse("holds format %q, and this Sluice reads %q: run the release that wrote it, or give another --redis-prefix", got, want)
	}
	return err
}

// Usage implements [spool.Spool], with the figures that Redis itself compares
// to decide that it is full. They cover all of its data, not only the spool.
func (s *Spool) Usage(ctx context.Context) (usage spool.Usage, err error) {
	err = s.retry(ctx, func() error {
		sections, err := s.client.InfoMap(ctx, "memory").Result()
		memory := sections["Memory"]
		usage = spool.Usage{
			Used:     number(memory["used_memory"]) - number(memory["mem_not_counted_for_evict"]),
			Capacity: number(memory["maxmemory"]),
		}
		return err
	})
	return usage, err
}

// Close ends the connections. Leases that were not released run out.
func (s *Spool) Close() error { return errors.Join(s.client.Close(), s.pulse.Close()) }

type logger struct{ log *slog.Logger }

func (l logger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "Redis client", "report", fmt.Sprintf(format, args...))
}
