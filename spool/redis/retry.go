package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

const (
	firstPause   = 5 * time.Millisecond
	longestPause = 200 * time.Millisecond
)

// refusal says why a Redis will not do, and what would.
type refusal string

func (r refusal) Error() string { return string(r) }

func (s *Spool) refuse(format string, args ...any) error {
	return refusal("the Redis at " + s.where + " " + fmt.Sprintf(format, args...))
}

// loading is the reply that a Redis which is loading its data gives to most commands.
type loading struct{}

func (loading) Error() string { return "LOADING Redis is loading its data" }

// RedisError implements [redis.Error].
func (loading) RedisError() {}

// retry repeats attempt through an outage, until ctx ends.
func (s *Spool) retry(ctx context.Context, attempt func() error) error {
	return s.retryIf(ctx, transient, attempt)
}

func (s *Spool) retryIf(ctx context.Context, again func(error) bool, attempt func() error) error {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := attempt()
		if err == nil {
			if s.away.CompareAndSwap(true, false) {
				s.log.Info("Redis is back", "redis", s.where)
			}
			return nil
		}
		if !again(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up on Redis at %s: %w, after %w", s.where, ctx.Err(), err)
		case <-time.After(pause):
		}
		if pause > firstPause && s.away.CompareAndSwap(false, true) {
			s.log.Warn("waiting for Redis", "redis", s.where, "error", err)
		}
	}
}

// passingStates are the replies of a Redis that will serve again by itself.
var passingStates = []string{"LOADING", "BUSY", "READONLY", "MASTERDOWN", "NOREPLICAS", "UNBLOCKED", "max number of clients"}

func transient(err error) bool {
	if _, answered := errors.AsType[redis.Error](err); answered {
		return slices.ContainsFunc(passingStates, func(state string) bool { return redis.HasErrorPrefix(err, state) })
	}
	_, refused := errors.AsType[refusal](err)
	return !refused && !errors.Is(err, spool.ErrFenced) && !errors.Is(err, redis.ErrClosed)
}
