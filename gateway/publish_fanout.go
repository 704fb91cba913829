package gateway

import (
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outbox"
	"github.com/sluice/sluice/gateway/shard"
)

// audience is the working memory for finding who gets a burst of messages.
type audience struct {
	// routes are those of the topic routed, which a burst often repeats.
	routes     []*route
	routed     string
	groups     []*group
	matches    []*subscription
	recipients []recipient
	places     map[*session]int
	// run is the messages gathered so far for the subscriptions in runFor.
	run    []*message.Message
	runFor []*subscription
	// matched is the topic that runFor is known to be right for.
	matched string
	peers   []*cluster.Peer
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
	if m.Topic != a.routed {
		a.routes, a.routed = t.routes.Match(m.Topic, a.routes[:0]), m.Topic
	}
	for _, r := range a.routes {
		if spec := r.load(); spec.ID != p.avoids && spec.settings.Selects(m) {
			call.Targets = spec.appendTargets(call.Targets)
		}
	}
	a.groups = t.sessions.shared.Match(m.Topic, a.groups[:0])
	for _, g := range a.groups {
		if !g.shadowed.Load() {
			call.Targets = append(call.Targets, shard.Target{Place: g.Place})
		}
	}
	if a.matches = t.sessions.stored.Match(m.Topic, a.matches[:0]); len(a.matches) == 0 {
		return
	}
	for _, r := range a.merge(a.matches, p.caller.client) {
		// QoS 0 does not wait for an absent client. A retained message does, lest an older value be the last that it gets.
		wanted := min(m.QoS, r.terms.QoS()) > 0 || m.Retain || r.session.connected()
		if wanted && b.mayReceive(r.session, m) {
			call.Targets = append(call.Targets, shard.Target{Place: r.session.at(), Tag: string(r.terms)})
		}
	}
}

// fanOut hands publications that are done to the sessions that have no queue, on any node.
func (p *Publisher) fanOut(done []*Publication, a *audience) {
	a.matched = ""
	for _, pub := range done {
		if pub.retains {
			p.tenant.retained.End(pub.Message, func() { p.handRetained(pub, a) })
		} else if pub.live() {
			pub.heard = p.offer(pub.Message, a)
		}
	}
	p.sendRun(a)
	if !p.caller.b.node.Alone() {
		p.relay(done, a)
	}
}

// live reports whether a publication that is done goes to the sessions that have no queue.
func (p *Publication) live() bool {
	return p.Message != nil && p.Err == nil && !p.call.Direct && !p.Duplicate()
}

// offer reports whether any such session here wants a message. Neighbors that
// match the same subscriptions travel as one parcel, so sendRun must follow the last.
func (p *Publisher) offer(m *message.Message, a *audience) bool {
	const longestRun = 256
	if m.Topic != a.matched {
		a.matches, a.matched = p.tenant.sessions.live.Match(m.Topic, a.matches[:0]), m.Topic
		if !slices.Equal(a.matches, a.runFor) {
			p.sendRun(a)
			a.matches, a.runFor = a.runFor, a.matches
		}
	}
	if len(a.runFor) == 0 {
		return false
	}
	if a.run = append(a.run, m); len(a.run) == longestRun {
		p.sendRun(a)
	}
	return true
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
	lagging, crowded := c.lagging, c.crowded
	c.lagging, c.crowded = nil, nil
	if c.mu.Unlock(); lagging != nil {
		outbox.Await(lagging)
	}
	if crowded != nil {
		awaitLink(crowded)
	}
}
