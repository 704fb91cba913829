package e2e

import (
	"fmt"
	"testing"
)

func TestBridgesInTheConfigFile(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		cloud := startBroker(t, embeddedSpool)
		there := cloud.api()
		there.putQueue("all", `{"subscriptions": ["pier/up/#"]}`)
		const queues = "tenants: [{name: acme}]\nqueues: [{name: acme/cloud_bridge, quota: 20GB}, {name: acme/got, subscriptions: [old, new]}]\n"
		declare := func(in string) string {
			return queues + fmt.Sprintf("bridges:\n  - {name: acme/cloud, url: %q, protocol: 5, out: up/#, in: %s, remote_prefix: pier}\n", cloud.mqttURL(), in)
		}
		path := writeFile(t, "sluice.yaml", declare("old"))
		edge := startBroker(t, kind, "--config", path)
		here := edge.api()
		awaitSubscriptions := func(want string) {
			eventually(t, "the bridge to subscribe to "+want, func() bool {
				there.ok("POST", "/v1/topics/pier/"+want, want)
				return here.ok("GET", "/v1/queues/got/messages?tenant=acme", "").get(`messages.#(payload=="` + want + `")`).Exists()
			})
			eventually(t, "it to have no other", func() bool { return there.ok("GET", "/v1/clients", "").get("clients.0.subscriptions.#").Int() == 1 })
		}
		awaitSubscriptions("old")
		here.ok("POST", "/v1/topics/up/1", "not the tenant's")
		here.ok("POST", "/v1/topics/up/1?tenant=acme", "0")
		there.awaitDepth("all", 1)
		here.ok("GET", "/v1/queues/cloud_bridge?tenant=acme", "").expectJSON("quota", "20000000000", "subscriptions", `["up/#"]`)
		here.do("PATCH", "/v1/queues/cloud_bridge?tenant=acme", `{"subscriptions": ["#"]}`).expect(409)
		here.do("DELETE", "/v1/queues/cloud_bridge?tenant=acme", "").expect(409)
		here.do("DELETE", "/v1/tenants/acme", "").expect(409)
		var metrics string
		for _, p := range edge.processes() {
			metrics += p.as(here.user, here.password).ok("GET", "/metrics", "").body
		}
		expectPhrases(t, metrics, `sluice_bridge_healthy{sluice_bridge="acme/cloud"} 1`,
			`sluice_bridge_lag_age_seconds{messaging_destination_name="acme/cloud_bridge",sluice_bridge="acme/cloud"}`)

		edge.kill()
		rewriteFile(t, path, declare("new"))
		edge.start()
		awaitSubscriptions("new")

		rewriteFile(t, path, declare("a/#/b"))
		expectPhrases(t, edge.reload(), "sluice.yaml:4")
		rewriteFile(t, path, queues)
		edge.reload()
		eventually(t, "the bridge's session to end", func() bool { return there.ok("GET", "/v1/clients", "").get("clients.#").Int() == 0 })
		here.ok("GET", "/v1/queues/cloud_bridge?tenant=acme", "").expectJSON("subscriptions", "[]")
		expectList(t, "what was sent", there.browseAll("all", "payload"), []string{"0"})
	})
}

func TestBridgeCommands(t *testing.T) {
	t.Parallel()
	edge, cloud := startBroker(t, embeddedSpool), startBroker(t, embeddedSpool)
	cloud.api().ok("POST", "/v1/users", `{"users": [{"name": "pier", "create_queues": ["orders"], "subscribe": ["o/#"], "password": "hush"}]}`)
	edge.api().putQueue("orders", `{"subscriptions": ["o/#"]}`)
	c := cli{b: edge}
	add := []string{"bridge", "add", "inland", cloud.mqttURL(), "--remote-user", "pier", "--mirror", "orders"}
	c.expect(c.fed("wrong\n").ok(add...), "wrong user name or password")
	c.fails(6, "--replace", add...)
	c.fed("hush\r\n").ok(append(add, "--replace")...)
	edge.api().ok("POST", "/v1/topics/o/1", "")
	edge.api().awaitBridge("inland", "sent", "1")
	shown := c.ok("bridge", "show", "inland") + c.ok("bridge", "list")
	expectPhrases(t, shown, "state connected", "STANDBY DEPTH PROBLEM orders 0 - 1", "inland "+cloud.mqttURL()+" connected")
	expectNoSecret(t, shown, c.ok("bridge", "show", "inland", "--json"), edge.log(), cloud.log())
	c.fails(2, "no queue named", "bridge", "add", "other", cloud.mqttURL(), "--mirror", "absent")
	c.expect(c.ok("bridge", "add", "plain", "mqtts://"+cloud.mqtt, "--out", "p/#"), "check the port and the scheme")
	c.fails(5, "no standby queue here", "promote")
	standby := cli{b: cloud, env: []string{"SLUICE_USER=pier", "SLUICE_PASSWORD=hush"}}
	c.expect(standby.ok("queue", "list"), "standby")
	c.expect(standby.json("promote", "orders").Raw, `"was_standby":true,"depth":1`)
	c.expect(c.ok("bridge", "remove", "inland"), "Removed")
	edge.awaitLog("bridge.delete")
}

func TestPromoteLeavesNoTenantBehind(t *testing.T) {
	t.Parallel()
	active, standby := startBroker(t, embeddedSpool), startBroker(t, embeddedSpool)
	standby.api().ok("POST", "/v1/users", `{"users": [{"name": "ops", "admin": true, "password_hash": "`+hashOfPW+`"},
		{"name": "acme", "tenant": "acme", "admin": true, "password_hash": "`+hashOfPW+`"}, {"name": "zeta", "tenant": "zeta", "admin": true, "password_hash": "`+hashOfPW+`"}]}`)
	active.api().putQueue("orders", `{"subscriptions": ["o"]}`)
	active.api().ok("POST", "/v1/topics/o", "")
	for _, user := range []string{"ops", "acme", "zeta"} {
		cli{b: active}.fed("pw\n").ok("bridge", "add", user, standby.mqttURL(), "--remote-user", user, "--mirror", "orders")
		active.api().awaitBridge(user, "sent", "1")
	}
	for _, step := range [][2]string{{"zeta", `["orders"]`}, {"ops", `["orders","acme/orders"]`}} {
		c := cli{b: standby, env: []string{"SLUICE_USER=" + step[0], "SLUICE_PASSWORD=pw"}}
		c.expect(c.json("promote").Get("promoted.#.queue").Raw, step[1])
	}
}
