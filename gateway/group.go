package gateway

import (
	"sync/atomic"

	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
)

// group is a standard shared subscription: a round-robin queue that lasts
// while any session subscribes to it. Only its members' records store it.
type group struct {
	tenant     *tenant
	text, name string
	queue      queue.ID
	members    int
	// shadowed says that a named queue has its name, so it takes no new messages.
	shadowed atomic.Bool
}

func (b *broker) defineGroup(g *group) queue.Definition {
	return queue.Definition{ID: g.queue, Name: g.text, Shard: shard.Of(g.text), Settings: b.sessions.groupSettings, Tenant: g.tenant.holdings, Session: true}
}

// join adds a subscription to its group. A group that is not there is made:
// with the stored id while sessions are loaded, and otherwise with a new queue.
func (b *broker) join(sub *subscription, stored queue.ID) {
	all, t := &b.sessions, sub.session.tenant
	all.mu.Lock()
	g, found := t.sessions.groups[sub.text]
	if !found {
		g = &group{tenant: t, text: sub.text, name: sub.name, queue: stored}
		if stored == 0 {
			g.queue = queue.ID(b.engine.NewID())
			b.engine.Change(shard.Change{Define: []queue.Definition{b.defineGroup(g)}})
		}
		g.shadowed.Store(t.findQueue(g.name) != nil)
		t.sessions.groups[g.text] = g
		t.sessions.shared.Add(sub.filter, g)
	}
	g.members++
	all.mu.Unlock()
	if sub.group = g; !found && stored == 0 {
		t.log.Info("no queue has this name, so it is a standard shared subscription, which ends with its last session",
			"name", g.name, "filter", g.text, "client", sub.session.id)
	}
}

// leave takes a subscription out of its group, if it has one.
func (b *broker) leave(sub *subscription) {
	all, g := &b.sessions, sub.group
	if sub.group = nil; g == nil {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if g.members--; g.members == 0 {
		delete(g.tenant.sessions.groups, g.text)
		g.tenant.sessions.shared.Remove(sub.filter, g)
		b.engine.Change(shard.Change{Drop: []shard.Drop{{Queue: g.queue, Force: true}}})
	}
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
