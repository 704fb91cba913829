package redis

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/sluice/sluice/spool"
)

// acquireScript leases all shards or none. It may be sent again.
//
//	KEYS: each shard's fence and lease
//	ARGV: the token, the lease's milliseconds
//	result: the seconds and microseconds of now, then each shard's last commit
//	        number; or nothing, if a shard is held
const acquireScript = `#!lua flags=allow-oom
for i = 2, #KEYS, 2 do
  local holder = redis.call('GET', KEYS[i])
  if holder and holder ~= ARGV[1] then return {} end
end
local result = redis.call('TIME')
for i = 1, #KEYS, 2 do
  local token, commits = string.match(redis.call('GET', KEYS[i]) or ':0', '^(.*):(%d+)')
  if token ~= ARGV[1] then redis.call('SET', KEYS[i], ARGV[1] .. ':' .. commits .. '+') end
  redis.call('SET', KEYS[i + 1], ARGV[1], 'PX', ARGV[2])
  result[#result + 1] = commits
end
return result`

// renewScript extends all leases or none.
//
//	KEYS: each shard's fence and lease
//	ARGV: each shard's token, then the lease's milliseconds
//	result: 1, or 0 if a shard was taken over
const renewScript = `#!lua flags=allow-oom
for i = 1, #KEYS / 2 do
  if string.match(redis.call('GET', KEYS[2 * i - 1]) or '', '^[^:]+') ~= ARGV[i] then return 0 end
end
for i = 1, #KEYS / 2 do
  redis.call('SET', KEYS[2 * i], ARGV[i], 'PX', ARGV[#ARGV])
end
return 1`

// releaseScript ends the leases that their tokens still hold.
//
//	KEYS: each shard's fence and lease
//	ARGV: each shard's token
//	result: 1
const releaseScript = `#!lua flags=allow-oom
for i = 1, #KEYS / 2 do
  if redis.call('GET', KEYS[2 * i]) == ARGV[i] then redis.call('DEL', KEYS[2 * i]) end
end
return 1`

// Acquire implements [spool.Spool].
func (s *Spool) Acquire(ctx context.Context, shards []spool.Shard, ttl time.Duration) ([]spool.Lease, error) {
	token := rand.Text()
	leases := make([]spool.Lease, len(shards))
	for i, shard := range shards {
		leases[i] = spool.Lease{Shard: shard, Token: token}
	}
	keys, _ := s.leaseArguments(leases)
	// Redis may have been emptied or replaced since Open.
	if err := s.retry(ctx, func() error { return s.checkFormat(ctx) }); err != nil {
		return nil, err
	}
	reply, err := s.durably(ctx, acquireScript, keys, token, milliseconds(ttl))
	if err != nil {
		return nil, err
	}
	result, err := reply.Uint64Slice()
	if err != nil {
		return nil, err
	}
	if len(result) == 0 {
		return nil, spool.ErrHeld
	}
	for i := range leases {
		leases[i].Epoch = result[0]*uint64(time.Second) + result[1]*uint64(time.Microsecond)
		leases[i].Commits = result[2+i]
	}
	return leases, nil
}

// Renew implements [spool.Spool].
func (s *Spool) Renew(ctx context.Context, leases []spool.Lease, ttl time.Duration) error {
	if len(leases) == 0 {
		return nil
	}
	keys, args := s.leaseArguments(leases)
	reply, err := s.promptly(ctx, renewScript, keys, append(args, milliseconds(ttl))...)
	if err == nil && reply.Val() == int64(0) {
		return spool.ErrFenced
	}
	return err
}

// Release implements [spool.Spool].
func (s *Spool) Release(ctx context.Context, leases []spool.Lease) error {
	if len(leases) == 0 {
		return nil
	}
	keys, args := s.leaseArguments(leases)
	_, err := s.promptly(ctx, releaseScript, keys, args...)
	return err
}

func (s *Spool) leaseArguments(leases []spool.Lease) (keys []string, tokens []any) {
	for _, lease := range leases {
		keys = append(keys, s.keys.fence(lease.Shard), s.keys.lease(lease.Shard))
		tokens = append(tokens, lease.Token)
	}
	return keys, tokens
}

// milliseconds is never zero, which Redis refuses as an expiry.
func milliseconds(ttl time.Duration) int64 { return max(1, ttl.Milliseconds()) }
