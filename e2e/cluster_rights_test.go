package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func (b *broker) asRoot() api { return b.as("root", "pw") }

func TestRightsAndLimitsHoldOnEveryNode(t *testing.T) {
	key := newSigner(t, "one")
	acrossNodes(t, map[string]func(t *testing.T, a, b, c *broker){
		"revocation": revocationAcrossNodes, "tenant limits": tenantLimitsAcrossNodes,
		"JWT subjects": func(t *testing.T, a, b, c *broker) { subjectsAcrossNodes(t, key, a, b, c) },
	}, append([]string{"--config", writeFile(t, "sluice.yaml", twoTenants), "--jwt-key", writeFile(t, "key.pem", key.pem())}, jwtFlags...)...)
}

func revocationAcrossNodes(t *testing.T, a, b, c *broker) {
	root, queue := a.asRoot(), c.asRoot().nameHere("guarded%d")
	root.ok("PUT", "/v1/users/guest", `{"password": "pw", "subscribe": ["news"], "publish": ["tips"]}`)
	root.putQueue(queue, `{"permission": "consume"}`)
	consumer := b.rawClient("consumer", loginAs("guest")).Subscribe("$queue/"+queue, 1)
	root.fill(queue, "t", "before")
	consumer.Receive("before")
	root.ok("PATCH", "/v1/queues/"+queue, `{"permission": "read-only"}`)
	root.fill(queue, "t", "after")
	if rest := consumer.Rest(); len(rest) != 1 || rest[0].ReasonCode != 0x87 {
		t.Errorf("a consumer without the right got %v", rest)
	}
	expectPayloads(t, b.asRoot().take(queue, "root"), "before", "after")

	reader := b.rawClient("reader", loginAs("guest")).Subscribe("news", 1)
	c.asRoot().ok("POST", "/v1/topics/news", "before")
	reader.Consume("before")
	root.ok("PATCH", "/v1/users/guest", `{"subscribe": ["other"], "publish": []}`)
	expectCode(t, "a publish without the right", c.rawClient("writer", loginAs("guest")).Offer("tips", "", 1), 0x87)
	reader.Subscribe("other", 1)
	c.asRoot().ok("POST", "/v1/topics/news", "after")
	c.asRoot().ok("POST", "/v1/topics/other", "marker")
	reader.Consume("marker")

	token := root.ok("POST", "/v1/users/guest/tokens", "")
	holder := c.rawClient("holder", mqtttest.Login("", token.get("token").Str))
	b.asRoot().ok("DELETE", "/v1/users/guest/tokens/"+token.get("id").Str, "")
	a.api().do("GET", "/v1/queues", "", bearer(token.get("token").Str)).expect(401)
	holder.ExpectEnd(0x87)
	root.ok("DELETE", "/v1/users/guest", "")
	c.as("guest", "pw").do("GET", "/v1/queues", "").expect(401)
	reader.ExpectEnd(0x87)
}

func subjectsAcrossNodes(t *testing.T, key signer, a, b, c *broker) {
	queue := c.asRoot().nameHere("own%d")
	wide := key.sign(jwt.MapClaims{"create_queues": queue, "subscribe": []string{"down/{user}", "bulletin"}})
	other := key.sign(jwt.MapClaims{"sub": "d2"})
	a.api().ok("PUT", "/v1/queues/"+queue, `{"subscriptions": ["down/d1", "bulletin"]}`, bearer(wide))
	device := b.rawClient("device", mqtttest.Login("", wide), mqtttest.Persistent).Subscribe("$queue/"+queue, 1)
	a.asRoot().ok("POST", "/v1/topics/bulletin", "wide")
	device.Consume("wide")
	expectCode(t, "another subject's queue", c.rawClient("other", mqtttest.Login("", other)).Ask("$queue/"+queue, 1), 0x87)
	expectCode(t, "another subject's client id", a.dial5().Try("device", mqtttest.Login("", other)), 0x87)
	device.Disconnect()

	if !c.rawClient("device", mqtttest.Login("", key.sign(nil)), mqtttest.Persistent).Connack.SessionPresent {
		t.Error("the subject's session did not follow it")
	}
	for _, n := range []*broker{a, b, c} {
		n.asRoot().ok("POST", "/v1/topics/bulletin", "too wide").expectJSON("queues", "[]")
		n.asRoot().ok("GET", "/v1/queues/"+queue, "").expectJSON("subscriptions", `["down/d1"]`)
	}
}

func tenantLimitsAcrossNodes(t *testing.T, a, b, c *broker) {
	nodes := []api{a.as("acme", "pw"), b.as("acme", "pw"), c.as("acme", "pw")}
	a.asRoot().ok("PATCH", "/v1/tenants/acme", `{"max_connections": 2, "max_queues": 4, "max_bytes": "10KB"}`)
	a.rawClient("one", loginAs("acme"))
	b.rawClient("two", loginAs("acme"))
	expectCode(t, "a third connection", c.dial5().Try("three", loginAs("acme")), 0x97)
	c.rawClient("two", loginAs("acme")) // A takeover needs no more room.
	nodes[0].awaitJSON("/v1/tenants/acme", "stats.[connections,sessions]", "[2,2]")

	here, there := strings.TrimPrefix(a.asRoot().nameHere("acme/q%d"), "acme/"), strings.TrimPrefix(b.asRoot().nameHere("acme/q%d"), "acme/")
	nodes[2].putQueue(here, "")
	nodes[2].putQueue(there, "")
	statuses := atOnce(t, 2, nodes, func(a api, n int) (response, error) { return a.try("PUT", fmt.Sprint("/v1/queues/last", n), "") })
	if statuses[http.StatusCreated] != 1 || statuses[http.StatusTooManyRequests] != 5 {
		t.Errorf("the last queue that fits gave the statuses %v", statuses)
	}

	large := strings.Repeat("x", 6000)
	nodes[2].fill(here, "t", large)
	nodes[0].post(there, "t", large).expect(429)
	nodes[1].ok("POST", "/v1/queues/"+here+"/purge", "")
	nodes[0].post(there, "t", large).expect(200)

	// One batch, whose messages take turns between the nodes or go to both.
	for _, subscriptions := range [][2]string{{"part/0", "part/1"}, {"part/#", "part/#"}} {
		for i, name := range []string{here, there} {
			nodes[0].ok("POST", "/v1/queues/"+name+"/purge", "")
			nodes[0].ok("PATCH", "/v1/queues/"+name, `{"subscriptions": ["`+subscriptions[i]+`"]}`)
		}
		batch := fmt.Sprintf(`{"topic": "part/0", "payload": %q} {"topic": "part/1", "payload": %[1]q} `, large[:1200])
		nodes[2].ok("POST", "/v1/publish", strings.Repeat(batch, 50))
		const fit = 10_000 / (1200 + 60)
		if depth := nodes[0].stats(here).Depth + nodes[0].stats(there).Depth; depth > fit || depth < fit-1 {
			t.Errorf("with %v, the tenant holds %d messages", subscriptions, depth)
		}
	}
}

func TestANodeWithoutTheConfigFileLeavesItAlone(t *testing.T) {
	t.Parallel()
	path := writeFile(t, "sluice.yaml", twoTenants)
	nodes := startBroker(t, threeNodes, "--config", path).processes()
	bare := nodes[2]
	bare.stop()
	at := slices.Index(bare.args, "--config")
	bare.args = slices.Delete(bare.args, at, at+2)
	bare.start()
	bare.reload()
	for _, n := range nodes {
		n.api().do("GET", "/v1/queues", "").expect(401)
		n.as("acme", "pw").ok("GET", "/v1/webhooks/hook", "")
		n.api().ok("POST", "/hooks/zeta/hook?id=1", "x", bearer("the-secret-of-zeta"))
	}
	bare.as("zeta", "pw").ok("GET", "/v1/queues/in", "").expectJSON("stats.depth", "1")

	rewriteFile(t, path, strings.Replace(twoTenants, "{name: zeta, ", "{name: zed, ", 1))
	nodes[0].reload()
	bare.as("zeta", "pw").do("GET", "/v1/queues/in", "").expect(401)
	bare.as("zed", "pw").ok("GET", "/v1/queues/in", "")
}
