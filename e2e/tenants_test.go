package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// hashOfPW is of the password "pw". The hash that an admin is given takes seconds under the race detector.
const hashOfPW = "$6$c2FsdA==$oPeb5nMm4U4xiTpjSVruRPjXz2QaN/TSTSakuCiJtR8qzibNgZZ412rWVSMttxWmz05EMhOAaVT07opmzYU/tg=="

// opsAlone is a config file with one admin, and ends in its list of users.
const opsAlone = "users:\n  - {name: ops, admin: true, password_hash: \"" + hashOfPW + "\"}\n"

// twoTenants gives acme, zeta and the users outside the tenants the same names for everything.
const twoTenants = `
tenants:
  - {name: acme}
users:
  - {name: root, password_hash: "` + hashOfPW + `", admin: true}
  - {name: acme, password_hash: "` + hashOfPW + `", admin: true, tenant: acme}
  - {name: zeta, password_hash: "` + hashOfPW + `", admin: true, tenant: zeta}
queues:
  - {name: in, subscriptions: ["t/#"], alerts: {depth: {raise: 1}}}
  - {name: acme/in, subscriptions: ["t/#"], alerts: {depth: {raise: 1}}}
  - {name: zeta/in, subscriptions: ["t/#"], alerts: {depth: {raise: 1}}}
webhooks:
  - {name: hook, verify: token, secret: the-secret-of-root, topic: t/hook, event_id: "{query:id}"}
  - {name: acme/hook, verify: token, secret: the-secret-of-acme, topic: t/hook, event_id: "{query:id}"}
  - {name: zeta/hook, verify: token, secret: the-secret-of-zeta, topic: t/hook, event_id: "{query:id}"}
`

func withTenants(t *testing.T, test func(t *testing.T, b *broker), args ...string) {
	everyBroker(t, test, append(args, "--config", writeFile(t, "sluice.yaml", twoTenants))...)
}

func loginAs(user string) mqtttest.Option { return mqtttest.Login(user, "pw") }

func (a api) awaitJSON(path, at, want string) {
	a.t.Helper()
	eventually(a.t, fmt.Sprintf("%s of %s to be %s", at, path, want), func() bool { return gjson.Get(a.do("GET", path, "").body, at).String() == want })
}

func TestTenantsShareNothingThroughAKill(t *testing.T) {
	withTenants(t, func(t *testing.T, b *broker) {
		users := []string{"acme", "zeta", "root"}
		live := map[string]*mqtttest.Client{}
		for _, user := range users {
			b.rawClient("session", loginAs(user), mqtttest.Persistent).Subscribe("s", 1).Disconnect()
			b.rawClient("member", loginAs(user), mqtttest.Persistent).Subscribe("$share/group/s", 1).Disconnect()
			live[user] = b.rawClient("live", loginAs(user), mqtttest.Will("t/will", user+" will", 0)).Subscribe("s", 0).Subscribe("$SYS/#", 0)
		}
		send := func(user string) {
			b.as(user, "pw").ok("POST", "/v1/topics/t/once", user+" once", "Idempotency-Key: 1")
			hook := strings.Replace("/hooks/"+user+"/hook?id=1", "root/", "", 1)
			b.api().ok("POST", hook, user+" event", "Authorization: Bearer the-secret-of-"+user)
		}
		for _, user := range users {
			a := b.as(user, "pw")
			a.ok("POST", "/v1/topics/t/dead", user+" dead")
			if alert := live[user].Next(); alert.TopicName != "$SYS/sluice/alerts/in" {
				t.Errorf("%s got %s, want its alert", user, alert.TopicName)
			}
			send(user)
			a.ok("POST", "/v1/queues/in/settle", `{"reject": [`+gjson.Get(a.ok("POST", "/v1/queues/in/receive", "").body, "messages.0.receipt").Raw+`]}`)
			a.awaitJSON("/v1/queues/in_dmq", "stats.depth", "1")
			a.awaitDepth("in", 2)
			a.ok("POST", "/v1/topics/s", user, "Sluice-Retain: true")
			live[user].Consume(user)
		}
		for user, c := range live {
			if c.Unread() > 0 {
				t.Errorf("%s heard another tenant", user)
			}
		}
		b.api().do("POST", "/hooks/zeta/hook", "", "Authorization: Bearer the-secret-of-acme").expect(401)

		b.restart()
		for _, user := range users {
			a := b.as(user, "pw")
			a.awaitDepth("in", 3)
			send(user)
			a.ok("GET", "/v1/queues/in/messages", "").expectJSON("messages.#.payload", fmt.Sprintf(`["%s once","%[1]s event","%[1]s will"]`, user))
			a.ok("POST", "/v1/queues/in_dmq/redrive", "").expectJSON("redriven", "1")
			a.ok("GET", "/v1/queues/in/messages", "").expectJSON("messages.3.payload", user+" dead")
			a.awaitJSON("/v1/clients", "clients.#.[id,user]", fmt.Sprintf(`[["member",%q],["session",%[1]q]]`, user)) // a session ends after its will
			for _, c := range []*mqtttest.Client{
				b.rawClient("session", loginAs(user), mqtttest.Persistent), b.rawClient("member", loginAs(user), mqtttest.Persistent),
				b.rawClient("new", loginAs(user)).Subscribe("#", 1),
			} {
				if c.Consume(user); c.Unread() > 0 {
					t.Errorf("%s got another tenant's message", user)
				}
			}
		}
		acme, root := b.as("acme", "pw"), b.as("root", "pw")
		acme.ok("GET", "/v1/alerts", "").expectJSON("alerts.#.queue", `["in"]`)
		acme.ok("GET", "/v1/status", "").expectJSON("retained", "1")
		root.ok("GET", "/v1/status", "").expectJSON("retained", "3")
		root.ok("GET", "/v1/alerts", "").expectJSON("alerts.#", "3", `alerts.#(queue=="zeta/in").kind`, "depth")
		if b.scrapeAll(root)["sluice_queue_depth zeta/in"] != 4 {
			t.Error("an operator's metrics lack a tenant's queue")
		}

		// What another tenant has is refused in the same words as what nobody has.
		for _, path := range []string{"/v1/users/", "/v1/tenants/", "/v1/queues?tenant=", "/v1/queues/in?tenant="} {
			there, absent := acme.do("GET", path+"zeta", ""), acme.do("GET", path+"nada", "")
			if there.status < 400 || there.body != strings.ReplaceAll(absent.body, "nada", "zeta") {
				t.Errorf("%s tells another tenant's from nobody's:\n%s%s", path, there.body, absent.body)
			}
		}
		acme.do("PATCH", "/v1/queues/in", `{"owner": "zeta"}`).expect(400)
		acme.do("PUT", "/v1/users/zeta", `{"password": "pw"}`).expect(409)

		// The operator's push is no more open to a tenant's admin than to its users.
		root.ok("PUT", "/v1/queues/out?tenant=acme", `{"push": {"url": "`+b.url()+`/token"}}`)
		shown := acme.ok("GET", "/v1/queues/out", "")
		shown.expectJSON("push.url", b.url()+"/REDACTED")
		acme.ok("PUT", "/v1/queues/out", shown.body)
		acme.do("PATCH", "/v1/queues/out", `{"push": {"url": "`+b.url()+`/token"}}`).expect(403)

		root.do("DELETE", "/v1/tenants/zeta", "").expect(409)
		connected := b.rawClient("last", loginAs("zeta"))
		root.ok("DELETE", "/v1/tenants/zeta?force=true", "")
		connected.ExpectEnd(0x87)
		b.restart() // The config file makes it again, empty.
		root.ok("GET", "/v1/tenants/zeta", "").expectJSON("stats.bytes", "0", "stats.retained", "0", "stats.queues", "1")
		root.ok("GET", "/v1/clients?tenant=zeta", "").expectJSON("clients.#", "0")
		acme.awaitDepth("in", 4)
	})
}

func TestTenantLimits(t *testing.T) {
	withTenants(t, func(t *testing.T, b *broker) {
		root, acme, zeta := b.as("root", "pw"), b.as("acme", "pw"), b.as("zeta", "pw")
		root.ok("PATCH", "/v1/tenants/acme", `{"max_connections": 1, "max_queues": 2, "max_bytes": "10KB"}`)

		b.rawClient("one", loginAs("acme"))
		if code := mqtttest.Dial(t, b.mqtt, 5).Try("two", loginAs("acme")); code != 0x97 {
			t.Errorf("a connection past the limit got %#x", code)
		}
		c := b.rawClient("one", loginAs("acme")) // A takeover needs no more room.
		acme.putQueue("second", "")
		acme.do("PUT", "/v1/queues/third", "").expect(429)
		if code := c.Ask("$queue/tmp_third", 1); code != 0x97 {
			t.Errorf("a temporary queue past the limit got %#x", code)
		}
		acme.ok("POST", "/v1/topics/t/x", "")
		acme.rejectAs("", "in", "")
		acme.ok("POST", "/v1/queues/in_dmq/purge", "")
		c.Disconnect()

		large := strings.Repeat("x", 4000)
		acme.ok("POST", "/v1/topics/t/x", large)
		for range 3 { // A value that replaces another needs no room of its own.
			acme.ok("POST", "/v1/topics/state", large, "Sluice-Retain: true")
		}
		full := func() {
			acme.do("POST", "/v1/topics/t/x", large).expect(429)
			acme.do("POST", "/v1/topics/other", large, "Sluice-Retain: true").expect(429)
			zeta.ok("POST", "/v1/topics/t/x", large)
		}
		full()
		held := gjson.Get(acme.ok("GET", "/v1/tenants/acme", "").body, "stats.bytes").String()
		b.restart()
		root.ok("PATCH", "/v1/tenants/acme", `{"max_bytes": "10KB"}`).expectJSON("stats.bytes", held, "max_queues", "0")
		full()
		acme.ok("POST", "/v1/topics/state", "", "Sluice-Retain: true")
		acme.ok("POST", "/v1/queues/in/purge", "")
		acme.ok("GET", "/v1/status", "").expectJSON("spool_held", "0", "spool_room", "10000")

		// An absent session keeps to half, and so never stops its tenant's queues.
		b.rawClient("absent", loginAs("acme"), mqtttest.Persistent).Subscribe("s", 1).Disconnect()
		for range 20 {
			acme.ok("POST", "/v1/topics/s", large[:1000])
		}
		acme.ok("GET", "/v1/clients", "").expectJSON("clients.0.stats.depth", "4")
		acme.ok("POST", "/v1/topics/t/x", large)
		acme.do("POST", "/v1/topics/t/x", large).expect(429)

		acme.do("PATCH", "/v1/users/acme", `{"publish_rate": 10001}`).expect(403)
		root.ok("PATCH", "/v1/users/acme", `{"publish_rate": 10001}`)
		acme.ok("PATCH", "/v1/users/acme", `{"publish": []}`)
	}, "--max-publish-rate", "10000")
}

func TestRetainedMessagesCountTowardsTheSpoolLimit(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		retain := func(topic string, size int) response {
			return b.api().do("POST", "/v1/topics/"+topic, strings.Repeat("x", size), "Sluice-Retain: true")
		}
		retain("a", 60_000).expect(200)
		b.restart()
		retain("b", 60_000).expect(429)
		retain("a", 0).expect(200)
		retain("b", 60_000).expect(200)
	}, "--spool-limit", "100KB")
}

func TestAMovedUserKeepsNothing(t *testing.T) {
	withTenants(t, func(t *testing.T, b *broker) {
		root, acme, mover := b.as("root", "pw"), b.as("acme", "pw"), b.as("mover", "pw")
		acme.ok("PUT", "/v1/users/mover", `{"password": "pw", "publish": ["#"], "subscribe": ["#"], "create_queues": ["*"]}`)
		mover.putQueue("own", `{"subscriptions": ["t/#"]}`)
		token := "Authorization: Bearer " + gjson.Get(mover.ok("POST", "/v1/users/mover/tokens", "").body, "token").Str
		c := b.rawClient("c", loginAs("mover"), mqtttest.Persistent, mqtttest.Will("t/will", "", 0))

		// A PUT that forgets the tenant must not hand its password to another.
		root.do("PUT", "/v1/users/mover", `{"admin": true}`).expect(400)
		root.ok("PATCH", "/v1/users/mover", `{"tenant": "zeta"}`)
		c.ExpectEnd(0x87)
		b.api().do("GET", "/v1/queues", "", token).expect(401)
		mover.do("GET", "/v1/queues/own", "").expect(404)
		root.ok("PATCH", "/v1/users/mover", `{"tenant": "acme"}`)
		mover.do("GET", "/v1/queues/own", "").expect(403)
		acme.ok("GET", "/v1/queues/own", "").expectJSON("owner", "", "subscriptions", "[]")
		acme.awaitJSON("/v1/clients", "clients.#", "0")
		for _, tenant := range []string{"acme", "zeta"} {
			b.as(tenant, "pw").ok("GET", "/v1/queues/in", "").expectJSON("stats.depth", "0")
		}
	})
}

func TestRevocationUndoesWhatARightAllowed(t *testing.T) {
	withTenants(t, func(t *testing.T, b *broker) {
		acme, user := b.as("acme", "pw"), b.as("user", "pw")
		acme.ok("PUT", "/v1/users/user", `{"password": "pw", "subscribe": ["a/#", "b/#"], "publish": ["$queue/in"]}`)
		acme.putQueue("q", `{"owner": "user", "subscriptions": ["a/admin/#", "!a/admin/secret"], "selector": "n = 1"}`)
		user.ok("PATCH", "/v1/queues/q", `{"subscriptions": ["a/admin/#", "a/own", "a/adopted", "b/own"], "selector": "", "dead_queue": "in"}`)
		acme.ok("POST", "/v1/queues/q/subscriptions", `{"subscriptions": ["a/adopted"]}`)

		b.restart()
		acme.ok("PATCH", "/v1/users/user", `{"create_queues": ["x"]}`)
		acme.ok("GET", "/v1/queues/q", "").expectJSON("subscriptions.#", "4", "selector", "", "dead_queue", "in")
		acme.ok("PATCH", "/v1/users/user", `{"subscribe": ["b/#"], "publish": []}`)
		acme.ok("POST", "/v1/topics/a/own", "", "Sluice-Property-n: 1").expectJSON("queues", "[]")
		b.awaitLog("its author has lost the right")

		b.restart()
		acme.ok("GET", "/v1/queues/q", "").expectJSON("subscriptions", `["a/admin/#","a/adopted","b/own","!a/admin/secret"]`, "selector", "n = 1", "dead_queue", "")
		acme.ok("DELETE", "/v1/users/user", "")
		acme.ok("GET", "/v1/queues/q", "").expectJSON("subscriptions", `["a/admin/#","a/adopted","!a/admin/secret"]`)
	})
}

func TestJWTsAreRevokedInTheirTenant(t *testing.T) {
	key := newSigner(t, "one")
	withTenants(t, func(t *testing.T, b *broker) {
		bearer := func(tenant, subscribe string) string {
			return "Authorization: Bearer " + key.sign(jwt.MapClaims{"tenant": tenant, "subscribe": subscribe, "create_queues": "own"})
		}
		b.api().ok("PUT", "/v1/queues/own", `{"subscriptions": ["a"]}`, bearer("acme", "a"))
		b.api().do("GET", "/v1/queues/own", "", bearer("zeta", "a")).expect(404)
		b.api().do("GET", "/v1/queues/own", "", bearer("nada", "a")).expect(401)
		b.api().ok("GET", "/v1/queues/own", "", bearer("acme", "a")).expectJSON("subscriptions", `["a"]`)
		b.api().ok("GET", "/v1/queues/own", "", bearer("acme", "b")).expectJSON("subscriptions", `[]`)

		token := key.sign(jwt.MapClaims{"tenant": "acme"})
		c := b.rawClient("c", mqtttest.Login("d1", token))
		b.as("root", "pw").ok("DELETE", "/v1/tenants/acme?force=true", "")
		c.ExpectEnd(0x87)
		b.api().do("GET", "/v1/queues", "", "Authorization: Bearer "+token).expect(401)
	}, append([]string{"--jwt-key", writeFile(t, "key.pem", key.pem())}, jwtFlags...)...)
}
