package redis

import (
	"context"
	"errors"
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

// bulkBytes is the size of values from which a transaction beats the script.
// Lua copies and hashes every byte, and a transaction costs a round trip more.
const bulkBytes = 128 << 10

var errServerChanged = errors.New("the server changed during a commit")

// Commit implements [spool.Spool]. It writes even when Redis is past its
// maxmemory: the caller keeps headroom by [Spool.Usage].
func (s *Spool) Commit(ctx context.Context, batches []*spool.Batch) error {
	if len(batches) == 0 {
		return nil
	}
	c, err := s.encode(batches)
	if err != nil {
		return err
	}
	bulk := c.valueBytes >= bulkBytes
	return s.retry(ctx, func() error {
		wanted, err := s.confirmation(ctx)
		if err != nil {
			return err
		}
		done := false
		if bulk {
			bulk = false
			done, err = s.transact(ctx, c, wanted)
		}
		if !done {
			err = s.runScript(ctx, c, wanted)
		}
		if err == nil && wanted != s.server.Load().confirm {
			return errServerChanged
		}
		return err
	})
}

func (s *Spool) runScript(ctx context.Context, c *commit, wanted confirmation) error {
	size := 4 + 3*len(c.fences)
	for _, command := range c.commands {
		size += 1 + len(command)
	}
	args := append(make([]any, 0, size), "EVAL", commitScript, len(c.fences)+len(c.commands))
	for i := range c.fences {
		args = append(args, &c.fences[i].key)
	}
	for _, command := range c.commands {
		args = append(args, command[1])
	}
	args = append(args, len(c.fences))
	for i := range c.fences {
		args = append(args, &c.fences[i].before, &c.fences[i].after)
	}
	for _, command := range c.commands {
		args = append(append(args, command[0], len(command)-2), command[2:]...)
	}
	pipe := s.client.Pipeline()
	script := pipe.Do(ctx, args...)
	err := wanted.after(ctx, pipe)
	if script.Val() == int64(0) {
		return spool.ErrFenced
	}
	return err
}

// transact tries a commit as MULTI and EXEC, with the fences under WATCH. When
// it is not done, for any cause from full memory to a lost reply, all of it or
// none was applied, and the script can tell which.
func (s *Spool) transact(ctx context.Context, c *commit, wanted confirmation) (done bool, err error) {
	conn := s.client.Conn()
	defer conn.Close()
	watch, keys, advance := []any{"WATCH"}, []string(nil), []any{"MSET"}
	for _, f := range c.fences {
		watch, keys, advance = append(watch, f.key), append(keys, f.key), append(advance, f.key, f.after)
	}
	pipe := conn.Pipeline()
	pipe.Do(ctx, "UNWATCH") // An attempt that stopped early leaves its watch.
	pipe.Do(ctx, watch...)
	found := pipe.MGet(ctx, keys...)
	_, failure := pipe.Exec(ctx)
	if failure != nil || !slices.EqualFunc(found.Val(), c.fences, func(value any, f fence) bool { return value == f.before }) {
		return false, nil //nolint:nilerr // The script reports a fault that lasts.
	}

	pipe.Do(ctx, "MULTI")
	for _, command := range c.commands {
		pipe.Do(ctx, command...)
	}
	pipe.Do(ctx, advance...)
	exec := pipe.Do(ctx, "EXEC")
	done = wanted.after(ctx, pipe) == nil
	results, _ := exec.Slice()
	for _, result := range results {
		if err, failed := result.(redis.Error); failed {
			return true, err
		}
	}
	return done, nil
}
