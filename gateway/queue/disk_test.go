package queue

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/tidwall/btree"

	"github.com/sluice/sluice/spool"
)

// disk is one shard of a spool, in memory. Logs, indexes and tables are all ordered maps.
type disk struct {
	collections map[string]*btree.Map[string, []byte]
	// beforeRead lets a commit in flight land at any moment.
	beforeRead func()
	// short makes reads give fewer blocks than were asked for.
	short bool
	reads int
	// err, unless nil, fails every Read.
	err error
}

func newDisk() *disk {
	return &disk{collections: map[string]*btree.Map[string, []byte]{}, beforeRead: func() {}}
}

func blockKey(id uint64) string { return string(binary.BigEndian.AppendUint64(nil, id)) }

func (d *disk) apply(ops []spool.Op) {
	for _, op := range ops {
		c := d.collections[op.In]
		if c == nil {
			c = &btree.Map[string, []byte]{}
			d.collections[op.In] = c
		}
		switch op.Verb {
		case spool.Append:
			if last, _, _ := c.Max(); last >= blockKey(op.ID) {
				panic("an append to " + op.In + " is not at its end")
			}
			c.Set(blockKey(op.ID), bytes.Clone(op.Value))
		case spool.Erase:
			c.Delete(blockKey(op.ID))
		case spool.Insert, spool.Put:
			c.Set(op.Key, bytes.Clone(op.Value))
		case spool.Remove, spool.Delete:
			c.Delete(op.Key)
		case spool.Drop:
			c.Clear()
		}
		if c.Len() == 0 {
			delete(d.collections, op.In)
		}
	}
}

func (d *disk) open(name spool.Name) *btree.Map[string, []byte] {
	d.beforeRead()
	d.reads++
	if c := d.collections[name.Key]; c != nil {
		return c
	}
	return &btree.Map[string, []byte]{}
}

func (d *disk) Read(ranges []spool.Range) ([][]spool.Block, error) {
	blocks := make([][]spool.Block, len(ranges))
	for i, r := range ranges {
		d.open(r.Log).Ascend(blockKey(r.From), func(key string, data []byte) bool {
			blocks[i] = append(blocks[i], spool.Block{ID: binary.BigEndian.Uint64([]byte(key)), Data: data})
			return len(blocks[i]) < r.Limit && !d.short
		})
	}
	return blocks, d.err
}

func (d *disk) Scan(index spool.Name, after string, limit int) (keys []string, _ error) {
	d.open(index).Ascend(after+"\x00", func(key string, _ []byte) bool {
		keys = append(keys, key)
		return len(keys) < limit
	})
	return keys, nil
}

func (d *disk) Get(lookups []spool.Lookup) ([][][]byte, error) {
	values := make([][][]byte, len(lookups))
	for i, l := range lookups {
		table := d.open(l.Table)
		for _, key := range l.Keys {
			value, _ := table.Get(key)
			values[i] = append(values[i], value)
		}
	}
	return values, nil
}

func (d *disk) Each(table spool.Name, visit func(string, []byte) error) (err error) {
	d.open(table).Scan(func(key string, value []byte) bool {
		err = visit(key, value)
		return err == nil
	})
	return err
}

// contents lists each collection with its size, but for those named.
func (d *disk) contents(except ...string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(d.collections)) {
		if !slices.Contains(except, name) {
			list = append(list, fmt.Sprintf("%s (%d)", name, d.collections[name].Len()))
		}
	}
	return list
}
