package gateway

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/audit"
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
	bridges  map[place]*bridgeSpec
	site     map[string]*string
	// force lets it delete queues that hold messages.
	force     bool
	by        audit.Actor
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
	unlock, err := t.b.lockCatalogue()
	if err != nil {
		return err
	}
	defer unlock()
	return t.apply(edit)
}

// lockCatalogue waits until nobody on any node is changing it.
func (b *broker) lockCatalogue() (unlock func(), _ error) {
	release, err := b.node.Lock("catalogue")
	if err != nil {
		return nil, err
	}
	b.managing.Lock()
	return func() {
		b.managing.Unlock()
		release()
	}, nil
}

func (t *tenant) newChange() *change {
	return &change{
		b: t.b, t: t, by: byBroker, tenants: map[*tenant]*access.Tenant{},
		users: map[string]*userSpec{}, queues: map[place]*queueSpec{}, webhooks: map[place]*Webhook{},
		bridges: map[place]*bridgeSpec{}, site: map[string]*string{},
	}
}

func (c *change) empty() bool {
	return len(c.tenants)+len(c.users)+len(c.queues)+len(c.webhooks)+len(c.bridges)+len(c.site) == 0
}

// apply is manage for one who holds the lock. It returns once every node has the change at work.
func (t *tenant) apply(edit func(*change) error) error {
	c, node := t.newChange(), t.b.node
	if err := edit(c); err != nil || c.empty() {
		return err
	}
	if err := c.checkTenantRoom(); err != nil {
		return err
	}
	c.addTenants()
	if err := c.withdraw(c.editedUsers()); err != nil {
		return err
	}
	records, err := c.encode()
	if err != nil {
		return err
	}
	for at, spec := range c.queues {
		unseal, err := c.sealIfNeeded(at.tenant.findQueue(at.name), spec)
		if err != nil {
			return err
		}
		defer unseal()
	}
	if err := node.Write(records); err != nil {
		return err
	}
	c.audit()
	for _, w := range c.withdrawn {
		w.log()
	}
	c.install()
	return cmp.Or(node.Spread(shard.ShardsOf(records)), node.Engine.Sync(false))
}

// sealIfNeeded keeps a queue empty through a change that needs it so.
func (c *change) sealIfNeeded(old, next *queueSpec) (unseal func(), err error) {
	var field string
	if old != nil && next != nil {
		field = old.settings.NeedsEmpty(next.settings)
	}
	if field == "" && (old == nil || next != nil || c.force) {
		return func() {}, nil
	}
	switch unseal, err = c.b.node.Seal(old.at(), false); {
	case message.CodeOf(err) != message.NotEmpty:
		return unseal, err
	case next == nil:
		return nil, message.Errorf(message.NotEmpty, "%v; drain it, or delete it with force", err)
	}
	return nil, &message.Error{Code: message.NotEmpty, Field: field, Detail: field + ": changes only on an empty queue; drain or purge " + old.Name + " first"}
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

func (c *change) encode() (records []shard.Record, err error) {
	for t, limits := range c.tenants {
		records = appendRecord(records, &err, tenantsTable, t.name, limits)
	}
	for name, spec := range c.users {
		records = appendRecord(records, &err, usersTable, name, spec)
	}
	for at, spec := range c.queues {
		records = appendRecord(records, &err, queuesTable, at.String(), spec)
	}
	for at, w := range c.webhooks {
		records = appendRecord(records, &err, webhooksTable, at.String(), w.stored())
	}
	for at, spec := range c.bridges {
		records = appendRecord(records, &err, bridgesTable, at.String(), spec)
	}
	for key, id := range c.site {
		records = appendRecord(records, &err, siteTable, key, id)
	}
	return records, err
}

// appendRecord appends the record that stores spec or, if that is nil, removes it. It keeps the first error.
func appendRecord[Spec any](records []shard.Record, first *error, table spool.Name, key string, spec *Spec) []shard.Record {
	record := shard.Record{Table: table, Key: key}
	if spec != nil && *first == nil {
		record.Value, *first = json.Marshal(spec)
	}
	return append(records, record)
}

// install puts a stored change to work. It does not wait for the engine.
func (c *change) install() {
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
	c.installBridges()
	if id := c.site[siteKey]; id != nil {
		b.siteID.Store(id)
	}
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
	if len(c.bridges) > 0 {
		b.placeBridges()
	}
	b.engine.Evict(narrowed)
}

// mayConsume is the engine's check of a consumer, as it binds and whenever rights have changed.
func (b *broker) mayConsume(id queue.ID, user uint64) error {
	spec := b.queueByID(id)
	if spec == nil || user == brokerUser {
		return nil
	}
	a := b.accountByID(user)
	if a == nil {
		return errLoggedOut
	}
	return a.standing.Load().check(spec, access.Consume)
}

var errLoggedOut = message.Errorf(message.Unauthenticated, "the user was removed or moved, or its password changed, or open mode has ended; log in again")
