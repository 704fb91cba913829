package redis

import (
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
const rangeScript = `#!lua flags=no-writes
local entries, from, room = {}, ARGV[1], tonumber(ARGV[3])
for i = 1, tonumber(ARGV[2]) do
  local entry = redis.call('XRANGE', KEYS[1], from, '+', 'COUNT', '1')[1]
  if not entry then break end
  entries[i], from, room = entry, '(' .. entry[1], room - #entry[2][2]
  if room <= 0 then break end
end
return entries`

// pipelined sends the reads that queue makes in one round trip.
func (s *Spool) pipelined(ctx context.Context, queue func(pipe redis.Pipeliner)) error {
	return s.retry(ctx, func() error {
		pipe := s.client.Pipeline()
		queue(pipe)
		_, err := pipe.Exec(ctx)
		return err
	})
}

// Read implements [spool.Spool].
func (s *Spool) Read(ctx context.Context, ranges []spool.Range) ([][]spool.Block, error) {
	replies := make([]*redis.XMessageSliceCmd, len(ranges))
	err := s.pipelined(ctx, func(pipe redis.Pipeliner) {
		for i, r := range ranges {
			key, from := s.keys.collection(r.Log), entryID(r.From)
			if r.Limit == 1 {
				replies[i] = pipe.XRangeN(ctx, key, from, "+", 1)
				continue
			}
			replies[i] = redis.NewXMessageSliceCmd(ctx, "EVAL", rangeScript, 1, key, from, r.Limit, rangeBytes)
			_ = pipe.Process(ctx, replies[i]) // It only queues.
		}
	})
	if err != nil {
		return nil, err
	}
	blocks := make([][]spool.Block, len(ranges))
	for i, reply := range replies {
		for _, entry := range reply.Val() {
			id, err := blockID(entry.ID)
			data, ok := entry.Values[blockField].(string)
			if err != nil || !ok {
				return nil, s.refuse("holds an entry that Sluice did not write: remove it with `XDEL %s %s`",
					s.keys.collection(ranges[i].Log), entry.ID)
			}
			blocks[i] = append(blocks[i], spool.Block{ID: id, Data: []byte(data)})
		}
	}
	return blocks, nil
}

// Scan implements [spool.Spool].
func (s *Spool) Scan(ctx context.Context, index spool.Name, after string, limit int) (keys []string, err error) {
	if limit <= 0 {
		return nil, nil // Redis would take it for no limit.
	}
	err = s.retry(ctx, func() error {
		keys, err = s.client.ZRangeArgs(ctx, redis.ZRangeArgs{
			Key: s.keys.collection(index), ByLex: true, Start: "(" + after, Stop: "+", Count: int64(limit),
		}).Result()
		return err
	})
	return keys, err
}

// Get implements [spool.Spool].
func (s *Spool) Get(ctx context.Context, lookups []spool.Lookup) ([][][]byte, error) {
	replies := make([]*redis.SliceCmd, len(lookups))
	err := s.pipelined(ctx, func(pipe redis.Pipeliner) {
		for i, lookup := range lookups {
			if len(lookup.Keys) > 0 {
				replies[i] = pipe.HMGet(ctx, s.keys.collection(lookup.Table), lookup.Keys...)
			}
		}
	})
	if err != nil {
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
	// A cursor means nothing to a restarted Redis, so a scan stays on one
	// connection, and starts over without it.
	var visitErr error
	err := s.retry(ctx, func() error {
		conn := s.client.Conn()
		defer conn.Close()
		for cursor := uint64(0); ; {
			page, next, err := conn.HScan(ctx, s.keys.collection(table), cursor, "", recordsPerPage).Result()
			if err != nil {
				return err
			}
			for i := 0; i < len(page) && visitErr == nil; i += 2 {
				if key := page[i]; !seen[key] {
					seen[key] = true
					visitErr = visit(key, []byte(page[i+1]))
				}
			}
			if cursor = next; cursor == 0 || visitErr != nil {
				return nil
			}
		}
	})
	if err != nil {
		return err
	}
	return visitErr
}
