package shard

import (
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/spool"
)

// Publish is a message for some queues, and records to write with it. Either
// all of that happens or, with Err set, none of it.
type Publish struct {
	// Arrival's Message may be nil, to write records in a stream's order. The
	// engine gives it an ID if it has none. Tag is ignored: each target has its own.
	queue.Arrival
	// Targets names each queue at most once.
	Targets []Target
	Records []Record
	// Tenant, unless nil, is that of the targets and of Retained.
	Tenant *queue.Tenant
	// Retained is one more record, which the engine sets to nil and leaves out
	// if the publish is a duplicate, or is Unheard and finds no room. Publishes
	// that write one are done in the order of their writes, whatever their streams.
	Retained *Retained
	// Ack, unless nil, is a delivery to ack in the same commit.
	Ack *queue.Receipt
	// Event, unless nil, makes it a webhook's.
	Event *Event
	// Direct says that a target which no longer exists is an error.
	Direct bool

	// Err may be set beforehand, to report a refusal in its turn.
	Err error
	// Original is set if every queue had the message already, to the first one's id.
	Original message.ID

	awaits uint64
}

// Target is one queue of a [Publish].
type Target struct {
	Queue queue.ID
	Tag   string
	// Holds is set by the engine if the queue took the message, now or before.
	Holds bool

	slot *slot
}

// Record sets a key of a table, or deletes it if Value is nil.
type Record struct {
	Table spool.Name
	Key   string
	Value []byte
}

// Retained is the record of a retained message.
type Retained struct {
	Record
	// Footprint is counted as held once the record is written, and Replaces
	// is that of a message which it is sure to take the place of.
	Footprint, Replaces int64
}

func (e *Engine) write(records []Record) {
	for _, r := range records {
		op := spool.Op{Verb: spool.Put, In: r.Table.Key, Key: r.Key, Value: r.Value}
		if r.Value == nil {
			op.Verb = spool.Delete
		}
		e.node.Write(r.Table.Shard, op)
	}
}

// refusal is why a publish was not admitted; by is nil if no queue is to blame.
type refusal struct {
	err     error
	verdict queue.Verdict
	by      *slot
}

func (e *Engine) admit(p *Publish) refusal {
	if p.Event != nil {
		return e.admitEvent(p)
	}
	return e.admitToTargets(p)
}

// admitToTargets asks every queue before it changes any.
func (e *Engine) admitToTargets(p *Publish) refusal {
	verdicts, accepted := e.verdicts[:0], int64(0)
	for i := range p.Targets {
		t, verdict := &p.Targets[i], queue.Skip
		if t.slot = e.find(t.Queue); t.slot != nil {
			var err error
			if verdict, err = t.slot.q.Admit(&p.Arrival); err != nil {
				return refusal{err, verdict, t.slot}
			}
		} else if p.Direct {
			return refusal{err: errNoQueue, verdict: queue.Never}
		}
		if verdicts = append(verdicts, verdict); verdict == queue.Accept {
			accepted++
		}
	}
	e.verdicts = verdicts
	if err := e.reserve(p, verdicts, accepted); err != nil {
		return refusal{err: err, verdict: queue.Refuse}
	}
	waits := len(p.Records) > 0
	if p.Message != nil {
		waits = e.enqueue(p, verdicts) || waits
	}
	if p.Original != (message.ID{}) {
		p.Retained = nil
	}
	if p.Retained != nil {
		waits = true
		e.write([]Record{p.Retained.Record})
		e.CountRetained(p.Tenant, p.Retained.Footprint)
	}
	if p.Ack != nil {
		if s := e.queue(p.Ack.Queue); s != nil {
			s.q.Settle(&queue.Settlement{Receipt: *p.Ack, Outcome: queue.Ack})
		}
	}
	if e.write(p.Records); waits {
		p.awaits = e.next.number
	}
	e.next.urgent = e.next.urgent || waits || accepted > 0
	return refusal{}
}

// reserve takes a publish's room in the spool and in its tenant's limit. Without
// room, sessions and publishers that cannot be told go without; moves may use the headroom.
func (e *Engine) reserve(p *Publish, verdicts []queue.Verdict, accepted int64) error {
	if p.Message == nil {
		return nil
	}
	var recorded int64
	if p.Retained != nil {
		recorded = max(p.Retained.Footprint-p.Retained.Replaces, 0)
	}
	needed := recorded + accepted*queue.Footprint(1, int64(p.Message.Size()))
	room, errFull := e.roomFor(p.Tenant)
	if needed <= room || p.Moved {
		e.space.free -= needed
		return nil
	}
	if recorded > room && !p.Unheard {
		return errFull
	}
	for i, t := range p.Targets {
		if verdicts[i] == queue.Accept && !p.Unheard && !t.slot.def.Session {
			return errFull
		}
	}
	for i, verdict := range verdicts {
		if verdict == queue.Accept {
			verdicts[i] = queue.Skip
		}
	}
	if recorded > room {
		p.Retained = nil
	}
	return nil
}

// enqueue carries out the verdicts, and reports whether the publisher must wait for the commit.
func (e *Engine) enqueue(p *Publish, verdicts []queue.Verdict) (waits bool) {
	m, seq := p.Message, e.node.Stamp()
	if m.ID == (message.ID{}) {
		m.ID = message.ID{Stamp: seq, Node: e.nodeID}
	}
	fresh := false
	for i := range p.Targets {
		t := &p.Targets[i]
		if t.slot == nil {
			continue
		}
		if i > 0 && e.node.Pending() >= maxCommitBytes { // a large message for many queues
			e.relieve()
			seq = e.node.Stamp()
		}
		e.touch(t.slot)
		q := t.slot.q
		if verdicts[i] == queue.Duplicate {
			p.Original, _ = q.Original(&p.Arrival)
		}
		p.Tag, t.Holds, t.slot = t.Tag, verdicts[i] != queue.Skip, nil
		q.Enqueue(&p.Arrival, verdicts[i], seq)
		fresh = fresh || verdicts[i] == queue.Accept
		waits = waits || t.Holds && (p.Moved || q.Waits(m))
	}
	if fresh {
		p.Original = message.ID{}
	}
	return waits
}

// prefetch reads, in two round trips, what admitting the calls' publishes
// would read one by one.
func (e *Engine) prefetch(calls []call) {
	type lookup struct {
		q       *queue.Queue
		arrival *queue.Arrival
	}
	var lookups []lookup
	var last *slot
	for _, c := range calls {
		for _, p := range c.publishes {
			if p.Event != nil {
				e.wantLedger(p)
			}
			for _, t := range p.Targets {
				if last == nil || last.def.ID != t.Queue {
					last = e.slots[t.Queue]
				}
				if last != nil && last.q != nil && last.q.LooksUp(&p.Arrival) {
					lookups = append(lookups, lookup{last.q, &p.Arrival})
				}
			}
		}
	}
	for _, l := range lookups {
		l.q.WantRecords(l.arrival)
	}
	e.node.Fetch()
	for _, l := range lookups {
		l.q.WantEntries(l.arrival)
	}
	e.node.Fetch()
}
