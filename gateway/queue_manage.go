package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/cluster"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/topics"
)

// QueueInfo is a queue as users see it.
type QueueInfo struct {
	Name string `json:"name"`
	queue.Config
	Stats queue.Stats `json:"stats"`
}

func placesOf(specs []*queueSpec) []shard.Place {
	places := make([]shard.Place, len(specs))
	for i, spec := range specs {
		places[i] = spec.at()
	}
	return places
}

func (c *Caller) describe(specs []*queueSpec, detail bool) ([]QueueInfo, error) {
	b, operates := c.b, c.standing().operates()
	stats, err := b.node.Stats(placesOf(specs), detail)
	var pushes []map[queue.ID]*queue.SenderStats
	if err == nil && slices.ContainsFunc(specs, func(spec *queueSpec) bool { return spec.Config.Push != nil }) {
		pushes, err = b.calls.pushes.Everywhere(cluster.None{})
	}
	if err != nil {
		return nil, err
	}
	infos := make([]QueueInfo, len(specs))
	for i, spec := range specs {
		infos[i] = QueueInfo{spec.Name, spec.Config, stats[i]}
		infos[i].Push = spec.Config.Push.Redacted(operates)
		for _, ofNode := range pushes {
			infos[i].Stats.Push = cmp.Or(infos[i].Stats.Push, ofNode[spec.ID])
		}
		if b.accountByID(spec.OwnerID) == nil {
			infos[i].Owner = ""
		}
	}
	return infos, nil
}

func (c *Caller) describeOne(spec *queueSpec) (QueueInfo, error) {
	infos, err := c.describe([]*queueSpec{spec}, true)
	if err != nil {
		return QueueInfo{}, err
	}
	return infos[0], nil
}

// Queues lists, by name, the queues that the caller may see.
func (c *Caller) Queues() ([]QueueInfo, error) {
	return c.describe(c.visibleQueues(c.tenant()), false)
}

func (c *Caller) visibleQueues(in *tenant) []*queueSpec {
	s := c.standing()
	var specs []*queueSpec
	c.b.mu.RLock()
	for _, r := range in.queues {
		if spec := r.load(); s.may(spec, access.ReadOnly) {
			specs = append(specs, spec)
		}
	}
	c.b.mu.RUnlock()
	slices.SortFunc(specs, func(a, b *queueSpec) int { return strings.Compare(a.Name, b.Name) })
	return specs
}

// Queue returns one queue, with stats for each partition and consumer.
func (c *Caller) Queue(name string) (QueueInfo, error) {
	spec, err := c.queue(name, access.ReadOnly)
	if err != nil {
		return QueueInfo{}, err
	}
	return c.describeOne(spec)
}

// PutQueue makes a queue, or replaces its settings: those that the patch
// leaves out take their defaults, but for the owner and, unless an operator calls, push.
func (c *Caller) PutQueue(name string, patch queue.Patch, mode PutMode) (info QueueInfo, created bool, err error) {
	info, err = c.editQueue(name, func(ch *change) error {
		created = ch.queue(name) == nil
		if err := mode.check(!created, "queue", name); err != nil {
			return err
		}
		return ch.patchQueue(c.standing(), name, patch, true)
	})
	return info, created, err
}

// PatchQueue changes the settings that the patch names.
func (c *Caller) PatchQueue(name string, patch queue.Patch) (QueueInfo, error) {
	return c.editQueue(name, func(ch *change) error {
		if ch.queue(name) == nil {
			return noSuchQueue(name)
		}
		return ch.patchQueue(c.standing(), name, patch, false)
	})
}

// ChangeSubscriptions adds and removes some of a queue's subscriptions.
func (c *Caller) ChangeSubscriptions(name string, add, remove []string) (QueueInfo, error) {
	return c.editQueue(name, func(ch *change) error {
		if ch.queue(name) == nil {
			return noSuchQueue(name)
		}
		err := ch.editQueue(c.standing(), name, func(config queue.Config) (queue.Config, error) {
			removed := make(map[string]bool, len(remove))
			for _, filter := range remove {
				removed[filter] = true
			}
			config.Subscriptions = slices.DeleteFunc(slices.Concat(config.Subscriptions, add), func(f string) bool { return removed[f] })
			return config, nil
		})
		if err != nil {
			return err
		}
		ch.adopt(c.standing(), name, func(w widening) bool { return w.Kind == addedSubscription && slices.Contains(add, w.Text) })
		return nil
	})
}

func (c *Caller) editQueue(name string, edit func(*change) error) (QueueInfo, error) {
	var spec *queueSpec
	err := c.manage(func(ch *change) error {
		err := edit(ch)
		spec = ch.queue(name)
		return err
	})
	if err != nil {
		return QueueInfo{}, err
	}
	return c.describeOne(spec)
}

// DeleteQueue deletes a queue; one that holds messages or history, only with force.
// If its dead_queue was set by hand, the messages move there first.
func (c *Caller) DeleteQueue(ctx context.Context, name string, force bool) error {
	spec, err := c.queue(name, access.Delete)
	if err != nil {
		return err
	}
	if err := spec.tenant.newChange().checkUnbridged(name); err != nil { // before any message moves
		return err
	}
	if !force {
		if err := c.checkNoHistory(spec); err != nil {
			return err
		}
	}
	if force && spec.passesContentsOn() {
		return c.b.moving(spec.ID, func() error { return c.b.deleteWithContents(ctx, spec, c.actor()) })
	}
	return c.manage(func(ch *change) error { return ch.deleteQueue(spec, force) })
}

func (c *Caller) checkNoHistory(spec *queueSpec) error {
	stats, err := c.b.node.Stats([]shard.Place{spec.at()}, false)
	if err != nil || stats[0].History == 0 {
		return err
	}
	return message.Errorf(message.NotEmpty, "queue %s holds %d messages, and keeps %d acked ones for replay; delete it with force", spec.Name, stats[0].Depth, stats[0].History)
}

func (c *change) deleteQueue(spec *queueSpec, force bool) error {
	if now := c.queue(spec.Name); now == nil || now.ID != spec.ID {
		return noSuchQueue(spec.Name)
	}
	c.queues[spec.place()], c.force = nil, force
	return c.checkUnbridged(spec.Name)
}

// Purge removes all of a queue's messages, and returns how many.
func (c *Caller) Purge(name string) (int64, error) {
	spec, err := c.queue(name, access.Consume)
	if err != nil {
		return 0, err
	}
	purged, err := c.b.calls.purge.On(spec.at(), cluster.None{})
	return purged, c.audited(err, "queue.purge", spec.Name, slog.Int64("messages", purged))
}

// ResetStats sets a queue's totals to zero.
func (c *Caller) ResetStats(name string) error {
	spec, err := c.queue(name, access.ReadOnly)
	if err == nil {
		err = c.standing().checkOwner(spec, "reset its stats")
	}
	if err != nil {
		return err
	}
	_, err = c.b.calls.resetStats.On(spec.at(), cluster.None{})
	return c.audited(err, "queue.reset-stats", spec.Name)
}

// Route names the queues that subscribe to a topic, of those the caller may see.
func (c *Caller) Route(topic string) ([]string, error) {
	if err := topics.ValidateTopic(topic); err != nil {
		return nil, message.BadField("topic", "%v", err)
	}
	s, names := c.standing(), []string{}
	for _, r := range c.tenant().routes.Match(topic, nil) {
		if spec := r.load(); spec != nil && s.may(spec, access.ReadOnly) {
			names = append(names, spec.Name)
		}
	}
	slices.Sort(names)
	return names, nil
}
