package redis

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// firstPatience is how long a prompt script first waits for its reply.
const firstPatience = 400 * time.Millisecond

// promptly runs a script on connections that carry nothing slow, and soon
// gives up on one that is silent. Its patience grows, since Redis may be busy.
func (s *Spool) promptly(ctx context.Context, script string, keys []string, args ...any) (reply *redis.Cmd, err error) {
	patience := firstPatience
	err = s.retry(ctx, func() error {
		attempt, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		reply = s.pulse.Eval(attempt, script, keys, args...)
		if attempt.Err() != nil {
			patience = min(replyTimeout, patience*3/2)
		}
		return reply.Err()
	})
	return reply, err
}

// durably runs a script, and waits for what a commit waits for.
func (s *Spool) durably(ctx context.Context, script string, keys []string, args ...any) (reply *redis.Cmd, err error) {
	err = s.retry(ctx, func() error {
		wanted, err := s.confirmation(ctx)
		if err != nil {
			return err
		}
		pipe := s.client.Pipeline()
		reply = pipe.Eval(ctx, script, keys, args...)
		err = wanted.after(ctx, pipe)
		if err == nil && wanted != s.server.Load().confirm {
			return errServerChanged
		}
		return err
	})
	return reply, err
}
