package gateway

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/retained"
	"github.com/sluice/sluice/topics"
)

// tenant holds everything that a name or a topic can lead to. A [Caller] has
// one and no way to another, which is all that keeps tenants apart. The users
// outside the tenants share the one named "".
type tenant struct {
	b    *broker
	name string
	log  *slog.Logger
	// self is the broker as a caller here.
	self *Caller
	// stored is nil unless the catalogue has the tenant.
	stored atomic.Pointer[access.Tenant]

	// queues and webhooks are guarded by the catalogue's lock.
	queues   map[string]*route
	webhooks map[string]*Webhook
	routes   topics.Index[*route]
	sessions tenantSessions
	retained *retained.Set

	// holdings is nil outside the tenants.
	holdings    *queue.Tenant
	connections atomic.Int64
	counters    counters
}

// place is a name in a tenant.
type place struct {
	tenant *tenant
	name   string
}

// String is the key in the catalogue's tables.
func (p place) String() string { return access.Qualify(p.tenant.name, p.name) }

func (p place) compare(other place) int { return strings.Compare(p.String(), other.String()) }

// tenants are never forgotten while the broker runs; a deleted one is only empty.
type tenants struct {
	mu     sync.RWMutex
	byName map[string]*tenant
}

func (all *tenants) find(name string) *tenant {
	all.mu.RLock()
	defer all.mu.RUnlock()
	return all.byName[name]
}

func (all *tenants) list() []*tenant {
	all.mu.RLock()
	defer all.mu.RUnlock()
	return slices.Collect(maps.Values(all.byName))
}

// tenant finds or makes the tenant of a valid name.
func (b *broker) tenant(name string) *tenant {
	if t := b.tenants.find(name); t != nil {
		return t
	}
	t := &tenant{b: b, name: strings.Clone(name), log: b.log, queues: map[string]*route{}, webhooks: map[string]*Webhook{}}
	if name != "" {
		t.log, t.holdings = b.log.With("tenant", t.name), &queue.Tenant{Name: t.name}
	}
	t.sessions.byID, t.sessions.groups = map[string]*session{}, map[string]*group{}
	t.retained = retained.New(b.options.Spool, t.name, func(footprint int64) { b.engine.CountRetained(t.holdings, footprint) })
	t.self = &Caller{b: b, account: &account{tenant: t, ctx: b.engine.Context()}}
	t.self.account.standing.Store(operator)

	b.tenants.mu.Lock()
	defer b.tenants.mu.Unlock()
	if b.tenants.byName[name] == nil {
		b.tenants.byName[t.name] = t
	}
	return b.tenants.byName[name]
}

// placeOfKey reads a key of the catalogue's tables.
func (b *broker) placeOfKey(key string) place {
	name, bare := access.Unqualify(key)
	return place{b.tenant(name), bare}
}

func (t *tenant) limits() access.Tenant {
	if stored := t.stored.Load(); stored != nil {
		return *stored
	}
	return access.Tenant{Name: t.name}
}

// install puts a stored change to work; nil removes the tenant.
func (t *tenant) install(stored *access.Tenant) {
	t.stored.Store(stored)
	t.holdings.Limit.Store(int64(t.limits().MaxBytes))
}

func (c *Caller) tenant() *tenant {
	if c.visited != nil {
		return c.visited
	}
	return c.account.tenant
}

// Tenant names the tenant that the caller acts in, and is empty outside the tenants.
func (c *Caller) Tenant() string { return c.tenant().name }

// nameFor returns what the caller calls a queue of a tenant that it oversees.
func (c *Caller) nameFor(tenant, queue string) string {
	if tenant == c.Tenant() {
		return queue
	}
	return access.Qualify(tenant, queue)
}

// In returns the caller as it acts in a tenant. Any but its own is for
// operators and must exist, unless the call may create something in it.
func (c *Caller) In(name string, creating bool) (*Caller, error) {
	if name == c.Tenant() {
		return c, nil
	}
	if err := c.standing().needOperator("reach into a tenant that is not its own"); err != nil {
		return nil, err
	}
	if err := access.CheckTenantName("tenant", name); err != nil {
		return nil, err
	}
	if t := c.b.tenants.find(name); !creating && (t == nil || t.stored.Load() == nil) {
		return nil, noSuchTenant(name)
	}
	return &Caller{b: c.b, account: c.account, client: c.client, address: c.address, visited: c.b.tenant(name)}, nil
}

// checkConnections says why the tenant may not have so many.
func (t *tenant) checkConnections(count int64) error {
	if limit := t.limits().MaxConnections; limit > 0 && count > limit {
		return tenantFull("max_connections", int(limit), "close one")
	}
	return nil
}

// checkRoomForQueue is for one who manages the catalogue.
func (t *tenant) checkRoomForQueue() error {
	if limit := t.limits().MaxQueues; limit > 0 && len(t.queues) >= limit {
		return tenantFull("max_queues", limit, "delete one")
	}
	return nil
}
