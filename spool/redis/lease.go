package redis

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/sluice/sluice/spool"
)

// nowInLua sets clock to the store's TIME, and now to that in Unix milliseconds.
const nowInLua = `
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)`

// acquireScript leases all shards or none.
//
//	KEYS: each shard's lease, then each one's fence
//	ARGV: the token, the lease's milliseconds
//	result: the seconds and microseconds of now, then each shard's last commit
//	        number; or nothing, if a shard is held
var acquireScript = newScript(`#!lua flags=allow-oom` + nowInLua + `
local n = #KEYS / 2
for i = 1, n do
  local holder, ends = string.match(redis.call('GET', KEYS[i]) or ':0', '^(.*):(%d+)')
  if holder ~= ARGV[1] and tonumber(ends) > now then return {} end
end
for i = 1, n do
  local token, commits, watched = string.match(redis.call('GET', KEYS[n + i]) or ':0', '^(.*):(%d+)%+?(%*?)')
  if token ~= ARGV[1] then redis.call('SET', KEYS[n + i], ARGV[1] .. ':' .. commits .. '+' .. watched) end
  redis.call('SET', KEYS[i], string.format('%s:%.0f', ARGV[1], now + ARGV[2] + 1))
  clock[2 + i] = commits
end
return clock`)

// renewScript extends all leases or none. In a cluster it has one key, and so
// works at every stage of a slot's migration.
//
//	KEYS: each shard's lease
//	ARGV: each shard's token, then the lease's milliseconds
//	result: 1, or 0 if a shard was taken over
var renewScript = newScript(`#!lua flags=allow-oom` + nowInLua + `
local found, leases, ends = redis.call('MGET', unpack(KEYS)), {}, string.format(':%.0f', now + ARGV[#ARGV] + 1)
for i = 1, #KEYS do
  if string.match(found[i] or '', '^[^:]+') ~= ARGV[i] then return 0 end
  leases[2 * i - 1], leases[2 * i] = KEYS[i], ARGV[i] .. ends
end
redis.call('MSET', unpack(leases))
return 1`)

// releaseScript ends the leases that their tokens still hold.
//
//	KEYS: each shard's lease
//	ARGV: each shard's token
//	result: 1
var releaseScript = newScript(`#!lua flags=allow-oom
for i = 1, #KEYS do
  if string.match(redis.call('GET', KEYS[i]) or '', '^[^:]+') == ARGV[i] then redis.call('SET', KEYS[i], ARGV[i] .. ':0') end
end
return 1`)

// Acquire implements [spool.Spool]. It is as durable as a commit.
func (s *Spool) Acquire(ctx context.Context, shards []spool.Shard, ttl time.Duration) ([]spool.Lease, error) {
	// Redis may have been emptied or replaced since Open.
	if err := s.checkFormat(ctx); err != nil {
		return nil, err
	}
	token := rand.Text()
	leases := make([]spool.Lease, len(shards))
	for i, shard := range shards {
		leases[i] = spool.Lease{Shard: shard, Token: token}
	}
	err := s.take(ctx, leases, ttl)
	if err == nil {
		return leases, nil
	}
	// Some may have been taken. Those that this misses run out.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leastPatience)
	defer cancel()
	_ = s.Release(ctx, leases)
	return nil, err
}

// take fills in leases that have their shard and token.
func (s *Spool) take(ctx context.Context, leases []spool.Lease, ttl time.Duration) error {
	parts := atoms(s, leases)
	calls := make([]*call, len(parts))
	for i, part := range parts {
		keys, _ := s.leaseArguments(part)
		for _, lease := range part {
			keys = append(keys, s.keys.fence(lease.Shard))
		}
		calls[i] = acquireScript.call(ctx, part[0].Shard, keys, part[0].Token, ttl.Milliseconds())
	}
	if err := s.send(ctx, durably, calls...); err != nil {
		return err
	}
	for i, part := range parts {
		result, err := calls[i].result().Uint64Slice()
		if err != nil {
			return err
		}
		if len(result) == 0 {
			return spool.ErrHeld
		}
		for j := range part {
			part[j].Epoch = result[0]*uint64(time.Second) + result[1]*uint64(time.Microsecond)
			part[j].Commits = result[2+j]
		}
	}
	return nil
}

// Renew implements [spool.Spool].
func (s *Spool) Renew(ctx context.Context, leases []spool.Lease, ttl time.Duration) error {
	calls := s.leaseCalls(ctx, renewScript, leases, ttl.Milliseconds())
	return fencedOr(s.send(ctx, promptly, calls...), calls)
}

// Release implements [spool.Spool].
func (s *Spool) Release(ctx context.Context, leases []spool.Lease) error {
	return s.send(ctx, promptly, s.leaseCalls(ctx, releaseScript, leases)...)
}

func (s *Spool) leaseCalls(ctx context.Context, script *script, leases []spool.Lease, more ...any) (calls []*call) {
	for _, part := range atoms(s, leases) {
		keys, tokens := s.leaseArguments(part)
		calls = append(calls, script.call(ctx, part[0].Shard, keys, append(tokens, more...)...))
	}
	return calls
}

func (s *Spool) leaseArguments(leases []spool.Lease) (keys []string, tokens []any) {
	for _, lease := range leases {
		keys, tokens = append(keys, s.keys.lease(lease.Shard)), append(tokens, lease.Token)
	}
	return keys, tokens
}

// fencedOr returns ErrFenced if a script answered 0, and otherwise err.
func fencedOr(err error, calls []*call) error {
	if slices.ContainsFunc(calls, func(c *call) bool { return c.result().Val() == int64(0) }) {
		return spool.ErrFenced
	}
	return err
}
