package embedded

import (
	"bytes"
	"context"
	"unsafe"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice/sluice/spool"
)

// Snapshot implements [spool.Spool]. Its one iterator keeps the files of that
// moment on disk, and unlike a Pebble snapshot it holds back no compaction.
func (s *Spool) Snapshot(ctx context.Context, want func(spool.Name) bool, visit func(spool.Shard, *spool.Op) error) error {
	return s.view(func(it *pebble.Iterator) error {
		for ok := it.First(); ok && it.Key()[0] != ownRecords; {
			name := collectionOf(it.Key())
			end := appendEnd(nil, name)
			if !want(name) {
				ok = it.SeekGE(end)
				continue
			}
			for op := new(spool.Op); ok && bytes.Compare(it.Key(), end) < 0; ok = it.Next() {
				if err := readOp(it, name, op); err != nil {
					return err
				}
				if err := visit(name.Shard, op); err != nil {
					return err
				}
				if err := ctx.Err(); err != nil {
					return err
				}
			}
		}
		return it.Error()
	})
}

// readOp makes op the one that wrote what the iterator is at.
func readOp(it *pebble.Iterator, name spool.Name, op *spool.Op) error {
	value, err := it.ValueAndErr()
	rest := it.Key()[1+len(name.Key):]
	switch key := rest[1:]; {
	case rest[0] == beforeID:
		*op = spool.Op{Verb: spool.Append, In: name.Key, ID: blockID(key), Value: value}
	case len(value) == 0:
		*op = spool.Op{Verb: spool.Insert, In: name.Key, Key: unsafe.String(unsafe.SliceData(key), len(key))}
	default:
		*op = spool.Op{Verb: spool.Put, In: name.Key, Key: unsafe.String(unsafe.SliceData(key), len(key)), Value: value}
	}
	return err
}
