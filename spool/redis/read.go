package redis

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/spool"
)

const (
	// rangeBytes is the size past which a range gets no further block.
	rangeBytes = 4 << 20
	// recordsPerPage is about how many records Each asks for at once.
	recordsPerPage = 512
)

// rangeScript is XRANGE with a bound in bytes.
//
//	KEYS: the stream
//	ARGV: the first entry id, the most entries, the bytes to stop at
//	result: as of XRANGE
var rangeScript = newScript(`#!lua flags=no-writes
local entries, from, room = {}, ARGV[1], tonumber(ARGV[3])
for i = 1, tonumber(ARGV[2]) do
  local entry = redis.call('XRANGE', KEYS[1], from, '+', 'COUNT', '1')[1]
  if not entry then break end
  entries[i], from, room = entry, '(' .. entry[1], room - #entry[2][2]
  if room <= 0 then break end
end
return entries`)

// Read implements [spool.Spool].
func (s *Spool) Read(ctx context.Context, ranges []spool.Range) ([][]spool.Block, error) {
	replies, calls := make([]*redis.XMessageSliceCmd, len(ranges)), make([]*call, len(ranges))
	for i, r := range ranges {
		key, from := s.keys.collection(r.Log), entryID(r.From)
		calls[i] = &call{shard: r.Log.Shard}
		if r.Limit == 1 {
			replies[i] = redis.NewXMessageSliceCmd(ctx, "XRANGE", key, from, "+", "COUNT", 1)
		} else {
			replies[i], calls[i].script = redis.NewXMessageSliceCmd(ctx, nil, nil, 1, key, from, r.Limit, rangeBytes), rangeScript
		}
		calls[i].cmd = replies[i]
	}
	if err := s.send(ctx, plainly, calls...); err != nil {
		return nil, err
	}
	blocks := make([][]spool.Block, len(ranges))
	for i, reply := range replies {
		for _, entry := range reply.Val() {
			id, err := blockID(entry.ID)
			data, ok := entry.Values[blockField].(string)
			if err != nil || !ok {
				return nil, refuse(s.where, "holds an entry that Sluice did not write: remove it with `XDEL %s %s`",
					s.keys.collection(ranges[i].Log), entry.ID)
			}
			blocks[i] = append(blocks[i], spool.Block{ID: id, Data: []byte(data)})
		}
	}
	return blocks, nil
}

// Scan implements [spool.Spool].
func (s *Spool) Scan(ctx context.Context, index spool.Name, after string, limit int) ([]string, error) {
	if limit <= 0 {
		return nil, nil // Redis would take it for no limit.
	}
	reply := redis.NewStringSliceCmd(ctx, "ZRANGE", s.keys.collection(index), "("+after, "+", "BYLEX", "LIMIT", 0, limit)
	if err := s.send(ctx, plainly, &call{shard: index.Shard, cmd: reply}); err != nil {
		return nil, err
	}
	return reply.Val(), nil
}

// Get implements [spool.Spool].
func (s *Spool) Get(ctx context.Context, lookups []spool.Lookup) ([][][]byte, error) {
	replies, calls := make([]*redis.SliceCmd, len(lookups)), make([]*call, 0, len(lookups))
	for i, lookup := range lookups {
		if len(lookup.Keys) == 0 {
			continue
		}
		args := append(make([]any, 0, 2+len(lookup.Keys)), "HMGET", s.keys.collection(lookup.Table))
		for j := range lookup.Keys {
			args = append(args, &lookup.Keys[j])
		}
		replies[i] = redis.NewSliceCmd(ctx, args...)
		calls = append(calls, &call{shard: lookup.Table.Shard, cmd: replies[i]})
	}
	if err := s.send(ctx, plainly, calls...); err != nil {
		return nil, err
	}
	values := make([][][]byte, len(lookups))
	for i, lookup := range lookups {
		values[i] = make([][]byte, len(lookup.Keys))
		for j := range lookup.Keys {
			if value, ok := replies[i].Val()[j].(string); ok {
				values[i][j] = []byte(value)
			}
		}
	}
	return values, nil
}

// Each implements [spool.Spool].
func (s *Spool) Each(ctx context.Context, table spool.Name, visit func(key string, value []byte) error) error {
	// HSCAN repeats records while Redis resizes the hash.
	seen := map[string]bool{}
	var visitErr error
	page := &call{shard: table.Shard}
	// A cursor means nothing to another server or a restarted one, so a scan
	// stays on one connection, and starts over without it.
	scan := func(client *redis.Client) error {
		conn := client.Conn()
		defer conn.Close()
		for cursor := uint64(0); ; {
			reply := redis.NewScanCmd(ctx, nil, "HSCAN", s.keys.collection(table), cursor, "COUNT", recordsPerPage)
			page.cmd = reply
			pipe := conn.Pipeline()
			page.enqueue(ctx, pipe, nil)
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
			records, next := reply.Val()
			for i := 0; i < len(records) && visitErr == nil; i += 2 {
				if key := records[i]; !seen[key] {
					seen[key] = true
					visitErr = visit(key, []byte(records[i+1]))
				}
			}
			if cursor = next; cursor == 0 || visitErr != nil {
				return nil
			}
		}
	}
	err := s.retry(ctx, transient, func() error {
		to := s.destination(page)
		err := to.main.use(ctx, scan)
		s.reroute(page, to, err)
		return err
	})
	return cmp.Or(err, visitErr)
}
