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
	Ledger queue.ID
	Key    string
	Window time.Duration
	// Fallback takes the message if no named queue among the targets does.
	Fallback queue.ID
}

func (p *Publish) ledgerEntry() *queue.Arrival {
	return &queue.Arrival{Message: p.Message, Dedup: p.Event.Key, DedupWindow: p.Event.Window}
}

// admitEvent is admit for a publish with an Event.
func (e *Engine) admitEvent(p *Publish) refusal {
	ledger, entry := e.find(p.Event.Ledger), p.ledgerEntry()
	if ledger == nil {
		return refusal{err: message.Errorf(message.NotFound, "the webhook was removed"), verdict: queue.Never}
	}
	if entry.Dedup != "" {
		if original, seen := ledger.q.Original(entry); seen {
			// The first may still be on its way to the disk.
			p.Original, p.Targets, p.awaits, e.next.urgent = original, nil, e.next.number, true
			return refusal{}
		}
	}
	targets := p.Targets
	if !slices.ContainsFunc(targets, func(t Target) bool { return takes(e.find(t.Queue), p) }) {
		fallback := e.find(p.Event.Fallback)
		if fallback == nil {
			return refusal{err: ErrNoFallback, verdict: queue.Never}
		}
		if !takes(fallback, p) {
			return refusal{message.Errorf(message.QuotaExceeded, "no queue takes the event, and %s is full or has incoming off", fallback.def.Name), queue.Refuse, fallback}
		}
		p.Targets = append(p.Targets, Target{Queue: p.Event.Fallback})
	}
	no := e.admitToTargets(p)
	if no.err != nil {
		p.Targets = targets
	} else if entry.Dedup != "" {
		e.touch(ledger)
		ledger.q.Remember(entry)
		p.awaits, e.next.urgent = e.next.number, true
	}
	return no
}

// takes reports whether a named queue would hold a message or else refuse its publisher.
func takes(s *slot, p *Publish) bool {
	if s == nil || s.def.Session {
		return false
	}
	verdict, _ := s.q.Admit(&p.Arrival)
	return verdict != queue.Skip
}

// wantLedger has the next fetch load what admitEvent will look up.
func (e *Engine) wantLedger(p *Publish) {
	if ledger := e.find(p.Event.Ledger); ledger != nil && p.Err == nil {
		ledger.q.WantRecords(p.ledgerEntry())
	}
}
