package embedded

import (
	"bytes"
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice/sluice/spool"
)

// rangeBytes is the size past which a range gets no further block.
const rangeBytes = 4 << 20

// view calls read with an iterator over one moment of the spool. Moving the
// iterator clears its error, so read checks that before it seeks again.
func (s *Spool) view(read func(it *pebble.Iterator) error) error {
	it, err := s.db.NewIter(&pebble.IterOptions{UseL6Filters: true})
	if err != nil {
		return err
	}
	if err := read(it); err != nil {
		_ = it.Close() // It would repeat err.
		return err
	}
	return it.Close()
}

// Read implements [spool.Spool].
func (s *Spool) Read(_ context.Context, ranges []spool.Range) ([][]spool.Block, error) {
	blocks := make([][]spool.Block, len(ranges))
	return blocks, s.view(func(it *pebble.Iterator) (err error) {
		for i, r := range ranges {
			if blocks[i], err = readRange(it, r); err != nil {
				return err
			}
		}
		return nil
	})
}

func readRange(it *pebble.Iterator, r spool.Range) ([]spool.Block, error) {
	it.SetBounds(appendBlockKey(nil, r.Log, r.From), appendEnd(nil, r.Log))
	var blocks []spool.Block
	size := 0
	for ok := r.Limit > 0 && it.First(); ok; ok = len(blocks) < r.Limit && size < rangeBytes && it.Next() {
		data, err := it.ValueAndErr()
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, spool.Block{ID: blockID(it.Key()), Data: bytes.Clone(data)})
		size += len(data)
	}
	return blocks, it.Error()
}

// Scan implements [spool.Spool].
func (s *Spool) Scan(_ context.Context, index spool.Name, after string, limit int) ([]string, error) {
	var keys []string
	err := s.view(func(it *pebble.Iterator) error {
		prefix := len(appendStart(nil, index))
		it.SetBounds(append(appendMemberKey(nil, index, after), 0), appendEnd(nil, index))
		for ok := limit > 0 && it.First(); ok; ok = len(keys) < limit && it.Next() {
			keys = append(keys, string(it.Key()[prefix:]))
		}
		return nil
	})
	return keys, err
}

// Get implements [spool.Spool].
func (s *Spool) Get(_ context.Context, lookups []spool.Lookup) ([][][]byte, error) {
	values := make([][][]byte, len(lookups))
	return values, s.view(func(it *pebble.Iterator) error {
		var buf []byte
		for i, lookup := range lookups {
			values[i] = make([][]byte, len(lookup.Keys))
			for j, key := range lookup.Keys {
				// A key is its own prefix, and a prefix seek asks the bloom filters.
				buf = appendMemberKey(buf[:0], lookup.Table, key)
				if it.SeekPrefixGE(buf) {
					value, err := it.ValueAndErr()
					if err != nil {
						return err
					}
					values[i][j] = bytes.Clone(value)
				} else if err := it.Error(); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// Each implements [spool.Spool].
func (s *Spool) Each(ctx context.Context, table spool.Name, visit func(key string, value []byte) error) error {
	return s.view(func(it *pebble.Iterator) error {
		start := appendStart(nil, table)
		it.SetBounds(start, appendEnd(nil, table))
		for ok := it.First(); ok; ok = it.Next() {
			value, err := it.ValueAndErr()
			if err := errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			if err := visit(string(it.Key()[len(start):]), bytes.Clone(value)); err != nil {
				return err
			}
		}
		return nil
	})
}
