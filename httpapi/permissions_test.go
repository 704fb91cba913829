package httpapi_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/crypto/bcrypt"

	"github.com/sluice/sluice/gateway/mqtt"
	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/spool/spooltest"
)

// rank orders callers by what they may do with the things of the tenant acme.
type rank int

const (
	nobody rank = iota
	// An outsider has logged in, but not to acme.
	outsider
	// These five are users of acme who do not own the queue, at each of its permissions.
	noAccess
	readOnly
	consume
	modifyTopic
	mayDelete
	// The owner also has rights to the topics, and is the user and the client that calls name.
	owner
	tenantAdmin
	operator
	// never is above everyone.
	never
)

var callers = []struct {
	rank             rank
	user, permission string
}{
	{nobody, "", "delete"},
	{outsider, "rival", "delete"},
	{outsider, "rival-admin", "delete"},
	{outsider, "untenanted", "delete"},
	{noAccess, "member", "no-access"},
	{readOnly, "member", "read-only"},
	{consume, "member", "consume"},
	{modifyTopic, "member", "modify-topic"},
	{mayDelete, "member", "delete"},
	{owner, "owner", "no-access"},
	{tenantAdmin, "boss", "no-access"},
	{operator, "root", "no-access"},
}

// operation is one thing to try, over HTTP or MQTT, on the stage that [stage.set] makes.
type operation struct {
	// id is the route's in the OpenAPI document, or describes an MQTT operation.
	id    string
	needs rank
	// alone denies it to the ranks above too.
	alone bool
	// In call, MESSAGE and TOKEN stand for ids. It is allowed if it succeeds and its answer holds shows.
	call, body, shows string
	// mqtt reports whether it had its effect in acme.
	mqtt func(s *stage, c *mqtttest.Client) bool
}

var operations = []operation{
	{id: "getHealth", call: "GET /healthz"},
	{id: "getReadiness", call: "GET /readyz"},
	{id: "getOpenAPI", call: "GET /openapi.json"},
	{id: "the console's files", call: "GET /"},
	{id: "consentToEvents", call: "OPTIONS /hooks/acme/hook"},
	{id: "receiveEvent", needs: never, call: "POST /hooks/acme/hook"}, // a login is not the sender's secret

	{id: "listQueues", needs: readOnly, call: "GET /v1/queues", shows: `"name":"vault"`},
	{id: "listQueueStats", needs: readOnly, call: "GET /v1/queue-stats", shows: `"name":"vault"`},
	{id: "route", needs: readOnly, call: "GET /v1/route?topic=own/1", shows: "vault"},
	{id: "listAlerts", needs: readOnly, call: "GET /v1/alerts", shows: "vault"},
	{id: "getMetrics", needs: readOnly, call: "GET /metrics", shows: "vault"},
	{id: "getQueue", needs: readOnly, call: "GET /v1/queues/vault"},
	{id: "browse", needs: readOnly, call: "GET /v1/queues/vault/messages"},
	{id: "browse", needs: readOnly, call: "GET /v1/queues/vault_dmq/messages"},
	{id: "deleteMessage", needs: consume, call: "DELETE /v1/queues/vault/messages/MESSAGE"},
	{id: "receive", needs: consume, call: "POST /v1/queues/vault/receive"},
	{id: "settle", needs: consume, call: "POST /v1/queues/vault/settle"},
	{id: "purge", needs: consume, call: "POST /v1/queues/vault/purge"},
	{id: "redrive", needs: consume, call: "POST /v1/queues/vault_dmq/redrive", body: `{"selector": "absent = 1"}`},
	{id: "redrive", needs: owner, call: "POST /v1/queues/vault_dmq/redrive", shows: `"redriven":1`},
	{id: "subscribe", needs: modifyTopic, call: "POST /v1/queues/vault/subscriptions", body: `{"subscriptions": ["common/1"]}`},
	{id: "subscribe", needs: owner, call: "POST /v1/queues/vault/subscriptions", body: `{"subscriptions": ["own/2"]}`},
	{id: "subscribe", needs: tenantAdmin, call: "POST /v1/queues/vault/subscriptions", body: `{"subscriptions": ["$SYS/#"]}`},
	{id: "unsubscribe", needs: modifyTopic, call: "DELETE /v1/queues/vault/subscriptions", body: `{"subscriptions": ["own/1"]}`},
	{id: "patchQueue", needs: modifyTopic, call: "PATCH /v1/queues/vault", body: `{"selector": "n = 1"}`},
	{id: "patchQueue", needs: owner, call: "PATCH /v1/queues/vault", body: `{"quota": "1MB"}`},
	{id: "patchQueue", needs: tenantAdmin, call: "PATCH /v1/queues/vault", body: `{"dead_queue": "private"}`},
	{id: "patchQueue", needs: operator, call: "PATCH /v1/queues/vault", body: `{"push": {"url": "SERVER/healthz"}}`},
	{id: "putQueue", needs: owner, call: "PUT /v1/queues/vault", body: `{"max_messages": 5}`, shows: `"owner":"owner"`},
	{id: "putQueue", needs: tenantAdmin, call: "PUT /v1/queues/private_dmq", body: `{"owner": "owner"}`},
	{id: "resetStats", needs: owner, call: "POST /v1/queues/vault/reset-stats"},
	{id: "deleteQueue", needs: mayDelete, call: "DELETE /v1/queues/vault?force=true"},

	{id: "publish", needs: owner, call: "POST /v1/topics/own/1", shows: "vault"},
	{id: "publish", needs: never, call: "POST /v1/topics/$SYS/sluice/alerts/vault"},
	{id: "publishBatch", needs: owner, call: "POST /v1/publish", body: `{"topic": "own/1"}`, shows: "vault"},
	{id: "publishToQueue", needs: owner, call: "POST /v1/queues/vault/messages"},
	{id: "publishToQueue", needs: never, call: "POST /v1/queues/vault/messages?topic=$SYS/sluice/alerts/vault"},

	{id: "listClients", needs: owner, call: "GET /v1/clients", shows: "device"},
	{id: "disconnectClient", needs: owner, call: "DELETE /v1/clients/device"},
	{id: "deleteSession", needs: owner, call: "DELETE /v1/clients/device/session"},

	{id: "getUser", needs: owner, call: "GET /v1/users/owner"},
	{id: "listTokens", needs: owner, call: "GET /v1/users/owner/tokens"},
	{id: "issueToken", needs: owner, call: "POST /v1/users/owner/tokens"},
	{id: "issueToken", needs: never, call: "POST /v1/users/root/tokens"},
	{id: "revokeToken", needs: owner, call: "DELETE /v1/users/owner/tokens/TOKEN"},
	{id: "listUsers", needs: tenantAdmin, call: "GET /v1/users", shows: "spare"},
	{id: "listUsers", needs: never, call: "GET /v1/users", shows: "untenanted"},
	{id: "putUser", needs: tenantAdmin, call: "PUT /v1/users/spare", body: `{"admin": true, "no_password": true}`, shows: `"tenant":"acme"`},
	{id: "putUser", needs: never, call: "PUT /v1/users/untenanted", body: `{"no_password": true}`},
	{id: "patchUser", needs: tenantAdmin, call: "PATCH /v1/users/spare", body: `{"publish": ["#"]}`},
	{id: "patchUser", needs: never, call: "PATCH /v1/users/spare", body: `{"tenant": "other"}`},
	{id: "importUsers", needs: tenantAdmin, call: "POST /v1/users", body: `{"users": [{"name": "spare", "no_password": true}], "replace": true}`},
	{id: "importUsers", needs: never, call: "POST /v1/users", body: `{"users": [{"name": "untenanted", "no_password": true}], "replace": true}`},
	{id: "deleteUser", needs: tenantAdmin, call: "DELETE /v1/users/spare"},

	{id: "listWebhooks", needs: tenantAdmin, call: "GET /v1/webhooks", shows: "/hooks/acme/hook"},
	{id: "getWebhook", needs: tenantAdmin, call: "GET /v1/webhooks/hook"},
	{id: "putWebhook", needs: tenantAdmin, call: "PUT /v1/webhooks/hook", body: `{"verify": "token"}`},
	{id: "patchWebhook", needs: tenantAdmin, call: "PATCH /v1/webhooks/hook", body: `{"topic": "t"}`},
	{id: "deleteWebhook", needs: tenantAdmin, call: "DELETE /v1/webhooks/hook"},

	{id: "getStatus", needs: tenantAdmin, call: "GET /v1/status", shows: `"retained":1`},
	{id: "getStatus", needs: never, call: "GET /v1/status", shows: "spool_room"},
	{id: "getMetrics", needs: never, call: "GET /metrics", shows: "sluice_spool_room"},
	{id: "listTenants", needs: tenantAdmin, call: "GET /v1/tenants", shows: "acme"},
	{id: "getTenant", needs: tenantAdmin, call: "GET /v1/tenants/acme"},
	{id: "putTenant", needs: operator, call: "PUT /v1/tenants/acme"},
	{id: "patchTenant", needs: operator, call: "PATCH /v1/tenants/acme", body: `{"max_queues": 0}`},
	{id: "deleteTenant", needs: operator, call: "DELETE /v1/tenants/spare"},

	{id: "MQTT: connect", needs: outsider, mqtt: func(*stage, *mqtttest.Client) bool { return true }},
	{id: "MQTT: publish", needs: owner, mqtt: func(s *stage, c *mqtttest.Client) bool {
		return s.fills(func() { c.Offer("own/1", "", 1) })
	}},
	{id: "MQTT: publish by topic alias", needs: owner, mqtt: func(s *stage, c *mqtttest.Client) bool {
		alias := func(pk *mqtttest.Packet) { pk.Properties.TopicAlias, pk.Properties.TopicAliasFlag = 1, true }
		c.Offer("own/1", "", 1, alias)
		return s.fills(func() { c.Offer("", "", 1, alias) })
	}},
	{id: "MQTT: publish to a queue", needs: owner, mqtt: func(s *stage, c *mqtttest.Client) bool {
		return s.fills(func() { c.Offer("$queue/vault/x", "", 1) })
	}},
	{id: "MQTT: publish under $SYS", needs: never, mqtt: func(_ *stage, c *mqtttest.Client) bool { return c.Offer("$SYS/x", "", 1) < refused }},
	{id: "MQTT: clear a retained message", needs: owner, mqtt: func(s *stage, c *mqtttest.Client) bool {
		c.Offer("own/kept", "", 1, mqtttest.Retain)
		return s.boss.do("GET /v1/status", "").get("retained").Int() == 0
	}},
	{id: "MQTT: leave a will", needs: owner, mqtt: func(s *stage, _ *mqtttest.Client) bool {
		return s.fills(func() {
			if c := s.dial(); c.Try("dying", s.login, mqtttest.Will("own/1", "", 0)) == 0 {
				c.Disconnect(func(pk *mqtttest.Packet) { pk.ReasonCode = packets.CodeDisconnectWillMessage.Code })
			}
		})
	}},
	{id: "MQTT: resume the owner's session", needs: owner, alone: true, mqtt: func(s *stage, _ *mqtttest.Client) bool {
		c := s.dial()
		c.Send(mqtttest.Hello(5, "device", s.login, mqtttest.Persistent))
		return c.Expect(packets.Connack).SessionPresent
	}},
	{id: "MQTT: get retained messages", needs: owner, mqtt: receives("own/kept", "")},
	{id: "MQTT: subscribe", needs: owner, mqtt: receives("own/live", "own/live")},
	{id: "MQTT: subscribe to everything", needs: tenantAdmin, mqtt: receives("#", "own/live")},
	{id: "MQTT: share a subscription", needs: owner, mqtt: receives("$share/group/own/live", "own/live")},
	{id: "MQTT: consume by $share", needs: consume, mqtt: receives("$share/vault/#", "")},
	{id: "MQTT: consume by $queue", needs: consume, mqtt: receives("$queue/vault", "")},
	{id: "MQTT: consume dead messages", needs: consume, mqtt: receives("$queue/vault_dmq", "")},
	{id: "MQTT: hear alerts", needs: tenantAdmin, mqtt: func(s *stage, c *mqtttest.Client) bool {
		c.Ask("$SYS/sluice/alerts/vault", 0)
		witness := s.dial().Connect("witness", mqtttest.Login("boss", "secret")).Subscribe("$SYS/sluice/alerts/vault", 0)
		s.boss.do("POST /v1/queues/vault/purge", "").is(200)
		witness.Expect(packets.Publish)
		s.boss.do("POST /v1/topics/own/1", "").is(200)
		witness.Expect(packets.Publish) // By the second, the first has gone to all who get it.
		return s.hears(c)
	}},
	{id: "MQTT: create a queue", needs: owner, mqtt: func(s *stage, c *mqtttest.Client) bool {
		c.Ask("$queue/made", 1)
		return s.boss.do("DELETE /v1/queues/made", "").status == 204
	}},
}

// refused is the first of MQTT's reason codes for a failure.
const refused = 0x80

// receives subscribes, has the owner publish on a topic unless that is empty, and tells whether anything came.
func receives(filter, topic string) func(*stage, *mqtttest.Client) bool {
	return func(s *stage, c *mqtttest.Client) bool {
		c.Ask(filter, 1)
		if topic != "" {
			s.boss.do("POST /v1/topics/"+topic, "live").is(200)
		}
		return s.hears(c)
	}
}

// stage is a broker with two tenants, and the caller whose turn it is.
type stage struct {
	root, boss api
	listener   string
	user       string
	login      mqtttest.Option
	// inside says that the caller is a user of acme.
	inside bool
}

func (s *stage) dial() *mqtttest.Client { return mqtttest.Dial(s.root.t, s.listener, 5) }

// hears reports whether a delivery is on its way. Once a temporary queue's message has come, any earlier one has.
func (s *stage) hears(c *mqtttest.Client) bool {
	c.Subscribe("$queue/tmp_last", 1).Publish("$queue/tmp_last", "last", 1)
	return string(c.Expect(packets.Publish).Payload) != "last" || c.Unread() > 0
}

// fills reports whether work puts a message in the queue.
func (s *stage) fills(work func()) bool {
	depth := func() int64 { return s.boss.do("GET /v1/queues/vault", "").get("stats.depth").Int() }
	before := depth()
	work()
	return depth() > before
}

func newStage(t *testing.T) *stage {
	open := onEmbedded(t)
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	spooltest.Must(t, err)
	const everything = `"publish": ["#", "$queue/#"], "subscribe": ["#", "$SYS/#"], "create_queues": ["made"]`
	open.do("POST /v1/users", strings.ReplaceAll(`{"users": [
		{"name": "root", HASH, "admin": true},
		{"name": "boss", HASH, "admin": true, "tenant": "acme"},
		{"name": "owner", HASH, "tenant": "acme", "publish": ["own/#"], "subscribe": ["own/#", "common/#"], "create_queues": ["made"]},
		{"name": "member", HASH, "tenant": "acme", "subscribe": ["common/#"]},
		{"name": "rival-admin", HASH, "admin": true, "tenant": "other"},
		{"name": "rival", HASH, "tenant": "other", `+everything+`},
		{"name": "untenanted", HASH, `+everything+`}]}`, "HASH", fmt.Sprintf(`"password_hash": %q`, hash))).is(200)
	server, err := mqtt.Listen(open.gateway, mqtt.Options{TCP: "127.0.0.1:0", Log: quiet})
	spooltest.Must(t, err)
	t.Cleanup(func() { spooltest.Must(t, server.Shutdown(context.Background())) })
	s := &stage{root: open.as("root"), boss: open.as("boss"), listener: server.Addrs().TCP.String()}
	s.boss.do("PUT /v1/queues/private", "").is(201)
	return s
}

// set puts back all that an operation may have changed, and returns the ids for its call.
func (s *stage) set(permission string) *strings.Replacer {
	boss := s.boss
	for _, path := range []string{"queues/vault?force=true", "queues/vault_dmq?force=true", "queues/private_dmq", "users/spare"} {
		boss.do("DELETE /v1/"+path, "")
	}
	s.root.do("DELETE /v1/queues/vault?tenant=other", "") // which its admin may have made
	boss.do("PUT /v1/queues/vault", `{"owner": "owner", "subscriptions": ["own/1"], "alerts": {"depth": {"raise": 1}}, "permission": "`+permission+`"}`).is(201)
	boss.do("POST /v1/topics/own/1", "dead").is(200)
	id := boss.do("POST /v1/topics/own/1", "waiting").is(200).get("id").Str
	boss.do("POST /v1/queues/vault/settle", `{"reject": `+boss.do("POST /v1/queues/vault/receive", "").receipts()+`}`).is(200)
	boss.do("POST /v1/topics/own/kept", "kept", "Sluice-Retain: true").is(200)
	boss.do("PUT /v1/users/spare", `{"no_password": true}`).is(201)
	boss.do("PUT /v1/webhooks/hook", `{"verify": "token", "secret": "a-long-enough-token"}`)
	s.root.do("PUT /v1/tenants/spare", "")
	s.dial().Connect("device", mqtttest.Login("owner", "secret"), mqtttest.Persistent).Disconnect()
	boss.await("/v1/queues/vault_dmq", "stats.depth", "1")
	boss.await("/v1/queues/vault", "stats.depth", "1")
	return strings.NewReplacer("MESSAGE", id, "TOKEN", boss.do("POST /v1/users/owner/tokens", "").is(200).get("id").Str, "SERVER", boss.server.URL)
}

// overHTTP tries a call in acme, and tells whether it was allowed.
func (s *stage) overHTTP(op operation, ids *strings.Replacer) bool {
	caller, call := s.root.as(s.user), ids.Replace(op.call)
	try := func(call string) bool {
		r := caller.send(call, ids.Replace(op.body))
		if r.status >= 500 || s.inside && r.status == 400 {
			caller.t.Errorf("%s failed for another reason than rights: %s", r.call, r.body)
		}
		return r.status/100 == 2 && strings.Contains(r.body, op.shows)
	}
	if s.inside || strings.Contains(call, " /v1/tenants") || op.needs == nobody {
		return try(call)
	}
	separator := "?"
	if strings.Contains(call, "?") {
		separator = "&"
	}
	// An outsider also tries acme's bare names, which must lead nowhere.
	return try(call+separator+"tenant=acme") || s.user != "root" && try(call)
}

func (s *stage) overMQTT(op operation) bool {
	c := s.dial()
	if c.Try("caller", s.login) != 0 {
		return false
	}
	defer c.Disconnect()
	return op.mqtt(s, c)
}

func TestEveryOperationByEveryCaller(t *testing.T) {
	t.Parallel()
	t.Run("the table has every route", func(t *testing.T) {
		ids := onEmbedded(t).do("GET /openapi.json", "").get("paths.@values.#.@values.#.operationId|@flatten").Array()
		if len(ids) == 0 {
			t.Fatal("the OpenAPI document lists no route")
		}
		for _, id := range ids {
			if !slices.ContainsFunc(operations, func(op operation) bool { return op.id == id.Str }) {
				t.Errorf("the route %s is missing from the table", id)
			}
		}
	})
	for _, who := range callers {
		t.Run(cmp.Or(who.user, "nobody")+" at "+who.permission, func(t *testing.T) {
			s := newStage(t)
			s.user, s.login, s.inside = who.user, mqtttest.Login(who.user, "secret"), who.rank > outsider && who.rank < operator
			if who.rank == nobody {
				s.login = func(*mqtttest.Packet) {}
			}
			for _, op := range operations {
				ids, rank := s.set(who.permission), who.rank
				var allowed bool
				if op.mqtt == nil {
					allowed = s.overHTTP(op, ids)
				} else if allowed = s.overMQTT(op); rank == operator {
					rank = outsider // MQTT has no way into another tenant
				}
				if want := rank == op.needs || rank > op.needs && !op.alone; allowed != want {
					t.Errorf("%s %s %s: allowed is %v, want %v", op.id, op.call, op.body, allowed, want)
				}
			}
		})
	}
}
