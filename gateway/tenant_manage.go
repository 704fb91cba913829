package gateway

import (
	"encoding/json"
	"slices"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/audit"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/spool"
)

var tenantsTable = spool.Name{Key: "tenants"}

// TenantInfo is a tenant as admins see it.
type TenantInfo struct {
	access.Tenant
	Stats TenantStats `json:"stats" only:"read"`
}

// TenantStats is what a tenant has now.
type TenantStats struct {
	Users       int   `json:"users"`
	Connections int64 `json:"connections"`
	Sessions    int   `json:"sessions" doc:"MQTT sessions, connected or not."`
	Queues      int   `json:"queues"`
	Webhooks    int   `json:"webhooks"`
	Retained    int   `json:"retained" doc:"Retained messages."`
	Bytes       int64 `json:"bytes" doc:"What counts against max_bytes."`
}

func noSuchTenant(name string) error {
	return message.Errorf(message.NotFound, "there is no tenant named %.80q", name)
}

func (c *change) readTenant(name string, stored []byte) error {
	t := c.b.tenant(name)
	if c.tenants[t] = nil; stored == nil {
		return nil
	}
	c.tenants[t] = &access.Tenant{}
	return json.Unmarshal(stored, c.tenants[t])
}

func (b *broker) describeTenants(list []*tenant) ([]TenantInfo, error) {
	counts, err := b.countEverywhere()
	if err != nil {
		return nil, err
	}
	sessions, err := b.countSessionsEverywhere(list)
	if err != nil {
		return nil, err
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	users := map[*tenant]int{}
	for _, a := range b.users {
		users[a.tenant]++
	}
	infos := make([]TenantInfo, len(list))
	for i, t := range list {
		infos[i] = TenantInfo{t.limits(), TenantStats{
			Users: users[t], Connections: counts[t.name].Connections, Sessions: sessions[t.name], Queues: len(t.queues),
			Webhooks: len(t.webhooks), Retained: t.retained.Len(), Bytes: counts[t.name].Queued + t.retained.Footprint(),
		}}
	}
	return infos, nil
}

func (b *broker) describeTenant(t *tenant) (TenantInfo, error) {
	infos, err := b.describeTenants([]*tenant{t})
	if err != nil {
		return TenantInfo{}, err
	}
	return infos[0], nil
}

// Tenants lists, by name, every tenant for an operator, and its own for a tenant's admin.
func (c *Caller) Tenants() ([]TenantInfo, error) {
	if err := c.standing().needAdmin("list tenants"); err != nil {
		return nil, err
	}
	return c.b.describeTenants(slices.DeleteFunc(c.overseen(), func(t *tenant) bool { return t.stored.Load() == nil }))
}

// ShowTenant returns a tenant to its admins and to operators.
func (c *Caller) ShowTenant(name string) (TenantInfo, error) {
	if err := c.standing().needAdmin("see a tenant"); err != nil {
		return TenantInfo{}, err
	}
	t, err := c.findTenant(name)
	if err != nil {
		return TenantInfo{}, err
	}
	return c.b.describeTenant(t)
}

func (c *Caller) findTenant(name string) (*tenant, error) {
	t := c.b.tenants.find(name)
	if t == nil || t.stored.Load() == nil || !c.oversees(t) {
		return nil, noSuchTenant(name)
	}
	return t, nil
}

// PutTenant makes a tenant, or replaces its limits. What is past a lowered limit stays.
func (c *Caller) PutTenant(limits access.Tenant, mode PutMode) (info TenantInfo, created bool, err error) {
	info, err = c.editTenant(func() (access.Tenant, error) {
		_, missing := c.findTenant(limits.Name)
		created = missing != nil
		return limits, mode.check(!created, "tenant", limits.Name)
	})
	return info, created, err
}

// PatchTenant lets edit change the limits of a tenant that exists.
func (c *Caller) PatchTenant(name string, edit func(*access.Tenant) error) (TenantInfo, error) {
	return c.editTenant(func() (access.Tenant, error) {
		t, err := c.findTenant(name)
		if err != nil {
			return access.Tenant{}, err
		}
		limits := t.limits()
		err = edit(&limits)
		limits.Name = name
		return limits, err
	})
}

func (c *Caller) editTenant(edit func() (access.Tenant, error)) (TenantInfo, error) {
	var limits access.Tenant
	err := c.manage(func(ch *change) (err error) {
		if err := c.standing().needOperator("change tenants"); err != nil {
			return err
		}
		if limits, err = edit(); err != nil {
			return err
		}
		return ch.putTenant(limits)
	})
	if err != nil {
		return TenantInfo{}, err
	}
	return c.b.describeTenant(c.b.tenant(limits.Name))
}

func (c *change) putTenant(limits access.Tenant) error {
	if err := limits.Check(); err != nil {
		return err
	}
	if t := c.b.tenant(limits.Name); t.stored.Load() == nil || t.limits() != limits {
		c.tenants[t] = &limits
	}
	return nil
}

// addTenants makes the tenants that get their first user, queue, webhook or bridge.
func (c *change) addTenants() {
	add := func(t *tenant) {
		if t.name != "" && t.stored.Load() == nil && c.tenants[t] == nil {
			c.tenants[t] = &access.Tenant{Name: t.name}
		}
	}
	for _, spec := range c.users {
		if spec != nil {
			add(c.b.tenant(spec.Tenant))
		}
	}
	for at := range c.queues {
		add(at.tenant)
	}
	for at := range c.webhooks {
		add(at.tenant)
	}
	for at := range c.bridges {
		add(at.tenant)
	}
}

// DeleteTenant deletes a tenant; one that has anything, only with force. The
// tenant itself goes last, so a deletion that is cut short can be repeated.
func (c *Caller) DeleteTenant(name string, force bool) error {
	if err := c.standing().needOperator("delete tenants"); err != nil {
		return err
	}
	t, err := c.findTenant(name)
	if err != nil {
		return err
	}
	c.b.subjects.mu.Lock() // so that no JWT lets anyone in meanwhile
	defer c.b.subjects.mu.Unlock()
	if force {
		if err := t.empty(c.actor()); err != nil {
			return err
		}
	}
	err = c.manage(func(ch *change) error {
		info, err := c.b.describeTenant(t)
		sessions := len(slices.DeleteFunc(t.listSessions(), func(s *session) bool { return c.b.ownerOf(s) == nil }))
		if has := info.Stats; has.Users+has.Queues+has.Webhooks+sessions+has.Retained > 0 {
			return message.Errorf(message.Conflict, "tenant %s has %d users, %d queues, %d webhooks, %d sessions and %d retained messages; remove them, or delete it with force",
				name, has.Users, has.Queues, has.Webhooks, sessions, has.Retained)
		}
		if bridges := t.listBridges(); len(bridges) > 0 {
			return message.Errorf(message.Conflict, "tenant %s has the bridge %s; remove it, or delete the tenant with force", name, bridges[0].Name)
		}
		ch.tenants[t] = nil
		return err
	})
	if err != nil {
		return err
	}
	return t.dropSubjects()
}

func (t *tenant) dropSubjects() error {
	return t.b.dropSubjects(func(_ uint64, a *account) bool { return a.tenant == t })
}

// empty removes all that a tenant has.
func (t *tenant) empty(by audit.Actor) error {
	b := t.b
	err := t.manage(func(c *change) error {
		for name, a := range b.users {
			if a.tenant == t {
				c.users[name] = nil
			}
		}
		for name := range t.queues {
			c.queues[place{t, name}] = nil
		}
		for name := range t.webhooks {
			c.webhooks[place{t, name}] = nil
		}
		for _, spec := range t.listBridges() {
			c.bridges[spec.place()] = nil
		}
		c.force, c.by = true, by
		return nil
	})
	if err != nil {
		return err
	}
	if err := t.dropSubjects(); err != nil {
		return err
	}
	for _, s := range t.listSessions() {
		if err := t.dismiss(yielding{ID: s.id, Admin: true, Why: loggedOut}, true); message.CodeOf(err) != message.NotFound && err != nil {
			return err
		}
	}
	for {
		if err := b.node.Flush(); err != nil {
			return err
		}
		records := t.retained.Clear()
		if err := b.node.Store(records); err != nil || len(records) == 0 {
			return err
		}
	}
}
