package gateway

import "github.com/sluice/sluice/gateway/message"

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

// checkRoomForSession refuses only a session that is new and would outlast its connection.
func (c *Caller) checkRoomForSession(request Connection) error {
	t := c.tenant()
	most := t.limits().MaxSessions
	if most == 0 || request.Expiry == 0 || t.countSessions() < most {
		return nil
	}
	if s := t.findSession(c.client); s != nil && s.queue != 0 {
		return nil
	}
	return tenantFull("max_sessions", most, "connect without a persistent session, delete some")
}
