package e2e

import (
	"testing"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func TestATenantsUsersWebhooksAndSessionsAreLimited(t *testing.T) {
	withTenants(t, func(t *testing.T, b *broker) {
		const user, webhook = `{"no_password": true}`, `{"verify": "token", "secret": "a-long-enough-token"}`
		acme := b.as("acme", "pw")
		b.dial5().Connect("kept", loginAs("acme"), mqtttest.Persistent).Disconnect()
		root := cli{b: b, env: []string{"SLUICE_USER=root", "SLUICE_PASSWORD=pw"}}
		root.ok("tenant", "update", "acme", "--max-users", "2", "--max-webhooks", "1", "--max-sessions", "1")

		acme.do("POST", "/v1/users", `{"users": [{"name": "a", "no_password": true}, {"name": "b", "no_password": true}]}`).expect(429)
		acme.do("PUT", "/v1/users/a", user).expect(201)
		root.expect(acme.do("PUT", "/v1/users/b", user).expect(429).body, "max_users")
		acme.ok("PATCH", "/v1/users/a", `{"publish": ["x"]}`)
		b.as("root", "pw").ok("PUT", "/v1/users/outside", user)
		b.as("root", "pw").do("PATCH", "/v1/users/outside", `{"tenant": "acme"}`).expect(429)

		root.expect(acme.do("PUT", "/v1/webhooks/second", webhook).expect(429).body, "max_webhooks")
		acme.ok("PUT", "/v1/webhooks/hook", webhook)

		b.dial5().Connect("passing", loginAs("acme"))
		for _, id := range []string{"new", "passing"} {
			expectCode(t, "a persistent session for "+id, b.dial5().Try(id, loginAs("acme"), mqtttest.Persistent), 0x97)
		}
		b.dial5().Connect("kept", loginAs("acme"), mqtttest.Persistent)
		acme.ok("GET", "/v1/tenants/acme", "").expectJSON("stats.sessions", "2", "stats.users", "2")
	})
}

func TestNoRevocationCanMakeACycleOfDeadQueues(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		admin, user := b.as("root", "pw"), b.as("user", "pw")
		b.api().ok("PUT", "/v1/users/root", `{"admin": true, "password_hash": "`+cheapHash(t, "pw")+`"}`)
		admin.ok("PUT", "/v1/users/user", `{"password": "pw", "create_queues": ["*"]}`)
		user.putQueue("first", `{"dead_queue": "elsewhere"}`)
		cli{b: b}.expect(admin.do("PUT", "/v1/queues/first_dmq", `{"dead_queue": "first"}`).expect(400).body, "cycle")

		// What an admin named is never undone.
		admin.putQueue("second", `{"owner": "user", "dead_queue": "elsewhere"}`)
		admin.putQueue("second_dmq", `{"dead_queue": "second"}`)
		cli{b: b}.expect(user.do("PATCH", "/v1/queues/second", `{"dead_queue": "other"}`).expect(400).body, "cycle")
	})
}
