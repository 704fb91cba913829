package gateway

import (
	"crypto/sha256"
	"encoding/binary"
	"sync/atomic"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/topics"
)

// group is a standard shared subscription: a round-robin queue that lasts
// while any session subscribes to it. Only its members' records store it.
type group struct {
	shard.Place
	tenant     *tenant
	text, name string
	filter     topics.Filter
	// holds counts the subscriptions that this node knows, and the other nodes that have some.
	holds int
	// shadowed says that a named queue has its name, so it takes no new messages.
	shadowed atomic.Bool
}

// groupID follows from the name, so that nodes need not agree on one. No other queue's has the top bit.
func groupID(t *tenant, text string) queue.ID {
	sum := sha256.Sum256(message.AppendText(message.AppendText(nil, t.name), text))
	return queue.ID(binary.BigEndian.Uint64(sum[:]) | 1<<63)
}

// holdGroup finds or makes the group that a subscription names.
func (t *tenant) holdGroup(sub *subscription) (g *group, made bool) {
	b := t.b
	b.sessions.mu.Lock()
	defer b.sessions.mu.Unlock()
	g = t.sessions.groups[sub.text]
	if made = g == nil; made {
		g = &group{Place: shard.Place{Queue: groupID(t, sub.text), Shard: shard.Of(sub.text)}, tenant: t, text: sub.text, name: sub.name, filter: sub.filter}
		b.engine.Define(queue.Definition{ID: g.Queue, Name: g.text, Shard: g.Shard, Settings: b.sessions.groupSettings, Tenant: t.holdings, Session: true})
		g.shadowed.Store(t.findQueue(g.name) != nil)
		t.sessions.groups[g.text] = g
		t.sessions.shared.Add(g.filter, g)
	}
	g.holds++
	return g, made
}

func (g *group) release() {
	b := g.tenant.b
	b.sessions.mu.Lock()
	defer b.sessions.mu.Unlock()
	if g.holds--; g.holds == 0 {
		delete(g.tenant.sessions.groups, g.text)
		g.tenant.sessions.shared.Remove(g.filter, g)
		b.engine.Drop(g.Queue)
	}
}

// join adds a client's subscription to its group. The other nodes are told, since it has no record, or none yet.
func (sub *subscription) join() {
	t := sub.session.tenant
	g, made := t.holdGroup(sub)
	t.b.interests.add(interest{t, g.text})
	if sub.group, sub.told = g, true; made {
		g.tenant.log.Info("no queue has this name, so it is a standard shared subscription, which ends with its last session",
			"name", sub.name, "filter", sub.text, "client", sub.session.id)
	}
}

// leave takes a subscription out of its group, if it has one.
func (sub *subscription) leave() {
	g := sub.group
	if g == nil {
		return
	}
	if sub.told {
		g.tenant.b.interests.remove(interest{g.tenant, g.text})
	}
	g.release()
	sub.group, sub.told = nil, false
}

// shadowGroups tells the groups that these queues were made, changed or deleted.
func (b *broker) shadowGroups(changed map[place]*queueSpec) {
	touched := map[*tenant]bool{}
	for at := range changed {
		touched[at.tenant] = true
	}
	all := &b.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	for t := range touched {
		for _, g := range t.sessions.groups {
			if spec, named := changed[place{t, g.name}]; named && !g.shadowed.Swap(spec != nil) {
				all.reviewSoon()
			}
		}
	}
}
