package shard

import (
	"slices"

	"github.com/sluice/sluice/spool"
)

// Record sets a key of a table, or deletes it if Value is nil.
type Record struct {
	Table spool.Name
	Key   string
	Value []byte
}

// ShardsOf returns the shards that records are in.
func ShardsOf(records []Record) (shards Set) {
	for i := range records {
		shards |= Only(records[i].Table.Shard)
	}
	return shards
}

// Passing reports whether a collection holds only what the nodes that run now tell each other.
func Passing(key string) bool {
	return key == journalLog || key == journalTable || slices.Contains(ticketIndexes[:], key)
}

// Retained is the record of a retained message.
type Retained struct {
	Record
	// Gist is what nodes keep of it in memory, and is nil if Value is.
	Gist []byte
	// Footprint is the room that it needs, and Replaces is that of a message
	// which it is sure to take the place of.
	Footprint, Replaces int64
}

func (e *Engine) write(r Record) {
	op := spool.Op{Verb: spool.Put, In: r.Table.Key, Key: r.Key, Value: r.Value}
	if r.Value == nil {
		op.Verb = spool.Delete
	}
	e.node.Write(r.Table.Shard, op)
}

// retain counts the record as held until OnRetained takes that over.
func (e *Engine) retain(p *Publish) {
	r := p.Retained
	e.write(r.Record)
	e.journal(e.options.Node, Record{r.Table, r.Key, r.Gist})
	e.CountRetained(p.Tenant, r.Footprint)
	e.next.retained = append(e.next.retained, p)
}

// Expire deletes those of some retained messages' records that are in this
// engine's shards and still have a value that has expired. It does not wait.
func (e *Engine) Expire(records []Record, expired func(value []byte) bool) {
	e.post(func() {
		writing := map[string]bool{}
		for _, p := range slices.Concat(e.next.retained, e.running.retained) {
			writing[p.Retained.Key] = true
		}
		var lookups []spool.Lookup
		for _, r := range records {
			if e.owned.Has(r.Table.Shard) && !writing[r.Key] {
				lookups = append(lookups, spool.Lookup{Table: r.Table, Keys: []string{r.Key}})
			}
		}
		values, err := reader{e}.Get(lookups)
		if err != nil {
			e.end(err)
		}
		for i, value := range values {
			if value[0] != nil && expired(value[0]) {
				e.write(Record{Table: lookups[i].Table, Key: lookups[i].Keys[0]})
				e.commitSoon()
			}
		}
	})
}
