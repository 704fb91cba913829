package shard

import (
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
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
	// Ack, unless nil, is a delivery that is [queue.Queue.Received] in the same commit.
	Ack *queue.Receipt
	// Event, unless nil, makes it a webhook's.
	Event *Event
	// Direct says that a target which no longer exists is an error.
	Direct bool
	// Ticket, unless 0, is an id from another node, for [StoredTickets].
	Ticket uint64
	// Intent, unless nil, is for a publish that cannot be stored in one commit.
	Intent *Intent

	// Err may be set beforehand, to report a refusal in its turn.
	Err error
	// Original is set if every queue had the message already, to the first one's id.
	Original message.ID

	awaits uint64
	// cameAfter is how many counts of the other nodes had begun when it came.
	cameAfter uint64
}

// Intent makes a publish safe to repeat after a crash in the middle: Record
// is stored first, and then the message under Dedup.
type Intent struct {
	Record Record
	Dedup  string
	Window time.Duration
}

// Target is one queue of a [Publish].
type Target struct {
	Place
	Tag string
	// Tied says that it must hold the message at the same position as the next target, and so in one publish.
	Tied bool
	// Holds is set by the engine if the queue took the message, now or before.
	Holds bool

	slot *slot
}

// Shards returns those that the publish may write. An Ack's is that of the Records.
func (p *Publish) Shards() Set {
	shards := ShardsOf(p.Records)
	for i := range p.Targets {
		shards |= Only(p.Targets[i].Shard)
	}
	if p.Retained != nil {
		shards |= Only(p.Retained.Table.Shard)
	}
	if p.Event != nil {
		shards |= Only(p.Event.Ledger.Shard)
	}
	return shards
}

// Bulk is the most that the copies of one message should add to a commit.
const Bulk = 2 * maxCommitBytes

// Footprint is the room that its copies would take.
func (p *Publish) Footprint() int64 {
	if len(p.Targets) == 0 {
		return 0
	}
	return int64(len(p.Targets)) * queue.Footprint(1, int64(p.Message.Size()))
}

// Bulky reports whether its copies must be divided among several publishes, since the engine would hold them all in memory.
func (p *Publish) Bulky() bool { return len(p.Targets) > 1 && p.Footprint() > Bulk }

// refusal is why a publish was not admitted; by is nil if no queue is to blame.
type refusal struct {
	err     error
	verdict queue.Verdict
	by      *slot
}

func (e *Engine) admit(p *Publish) refusal {
	if e.awaitsCount(p) {
		return refusal{err: errUncounted}
	}
	if p.Event != nil {
		return e.admitEvent(p)
	}
	return e.admitToTargets(p)
}

// judge asks every queue, and changes none. It leaves their verdicts in the engine.
func (e *Engine) judge(p *Publish) refusal {
	verdicts, accepted := e.verdicts[:0], int64(0)
	for i := range p.Targets {
		t, verdict := &p.Targets[i], queue.Skip
		t.slot = e.find(t.Queue)
		switch {
		case t.slot == nil && p.Direct:
			return refusal{err: errNoQueue, verdict: queue.Never}
		case t.slot == nil:
		case t.slot.sealedUntil != 0:
			return refusal{ErrSealed, queue.Hold, t.slot}
		default:
			var err error
			if verdict, err = t.slot.q.Admit(&p.Arrival); err != nil {
				return refusal{err, verdict, t.slot}
			}
		}
		if verdicts = append(verdicts, verdict); verdict == queue.Accept {
			accepted++
		}
	}
	e.verdicts = verdicts
	if err := e.reserve(p, verdicts, accepted); err != nil {
		return refusal{err: err, verdict: queue.Refuse}
	}
	return refusal{}
}

func (e *Engine) admitToTargets(p *Publish) refusal {
	if no := e.judge(p); no.err != nil {
		return no
	}
	verdicts := e.verdicts
	fresh := slices.Contains(verdicts, queue.Accept)
	waits := len(p.Records) > 0
	if p.Message != nil {
		waits = e.enqueue(p, verdicts) || waits
	}
	if p.Original != (message.ID{}) {
		p.Retained = nil
	}
	if p.Retained != nil {
		waits = true
		e.retain(p)
	}
	if p.Ack != nil {
		if s := e.queue(p.Ack.Queue); s != nil {
			s.q.Received(*p.Ack)
		}
	}
	for _, r := range p.Records {
		e.write(r)
	}
	if p.Ticket != 0 && len(p.Targets) > 0 {
		e.noteTicket(p)
		e.commitSoon()
	}
	if waits {
		p.awaits = e.next.number
	}
	e.next.urgent = e.next.urgent || waits || fresh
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
	insists := func(i int) bool { return verdicts[i] == queue.Accept && !p.Unheard && !p.Targets[i].slot.def.Session }
	for i := range verdicts {
		if insists(i) && !p.Promised {
			return errFull
		}
	}
	for i, verdict := range verdicts {
		if verdict == queue.Accept && !insists(i) {
			verdicts[i] = queue.Skip
		}
	}
	if recorded > room {
		p.Retained = nil
	}
	return nil
}

// enqueue carries out the verdicts, and reports whether the publisher must wait for the commit.
// All copies go in one, however full it is: a ticket, mark or ledger entry speaks for them all.
func (e *Engine) enqueue(p *Publish, verdicts []queue.Verdict) (waits bool) {
	m := p.Message
	e.node.Follow(m.ID.Stamp)
	seq := e.node.Stamp()
	if m.ID == (message.ID{}) {
		m.ID = message.ID{Stamp: seq, Node: uint32(e.options.Node)}
	}
	fresh := false
	for i := range p.Targets {
		t := &p.Targets[i]
		if t.slot == nil {
			continue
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
