// Package redis is the spool on Redis 7.0 or later: standalone, behind
// Sentinel, or a cluster. A log is a stream with one entry a block, an index a
// sorted set whose scores are all zero, and a table a hash.
//
// A commit is one Lua script or, when it is bulky, one transaction; in a
// cluster, one for each shard. A script's source goes with every round trip:
// hashing a short one costs Redis next to nothing, and a restart has no cache
// to lose.
package redis

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

// Options says which Redis to use, and how.
type Options struct {
	// URL is redis://[USER:PASSWORD@]HOST[:PORT][/DB], the same with rediss://
	// for TLS, or redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../MASTER[/DB],
	// which may end in ?sentinel_username=...&sentinel_password=..., or
	// redis+cluster://[USER:PASSWORD@]HOST[:PORT],....
	URL string
	// Prefix starts every key. The default is "sluice".
	Prefix string
	// CAFile names PEM certificates to trust in place of the system's. It is
	// read for each new connection, and turns TLS on for Sentinel and a cluster.
	CAFile     string
	Durability spool.Durability
	// Log is required. It also gets the client library's reports, as debug.
	Log *slog.Logger
}

// Spool is a [spool.Shared] on Redis.
type Spool struct {
	// where names the servers in messages, without their password.
	where      string
	clustered  bool
	keys       *keys
	durability spool.Durability
	log        *slog.Logger
	dial       *dialer
	routes     *routes

	// open ends at Close, and the following of the routes and the sweep with it.
	open      context.Context
	end       context.CancelFunc
	following sync.WaitGroup

	// promptTook is the nanoseconds that the last prompt call took.
	promptTook atomic.Int64
	// away says that an outage was logged and has not ended, and waiting how many calls it holds up.
	away    atomic.Bool
	waiting atomic.Int32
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
	at, err := parseAddress(o.URL)
	if err != nil {
		return nil, err
	}
	dial, err := newDialer(at, o.CAFile, o.Log)
	if err != nil {
		return nil, err
	}
	redis.SetLogger(logger{o.Log})
	s := &Spool{where: at.String(), clustered: at.scheme == clusterScheme, keys: keys, durability: o.Durability, log: o.Log, dial: dial}
	s.open, s.end = context.WithCancel(context.Background())
	s.routes = newRoutes(s.topologyAt(at), s.newPrimary)
	if err := s.retry(ctx, redis.IsLoadingError, func() error { return s.admit(ctx) }); err != nil {
		return nil, errors.Join(s.explain(err), s.Close())
	}
	s.following.Go(func() { s.routes.follow(s.open) })
	s.following.Go(s.sweep)
	if err := s.checkFormat(ctx); err != nil {
		return nil, errors.Join(s.explain(err), s.Close())
	}
	return s, nil
}

func (s *Spool) topologyAt(at *address) topology {
	switch at.scheme {
	case sentinelScheme:
		return newSentinels(at, s.dial)
	case clusterScheme:
		return &cluster{seeds: at.hosts, dial: s.dial, keys: s.keys}
	}
	return standalone(at.hosts[0])
}

// admit makes the checks that only a start can fail: later, a missing primary
// or replica is an outage to wait out.
func (s *Spool) admit(ctx context.Context) error {
	if err := s.routes.refresh(ctx); err != nil {
		return err
	}
	for _, shard := range s.routes.samples() {
		p := s.routes.of(shard)
		found, err := p.review(ctx)
		switch {
		case errors.Is(err, errReplica):
			return refuse(p.addr, "is a replica: give --redis the primary's address, or wait for the failover to end")
		case err != nil:
			return err
		case found.replicas < p.fewestReplicas():
			return refuse(p.addr, "has no replica online, which --durability replicated needs: attach one, or use --durability strict")
		}
	}
	return nil
}

// explain says what to do about an error at the start.
func (s *Spool) explain(err error) error {
	switch {
	case refused(err):
		return err
	case errors.Is(err, errClusterDown):
		return fmt.Errorf("cannot use Redis at %s: %w", s.where, err)
	case redis.IsAuthError(err):
		return refuse(s.where, "did not accept the user and password: put the right ones in the URL, as in redis://USER:PASSWORD@HOST")
	case answered(err):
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
var formatScript = newScript(`#!lua flags=allow-oom
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET') or ARGV[1]`)

func (s *Spool) checkFormat(ctx context.Context) error {
	want := fmt.Sprintf("version %d with %d shards", spool.FormatVersion, spool.Shards)
	c := formatScript.call(ctx, home, []string{s.keys.format()}, want)
	if err := s.send(ctx, promptly, c); err != nil {
		return err
	}
	if got := c.result().Val(); got != want {
		return refuse(s.where, "holds format %q, and this Sluice reads %q: run the release that wrote it, or give another --redis-prefix", got, want)
	}
	return nil
}

// Atomic implements [spool.Shared].
func (s *Spool) Atomic() bool { return !s.clustered }

// Usage implements [spool.Spool], with the figures that Redis itself compares
// to decide that it is full. They cover all of its data, not only the spool.
// In a cluster they are those of the primary with the least room, since the
// next messages may all be for it; if none has a bound, Used is their sum.
func (s *Spool) Usage(ctx context.Context) (spool.Usage, error) {
	var calls []*call
	var replies []*redis.InfoCmd
	for _, shard := range s.routes.samples() {
		reply := redis.NewInfoCmd(ctx, "INFO", "memory")
		calls, replies = append(calls, &call{shard: shard, cmd: reply}), append(replies, reply)
	}
	if err := s.send(ctx, plainly, calls...); err != nil {
		return spool.Usage{}, err
	}
	var usage spool.Usage
	for _, reply := range replies {
		memory := reply.Val()["Memory"]
		used, capacity := number(memory["used_memory"])-number(memory["mem_not_counted_for_evict"]), number(memory["maxmemory"])
		switch {
		case capacity == 0 && usage.Capacity == 0:
			usage.Used += used
		case capacity > 0 && (usage.Capacity == 0 || capacity-used < usage.Capacity-usage.Used):
			usage = spool.Usage{Used: used, Capacity: capacity}
		}
	}
	return usage, nil
}

// Close ends the connections. Leases that were not released run out.
func (s *Spool) Close() error {
	s.end()
	s.following.Wait()
	s.routes.close()
	return nil
}

type logger struct{ log *slog.Logger }

func (l logger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "Redis client", "report", fmt.Sprintf(format, args...))
}
