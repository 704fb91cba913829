package gateway

import (
	"sync/atomic"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/topics"
)

// group is a standard shared subscription: a round-robin queue that lasts
// while any session subscribes to it. Only its members' records store it.
type group struct {
	text, name string
	queue      queue.ID
	members    int
	// shadowed says that a named queue has its name, so it takes no new messages.
	shadowed atomic.Bool
}

func (b *broker) defineGroup(g *group) queue.Definition {
	return queue.Definition{ID: g.queue, Name: g.text, Shard: shard.Of(g.text), Settings: b.sessions.groupSettings, Session: true}
}

// checkGroup wants a right without exceptions, since a message that one
// member may not see would be lost to the others.
func (s *standing) checkGroup(filter topics.Filter) error {
	if s.CanWiden(filter) {
		return nil
	}
	return message.Errorf(message.Forbidden, "user %q needs a subscribe right that covers all of %.200q to share a subscription to it", s.spec.Name, filter.String())
}

// join adds a subscription to its group. A group that is not there is made:
// with the stored id while sessions are loaded, and otherwise with a new queue.
func (b *broker) join(sub *subscription, stored queue.ID) {
	all := &b.sessions
	all.mu.Lock()
	g, found := all.groups[sub.text]
	if !found {
		g = &group{text: sub.text, name: sub.name, queue: stored}
		if stored == 0 {
			g.queue = queue.ID(b.engine.NewID())
			b.engine.Change(shard.Change{Define: []queue.Definition{b.defineGroup(g)}})
		}
		g.shadowed.Store(b.findQueue(g.name) != nil)
		all.groups[g.text] = g
		all.shared.Add(sub.filter, g)
	}
	g.members++
	all.mu.Unlock()
	if sub.group = g; !found && stored == 0 {
		b.log.Info("no queue has this name, so it is a standard shared subscription, which ends with its last session",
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
		delete(all.groups, g.text)
		all.shared.Remove(sub.filter, g)
		b.engine.Change(shard.Change{Drop: []shard.Drop{{Queue: g.queue, Force: true}}})
	}
}

// shadowGroups tells the groups that these queues were made, changed or deleted.
func (b *broker) shadowGroups(changed map[string]*queueSpec) {
	all := &b.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, g := range all.groups {
		if spec, named := changed[g.name]; named && !g.shadowed.Swap(spec != nil) {
			all.reviewSoon()
		}
	}
}
