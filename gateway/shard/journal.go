package shard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
)

// A shard's journal is a log with a block for each commit that wrote records,
// numbered from 1. A table of one record says where it starts and ends.
const (
	journalLog, journalTable, journalKey = "journal", "journal-ends", "ends"
	// A block stays for one or two of journalPeriod.
	journalPeriod = int64(30 * time.Second)
)

var errJournalBroken = errors.New("the spool has lost writes that this node had read, or the node fell far behind")

// Entry is a record as the journal lists it. A retained message's Value is only its gist.
type Entry struct {
	// Origin is the node that had the change in memory by itself.
	Origin uint64
	Record
}

// Cursor is a place in a journal. Its stamp tells a block from one that took its number after a loss.
type Cursor struct{ block, stamp uint64 }

type journal struct {
	// Blocks up to trimmed are erased, those up to stale are due, and aging was the end one period ago.
	trimmed, stale, aging uint64
	end                   Cursor
	next                  []byte
}

// journals is the loop's side of them.
type journals struct {
	journalOf [spool.Shards]journal
	// journaled have something for the next commit.
	journaled Set
	agedAt    int64
}

func (e *Engine) journal(origin uint64, r Record) {
	if e.options.Journal {
		j := &e.journalOf[r.Table.Shard]
		j.next = message.AppendText(message.AppendText(message.AppendText(message.AppendNumbers(j.next, origin), r.Table.Key), r.Key), r.Value)
		e.journaled |= Only(r.Table.Shard)
	}
}

func (e *Engine) flushJournals() {
	for shard := range e.journaled.All() {
		j := &e.journalOf[shard]
		if len(j.next) > 0 {
			next := Cursor{j.end.block + 1, e.NewID()}
			block := message.AppendText(message.AppendNumbers(nil, j.end.stamp, next.stamp), j.next)
			e.node.Write(shard, spool.Op{Verb: spool.Append, In: journalLog, ID: next.block, Value: block})
			j.end, j.next = next, nil
		}
		e.node.Write(shard, spool.Op{Verb: spool.Put, In: journalTable, Key: journalKey, Value: message.AppendNumbers(nil, j.trimmed, j.end.block, j.end.stamp)})
	}
	e.journaled = 0
}

func (e *Engine) trimJournals() {
	const mostAtOnce = 2048
	ages := e.node.Now-e.agedAt > journalPeriod
	if ages {
		e.agedAt = e.node.Now
	}
	for shard := range e.owned.All() {
		j := &e.journalOf[shard]
		if ages {
			j.stale, j.aging = j.aging, j.end.block
		}
		for last := min(j.stale, j.trimmed+mostAtOnce); j.trimmed < last; {
			j.trimmed++
			e.node.Write(shard, spool.Op{Verb: spool.Erase, In: journalLog, ID: j.trimmed})
			e.journaled |= Only(shard)
			e.commitSoon()
		}
	}
}

func (e *Engine) loadJournals(shards Set) error {
	if !e.options.Journal {
		return nil
	}
	return e.Patiently(func(ctx context.Context) error {
		return readEnds(ctx, e.options.Spool, shards, func(shard spool.Shard, j journal) { e.journalOf[shard] = j })
	})
}

func readEnds(ctx context.Context, from spool.Spool, shards Set, visit func(spool.Shard, journal)) error {
	var lookups []spool.Lookup
	for shard := range shards.All() {
		lookups = append(lookups, spool.Lookup{Table: spool.Name{Shard: shard, Key: journalTable}, Keys: []string{journalKey}})
	}
	values, err := from.Get(ctx, lookups)
	if err != nil {
		return fmt.Errorf("reading the journals: %w", err)
	}
	for i, value := range values {
		var j journal
		if value[0] != nil {
			f := message.ReadFields(value[0])
			j.trimmed, j.end = f.Uint(), Cursor{f.Uint(), f.Uint()}
			if f.Err() != nil {
				return f.Err()
			}
		}
		visit(lookups[i].Table.Shard, j)
	}
	return nil
}

// Cursors is a reader's place in every journal.
type Cursors [spool.Shards]Cursor

// SkipAll moves to the present ends.
func (c *Cursors) SkipAll(ctx context.Context, from spool.Spool) error {
	return readEnds(ctx, from, Every, func(shard spool.Shard, j journal) { c[shard] = j.end })
}

// Follow applies what some journals have gained, lower shards first.
func (c *Cursors) Follow(ctx context.Context, from spool.Spool, shards Set, apply func([]Entry) error) error {
	var ends Cursors
	var behind Set
	err := readEnds(ctx, from, shards, func(shard spool.Shard, j journal) {
		if ends[shard] = j.end; j.end != c[shard] {
			behind |= Only(shard)
		}
	})
	for behind != 0 && err == nil {
		// Shard 0 has the users, whom sessions in the others rely on.
		step := behind
		if behind.Has(0) {
			step = Only(0)
		}
		err = c.step(ctx, from, step, apply)
		for shard := range step.All() {
			if c[shard].block >= ends[shard].block {
				behind &^= Only(shard)
			}
		}
	}
	return err
}

func (c *Cursors) step(ctx context.Context, from spool.Spool, shards Set, apply func([]Entry) error) error {
	var ranges []spool.Range
	for shard := range shards.All() {
		ranges = append(ranges, spool.Range{Log: spool.Name{Shard: shard, Key: journalLog}, From: c[shard].block + 1, Limit: 512})
	}
	found, err := from.Read(ctx, ranges)
	if err != nil {
		return fmt.Errorf("reading the journals: %w", err)
	}
	for i, blocks := range found {
		if len(blocks) == 0 {
			return errJournalBroken
		}
		for _, block := range blocks {
			entries, err := c.pass(ranges[i].Log.Shard, block)
			if err == nil {
				err = apply(entries)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cursors) pass(shard spool.Shard, block spool.Block) (entries []Entry, _ error) {
	head := message.ReadFields(block.Data)
	if before := (Cursor{block.ID - 1, head.Uint()}); before != c[shard] {
		return nil, errJournalBroken
	}
	c[shard] = Cursor{block.ID, head.Uint()}
	f := message.ReadFields(head.Bytes())
	for f.More() {
		entries = append(entries, Entry{f.Uint(), Record{spool.Name{Shard: shard, Key: f.Text()}, f.Text(), f.Optional()}})
	}
	return entries, errors.Join(head.Err(), f.Err())
}
