package gateway

import (
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/shard"
)

// audience is the working memory for finding who gets a burst of messages.
type audience struct {
	routes     []*route
	groups     []*group
	matches    []*subscription
	recipients []recipient
	places     map[*session]int
	// run is the messages gathered so far for the subscriptions in runFor.
	run    []*message.Message
	runFor []*subscription
}

var audiences = sync.Pool{New: func() any { return &audience{places: map[*session]int{}} }}

type recipient struct {
	session *session
	terms   outbox.Terms
}

// merge returns each session of some subscriptions once. The result lasts until the next call.
func (a *audience) merge(matches []*subscription, sender string) []recipient {
	a.recipients = a.recipients[:0]
	for _, sub := range matches {
		s, terms := sub.session, sub.loadTerms()
		if terms.NoLocal() && s.id == sender { // [MQTT-3.8.3-3]
			continue
		}
		if len(matches) > 1 && s.overlaps.Load() {
			if i, seen := a.places[s]; seen {
				a.recipients[i].terms = a.recipients[i].terms.Merge(terms)
				continue
			}
			a.places[s] = len(a.recipients)
		}
		a.recipients = append(a.recipients, recipient{s, terms})
	}
	clear(a.places)
	return a.recipients
}

func (b *broker) mayReceive(s *session, m *message.Message) bool {
	owner := b.ownerOf(s)
	return owner != nil && owner.standing().CanReceive(m.Topic)
}

// findTargets lists the queues that a message's topic leads to: named ones,
// shared subscriptions and persistent sessions.
func (p *Publisher) findTargets(call *shard.Publish, a *audience) {
	b, t, m := p.caller.b, p.tenant, call.Message
	a.routes = t.routes.Match(m.Topic, a.routes[:0])
	for _, r := range a.routes {
		if spec := r.load(); spec.settings.Selects(m) {
			call.Targets = append(call.Targets, shard.Target{Queue: spec.ID})
		}
	}
	a.groups = t.sessions.shared.Match(m.Topic, a.groups[:0])
	for _, g := range a.groups {
		if !g.shadowed.Load() {
			call.Targets = append(call.Targets, shard.Target{Queue: g.queue})
		}
	}
	if a.matches = t.sessions.stored.Match(m.Topic, a.matches[:0]); len(a.matches) == 0 {
		return
	}
	for _, r := range a.merge(a.matches, p.caller.client) {
		// QoS 0 does not wait for an absent client. A retained message does, lest an older value be the last that it gets.
		wanted := min(m.QoS, r.terms.QoS()) > 0 || m.Retain || r.session.client.Load() != nil
		if wanted && b.mayReceive(r.session, m) {
			call.Targets = append(call.Targets, shard.Target{Queue: r.session.queue, Tag: string(r.terms)})
		}
	}
}

// fanOut hands publications that are done to the sessions that have no queue.
// Neighbours that match the same subscriptions travel as one parcel.
func (p *Publisher) fanOut(done []*Publication, a *audience) {
	const longestRun = 256
	live, matched := &p.tenant.sessions.live, ""
	for _, pub := range done {
		m := pub.Message
		if pub.retains {
			p.retain(pub, a)
			matched = "" // a subscription may have begun, and its replay passed the topic
		}
		if m == nil || pub.Err != nil || pub.call.Direct || pub.Duplicate() {
			continue
		}
		if m.Topic != matched {
			a.matches, matched = live.Match(m.Topic, a.matches[:0]), m.Topic
			if !slices.Equal(a.matches, a.runFor) {
				p.sendRun(a)
				a.matches, a.runFor = a.runFor, a.matches
			}
		}
		if pub.heard = len(a.runFor) > 0; pub.heard {
			if a.run = append(a.run, m); len(a.run) == longestRun {
				p.sendRun(a)
			}
		}
	}
	p.sendRun(a)
}

func (p *Publisher) sendRun(a *audience) {
	if len(a.run) == 0 {
		return
	}
	recipients := a.merge(a.runFor, p.caller.client)
	if len(recipients) > 0 {
		parcel := p.caller.b.sessions.budget.Wrap(slices.Clone(a.run), len(recipients))
		for _, r := range recipients {
			if c := r.session.client.Load(); c == nil {
				parcel.Skip()
			} else if c.box.Put(parcel, r.terms) && p.client != nil && c != p.client {
				p.noteLag(c.box)
			}
		}
	}
	clear(a.run)
	a.run = a.run[:0]
}

func (p *Publisher) noteLag(box *outbox.Box) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lagging == nil {
		p.lagging = map[*outbox.Box]struct{}{}
	}
	p.lagging[box] = struct{}{}
}

// Pace waits a little if the client publishes faster than its live subscribers
// are written to. It does not wait for one that is slow in itself.
func (c *Client) Pace() {
	c.mu.Lock()
	lagging := c.lagging
	c.lagging = nil
	if c.mu.Unlock(); lagging != nil {
		outbox.Await(lagging)
	}
}
