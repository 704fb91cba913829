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
// WAIT after it covers the first sending too. During a snapshot it first keeps
// what each command would change.
//
//	KEYS: the n fences, then each command's key, then any that only has to be declared
//	ARGV: n; each fence's value before and after; then for each command its
//	      name, the count of its arguments after the key, and those
//	result: 1, or 0 if fenced
var commitScript = newScript(`#!lua flags=allow-oom` + keepInLua + `
local call, K, A, watched = redis.call, KEYS, ARGV, nil
local n = tonumber(A[1])
local found, fences, due, done = call('MGET', unpack(K, 1, n)), {}, true, true
for i = 1, n do
  local before, after = A[2 * i], A[2 * i + 1]
  fences[2 * i - 1], fences[2 * i] = K[i], after
  if found[i] and string.sub(found[i], -1) == '*' then
    local base = string.match(K[i], '^.*}:')
    watched, found[i] = watched or {}, string.sub(found[i], 1, -2)
    watched[base] = watching(base)
    if watched[base] == nil then return redis.error_reply('TRYAGAIN a snapshot is beginning') end
    if watched[base] then fences[2 * i] = after .. '*' end
  end
  due = due and (found[i] == before or found[i] == before .. '+')
  done = done and found[i] == after
end
if due then
  local at, k = 2 * n + 2, n + 1
  while A[at] do
    local last, base = at + 1 + A[at + 1], watched and string.match(K[k], '^.*}:')
    if base and watched[base] then keep(base, A[at], K[k], at + 2, last) end
    call(A[at], K[k], unpack(A, at + 2, last))
    at, k = last + 1, k + 1
  end
elseif not done then
  return 0
end
call('MSET', unpack(fences))
return 1`)

// bulkBytes is the size of values from which a transaction beats the script.
// Lua copies and hashes every byte, and a transaction costs a round trip more.
const bulkBytes = 128 << 10

// Commit implements [spool.Spool]. It writes even when Redis is past its
// maxmemory: the caller keeps headroom by [Spool.Usage].
func (s *Spool) Commit(ctx context.Context, batches []*spool.Batch) error {
	var bulky []*commit
	var scripts []*call
	for _, part := range atoms(s, batches) {
		c, err := s.encode(part)
		switch {
		case err != nil:
			return err
		case c.valueBytes >= bulkBytes:
			bulky = append(bulky, c)
		default:
			scripts = append(scripts, s.asScript(ctx, c))
		}
	}
	errs := make([]error, len(bulky)+min(1, len(scripts)))
	together(len(errs), func(i int) {
		if i == len(bulky) {
			errs[i] = s.runScripts(ctx, scripts...)
			return
		}
		done, err := s.transact(ctx, bulky[i])
		if !done {
			err = s.runScripts(ctx, s.asScript(ctx, bulky[i]))
		}
		errs[i] = err
	})
	return errors.Join(errs...)
}

func (s *Spool) runScripts(ctx context.Context, scripts ...*call) error {
	return fencedOr(s.send(ctx, durably, scripts...), scripts)
}

func (s *Spool) asScript(ctx context.Context, c *commit) *call {
	size := 5 + 3*len(c.fences)
	for _, command := range c.commands {
		size += 1 + len(command)
	}
	args := make([]any, 3, size)
	for i := range c.fences {
		args = append(args, &c.fences[i].key)
	}
	for _, command := range c.commands {
		args = append(args, command[1])
	}
	if c.revisits && !s.Atomic() {
		// While a slot migrates away, a script that touches a key which it has
		// just emptied fails halfway. With a key that does not exist among
		// those declared, it is refused whole until the slot has settled.
		args = append(args, s.keys.absent(c.shard))
	}
	args[2] = len(args) - 3
	args = append(args, len(c.fences))
	for i := range c.fences {
		args = append(args, &c.fences[i].before, &c.fences[i].after)
	}
	for _, command := range c.commands {
		args = append(append(args, command[0], len(command)-2), command[2:]...)
	}
	return &call{shard: c.shard, script: commitScript, cmd: redis.NewCmd(ctx, args...)}
}

// transact tries a commit as MULTI and EXEC, with the fences under WATCH. When
// it is not done, for any cause from full memory to a lost reply, all of it or
// none was applied, and the script can tell which or report a fault that lasts.
func (s *Spool) transact(ctx context.Context, c *commit) (done bool, failure error) {
	p := s.routes.of(c.shard)
	wanted, err := p.confirmation(ctx)
	if err != nil {
		return false, nil
	}
	watch, keys, advance := []any{"WATCH"}, []string(nil), []any{"MSET"}
	for _, f := range c.fences {
		watch, keys, advance = append(watch, f.key), append(keys, f.key), append(advance, f.key, f.after)
	}
	_ = p.main.use(ctx, func(client *redis.Client) error {
		conn := client.Conn()
		defer conn.Close()
		pipe := conn.Pipeline()
		pipe.Do(ctx, "UNWATCH") // An attempt that stopped early leaves its watch.
		pipe.Do(ctx, watch...)
		found := pipe.MGet(ctx, keys...)
		_, err := pipe.Exec(ctx)
		if err != nil || !slices.EqualFunc(found.Val(), c.fences, func(value any, f fence) bool { return value == f.before }) {
			return err
		}

		pipe.Do(ctx, "MULTI")
		for _, command := range c.commands {
			pipe.Do(ctx, command...)
		}
		pipe.Do(ctx, advance...)
		exec := pipe.Do(ctx, "EXEC")
		verdict := p.confirm(ctx, pipe, wanted)
		_, err = pipe.Exec(ctx)
		done = err == nil && verdict() == nil
		results, _ := exec.Slice()
		for _, result := range results {
			if fault, failed := result.(redis.Error); failed && failure == nil {
				done, failure = true, fault
			}
		}
		return err
	})
	return done, failure
}
