package shard

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/sluice/sluice/spool"
)

// A shard lists the tickets of the forwarded publishes that each commit stores,
// so that a node whose answer was lost with the owner can tell what to send
// again. A key of the index is the commit's stamp, which is above its tickets,
// and then those. Two indexes take turns, each for a period of about a minute.
const ticketPeriodBits = 36

var ticketIndexes = [2]string{"tickets:0", "tickets:1"}

type ticketList struct {
	last uint64
	key  []byte
}

// tickets is the loop's side of them.
type tickets struct {
	ticketsOf [spool.Shards]ticketList
	// ticketed have some for the next commit, and listing may have some in each index.
	ticketed Set
	listing  [2]Set
	// keepUntil leaves the other nodes time to read a former owner's, however long the move took.
	keepUntil int64
}

// noteTicket must be in the commit of the publish's writes.
func (e *Engine) noteTicket(p *Publish) {
	e.node.Follow(p.Ticket)
	for shard := range p.Shards().All() {
		t := &e.ticketsOf[shard]
		if len(t.key) == 0 {
			t.key, t.last = binary.BigEndian.AppendUint64(t.key, 0), 0
		}
		t.key, t.last = binary.AppendVarint(t.key, int64(p.Ticket-t.last)), p.Ticket
		e.ticketed |= Only(shard)
	}
}

func (e *Engine) flushTickets() {
	turn := e.node.Now >> ticketPeriodBits & 1
	for shard := range e.ticketed.All() {
		t := &e.ticketsOf[shard]
		binary.BigEndian.PutUint64(t.key, e.node.Stamp())
		e.node.Write(shard, spool.Op{Verb: spool.Insert, In: ticketIndexes[turn], Key: string(t.key)})
		t.key = t.key[:0]
	}
	e.listing[turn] |= e.ticketed
	e.ticketed = 0
}

// suspectTickets has the indexes that another owner may have left dropped in their turn.
func (e *Engine) suspectTickets(shards Set) {
	if e.options.Journal {
		e.listing[0], e.listing[1] = e.listing[0]|shards, e.listing[1]|shards
		e.keepUntil = e.node.Now + int64(e.options.Patience)
	}
}

// trimTickets drops the last period's index, half way through this one.
func (e *Engine) trimTickets() {
	if e.node.Now>>(ticketPeriodBits-1)&1 == 0 || e.node.Now < e.keepUntil {
		return
	}
	former := ^e.node.Now >> ticketPeriodBits & 1
	for shard := range (e.listing[former] & e.owned).All() {
		e.node.Write(shard, spool.Op{Verb: spool.Drop, In: ticketIndexes[former]})
		e.commitSoon()
	}
	e.listing[former] = 0
}

// StoredTickets returns a set with every ticket from oldest up that a shard has lately stored.
func StoredTickets(ctx context.Context, from spool.Spool, shard spool.Shard, oldest uint64) (map[uint64]bool, error) {
	const page, stampBytes = 256, 8
	stored := map[uint64]bool{}
	for _, index := range ticketIndexes {
		for after := string(binary.BigEndian.AppendUint64(nil, oldest)); after != ""; {
			keys, err := from.Scan(ctx, spool.Name{Shard: shard, Key: index}, after, page)
			if err != nil {
				return nil, fmt.Errorf("reading what a lost node had stored: %w", err)
			}
			for _, key := range keys {
				var ticket uint64
				for rest := []byte(key[min(stampBytes, len(key)):]); len(rest) > 0; {
					step, width := binary.Varint(rest)
					ticket, rest = ticket+uint64(step), rest[max(width, 1):]
					stored[ticket] = true
				}
			}
			if after = ""; len(keys) == page {
				after = keys[page-1]
			}
		}
	}
	return stored, nil
}
