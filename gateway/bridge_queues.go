package gateway

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

const (
	bridgeSuffix  = "_bridge"
	journalSuffix = "_journal"
)

// outQueue names the queue of what the bridge has yet to send, if it sends.
func (s *bridgeSpec) outQueue() string {
	if len(s.Out) == 0 {
		return ""
	}
	return s.Name + bridgeSuffix
}

// journalOf names the journal of a mirrored queue, if the bridge keeps one.
func (s *bridgeSpec) journalOf(mirrored string) string {
	if !s.plan.Journaled() {
		return ""
	}
	return journalName(mirrored, s.Name)
}

func journalName(mirrored, bridge string) string { return mirrored + "_" + bridge + journalSuffix }

// shard is the one whose owner runs the bridge: that of its queue, or of the first that it mirrors.
func (s *bridgeSpec) shard() spool.Shard {
	if len(s.Mirror) > 0 {
		return s.tenant.shardOf(s.Mirror[0])
	}
	return s.tenant.shardOf(s.Name + bridgeSuffix)
}

// fills reports whether the bridge decides what enters a queue.
func (s *bridgeSpec) fills(name string) bool {
	return name == s.outQueue() || slices.ContainsFunc(s.Mirror, func(mirrored string) bool { return name == s.journalOf(mirrored) })
}

// replaceBridge also sets up and releases its queues. Either spec may be nil.
func (c *change) replaceBridge(old, next *bridgeSpec) error {
	if old != nil {
		c.bridges[old.place()] = nil
		if err := c.releaseQueues(old); err != nil {
			return err
		}
	}
	if next == nil {
		return nil
	}
	for _, name := range next.Mirror {
		if err := c.setUpMirror(next, name); err != nil {
			return err
		}
	}
	if name := next.outQueue(); name != "" {
		if err := c.b.options.Limits.checkQueueFilters(nil, next.plan.Subscriptions); err != nil {
			return message.BadField("out", "%v", err)
		}
		if err := c.takeQueue(name, nil); err != nil {
			return err
		}
		if err := c.amendQueue(name, func(q *queueSpec) { q.Config.Subscriptions = next.plan.Subscriptions }); err != nil {
			return err
		}
	}
	c.bridges[next.place()] = next
	return nil
}

// amendQueue changes a queue on the broker's own behalf.
func (c *change) amendQueue(name string, amend func(*queueSpec)) error {
	spec := *c.queue(name)
	amend(&spec)
	c.queues[spec.place()] = &spec
	return spec.compile()
}

func (c *change) releaseQueues(old *bridgeSpec) error {
	if name := old.outQueue(); name != "" {
		return c.amendQueue(name, func(q *queueSpec) { q.Config.Subscriptions = nil })
	}
	for _, name := range old.Mirror {
		journal := c.queue(old.journalOf(name))
		if journal == nil {
			continue
		}
		err := c.amendQueue(name, func(q *queueSpec) {
			q.Journals = slices.DeleteFunc(slices.Clone(q.Journals), func(id queue.ID) bool { return id == journal.ID })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *change) setUpMirror(b *bridgeSpec, name string) error {
	source := c.queue(name)
	switch {
	case source == nil:
		return message.BadField("mirror", "%v", noSuchQueue(name))
	case !source.Config.Durable || source.Journal:
		return message.BadField("mirror", "queue %s is a journal, or is not durable", name)
	case !b.plan.Journaled():
		return nil
	}
	journal := b.journalOf(name)
	if err := c.takeQueue(journal, source); err != nil {
		return err
	}
	if err := c.amendQueue(name, func(q *queueSpec) { q.Journals = append(slices.Clone(q.Journals), c.queue(journal).ID) }); err != nil {
		return err
	}
	return c.matchJournals(c.queue(name))
}

// takeQueue makes a queue for a bridge to fill: with source, that queue's journal. It
// takes one that is there only if no user could have made it, or be relying on it.
func (c *change) takeQueue(name string, source *queueSpec) error {
	spec := c.queue(name)
	if spec == nil {
		var err error
		if spec, err = c.startQueue(operator, name); err != nil {
			return message.BadField("name", "the bridge needs a queue: %v", err)
		}
		if source != nil {
			spec.Config.Quota = source.Config.Quota
		}
		c.queues[spec.place()] = spec
	}
	unborn := c.t.findQueue(name) == nil
	if !spec.MadeByAdmin || !spec.Config.Durable || len(spec.Config.Subscriptions) > 0 || c.bridgeFilling(name) != nil || !unborn && spec.Journal != (source != nil) {
		return message.Errorf(message.Conflict, "the bridge needs the name %s for a queue of its own; delete that queue, or give the bridge another name", name)
	}
	return c.amendQueue(name, func(q *queueSpec) {
		if source != nil { // in one shard, a message has one position in both
			q.Journal, q.Shard = true, source.Shard
		}
	})
}

// matchJournals has a queue's journals take for repeats what it does.
func (c *change) matchJournals(source *queueSpec) error {
	specs := slices.Collect(maps.Values(c.queues))
	for _, id := range source.Journals {
		specs = append(specs, c.b.queueByID(id))
	}
	for _, spec := range specs {
		if spec != nil && slices.Contains(source.Journals, spec.ID) && c.queue(spec.Name).Config.DedupWindow != source.Config.DedupWindow {
			if err := c.amendQueue(spec.Name, func(q *queueSpec) { q.Config.DedupWindow = source.Config.DedupWindow }); err != nil {
				return err
			}
		}
	}
	return nil
}

// findBridge returns one of the tenant's bridges, as the edits would leave them, that meets a condition.
func (c *change) findBridge(meets func(*bridgeSpec) bool) *bridgeSpec {
	specs := c.b.bridgeSpecs()
	maps.Copy(specs, c.bridges)
	for at, spec := range specs {
		if spec != nil && at.tenant == c.t && meets(spec) {
			return spec
		}
	}
	return nil
}

func (c *change) bridgeFilling(name string) *bridgeSpec {
	return c.findBridge(func(b *bridgeSpec) bool { return b.fills(name) })
}

// checkUnbridged says why a queue may not end, if a bridge needs it.
func (c *change) checkUnbridged(name string) error {
	if b := c.findBridge(func(b *bridgeSpec) bool { return b.fills(name) || slices.Contains(b.Mirror, name) }); b != nil {
		return message.Errorf(message.Conflict, "bridge %s needs queue %s to exist and be durable; change or remove the bridge first", b.Name, name)
	}
	return nil
}

// spareBridges checks a user's edit of a queue against the bridges, and passes it on to the journals.
func (c *change) spareBridges(old, next *queueSpec) error {
	if !slices.Equal(old.Config.Subscriptions, next.Config.Subscriptions) {
		if b := c.bridgeFilling(old.Name); b != nil {
			return message.Errorf(message.Conflict, "bridge %s decides what enters queue %s; leave its subscriptions as they are, and change the bridge", b.Name, old.Name)
		}
	}
	if !next.Config.Durable {
		return c.checkUnbridged(old.Name)
	}
	if len(next.Journals) == 0 {
		return nil
	}
	return c.matchJournals(next)
}

// appendTargets adds a queue to the targets of a publish, with its journals.
func (s *queueSpec) appendTargets(targets []shard.Target) []shard.Target {
	for _, id := range s.Journals {
		targets = append(targets, shard.Target{Place: shard.Place{Queue: id, Shard: s.Shard}, Tied: true})
	}
	return append(targets, shard.Target{Place: s.at()})
}
