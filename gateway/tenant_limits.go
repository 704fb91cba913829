package gateway

import (
	"cmp"

	"github.com/sluice/sluice/gateway/message"
)

func tenantFull(limit string, most int, remedy string) error {
	return message.Errorf(message.QuotaExceeded, "the tenant is at its %s, %d; %s, or have the limit raised", limit, most, remedy)
}

// checkTenantRoom refuses a change that takes a tenant past its users or webhooks.
// It spares the config file, since a limit must not stop a start.
func (c *change) checkTenantRoom() error {
	if c.by == byConfig {
		return nil
	}
	c.b.mu.RLock()
	defer c.b.mu.RUnlock()
	newcomers := map[*tenant]int{}
	for name, spec := range c.users {
		if old := c.b.users[name]; spec != nil && (old == nil || old.tenant.name != spec.Tenant) {
			newcomers[c.b.tenant(spec.Tenant)]++
		}
	}
	for t, count := range newcomers {
		if most := t.limits().MaxUsers; most > 0 && c.b.countUsers(t)+count > most {
			return tenantFull("max_users", most, "remove some")
		}
	}
	for at, webhook := range c.webhooks {
		has, most := at.tenant.webhooks, at.tenant.limits().MaxWebhooks
		if webhook != nil && has[at.name] == nil && most > 0 && len(has) >= most {
			return tenantFull("max_webhooks", most, "delete one")
		}
	}
	return nil
}

// countUsers is for one who holds the catalogue's lock.
func (b *broker) countUsers(t *tenant) (count int) {
	for _, a := range b.users {
		if a.tenant == t {
			count++
		}
	}
	return count
}

func (t *tenant) countSessions() int {
	t.b.sessions.mu.Lock()
	defer t.b.sessions.mu.Unlock()
	return len(t.sessions.byID)
}

func (b *broker) countPersistentSessions() int {
	b.sessions.mu.Lock()
	defer b.sessions.mu.Unlock()
	return len(b.sessions.byQueue)
}

// checkRoomForSession refuses only a session that is new and would outlast its connection.
func (c *Caller) checkRoomForSession(request Connection) error {
	if request.Expiry == 0 {
		return nil
	}
	t := c.tenant()
	if s := t.findSession(c.client); s != nil && s.queue != 0 {
		return nil
	}
	const remedy = "connect without a persistent session, delete some"
	if most := t.limits().MaxSessions; most > 0 && t.countSessions() >= most {
		return tenantFull("max_sessions", most, remedy)
	}
	if most := cmp.Or(c.b.options.Limits.Sessions, DefaultSessions); c.b.countPersistentSessions() >= most {
		return message.Errorf(message.QuotaExceeded, "the broker is at its --max-sessions, %d; %s, or have the limit raised", most, remedy)
	}
	return nil
}
