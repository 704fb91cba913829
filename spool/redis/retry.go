package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	firstPause   = 5 * time.Millisecond
	longestPause = 100 * time.Millisecond
	// quietTries is how many attempts fail before an outage is logged.
	quietTries = 3
)

// refusal says why a Redis will not do, and what would.
type refusal string

func (r refusal) Error() string { return string(r) }

func refuse(addr, format string, args ...any) error {
	return refusal("the Redis at " + addr + " " + fmt.Sprintf(format, args...))
}

func refused(err error) bool {
	_, is := errors.AsType[refusal](err)
	return is
}

// answered reports whether err is a reply, and so the connection is sound.
func answered(err error) bool {
	_, is := errors.AsType[redis.Error](err)
	return is
}

// loading is the reply that a Redis which is loading its data gives to most commands.
type loading struct{}

func (loading) Error() string { return "LOADING Redis is loading its data" }

// RedisError implements [redis.Error].
func (loading) RedisError() {}

// retry repeats attempt while its error is one to try again, until ctx ends.
func (s *Spool) retry(ctx context.Context, again func(error) bool, attempt func() error) error {
	waiting := false
	defer func() {
		if waiting {
			s.waiting.Add(-1)
		}
	}()
	for tries, wait := 1, firstPause; ; tries, wait = tries+1, min(2*wait, longestPause) {
		err := attempt()
		switch {
		case err == nil:
			// In a cluster, other calls may go on waiting for another primary.
			if s.away.Load() && (waiting || s.waiting.Load() == 0) && s.away.Swap(false) {
				s.log.Info("Redis is back", "redis", s.where)
			}
			return nil
		case !again(err):
			return err
		case s.open.Err() != nil:
			return redis.ErrClosed
		}
		s.routes.doubt()
		if !pause(ctx, wait) {
			return fmt.Errorf("gave up on Redis at %s: %w, after %w", s.where, ctx.Err(), err)
		}
		if tries == quietTries {
			waiting = true
			s.waiting.Add(1)
			if !s.away.Swap(true) {
				s.log.Warn("waiting for Redis", "redis", s.where, "error", err)
			}
		}
	}
}

// pause reports whether it lasted to its end, and ctx did not end first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// passingStates start the replies after which the same command may yet succeed.
var passingStates = []string{
	"LOADING", "BUSY ", "READONLY", "MASTERDOWN", "NOREPLICAS", "UNBLOCKED", "max number of clients",
	"MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "NOSCRIPT",
	"WAIT cannot be used with replica", "WAITAOF cannot be used with replica",
}

func transient(err error) bool {
	if answered(err) {
		return slices.ContainsFunc(passingStates, func(state string) bool { return redis.HasErrorPrefix(err, state) })
	}
	return err != nil && !refused(err)
}

// gravest returns the first error that lasts, or else the first.
func gravest(errs ...error) (first error) {
	for _, err := range errs {
		if err != nil && !transient(err) {
			return err
		}
		if first == nil {
			first = err
		}
	}
	return first
}
