package redis

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

// manner says how calls are sent.
type manner uint8

const (
	plainly manner = iota
	// durably waits for what the durability level asks. A call must write each
	// time that it is sent, or WAIT would not cover an earlier sending.
	durably
	// promptly uses connections that carry nothing slow, and soon gives up on a silent one.
	promptly
)

const (
	// A prompt call first waits for a few times as long as the last one took,
	// within these bounds. That grows with each try, since Redis may be busy.
	leastPatience, mostPatience = 400 * time.Millisecond, time.Second
	// mostHops is how many redirections are followed without a pause.
	mostHops = 3
)

// script is Lua source, and the digest by which a server knows it.
type script struct{ source, digest string }

func newScript(source string) *script { return &script{source, redis.NewScript(source).Hash()} }

// call is a command for the primary of a shard. It must be safe to send again.
type call struct {
	shard spool.Shard
	cmd   redis.Cmder
	// script, if any, fills the first two arguments of cmd.
	script *script

	// importer is the primary that an ASK named for the next sending.
	importer *primary
	done     bool
}

func (s *script) call(ctx context.Context, shard spool.Shard, keys []string, args ...any) *call {
	all := append(make([]any, 2, 3+len(keys)+len(args)), len(keys))
	for _, key := range keys {
		all = append(all, key)
	}
	return &call{shard: shard, script: s, cmd: redis.NewCmd(ctx, append(all, args...)...)}
}

// result is the reply to a call that [script.call] made.
func (c *call) result() *redis.Cmd { return c.cmd.(*redis.Cmd) }

// send makes the calls, in one round trip to all their primaries at once. It
// sends again only those that did not succeed.
func (s *Spool) send(ctx context.Context, how manner, calls ...*call) error {
	patience := min(mostPatience, max(leastPatience, 3*time.Duration(s.promptTook.Load())))
	return s.retry(ctx, transient, func() error {
		attempt := ctx
		if how == promptly {
			var cancel context.CancelFunc
			attempt, cancel = context.WithTimeout(ctx, patience)
			defer cancel()
		}
		began := time.Now()
		err := s.sendOnce(attempt, how, calls)
		for hops := 0; hops < mostHops && redirected(err); hops++ {
			err = s.sendOnce(attempt, how, calls)
		}
		switch took := time.Since(began); {
		case how == promptly && err == nil:
			s.promptTook.Store(int64(took))
		case took >= patience:
			patience = min(replyTimeout, patience*3/2)
		}
		return err
	})
}

func redirected(err error) bool {
	addr, _ := redirection(err, "")
	return addr != ""
}

// parcel is the calls for one primary.
type parcel struct {
	to    *primary
	calls []*call
}

func (s *Spool) sendOnce(ctx context.Context, how manner, calls []*call) error {
	var parcels []parcel
	for _, c := range calls {
		if c.done {
			continue
		}
		to := s.destination(c)
		i := slices.IndexFunc(parcels, func(p parcel) bool { return p.to == to })
		if i < 0 {
			i, parcels = len(parcels), append(parcels, parcel{to: to})
		}
		parcels[i].calls = append(parcels[i].calls, c)
	}
	errs := make([]error, len(parcels))
	together(len(parcels), func(i int) { errs[i] = s.deliver(ctx, how, parcels[i]) })
	return gravest(errs...)
}

func (s *Spool) destination(c *call) *primary {
	if c.importer != nil {
		return c.importer
	}
	return s.routes.of(c.shard)
}

func (s *Spool) deliver(ctx context.Context, how manner, p parcel) error {
	defer func() {
		for _, c := range p.calls {
			s.reroute(c, p.to, c.cmd.Err())
		}
	}()
	for _, c := range p.calls {
		c.cmd.SetErr(nil)
	}
	line, verdict := &p.to.main, func() error { return nil }
	var wanted confirmation
	var err error
	switch how {
	case durably:
		wanted, err = p.to.confirmation(ctx)
	case promptly:
		line = &p.to.pulse
	case plainly:
	}
	if err != nil {
		return err
	}
	err = line.exchange(ctx, func(pipe redis.Pipeliner) {
		var loaded *script
		for _, c := range p.calls {
			c.enqueue(ctx, pipe, loaded)
			loaded = c.script
		}
		if how == durably {
			verdict = p.to.confirm(ctx, pipe, wanted)
		}
	})
	if err != nil && !answered(err) {
		return err
	}
	unconfirmed := verdict()
	for _, c := range p.calls {
		c.done = c.cmd.Err() == nil && unconfirmed == nil
		err = gravest(err, c.cmd.Err())
	}
	return gravest(err, unconfirmed)
}

// enqueue names a script by its digest if the call before it sent the source.
func (c *call) enqueue(ctx context.Context, pipe redis.Pipeliner, loaded *script) {
	args := c.cmd.Args()
	switch c.script {
	case nil:
	case loaded:
		args[0], args[1] = "EVALSHA", c.script.digest
	default:
		args[0], args[1] = "EVAL", c.script.source
	}
	if c.importer != nil {
		pipe.Do(ctx, "ASKING")
	}
	enqueue(ctx, pipe, c.cmd)
}

// reroute follows a MOVED for good, and an ASK for one sending.
func (s *Spool) reroute(c *call, from *primary, reply error) {
	c.importer = nil
	switch addr, moved := redirection(reply, from.addr); {
	case s.Atomic():
	case moved:
		s.routes.move(c.shard, addr)
	case addr != "":
		c.importer = s.routes.at(addr)
	}
}

func enqueue(ctx context.Context, pipe redis.Pipeliner, cmds ...redis.Cmder) {
	_ = pipe.BatchProcess(ctx, cmds...) // It only queues.
}

// together runs work for 0 to n-1 at once, the first on the caller's goroutine.
func together(n int, work func(i int)) {
	var others sync.WaitGroup
	for i := 1; i < n; i++ {
		others.Go(func() { work(i) })
	}
	if n > 0 {
		work(0)
	}
	others.Wait()
}

// atoms splits what concerns several shards into the most that one script may
// touch: all of it, or in a cluster each shard's own.
func atoms[T any](s *Spool, all []T) [][]T {
	size := 1
	if s.Atomic() {
		size = max(1, len(all))
	}
	return slices.Collect(slices.Chunk(all, size))
}
