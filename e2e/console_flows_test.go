package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	paho3 "github.com/eclipse/paho.mqtt.golang"
	"github.com/tidwall/gjson"
)

// consoleMarkup would make an element, and raise an error, if a page took it for HTML.
const consoleMarkup = `<img src=x onerror="throw 1"><i>&amp;`

func (b *browser) expectNoMarkup() {
	b.t.Helper()
	if found, err := evaluate[bool](b, "!!document.querySelector('img[src=x], i')"); found || err != nil {
		b.t.Errorf("text became markup (%v)", err)
	}
}

// expectJSON requires the values at some paths of an answer, given as path, value, path, value.
func (r response) expectJSON(pairs ...string) {
	r.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := gjson.Get(r.body, pairs[i]).String(); got != pairs[i+1] {
			r.t.Errorf("%s: %s is %q, want %q", r.call, pairs[i], got, pairs[i+1])
		}
	}
}

// rejectAs takes a queue's next message as a consumer, and rejects it.
func (a api) rejectAs(consumer, queue, reason string) {
	a.t.Helper()
	request, _ := json.Marshal(map[string]string{"consumer": consumer, "wait": "30s"})
	receipt := gjson.Get(a.ok("POST", "/v1/queues/"+queue+"/receive", string(request)).body, "messages.0.receipt").Raw
	a.ok("POST", "/v1/queues/"+queue+"/settle", fmt.Sprintf(`{"reject": [%s], "reason": %q}`, receipt, reason))
	a.awaitDepth(queue, 0)
}

func TestConsoleCreatesPublishesBrowsesAndRedrives(t *testing.T) {
	// A browser keeps its connections, and so its node.
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		const password, topic = "pässwörd:1", "orders/" + consoleMarkup
		users := fmt.Sprintf("users: [{name: admin, admin: true, password_hash: %q}]", cheapHash(t, password))
		server := startBroker(t, kind, "--config", writeFile(t, "sluice.yaml", users))
		admin := server.as("admin", password)
		b := openConsole(t, server.url(), "401 /v1/tenants", "401 /v1/users/admin", "400 /v1/queues/orders")

		b.logIn("admin", "wrong")
		b.see("[role=alert]", "Wrong user name or password")
		b.logIn("admin", password)
		b.see(".empty", "No queues yet")

		b.press("main a", "New queue")
		b.fill("name", "orders")
		b.fill("subscriptions", "orders/#\n!orders/test\n")
		b.fill("partitions", "many")
		b.press("button", "Create queue")
		b.see("#field-partitions-error", "Expected a whole number")
		b.fill("partitions", "2")
		b.press("button", "Create queue")
		b.see("h1", "orders")
		admin.ok("GET", "/v1/queues/orders", "").expectJSON("access", "partitioned", "subscriptions", `["orders/#","!orders/test"]`)

		b.press("#bar a", "Publish")
		b.fill("topic", topic)
		b.see(".affected a", "orders")
		b.fill("payload", fmt.Sprintf(`{"id":9007199254740993,"note":%q}`, consoleMarkup))
		b.press("summary", "Headers")
		b.fill("properties", consoleMarkup+": "+consoleMarkup)
		b.press("button", "Publish")
		b.press("a", "Show the message")
		b.see(".payload pre", "{\n  \"id\": 9007199254740993,\n  \"note\": \"<img")
		b.see(".disclose", topic)
		b.see("dt", consoleMarkup)
		b.expectNoMarkup()
		b.press("button", "Hex")
		b.see(".payload pre", "000000  7b 22 69 64")
		if stats := admin.stats("orders"); stats.Pending != 1 {
			t.Fatalf("browsing took the message: %+v", stats)
		}

		admin.rejectAs(consoleMarkup, "orders", "bad "+consoleMarkup)
		b.press(".tabs a", "Partitions")
		b.see("tr[data-key=p1]", consoleMarkup)
		b.press(".tabs a", "Consumers")
		b.see("tr", "Active")
		b.expectNoMarkup()

		b.press("#bar a", "Queues")
		b.see("tbody tr:first-child", "Dead messages")
		b.press("tbody a", "orders_dmq")
		b.press(".tabs a", "Messages")
		b.press(".disclose", topic)
		b.see(".notice", "Dead: rejected")
		b.do(chromedp.Reload())
		b.see(".notice", "Last error: bad "+consoleMarkup)
		b.expectNoMarkup()
		b.press("button", "Redrive")
		b.confirm("Redrive 1 message from orders_dmq?", "Redrove 1 message.")
		b.see(".empty", "This queue is empty")
		admin.ok("GET", "/v1/queues/orders/messages", "").expectJSON("messages.#", "1", "messages.0.topic", topic)

		b.press("button", "Log out")
		b.see("h1", "Log in")
		b.until("sessionStorage.length + localStorage.length === 0 && document.cookie === ''")
	})
}

// The parts share a browser, since starting one costs more than they do.
func TestConsoleManagesABroker(t *testing.T) {
	t.Parallel()
	server := startBroker(t, embeddedSpool)
	b := openConsole(t, server.url(), "400 /v1/queues/tuned", "400 /v1/queues/bystander", "400 /v1/queues/browsed/messages", "412 /v1/queues/bystander",
		"400 /v1/users/"+consoleMarkup, "401 /v1/tenants", "401 /v1/queue-stats", "401 /v1/alerts", "403 /v1/queues/tuned")
	b.see("#bar", "Open mode")
	consoleRefusesForeignCode(b)
	consoleOperatesOnSeveralQueues(b, server.api())
	consoleReplays(b, server.api())
	consoleChangesSettings(b, server.api())
	consolePagesThroughMessages(b, server.api())
	consoleManagesClients(b, server)
	consoleManagesWebhooks(b, server.api())
	consoleManagesBridges(b, server)
	consoleSetsUpAPush(b, server.api())
	consoleFollowsRights(b, server)
}

func consoleRefusesForeignCode(b *browser) {
	b.until("(() => { try { document.body.innerHTML = '<i>' } catch (e) { return e instanceof TypeError } })()")
	b.until("(document.body.setAttribute('style', 'display: none'), document.body.checkVisibility())")
	var errors string
	eventually(b.t, "both violations to be reported", func() bool {
		errors += b.takeErrors()
		return strings.Contains(errors, "TrustedHTML") && strings.Contains(errors, "style-src")
	})
}

func consoleOperatesOnSeveralQueues(b *browser, a api) {
	a.putQueue("bulk-a", `{"subscriptions": ["bulk/#"]}`)
	a.putQueue("bulk-b", `{"subscriptions": ["bulk/b"], "alerts": {"depth": {"raise": 1}}}`)
	a.putQueue("bystander", `{"subscriptions": ["bulk/a"]}`)
	a.ok("POST", "/v1/publish", `[{"topic": "bulk/a"}, {"topic": "bulk/b"}]`)
	b.visit("#/?filter=bulk")
	b.see(".alerts", "The depth reached 1")
	b.see("tbody tr:first-child", "bulk-b")
	b.see("tbody tr:last-child", "No consumer")
	b.see(".tile", "Healthy")

	operate := func(verb, title, outcome string) {
		b.tick("thead input")
		b.press(".toolbar button", verb)
		b.confirm(title, outcome)
	}
	operate("Pause", "Pause 2 queues?", "Paused 2 queues.")
	a.ok("GET", "/v1/queues", "").expectJSON("queues.#.outgoing", "[false,false,true]", "queues.#.incoming", "[true,true,true]")
	operate("Resume", "Resume 2 queues?", "Resumed 2 queues.")
	operate("Purge", "Purge 3 messages from 2 queues?", "Purged 3 messages.")
	operate("Delete", "Delete 2 queues?", "Deleted 2 queues.")
	a.ok("GET", "/v1/queues", "").expectJSON("queues.#.name", `["bystander"]`, "queues.0.stats.depth", "1")

	b.visit("#/new-queue")
	b.fill("name", "bystander")
	b.press("button", "Create queue")
	b.see("#field-name-error", "This name is taken")
}

func consoleReplays(b *browser, a api) {
	a.putQueue("kept", `{"retention": "1h"}`)
	a.fill("kept", "t", "1", "2")
	second := a.ackAll("kept")[1]
	b.visit("#/queues/kept")
	b.see(".card", "2 acked messages")
	b.press(".card button", "Replay")
	b.fill("from", second.ID)
	b.confirm("Replay kept?", "Replaying 1 message.")
	b.see(".card", "1 of 1 to go")
	b.visit("#/") // or the page's next refresh finds no queue
	a.ok("DELETE", "/v1/queues/kept?force=true", "")
}

func consoleChangesSettings(b *browser, a api) {
	const path = "/v1/queues/tuned"
	a.putQueue("tuned", `{"quota": 1234567, "max_redeliveries": 3, "alerts": {"age": {"raise": "5m"}}}`)
	b.visit("#/queues/tuned/settings")
	for name := range gjson.Get(a.ok("GET", "/openapi.json", "").body, "components.schemas.Config.properties").Map() {
		b.see(fmt.Sprintf("[name=%q]", name), "")
	}
	b.miss("summary", "More") // each setting has its group

	a.ok("PATCH", path, `{"max_unacked": 7}`)
	b.fill("max_redeliveries", "")
	b.fill("alerts.quota.raise", "")
	b.fill("alerts.quota.clear", "")
	b.fill("alerts.depth.raise", "100")
	b.fill("max_ttl", "soon")
	b.press("button", "Save")
	b.see("#field-max_ttl-error", `"soon" is not a duration`)
	b.until("document.activeElement.name === 'max_ttl'")
	b.fill("max_ttl", "1h")
	b.press("button", "Save")
	b.see(".toast", "Saved the settings.")
	a.ok("GET", path, "").expectJSON("max_ttl", "1h", "max_redeliveries", "", "max_unacked", "7", "quota", "1234567",
		"alerts", `{"depth":{"raise":100},"age":{"raise":"5m"}}`)

	b.press(".tabs a", "Subscriptions")
	b.fill("subscription", "a/"+consoleMarkup)
	b.press("button", "Add")
	b.see("td", "a/"+consoleMarkup)
	b.press("td button", "Remove")
	b.see("dialog", consoleMarkup)
	b.expectNoMarkup()
	b.confirm("Remove this subscription?", "Removed the subscription.")
	a.ok("GET", path, "").expectJSON("subscriptions", "[]")
}

func consolePagesThroughMessages(b *browser, a api) {
	a.putQueue("browsed", `{"subscriptions": ["page/#"], "permission": "read-only"}`)
	a.ok("POST", "/v1/publish", strings.Repeat(`{"topic": "page/text", "payload": "plain"}`, 50)+`{"topic": "page/binary", "payload_base64": "/wBB"}`)
	b.visit("#/queues/browsed/messages")
	b.press("button", "Newer")
	b.press(".disclose", "page/binary")
	b.see(".payload pre", "000000  ff 00 41")
	b.tick("thead input")
	b.press("button", "Delete selected")
	b.confirm("Delete 1 message from browsed?", "Deleted 1 message.")
	a.awaitDepth("browsed", 50)

	b.fill("selector", "topic =")
	b.press("button", "Search")
	b.see("[role=alert]", "Selector")
	b.fill("selector", "topic = 'page/text'")
	b.press("button", "Search")
	b.see(".disclose", "page/text")
}

func consoleManagesClients(b *browser, server *broker) {
	client := paho3.NewClient(paho3.NewClientOptions().AddBroker("tcp://" + server.mqtt).
		SetClientID("a/b?" + consoleMarkup).SetCleanSession(false).SetAutoReconnect(false))
	if token := client.Connect(); !token.WaitTimeout(patience) || token.Error() != nil {
		b.t.Fatalf("connecting: %v", token.Error())
	}
	defer client.Disconnect(0)
	b.visit("#/clients")
	b.see("td", consoleMarkup)
	b.expectNoMarkup()
	b.tick("thead input")
	b.press("button", "Disconnect")
	b.confirm("Disconnect 1 client?", "Disconnected 1 client.")
	b.see("td", "Away")
	b.tick("thead input")
	b.press("button", "Forget")
	b.confirm("Forget 1 client?", "Forgot 1 client.")
	b.see(".empty", "No MQTT client")
}

func consoleManagesWebhooks(b *browser, a api) {
	b.visit("#/webhooks")
	b.press(".empty a", "New webhook")
	b.fill("name", "shop")
	b.choose("verify", kb.End) // which is token
	b.fill("secret", "a-token-of-some-length")
	b.fill("topic", "page/"+consoleMarkup)
	b.press("button", "Create webhook")
	b.see("td", consoleMarkup)
	b.expectNoMarkup()
	a.ok("POST", "/hooks/shop", "event", "Authorization: Bearer a-token-of-some-length")
	a.awaitDepth("browsed", 51)
	a.do("POST", "/hooks/shop", "event").expect(http.StatusUnauthorized)
	b.press("td a", "shop")
	b.see(".notice", "Last refusal")
	b.press("button", "Delete")
	b.confirm("Delete the webhook shop?", "Deleted shop.")
	a.do("GET", "/v1/webhooks/shop", "").expect(http.StatusNotFound)
}

func consoleSetsUpAPush(b *browser, a api) {
	endpoint := httptest.NewServer(http.NotFoundHandler())
	defer endpoint.Close()
	const path = "/v1/queues/bystander"
	b.visit("#/queues/bystander/settings")
	b.fill("push.url", endpoint.URL)
	b.fill("push.secret", "a-secret-of-some-length-or-more")
	b.fill("push.concurrency", "0")
	b.press("button", "Save")
	b.see(`[id="field-push.concurrency-error"]`, "Must")
	b.fill("push.concurrency", "2")
	b.press("button", "Save")
	b.see(".tabs", "Consumers\n1")
	a.ok("GET", path, "").expectJSON("push.concurrency", "2", "push.secret", "REDACTED")
	b.press(".tabs a", "Summary")
	b.see(".facts", "Last status\n404")

	b.press(".tabs a", "Settings")
	b.fill("push.url", "")
	b.press("button", "Save")
	a.awaitStats("bystander", func(s queueStats) bool { return s.Consumers == 0 })
	a.ok("GET", path, "").expectJSON("push", "")
}

func consoleFollowsRights(b *browser, server *broker) {
	b.visit("#/users")
	b.press(".empty a", "New user")
	b.fill("name", consoleMarkup)
	b.tick("[name=admin]")
	b.press("button", "Create user")
	b.see("#field-password-error", "A new user needs a password")
	b.fill("password", "first-password")
	b.press("button", "Create user")
	b.see("#bar", consoleMarkup) // open mode has ended, and its viewer is now this user
	b.see("td", consoleMarkup)
	b.expectNoMarkup()

	admin := server.as(consoleMarkup, "first-password")
	admin.ok("PUT", "/v1/users/reader", `{"password": "reader-password"}`)
	b.press("button", "Log out")
	b.logIn("reader", "reader-password")
	b.see(".empty", "Users are for admins")
	b.miss("#bar a", "Users")
	b.visit("#/queues/tuned")
	b.see("[role=alert]", "needs to own queue tuned")
	b.visit("#/queues/browsed/settings")
	b.see(".submit", "Only the owner or an admin")
	b.miss("main button, main input:enabled", "")
	b.visit("#/")
	b.see(".toolbar", "1 queue")
	b.miss("a", "New queue")

	admin.ok("DELETE", "/v1/users/reader", "")
	b.see("h1", "Log in")
}
