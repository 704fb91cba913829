package gateway

import (
	"reflect"
	"regexp"
	"strings"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

const (
	deadSuffix      = "_dmq"
	temporaryPrefix = "tmp_"
)

var queueNamePattern = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// fitsQueueName leaves room for the dead message queues of a longest name.
func fitsQueueName(name string) bool {
	const longest, deadQueues = 200, 4
	for range deadQueues {
		name = strings.TrimSuffix(name, deadSuffix)
	}
	return len(name) <= longest
}

func checkQueueName(field, name string) error {
	if !fitsQueueName(name) || !queueNamePattern.MatchString(name) || strings.Trim(name, ".") == "" {
		return message.BadField(field, "%.220q is not a queue name: use 1 to 200 of A-Z a-z 0-9 . _ - and not only dots", name)
	}
	return nil
}

// deadQueueName returns "" for a queue that discards its dead messages.
func (s *queueSpec) deadQueueName() string {
	switch s.Config.DeadQueue {
	case "":
		return s.Name + deadSuffix
	case queue.NoDeadQueue:
		return ""
	}
	return s.Config.DeadQueue
}

func (s *queueSpec) passesContentsOn() bool {
	return s.Config.DeadQueue != "" && s.deadQueueName() != ""
}

// patchQueue makes or changes a queue; with replace, starting from the defaults.
func (c *change) patchQueue(s *standing, name string, patch queue.Patch, replace bool) error {
	err := c.editQueue(s, name, func(config queue.Config) (queue.Config, error) {
		if owner, push := config.Owner, config.Push; replace {
			config = queue.Defaults()
			config.Owner = owner
			if !s.operates() {
				config.Push = push
			}
		}
		return patch.Apply(config)
	})
	if err != nil {
		return err
	}
	c.adopt(s, name, func(w widening) bool {
		if w.Kind == changedSelector {
			return replace || patch["selector"] != nil
		}
		return replace || patch["subscriptions"] != nil
	})
	return nil
}

// editQueue is the one way in which users make and change queues.
func (c *change) editQueue(s *standing, name string, edit func(queue.Config) (queue.Config, error)) error {
	old := c.queue(name)
	var err error
	if old == nil {
		old, err = c.startQueue(s, name)
	} else {
		err = s.check(old, access.ModifyTopic)
	}
	if err != nil {
		return err
	}
	before, spec := old.Config, *old
	if owner := c.user(before.Owner); !isSubject(old.OwnerID) && (owner == nil || owner.ID != old.OwnerID) {
		before.Owner, spec.OwnerID = "", 0
	}
	if spec.Config, err = s.editBesidePush(before, edit); err != nil {
		return err
	}
	if err := spec.compile(); err != nil {
		return err
	}
	if err := c.b.options.Limits.checkQueueFilters(before.Subscriptions, spec.Config.Subscriptions); err != nil {
		return err
	}
	if spec.temporary() && (spec.Config.Durable || spec.Config.DeadQueue != queue.NoDeadQueue) {
		return message.BadField("durable", "a temporary queue cannot be durable or have a dead_queue")
	}
	if spec.temporary() && !s.CanCreateQueue(name) && !reflect.DeepEqual(spec.Config, before) {
		// Anyone may make one, and with a quota and subscriptions it could fill up and refuse publishers.
		return message.Errorf(message.Forbidden, "user %q needs create_queues to cover %s to change it", s.spec.Name, name)
	}
	others := spec.Config
	if others.Subscriptions, others.Selector = before.Subscriptions, before.Selector; !reflect.DeepEqual(others, before) {
		if err := s.checkOwner(old, "change settings other than subscriptions and selector"); err != nil {
			return err
		}
	}
	if err := s.regrant(old, &spec); err != nil {
		return err
	}
	if spec.Config.Owner != before.Owner {
		if spec.OwnerID, err = c.ownerID(spec.Config.Owner); err != nil {
			return err
		}
	}
	if c.queue(name) == nil || spec.Config.DeadQueue != before.DeadQueue {
		if err := c.checkDeadQueue(s, &spec); err != nil {
			return err
		}
	}
	if c.queue(name) == nil || spec.OwnerID != old.OwnerID || !reflect.DeepEqual(spec.Config, old.Config) {
		c.queues[spec.place()] = &spec
	}
	if err := c.spareBridges(old, &spec); err != nil {
		return err
	}
	return c.passOnAccess(old, &spec)
}

func (s *queueSpec) compile() (err error) {
	if s.settings, err = queue.Compile(s.Config); err == nil {
		s.Config = s.settings.Config
	}
	return err
}

// startQueue returns the queue that s would make under a name, with the default settings.
func (c *change) startQueue(s *standing, name string) (*queueSpec, error) {
	if err := c.checkCreation(s, "name", name); err != nil {
		return nil, err
	}
	if err := c.t.checkRoomForQueue(); err != nil && s != operator { // a limit must not stop a start
		return nil, err
	}
	spec := c.t.newQueueSpec(name)
	spec.MadeByAdmin = s.spec.Admin
	if s.belongsWith(spec) {
		spec.OwnerID, spec.Config.Owner = s.spec.ID, s.spec.Name
	}
	return spec, spec.compile()
}

func (t *tenant) newQueueSpec(name string) *queueSpec {
	return &queueSpec{ID: queue.ID(t.b.engine.NewID()), Name: name, Shard: t.shardOf(name), Config: queue.Defaults(), tenant: t}
}

// shardOf is the same for a queue and its automatic dead message queues.
func (t *tenant) shardOf(name string) spool.Shard {
	for strings.HasSuffix(name, deadSuffix) {
		name = strings.TrimSuffix(name, deadSuffix)
	}
	return shard.Of(place{t, name}.String())
}

func (c *change) checkCreation(s *standing, field, name string) error {
	if err := checkQueueName(field, name); err != nil {
		return err
	}
	if strings.HasPrefix(name, temporaryPrefix) {
		return message.BadField(field, "names that start with %s are kept for temporary queues, which MQTT clients make by subscribing", temporaryPrefix)
	}
	if strings.HasSuffix(name, unroutedSuffix) && !s.spec.Admin {
		return message.Errorf(message.Forbidden, "names that end with %s are kept for webhooks, and only an admin may create one", unroutedSuffix)
	}
	if origin, isDead := strings.CutSuffix(name, deadSuffix); isDead {
		if q := c.queue(origin); !s.spec.Admin && (q == nil || !s.owns(q)) {
			return message.Errorf(message.Forbidden, "the name %s is kept for the owner of queue %s", name, origin)
		}
	} else if !s.CanCreateQueue(name) {
		return message.Errorf(message.Forbidden, "user %q may not create queue %s; an admin can add it to the user's create_queues", s.spec.Name, name)
	}
	return nil
}

func (c *change) ownerID(name string) (uint64, error) {
	if name == "" {
		return 0, nil
	}
	owner := c.user(name)
	if owner == nil || owner.Tenant != c.t.name {
		return 0, message.BadField("owner", "there is no user named %.200q", name)
	}
	return owner.ID, nil
}

// checkDeadQueue checks that s may send spec's dead messages where it says, and notes that place.
func (c *change) checkDeadQueue(s *standing, spec *queueSpec) error {
	name := spec.deadQueueName()
	spec.DeadID, spec.DeadAuthor = 0, 0
	if spec.passesContentsOn() && !s.spec.Admin {
		spec.DeadAuthor = s.spec.ID
	}
	if s != operator { // the config file's queues are checked together
		if err := c.checkCycle(spec); err != nil {
			return err
		}
	}
	switch target := c.queue(name); {
	case target != nil && !target.temporary():
		// An admin who names nothing has not chosen to share with whoever owns a left-over one.
		if spec.Config.DeadQueue != "" || !s.spec.Admin {
			spec.DeadID = target.ID
		}
		return s.checkSender(target)
	case name == "" || name == spec.Name+deadSuffix:
		return nil
	}
	return c.checkCreation(s, "dead_queue", name)
}

// checkCycle follows spec's dead messages, also through queues that would be made
// on first need, and to where they would go after a revocation.
func (c *change) checkCycle(spec *queueSpec) error {
	const longestChain = 200
	seen := map[string]bool{}
	for ahead := spec.deadQueueNames(); len(ahead) > 0; ahead = ahead[1:] {
		next := ahead[0]
		if seen[next] || !fitsQueueName(next) {
			continue
		}
		if next == spec.Name {
			return message.BadField("dead_queue", "dead messages would go round in a cycle through %s, now or once a dead_queue that a user named falls back to its default", spec.deadQueueName())
		}
		if q := c.queue(next); q != nil {
			seen[next], ahead = true, append(ahead, q.deadQueueNames()...)
		} else {
			ahead = append(ahead, next+deadSuffix)
		}
		if len(seen) > longestChain {
			return message.BadField("dead_queue", "dead messages would pass through more than %d queues", longestChain)
		}
	}
	return nil
}

// deadQueueNames includes the default, if a revocation may bring it back.
func (s *queueSpec) deadQueueNames() []string {
	if s.DeadAuthor != 0 {
		return []string{s.deadQueueName(), s.Name + deadSuffix}
	}
	return []string{s.deadQueueName()}
}

// passOnAccess keeps an automatic dead message queue as open as its origin,
// unless somebody has given it an owner or permission of its own.
func (c *change) passOnAccess(old, spec *queueSpec) error {
	same := func(a, b *queueSpec) bool {
		return a.OwnerID == b.OwnerID && a.Config.Permission == b.Config.Permission
	}
	dead := c.queue(spec.Name + deadSuffix)
	if dead == nil || !dead.Automatic || same(old, spec) || !same(old, dead) {
		return nil
	}
	next := *dead
	next.OwnerID, next.Config.Owner, next.Config.Permission = spec.OwnerID, spec.Config.Owner, spec.Config.Permission
	if err := next.compile(); err != nil {
		return err
	}
	c.queues[next.place()] = &next
	return c.passOnAccess(dead, &next)
}
