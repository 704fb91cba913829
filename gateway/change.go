package gateway

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/shard"
	"github.com/sluice/sluice/spool"
)

// change is a set of edits to the catalogue that is checked, stored and put
// to work as one. Its lookups see the catalogue as the edits would leave it.
type change struct {
	b *broker
	// t is where names of queues and webhooks are looked up.
	t *tenant
	// A nil spec is a removal.
	tenants  map[*tenant]*access.Tenant
	users    map[string]*userSpec
	queues   map[place]*queueSpec
	webhooks map[place]*Webhook
	// force lets it delete queues that hold messages.
	force     bool
	by        actor
	withdrawn []withdrawal
}

// PutMode says whether a put may replace what has the name.
type PutMode bool

// The modes.
const (
	CreateOrReplace PutMode = false
	CreateOnly      PutMode = true
)

func (m PutMode) check(exists bool, kind, name string) error {
	if exists && m == CreateOnly {
		return message.Errorf(message.Exists, "%s %s exists already", kind, name)
	}
	return nil
}

// manage makes one change, unless edit fails.
func (t *tenant) manage(edit func(*change) error) error {
	t.b.managing.Lock()
	defer t.b.managing.Unlock()
	return t.apply(edit)
}

// apply is manage for one who holds the lock.
func (t *tenant) apply(edit func(*change) error) error {
	c := &change{
		b: t.b, t: t, by: byBroker, tenants: map[*tenant]*access.Tenant{},
		users: map[string]*userSpec{}, queues: map[place]*queueSpec{}, webhooks: map[place]*Webhook{},
	}
	if err := edit(c); err != nil || len(c.tenants)+len(c.users)+len(c.queues)+len(c.webhooks) == 0 {
		return err
	}
	if err := c.checkTenantRoom(); err != nil {
		return err
	}
	c.addTenants()
	if err := c.withdraw(c.editedUsers()); err != nil {
		return err
	}
	stored, err := c.encode()
	if err != nil {
		return err
	}
	if err := t.b.engine.Change(stored).Wait(); err != nil {
		return err
	}
	c.audit()
	for _, w := range c.withdrawn {
		w.log()
	}
	return c.install()
}

// in returns the same change, with another tenant's names.
func (c *change) in(t *tenant) *change {
	there := *c
	there.t = t
	return &there
}

func (c *change) user(name string) *userSpec {
	if spec, edited := c.users[name]; edited {
		return spec
	}
	if a := c.b.findUser(name); a != nil {
		return a.standing.Load().spec
	}
	return nil
}

func (c *change) queue(name string) *queueSpec {
	if spec, edited := c.queues[place{c.t, name}]; edited {
		return spec
	}
	return c.t.findQueue(name)
}

func (c *change) encode() (stored shard.Change, err error) {
	record := func(table spool.Name, name string, value []byte) {
		stored.Records = append(stored.Records, shard.Record{Table: table, Key: name, Value: value})
	}
	for t, limits := range c.tenants {
		var value []byte
		if limits != nil {
			if value, err = json.Marshal(limits); err != nil {
				return stored, err
			}
		}
		record(tenantsTable, t.name, value)
	}
	for name, spec := range c.users {
		var value []byte
		if spec != nil {
			if value, err = json.Marshal(spec); err != nil {
				return stored, err
			}
		}
		record(usersTable, name, value)
	}
	for at, spec := range c.queues {
		old := at.tenant.findQueue(at.name)
		if spec == nil {
			stored.Drop = append(stored.Drop, shard.Drop{Queue: old.ID, Force: c.force})
		} else {
			stored.Define = append(stored.Define, spec.definition())
		}
		if spec != nil && spec.Config.Durable {
			value, err := json.Marshal(spec)
			if err != nil {
				return stored, err
			}
			record(queuesTable, at.String(), value)
		} else if old != nil && old.Config.Durable {
			record(queuesTable, at.String(), nil)
		}
	}
	err = c.encodeWebhooks(&stored)
	return stored, err
}

func (c *change) install() error {
	b := c.b
	var narrowed, pushing []queue.ID
	usersChanged := false
	b.mu.Lock()
	for t, limits := range c.tenants {
		t.install(limits)
	}
	for name, spec := range c.users {
		usersChanged = usersChanged || b.users[name] != nil || b.anyone != nil
		b.installUser(name, spec)
	}
	b.updateOpenMode()
	c.installWebhooks()
	for at, spec := range c.queues {
		old := at.tenant.queues[at.name].load()
		if old != nil && spec != nil && (old.OwnerID != spec.OwnerID || old.Config.Permission != spec.Config.Permission) {
			narrowed = append(narrowed, spec.ID)
		}
		for _, version := range []*queueSpec{old, spec} {
			if version != nil && version.Config.Push != nil {
				pushing = append(pushing, version.ID)
			}
		}
		at.tenant.installQueue(at.name, spec)
	}
	if usersChanged {
		narrowed = slices.Collect(maps.Keys(b.queuesByID))
	}
	b.mu.Unlock()
	if b.shadowGroups(c.queues); usersChanged {
		b.sessions.reviewSoon()
	}
	b.updatePushes(pushing)
	return b.revoke(narrowed)
}

// revoke unbinds the consumers of these queues whose rights no longer cover them.
func (b *broker) revoke(queues []queue.ID) error {
	if len(queues) == 0 {
		return nil
	}
	b.granting.Lock()
	defer b.granting.Unlock()
	return b.engine.Evict(queues, func(id queue.ID, user uint64) error {
		if user == outletUser {
			return nil
		}
		a := b.accountByID(user)
		if a == nil {
			return errLoggedOut
		}
		if spec := b.queueByID(id); spec != nil {
			return a.standing.Load().check(spec, access.Consume)
		}
		return nil
	})
}

var errLoggedOut = message.Errorf(message.Unauthenticated, "the user was removed or moved, or its password changed, or open mode has ended; log in again")
