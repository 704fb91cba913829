package shard

import (
	"slices"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
)

// ErrNoFallback refuses an [Event] that needs its fallback queue, when there is none.
var ErrNoFallback = message.Errorf(message.Unavailable, "no queue takes the event")

// Event makes a [Publish] one that some named queue must hold, and whose
// repeats are known whichever queues they would reach.
type Event struct {
	// Ledger is a queue that holds no messages and only remembers each Key for
	// Window, in the commit that stores the message. Key may be empty.
	Ledger Place
	Key    string
	Window time.Duration
	// Fallback takes the message if no named queue among the targets does: a queue's
	// journals, if it has any, and then that queue. They are in the ledger's shard.
	Fallback []Target
	// Stored says that queues have the message already, and only the ledger is left to write.
	Stored bool
}

func (p *Publish) ledgerEntry() *queue.Arrival {
	return &queue.Arrival{Message: p.Message, Dedup: p.Event.Key, DedupWindow: p.Event.Window}
}

// recall returns the id of the first message of an event that is a repeat.
func (e *Engine) recall(p *Publish) (first message.ID, no refusal) {
	ledger := e.find(p.Event.Ledger.Queue)
	if ledger == nil {
		return first, refusal{err: message.Errorf(message.NotFound, "the webhook was removed"), verdict: queue.Never}
	}
	if p.Event.Key != "" {
		if original, seen := ledger.q.Original(p.ledgerEntry()); seen {
			first = original
		}
	}
	return first, no
}

// NotTaken refuses an event whose fallback queue, which may be named, has gone without it.
func NotTaken(fallback string) error {
	return message.Errorf(message.QuotaExceeded, "no queue takes the event, and %s is full or has incoming off", fallback)
}

// admitEvent is admit for a publish with an Event.
func (e *Engine) admitEvent(p *Publish) refusal {
	first, no := e.recall(p)
	switch {
	case no.err != nil:
		return no
	case first != message.ID{}:
		// The first may still be on its way to the disk.
		p.Original, p.Targets, p.awaits, e.next.urgent = first, nil, e.next.number, true
		return no
	case !p.Event.Stored:
		no = e.admitToTaker(p)
	}
	if no.err == nil && p.Event.Key != "" {
		entry := p.ledgerEntry()
		if p.Original != (message.ID{}) { // the queues had it from an attempt that the ledger missed
			entry.Message = &message.Message{ID: p.Original}
		}
		e.queue(p.Event.Ledger.Queue).q.Remember(entry)
		p.awaits, e.next.urgent = e.next.number, true
	}
	return no
}

func (e *Engine) admitToTaker(p *Publish) refusal {
	targets := p.Targets
	if !slices.ContainsFunc(targets, func(t Target) bool { return takes(e.find(t.Queue), p) }) {
		var fallback *slot
		if count := len(p.Event.Fallback); count > 0 {
			fallback = e.find(p.Event.Fallback[count-1].Queue)
		}
		if fallback == nil {
			return refusal{err: ErrNoFallback, verdict: queue.Never}
		}
		if !takes(fallback, p) {
			return refusal{NotTaken(fallback.def.Name), queue.Refuse, fallback}
		}
		p.Targets = append(p.Targets, p.Event.Fallback...)
	}
	no := e.admitToTargets(p)
	if no.err != nil {
		p.Targets = targets
	}
	return no
}

// keepsEvents leaves out a session, which may drop an event, and a journal, which no consumer reads.
func (s *slot) keepsEvents() bool { return !s.def.Session && !s.def.Journal }

// takes reports whether a named queue would hold a message or else refuse its publisher.
func takes(s *slot, p *Publish) bool {
	if s == nil || !s.keepsEvents() {
		return false
	}
	verdict, _ := s.q.Admit(&p.Arrival)
	return verdict != queue.Skip
}

// wantLedger has the next fetch load what admitEvent will look up.
func (e *Engine) wantLedger(p *Publish) {
	if ledger := e.find(p.Event.Ledger.Queue); ledger != nil && p.Err == nil {
		ledger.q.WantRecords(p.ledgerEntry())
	}
}

// KeepEventID has the queues remember an event's id too, since the ledger may be written after them.
func (p *Publish) KeepEventID() { p.Dedup, p.DedupWindow = p.Event.Key, p.Event.Window }
