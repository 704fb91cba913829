package redis

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

// beatScript notes that a node is alive.
//
//	KEYS: the roster
//	ARGV: the node's id, its record, "join" or "beat"
//	result: each member's id and entry, then now; or nothing, if a beat is not a member's
var beatScript = newScript(`#!lua flags=allow-oom` + nowInLua + `
if ARGV[3] == 'beat' and redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return {} end
now = string.format('%.0f', now)
redis.call('HSET', KEYS[1], ARGV[1], now .. ' ' .. ARGV[2])
local result = redis.call('HGETALL', KEYS[1])
result[#result + 1] = now
return result`)

// evictScript removes a silent node. A resend writes too, so that a WAIT after
// it covers the first sending.
//
//	KEYS: the roster
//	ARGV: the node's id, the milliseconds of silence
//	result: 1, or 0 if the node stays
var evictScript = newScript(`#!lua flags=allow-oom` + nowInLua + `
local entry = redis.call('HGET', KEYS[1], ARGV[1])
if entry and math.max(0, now - string.match(entry, '^%d+')) < tonumber(ARGV[2]) then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], '')
return redis.call('HDEL', KEYS[1], ARGV[1])`)

// Join implements [spool.Shared]. It is as durable as a commit.
func (s *Spool) Join(ctx context.Context, id uint64, record []byte) ([]spool.Member, error) {
	return s.beat(ctx, durably, id, record, "join")
}

// Beat implements [spool.Shared].
func (s *Spool) Beat(ctx context.Context, id uint64, record []byte) ([]spool.Member, error) {
	return s.beat(ctx, promptly, id, record, "beat")
}

func (s *Spool) beat(ctx context.Context, how manner, id uint64, record []byte, kind string) ([]spool.Member, error) {
	c := beatScript.call(ctx, home, []string{s.keys.roster()}, id, record, kind)
	if err := s.send(ctx, how, c); err != nil {
		return nil, err
	}
	return members(c.result())
}

// Evict implements [spool.Shared]. It is as durable as a commit.
func (s *Spool) Evict(ctx context.Context, id uint64, silence time.Duration) (bool, error) {
	c := evictScript.call(ctx, home, []string{s.keys.roster()}, id, silence.Milliseconds())
	if err := s.send(ctx, durably, c); err != nil {
		return false, err
	}
	return c.result().Bool()
}

// members reads the result of beatScript, in order of id.
func members(reply *redis.Cmd) ([]spool.Member, error) {
	fields, err := reply.StringSlice()
	if err != nil {
		return nil, err
	}
	if len(fields) == 0 {
		return nil, spool.ErrFenced
	}
	now := number(fields[len(fields)-1])
	roster := make([]spool.Member, len(fields)/2)
	for i := range roster {
		id, err := strconv.ParseUint(fields[2*i], 10, 64)
		if err != nil {
			return nil, err
		}
		beat, record, _ := strings.Cut(fields[2*i+1], " ")
		// After a failover the clock is another machine's, and may be behind.
		silence := time.Duration(max(0, now-number(beat))) * time.Millisecond
		roster[i] = spool.Member{ID: id, Record: []byte(record), Silence: silence}
	}
	slices.SortFunc(roster, func(a, b spool.Member) int { return cmp.Compare(a.ID, b.ID) })
	return roster, nil
}
