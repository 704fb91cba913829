package embedded

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice/sluice/spool"
)

// smallCollection is the most members that a Drop deletes one by one.
// Range tombstones slow every read while they are in the memtable.
const smallCollection = 128

// Commit implements [spool.Spool].
func (s *Spool) Commit(_ context.Context, batches []*spool.Batch) error {
	s.leasing.RLock()
	defer s.leasing.RUnlock()
	resent, err := s.checkFences(batches)
	if err != nil || resent {
		return err
	}

	out := s.db.NewBatchWithSize(encodedSize(batches))
	defer out.Close()
	scratch := make([]byte, 0, 256)
	for _, batch := range batches {
		if err := s.encode(out, batch, scratch); err != nil {
			return err
		}
	}
	if err := out.Commit(pebble.Sync); err != nil { // What that means is up to walFile.
		return err
	}
	for _, batch := range batches {
		s.shards[batch.Shard].commits = batch.Number
	}
	s.garbage.note(batches)
	return nil
}

// checkFences passes batches that are all next, or all applied already.
func (s *Spool) checkFences(batches []*spool.Batch) (resent bool, err error) {
	next := true
	resent = true
	for _, batch := range batches {
		sh := &s.shards[batch.Shard]
		if !sh.heldBy(batch.Token) {
			return false, spool.ErrFenced
		}
		next = next && batch.Number == sh.commits+1
		resent = resent && batch.Number == sh.commits && sh.commits != sh.acquiredAt
	}
	if !next && !resent {
		return false, spool.ErrFenced
	}
	return resent, nil
}

// encodedSize is a little more than the batches take in a Pebble batch.
func encodedSize(batches []*spool.Batch) int {
	const overhead = 32
	size := overhead
	for _, batch := range batches {
		size += overhead
		for i := range batch.Ops {
			op := &batch.Ops[i]
			size += overhead + len(op.In) + len(op.Key) + len(op.Value)
		}
	}
	return size
}

// encode adds a batch to out, building each key in the spare capacity of key.
func (s *Spool) encode(out *pebble.Batch, batch *spool.Batch, key []byte) error {
	drops := lastDrops(batch.Ops)
	for i := range batch.Ops {
		op := &batch.Ops[i]
		// A drop sees only what is stored, so what it would undo is left out.
		if i < drops[op.In] {
			continue
		}
		name := spool.Name{Shard: batch.Shard, Key: op.In}
		var err error
		switch op.Verb {
		case spool.Append:
			err = out.Set(appendBlockKey(key, name, op.ID), op.Value, nil)
		case spool.Erase:
			// A block is set once, so it and its tombstone can vanish together.
			err = out.SingleDelete(appendBlockKey(key, name, op.ID), nil)
		case spool.Insert:
			err = out.Set(appendMemberKey(key, name, op.Key), nil, nil)
		case spool.Put:
			err = out.Set(appendMemberKey(key, name, op.Key), op.Value, nil)
		case spool.Remove, spool.Delete:
			err = out.Delete(appendMemberKey(key, name, op.Key), nil)
		case spool.Drop:
			err = s.drop(out, name)
		default:
			err = fmt.Errorf("unknown spool verb %d", op.Verb)
		}
		if err != nil {
			return err
		}
	}
	var number [8]byte
	binary.BigEndian.PutUint64(number[:], batch.Number)
	return out.Set(appendCommitsKey(key, batch.Shard), number[:], nil)
}

// lastDrops gives the position of each dropped collection's last Drop.
func lastDrops(ops []spool.Op) map[string]int {
	var drops map[string]int
	for i := range ops {
		if ops[i].Verb == spool.Drop {
			if drops == nil {
				drops = map[string]int{}
			}
			drops[ops[i].In] = i
		}
	}
	return drops
}

func (s *Spool) drop(out *pebble.Batch, name spool.Name) (err error) {
	start, end := appendStart(nil, name), appendEnd(nil, name)
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: start, UpperBound: end})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, it.Close()) }()
	for n, ok := 0, it.First(); ok; n, ok = n+1, it.Next() {
		if n == smallCollection {
			return out.DeleteRange(start, end, nil)
		}
		if err := out.Delete(it.Key(), nil); err != nil {
			return err
		}
	}
	return nil
}
