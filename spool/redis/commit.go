package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

// commitScript checks every fence and then runs the commands. A script cannot
// roll back, so allow-oom lets it finish whatever memory is left, which also
// lets a full Redis drain. A resend sets the fences again, so that a sync or a
// WAIT after it covers the first sending too.
//
//	KEYS: the n fences, then each command's key
//	ARGV: n; each fence's value before and after; then for each command its
//	      name, the count of its arguments after the key, and those
//	result: 1, or 0 if fenced
const commitScript = `#!lua flags=allow-oom
local call, K, A = redis.call, KEYS, ARGV
local n = tonumber(A[1])
local found, fences, due, done = call('MGET', unpack(K, 1, n)), {}, true, true
for i = 1, n do
  local before, after = A[2 * i], A[2 * i + 1]
  due = due and (found[i] == before or found[i] == before .. '+')
  done = done and found[i] == after
  fences[2 * i - 1], fences[2 * i] = K[i], after
end
if due then
  local at = 2 * n + 2
  for k = n + 1, #K do
    local last = at + 1 + A[at + 1]
    call(A[at], K[k], unpack(A, at + 2, last))
    at = last + 1
  end
elseif not done then
  return 0
end
call('MSET', unpack(fences))
return 1`

// membersPerCommand keeps a command under the 8,000 values of Lua's unpack.
const membersPerCommand = 2000

var errServerChanged = errors.New("the server changed during a commit")

// Commit implements [spool.Spool]. It writes even when Redis is past its
// maxmemory: the caller keeps headroom by [Spool.Usage].
func (s *Spool) Commit(ctx context.Context, batches []*spool.Batch, sync bool) error {
	if len(batches) == 0 {
		return nil
	}
	args, err := s.encode(batches)
	if err != nil {
		return err
	}
	return s.retry(ctx, func() (err error) {
		var wanted confirmation
		if sync {
			if wanted, err = s.confirmation(ctx); err != nil {
				return err
			}
		}
		script := redis.NewCmd(ctx, args...)
		err = s.confirmed(ctx, script, wanted)
		switch {
		case script.Val() == int64(0):
			return spool.ErrFenced
		case err == nil && sync && wanted != s.server.Load().confirm:
			return errServerChanged
		}
		return err
	})
}

// call gathers the keys and arguments of [commitScript].
type call struct{ keys, args []any }

// encode makes the whole EVAL command.
func (s *Spool) encode(batches []*spool.Batch) ([]any, error) {
	size := 1
	for _, batch := range batches {
		size += 8 + 2*len(batch.Ops)
	}
	c := call{args: append(make([]any, 0, size), len(batches))}
	for _, batch := range batches {
		c.keys = append(c.keys, s.keys.fence(batch.Shard))
		c.args = append(c.args, fenceValue(batch.Token, batch.Number-1), fenceValue(batch.Token, batch.Number))
	}
	for _, batch := range batches {
		for _, ch := range netChanges(batch.Ops) {
			if err := c.add(s.keys.collection(spool.Name{Shard: batch.Shard, Key: ch.in}), ch); err != nil {
				return nil, err
			}
		}
	}
	return slices.Concat([]any{"EVAL", commitScript, len(c.keys)}, c.keys, c.args), nil
}

// add appends the commands for one collection's change.
func (c *call) add(key string, ch *change) error {
	if ch.dropped {
		c.command("UNLINK", key, 0)
	}
	for _, ops := range [][]*spool.Op{ch.removals, ch.additions} {
		for chunk := range slices.Chunk(ops, membersPerCommand) {
			if err := c.addRun(key, chunk); err != nil {
				return err
			}
		}
	}
	return nil
}

// addRun appends operations that share a verb. Strings go by pointer, which
// spares each an allocation.
func (c *call) addRun(key string, ops []*spool.Op) error {
	switch verb := ops[0].Verb; verb {
	case spool.Append:
		for _, op := range ops {
			c.command("XADD", key, 3)
			c.args = append(c.args, entryID(op.ID), blockField, op.Value)
		}
	case spool.Erase:
		c.command("XDEL", key, len(ops))
		for _, op := range ops {
			c.args = append(c.args, entryID(op.ID))
		}
	case spool.Insert:
		c.command("ZADD", key, 2*len(ops))
		for _, op := range ops {
			c.args = append(c.args, "0", &op.Key)
		}
	case spool.Put:
		c.command("HSET", key, 2*len(ops))
		for _, op := range ops {
			c.args = append(c.args, &op.Key, op.Value)
		}
	case spool.Remove, spool.Delete:
		name := "ZREM"
		if verb == spool.Delete {
			name = "HDEL"
		}
		c.command(name, key, len(ops))
		for _, op := range ops {
			c.args = append(c.args, &op.Key)
		}
	default:
		return fmt.Errorf("unknown spool verb %d", verb)
	}
	return nil
}

func (c *call) command(name, key string, args int) {
	c.keys = append(c.keys, key)
	c.args = append(c.args, name, args)
}
