package gateway

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/shard"
)

const (
	// unroutedSuffix names, after its webhook, the queue for events that no other takes.
	unroutedSuffix = "_unrouted"
	// eventMemory outlasts the three days for which senders retry.
	eventMemory = 4 * 24 * time.Hour
	// refusalLogPause keeps strangers from filling the log.
	refusalLogPause = 10 * time.Second
)

// Event is what a webhook's sender reported and, once it is stored, where it went.
type Event struct {
	// Message has the sender's event id, if there is one, as its DedupID.
	Message message.Message
	// ID is the stored message's: for a duplicate, that of the first.
	ID        message.ID
	Duplicate bool
	// Queues names those that took the event now.
	Queues []string

	publication Publication
	terms       shard.Event
}

// Store publishes verified events in order, as the broker itself, and returns
// once named queues hold them all. After an error, those before the one that
// was refused are stored. If ctx ends, it stops waiting for room.
func (w *Webhook) Store(ctx context.Context, events []*Event) error {
	publications := make([]*Publication, len(events))
	for i, e := range events {
		m := &e.Message
		e.terms = shard.Event{Ledger: shard.Place{Queue: w.ledger.ID, Shard: w.ledger.Shard}, Window: eventMemory}
		if m.DedupID != "" {
			e.terms.Key = dedupKey(uint64(w.ledger.ID), "", m.DedupID)
		}
		m.Client, m.DedupID, m.QoS, m.Transient = w.Spec.Name, "", 1, false
		publications[i] = &e.publication
	}
	for unrouted := w.Spec.Name + unroutedSuffix; ; {
		var fallback []shard.Target
		if spec := w.tenant.findQueue(unrouted); spec != nil {
			fallback = spec.appendTargets(nil)
		}
		for _, e := range events {
			e.terms.Fallback = fallback
			e.publication = Publication{Message: &e.Message, event: &e.terms}
		}
		if err := w.tenant.self.publishAndWait(ctx, Unbroken, publications); err != nil {
			return err
		}
		refused := slices.IndexFunc(publications, func(p *Publication) bool { return p.Err != nil })
		if refused < 0 {
			w.noteStored(events)
			return nil
		}
		w.noteStored(events[:refused])
		events, publications = events[refused:], publications[refused:]
		if err := publications[0].Err; !errors.Is(err, shard.ErrNoFallback) {
			return err
		}
		if err := w.tenant.makeUnrouted(unrouted); err != nil {
			return err
		}
	}
}

// aimEvent makes a prepared publication an event's.
func (p *Publication) aimEvent(shared bool) {
	p.call.Event = p.event
	// A crash may have come between a queue's commit and the ledger's, even if they now share one.
	if shared {
		p.call.KeepEventID()
	}
}

func (t *tenant) makeUnrouted(name string) error {
	return t.manage(func(c *change) error {
		if c.queue(name) != nil {
			return nil
		}
		if err := t.checkRoomForQueue(); err != nil {
			return err
		}
		t.log.Warn("no queue takes a webhook's event; such events are kept in a queue of their own", "queue", name)
		spec := t.newQueueSpec(name)
		spec.MadeByAdmin, c.queues[spec.place()] = true, spec
		return spec.compile()
	})
}

func (w *Webhook) noteStored(events []*Event) {
	for _, e := range events {
		p := &e.publication
		e.ID, e.Duplicate, e.Queues = p.ID(), p.Duplicate(), w.tenant.self.QueuesOf(p)
		if e.Duplicate {
			w.tally.duplicate.Add(1)
			continue
		}
		w.tally.accepted.Add(1)
		if slices.Contains(e.Queues, w.Spec.Name+unroutedSuffix) {
			w.tally.unrouted.Add(1)
		}
	}
}

// NoteRefusal counts a request that was refused. err must hold no credential.
func (w *Webhook) NoteRefusal(err error) {
	refusal, t := &Refusal{At: time.Now().UTC(), Code: message.CodeOf(err), Reason: err.Error()}, w.tally
	refused := t.refused.Add(1)
	t.last.Store(refusal)
	now, logged := refusal.At.UnixNano(), t.loggedAt.Load()
	if now-logged >= int64(refusalLogPause) && t.loggedAt.CompareAndSwap(logged, now) {
		w.tenant.log.Warn("a webhook refused a request", "webhook", w.Spec.Name, "reason", refusal.Reason, "refused", refused)
	}
}

// WebhookStats count what a webhook was sent.
type WebhookStats struct {
	Accepted    int64    `json:"accepted" doc:"Events stored."`
	Unrouted    int64    `json:"unrouted" doc:"Those of them that went to <name>_unrouted."`
	Duplicate   int64    `json:"duplicate" doc:"Repeats, answered and not stored again."`
	Refused     int64    `json:"refused" doc:"Requests answered with an error."`
	LastRefusal *Refusal `json:"last_refusal,omitzero"`
}

// Refusal says why a webhook's request was answered with an error.
type Refusal struct {
	At     time.Time    `json:"at"`
	Code   message.Code `json:"code"`
	Reason string       `json:"reason"`
}

type tally struct {
	accepted, unrouted, duplicate, refused atomic.Int64
	last                                   atomic.Pointer[Refusal]
	loggedAt                               atomic.Int64
}

func (t *tally) stats() WebhookStats {
	return WebhookStats{t.accepted.Load(), t.unrouted.Load(), t.duplicate.Load(), t.refused.Load(), t.last.Load()}
}

func (t *tenant) tallies() map[string]WebhookStats {
	t.b.mu.RLock()
	defer t.b.mu.RUnlock()
	stats := make(map[string]WebhookStats, len(t.webhooks))
	for name, w := range t.webhooks {
		stats[name] = w.tally.stats()
	}
	return stats
}

// addPeersTallies adds to this node's counts those of the others.
func (t *tenant) addPeersTallies(infos []WebhookInfo) error {
	byNode, err := t.b.calls.tallies.AtPeers(t.name)
	for _, tallies := range byNode {
		for i := range infos {
			sum, more := &infos[i].Stats, tallies[infos[i].Name]
			sum.Accepted, sum.Unrouted = sum.Accepted+more.Accepted, sum.Unrouted+more.Unrouted
			sum.Duplicate, sum.Refused = sum.Duplicate+more.Duplicate, sum.Refused+more.Refused
			if last := more.LastRefusal; last != nil && (sum.LastRefusal == nil || last.At.After(sum.LastRefusal.At)) {
				sum.LastRefusal = last
			}
		}
	}
	return err
}
