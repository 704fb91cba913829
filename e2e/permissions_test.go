package e2e

import (
	"cmp"
	"slices"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/gateway/mqtt/props"
	"github.com/sluice/sluice/gateway/queue"
)

// operation is one thing to try, over HTTP or MQTT, on the stage that [stage.set] makes.
type operation struct {
	// id is the route's in the OpenAPI document, or describes an MQTT operation.
	id    string
	needs rank
	// alone denies it to the ranks above too.
	alone bool
	// In call, MESSAGE and TOKEN stand for ids. It is allowed if it succeeds and its answer holds shows.
	call, body, shows string
	// conflicts says that on this stage, one who is allowed gets a 409.
	conflicts bool
	// mqtt reports whether it had its effect in acme.
	mqtt func(s *stage, c *mqtttest.Client) bool
	// disturbs says that mqtt changes the stage also when it is denied.
	disturbs bool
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
	{id: "replay", needs: consume, call: "POST /v1/queues/vault/replay", body: `{"from": "start"}`},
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

	{id: "listBridges", needs: operator, call: "GET /v1/bridges", shows: "link"},
	{id: "getBridge", needs: operator, call: "GET /v1/bridges/link"},
	{id: "putBridge", needs: operator, call: "PUT /v1/bridges/link", body: `{"url": "BROKER", "in": ["other"]}`},
	{id: "patchBridge", needs: operator, call: "PATCH /v1/bridges/link", body: `{"keepalive": "1m"}`},
	{id: "deleteBridge", needs: operator, call: "DELETE /v1/bridges/link"},
	{id: "promote", needs: owner, call: "POST /v1/queues/vault/promote"},

	{id: "getStatus", needs: tenantAdmin, call: "GET /v1/status", shows: `"retained":1`},
	{id: "getStatus", needs: never, call: "GET /v1/status", shows: "spool_room"},
	{id: "getMetrics", needs: never, call: "GET /metrics", shows: "sluice_spool_room"},
	{id: "listTenants", needs: tenantAdmin, call: "GET /v1/tenants", shows: "acme"},
	{id: "getTenant", needs: tenantAdmin, call: "GET /v1/tenants/acme"},
	{id: "listNodes", needs: operator, call: "GET /v1/nodes"},
	{id: "backup", needs: operator, call: "GET /v1/backup"},
	{id: "restore", needs: operator, call: "POST /v1/restore", conflicts: true},
	{id: "resume", needs: operator, call: "POST /v1/resume"},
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
	{id: "MQTT: publish under $SYS", needs: never, mqtt: func(_ *stage, c *mqtttest.Client) bool { return c.Offer("$SYS/x", "", 1) < firstRefusal }},
	{id: "MQTT: clear a retained message", needs: owner, mqtt: func(s *stage, c *mqtttest.Client) bool {
		c.Offer("own/kept", "", 1, mqtttest.Retain)
		return s.boss.ok("GET", "/v1/status", "").get("retained").Int() == 0
	}},
	{id: "MQTT: leave a will", needs: owner, mqtt: func(s *stage, _ *mqtttest.Client) bool {
		return s.fills(func() {
			if c := s.b.dial5(); c.Try("dying", s.login, mqtttest.Will("own/1", "", 0)) == 0 {
				c.Disconnect(func(pk *mqtttest.Packet) { pk.ReasonCode = packets.CodeDisconnectWillMessage.Code })
			}
		})
	}},
	{id: "MQTT: resume the owner's session", needs: owner, alone: true, mqtt: func(s *stage, _ *mqtttest.Client) bool {
		c := s.b.dial5()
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
	{id: "MQTT: hear alerts", needs: tenantAdmin, disturbs: true, mqtt: func(s *stage, c *mqtttest.Client) bool {
		c.Ask("$SYS/sluice/alerts/vault", 0)
		witness := s.b.dial5().Connect("witness", mqtttest.Login("boss", "secret")).Subscribe("$SYS/sluice/alerts/vault", 0)
		s.boss.ok("POST", "/v1/queues/vault/purge", "")
		witness.Expect(packets.Publish)
		s.boss.ok("POST", "/v1/topics/own/1", "")
		witness.Expect(packets.Publish) // By the second, the first has gone to all who get it.
		return s.hears(c)
	}},
	{id: "MQTT: mirror to a queue", needs: owner, mqtt: func(s *stage, _ *mqtttest.Client) bool {
		s.boss.putQueue("fresh", `{"owner": "owner", "permission": "`+s.permission+`"}`)
		defer s.boss.ok("DELETE", "/v1/queues/fresh", "")
		c := s.b.dial5().Connect("site", s.login, mqtttest.Property(props.Site, "elsewhere"))
		c.Offer(props.MirrorPrefix+"fresh", string((&queue.Update{Source: "elsewhere"}).Append(nil)), 1)
		return s.boss.ok("GET", "/v1/queues/fresh", "").get("stats.standby").Bool()
	}},
	{id: "MQTT: create a queue", needs: owner, mqtt: func(s *stage, c *mqtttest.Client) bool {
		c.Ask("$queue/made", 1)
		return s.boss.do("DELETE", "/v1/queues/made", "").status == 204
	}},
}

// firstRefusal is the first of MQTT's reason codes for a failure.
const firstRefusal = 0x80

// receives subscribes, has the owner publish on a topic unless that is empty, and tells whether anything came.
func receives(filter, topic string) func(*stage, *mqtttest.Client) bool {
	return func(s *stage, c *mqtttest.Client) bool {
		c.Ask(filter, 1)
		if topic != "" {
			s.boss.ok("POST", "/v1/topics/"+topic, "live")
		}
		return s.hears(c)
	}
}

func TestTheRightsTableHasEveryRoute(t *testing.T) {
	t.Parallel()
	ids := startBroker(t, embeddedSpool).api().ok("GET", "/openapi.json", "").get("paths.@values.#.@values.#.operationId|@flatten").Array()
	if len(ids) == 0 {
		t.Fatal("the OpenAPI document lists no route")
	}
	for _, id := range ids {
		if !slices.ContainsFunc(operations, func(op operation) bool { return op.id == id.Str }) {
			t.Errorf("the route %s is missing from the table", id)
		}
	}
}

func TestEveryOperationByEveryCaller(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		for _, who := range actors {
			t.Run(cmp.Or(who.user, "nobody")+" at "+who.permission, func(t *testing.T) {
				s := newStage(t, kind, who)
				for _, op := range operations {
					if allowed, want := s.try(op), who.may(op); allowed != want {
						t.Errorf("%s %s %s: allowed is %v, want %v", op.id, op.call, op.body, allowed, want)
					}
				}
			})
		}
	})
}
