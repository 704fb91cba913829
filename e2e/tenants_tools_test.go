package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTenantCommands(t *testing.T) {
	t.Parallel()
	b := startBroker(t, embeddedSpool, "--config", writeFile(t, "sluice.yaml", twoTenants))
	c := cli{b: b, env: []string{"SLUICE_USER=root", "SLUICE_PASSWORD=pw"}}
	c.ok("tenant", "create", "north", "--max-queues", "5", "--max-bytes", "1MB")
	c.fails(6, "tenant update north", "tenant", "create", "north")
	expectJSON(t, c.json("tenant", "update", "north", "--max-queues", "3"), "[max_queues,max_bytes]", "[3,1000000]")

	c.expect(c.ok("queue", "create", "north/orders", "-s", "orders/#"), "consume north/orders")
	c.ok("publish", "--tenant", "north", "orders/1", "one")
	c.ok("publish", "--queue", "north/orders", "two")
	c.expect(c.ok("tenant", "list"), "north", "1 of 3", "of 1.0 MB")
	c.expect(c.ok("consume", "north/orders", "--count", "2"), "one", "two")
	expectJSON(t, c.json("queue", "list", "--tenant", "north"), "queues.#.name", `["orders"]`)
	c.expect(c.ok("webhook", "show", "acme/hook"), "/hooks/acme/hook")
	if _, said := c.exits(2, "queue", "create", "orders/eu"); !strings.Contains(said, "no tenant named") {
		t.Errorf("a topic for a name gave: %s", said)
	}

	c.ok("user", "add", "n1", "--no-password", "--tenant", "north")
	expectJSON(t, c.json("user", "add", "n1", "--no-password", "--admin", "--replace"), "tenant", `"north"`)
	c.fed("name,tenant,password\nn2,north,pw\n").ok("user", "import", "-")
	c.fed("name,password\nn2,pw\n").fails(6, "change its tenant", "user", "import", "-", "--replace")
	c.ok("user", "move", "n1", "acme")
	expectJSON(t, c.json("user", "list", "--tenant", "north"), "users.#.name", `["n2"]`)
	c.fails(6, "force", "tenant", "delete", "north")
	c.ok("tenant", "delete", "north", "--force")
	expectJSON(t, c.json("tenant", "list"), "tenants.#.name", `["acme","zeta"]`)
}

func TestConsolePicksATenant(t *testing.T) {
	t.Parallel()
	server := startBroker(t, embeddedSpool, "--config", writeFile(t, "sluice.yaml", twoTenants))
	acme := server.as("acme", "pw")
	acme.putQueue("only-acme", "")
	acme.ok("POST", "/v1/topics/t/1", "")
	b := openConsole(t, server.url(), "401 /v1/tenants")
	b.logIn("root", "pw")
	b.see("main a", "acme/in")
	b.miss("main a", "only-acme")
	b.press("nav a", "Tenants")
	b.see("h1", "Tenants")
	b.press("main a", "acme")
	b.fill("max_queues", "7")
	b.press("button", "Save")
	acme.awaitJSON("/v1/tenants/acme", "max_queues", "7")

	b.see("h1", "Tenants")
	b.press("nav a", "Queues")
	b.see("main a", "acme/in")
	b.see("select[name=picked-tenant]", "acme")
	b.choose("picked-tenant", "a")
	b.press("main a", "only-acme")
	b.see("h1", "only-acme")

	b.press("nav a", "Queues")
	b.see("main a", "only-acme")
	b.press("button", "Log out")
	b.logIn("acme", "pw")
	b.see("main a", "only-acme")
	b.see(".tile", "no limit is set")
	b.miss("nav a", "Tenants")
}

// The example's addresses and files are the only things that the test changes.
func TestProductionExampleRuns(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../docs/security.md")
	if err != nil {
		t.Fatal(err)
	}
	example := regexp.MustCompile("(?s)## A production example.*?```yaml\n(.*?)```").FindSubmatch(manual)[1]
	keys := writeFile(t, "server.pem", selfSignedPEM(t))
	b := newBroker(t, embeddedSpool, "--config", writeFile(t, "sluice.yaml", string(example)),
		"--mqtts", "127.0.0.1:0", "--https", "127.0.0.1:0", "--tls-cert", keys, "--tls-key", keys)
	b.env = []string{"OPS_PASSWORD=one", "HARBOUR_ADMIN_PASSWORD=two", "HARBOUR_WORKER_PASSWORD=three", "HARBOUR_SHOP_SECRET=four"}
	b.unwatched = true // for its admins' passwords
	b.start()
	b.as("ops", "one").ok("GET", "/v1/tenants", "").expectJSON("tenants.#.name", `["harbour"]`, "tenants.0.max_bytes", "20000000000")
	b.as("harbour-admin", "two").ok("GET", "/v1/webhooks", "").expectJSON("webhooks.0.url", "https://sluice.example.com/hooks/harbour/shop")
	b.as("harbour-worker", "three").ok("GET", "/v1/queues", "").expectJSON("queues.#.name", `["positions"]`)
}
