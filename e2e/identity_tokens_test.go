package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

const adminSecret = "the-admin-secret"

// startClosed returns a broker that has the user admin, and logs in JSON.
func startClosed(t *testing.T, kind spoolKind, args ...string) (*broker, api) {
	t.Helper()
	b := newBroker(t, kind, append(args, "--log-format", "json")...)
	users := fmt.Sprintf("users: [{name: admin, admin: true, password_hash: %q}]", cheapHash(t, adminSecret))
	b.env = []string{"SLUICE_CONFIG=" + writeFile(t, "admin.yaml", users)}
	b.start()
	return b, b.as("admin", adminSecret)
}

func (b *broker) adminCLI() cli {
	return cli{b: b, env: []string{"SLUICE_USER=admin", "SLUICE_PASSWORD=" + adminSecret}}
}

func bearer(token string) string { return "Authorization: Bearer " + token }

func (b *broker) dial5() *mqtttest.Client { return mqtttest.Dial(b.t, b.mqtt, 5) }

func expectCode(t *testing.T, what string, got, want byte) {
	t.Helper()
	if got != want {
		t.Errorf("%s: reason code 0x%02X, want 0x%02X", what, got, want)
	}
}

// awaitAudit waits for an audit line that reads "USER HOST ACTION TARGET", and then its fields if it has any.
func (b *broker) awaitAudit(want string) {
	b.t.Helper()
	eventually(b.t, "the audit line "+want, func() bool { return slices.Contains(b.audits(), want) })
}

func (b *broker) audits() (lines []string) {
	for text := range strings.Lines(b.log()) {
		var line struct{ Msg, User, Address, Action, Target, Fields string }
		if json.Unmarshal([]byte(text), &line) == nil && line.Msg == "audit" {
			host, _, _ := strings.Cut(line.Address, ":")
			lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(line.User, host, line.Action, line.Target, line.Fields)), " "))
		}
	}
	return lines
}

func (b *broker) expectUnlogged(secrets ...string) {
	b.t.Helper()
	for _, secret := range secrets {
		if strings.Contains(b.log(), secret) {
			b.t.Errorf("the log has the secret %s", secret)
		}
	}
}

// expectExpiry requires that a brief token works on both protocols until it expires, and then on neither.
func (b *broker) expectExpiry(issue func(life time.Duration) string) (token string) {
	b.t.Helper()
	for life := 2 * time.Second; ; life *= 2 {
		began := time.Now()
		token = issue(life)
		c := b.dial5()
		code, status := c.Try("brief", mqtttest.Login("", token)), b.api().do("GET", "/v1/queues", "", bearer(token)).status
		if code == 0 && status == 200 {
			b.adminCLI().expect(c.ExpectEnd(0x87), "expired")
			b.api().do("GET", "/v1/queues", "", bearer(token)).expect(401)
			return token
		}
		// Only a machine that took the token's whole life, which may be rounded down, gets a longer one.
		if time.Since(began) < life-time.Second {
			b.t.Fatalf("a token with time left got the code %#x and the status %d", code, status)
		}
	}
}

func TestTokens(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b, admin := startClosed(t, kind)
		admin.ok("PUT", "/v1/users/app", `{"no_password": true, "publish": ["a/#"]}`)
		commands := b.adminCLI()
		kept, issued := strings.TrimSpace(commands.ok("user", "token", "app")), commands.json("user", "token", "app", "--label", "deploy")
		doomed, id := issued.Get("token").Str, issued.Get("id").Str
		b.restart()

		cli{b: b, env: []string{"SLUICE_TOKEN=" + kept}}.ok("publish", "a/b", "hello")
		b.api().do("POST", "/v1/topics/b", "", bearer(kept)).expect(403)
		b.api().do("POST", "/v1/users/app/tokens", "", bearer(kept)).expect(403)
		b.api().do("GET", "/v1/users/admin/tokens", "", bearer(kept)).expect(403)
		b.as("app", "").do("GET", "/v1/queues", "").expect(401)
		shown := b.api().ok("GET", "/v1/users/app/tokens", "", bearer(doomed)).body + admin.ok("GET", "/v1/users", "").body
		if !strings.Contains(shown, id) || strings.Contains(shown, "sluice_") || strings.Contains(shown, "digest") {
			t.Errorf("the lists should have ids and no secrets: %s", shown)
		}

		stays, goes := b.dial5().Connect("stays", mqtttest.Login("any", kept)), b.dial5().Connect("goes", mqtttest.Login("", doomed))
		commands.ok("user", "token", "app", "--revoke", id)
		commands.expect(goes.ExpectEnd(0x87), "revoked")
		b.api().do("GET", "/v1/queues", "", bearer(doomed)).expect(401)
		admin.ok("PUT", "/v1/users/app", `{"password": "new", "publish": ["b"]}`)
		stays.Publish("b", "the token follows its user's rights", 1)
		expectCode(t, "a right that is gone", stays.Offer("a/b", "", 1), 0x87)

		brief := b.expectExpiry(func(life time.Duration) string {
			return commands.json("user", "token", "app", "--expires-in", life.String()).Get("token").Str
		})

		admin.ok("DELETE", "/v1/users/app", "")
		stays.ExpectEnd(0x87)
		admin.ok("PUT", "/v1/users/app", `{"password": "new"}`)
		expectCode(t, "a former user's token", b.dial5().Try("c", mqtttest.Login("app", kept)), 0x86)
		expectCode(t, "a token as the name", b.dial5().Try("c", mqtttest.Login(kept, "")), 0x86)
		b.awaitAudit("(a token) 127.0.0.1 login.fail mqtt")
		b.expectUnlogged(kept, doomed, brief, adminSecret)
	})
}

func TestEveryChangeIsAuditedOnce(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b, admin := startClosed(t, kind)
		var want []string
		// Waiting for each line keeps those of several nodes in order.
		expect := func(line string) {
			t.Helper()
			want = append(want, line)
			b.awaitAudit(line)
		}
		expect("sluice:config user.create admin")
		do := func(method, path, body, line string) (answer struct{ ID string }) {
			t.Helper()
			if r := admin.ok(method, path, body); r.body != "" {
				r.decode(&answer)
			}
			if line != "" {
				expect("admin 127.0.0.1 " + line)
			}
			return answer
		}
		do("PUT", "/v1/users/u", `{"password": "first-secret"}`, "user.create u")
		do("PATCH", "/v1/users/u", `{"password": "second-secret", "publish": ["#"]}`, "user.update u password_hash,publish")
		token := do("POST", "/v1/users/u/tokens", "", "token.create u")
		do("DELETE", "/v1/users/u/tokens/"+token.ID, "", "token.revoke u")
		do("PUT", "/v1/queues/q", "", "queue.create q")
		do("PUT", "/v1/queues/q", "", "")
		do("POST", "/v1/queues/q/subscriptions", `{"subscriptions": ["t"]}`, "queue.update q subscriptions")
		do("DELETE", "/v1/queues/q/messages/"+do("POST", "/v1/topics/t", "x", "").ID, "", "message.delete q")
		do("POST", "/v1/queues/q/purge", "", "queue.purge q")
		do("POST", "/v1/queues/q/redrive", "", "queue.redrive q")
		do("POST", "/v1/queues/q/reset-stats", "", "queue.reset-stats q")
		do("DELETE", "/v1/queues/q", "", "queue.delete q")
		b.dial5().Connect("c", mqtttest.Login("u", "second-secret"), mqtttest.Expiry(60))
		do("DELETE", "/v1/clients/c", "", "client.disconnect c")
		do("DELETE", "/v1/clients/c/session", "", "session.delete c")
		b.as("u", "second-secret").do("PUT", "/v1/queues/q", "").expect(403)
		b.api().do("GET", "/v1/queues", "").expect(401)
		b.as("u", "first-secret").do("GET", "/v1/queues", "").expect(401)
		expect("u 127.0.0.1 login.fail http")
		do("DELETE", "/v1/users/u", "", "user.delete u")
		if !slices.Equal(b.audits(), want) {
			t.Errorf("got:\n%s\nwant:\n%s", strings.Join(b.audits(), "\n"), strings.Join(want, "\n"))
		}
		b.expectUnlogged("-secret", "pbkdf2")
	})
}

func TestImport(t *testing.T) {
	const hash = "$7$101$tbfm3oCYvBScLOLo$8YGs2fG2bOBXBWg/oyhGAlNhxC2P8HoLtSUBxLsTsiqAQchRIZodIQOpNGSGK3k1w5xh249nWY7Io7sKeg2wLw==" // of "pässword 1"
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b, admin := startClosed(t, kind)
		commands := b.adminCLI()
		var fleet strings.Builder
		for i := range 2000 {
			fmt.Fprintf(&fleet, "meter-%d:%s\r\n", i, hash)
		}
		commands.expect(commands.ok("user", "import", writeFile(t, "passwd", fleet.String()), "--publish", "meters/{user}"), "2000 new")

		sheet := commands.fed("\ufeffName;Password;Publish\r\nnew;one;a|b\r\n;;\r\nmeter-7;two;\r\n")
		sheet.fails(6, `line 4: user "meter-7": it exists`, "user", "import", "-")
		admin.do("GET", "/v1/users/new", "").expect(404)
		commands.expect(sheet.ok("user", "import", "-", "--replace"), "1 new, 1 replaced")
		live := b.dial5().Connect("live", mqtttest.Login("new", "one"))
		sheet.ok("user", "import", "-", "--replace")
		live.Publish("b", "the same password ends no connection", 1)
		commands.fed("name,password\nadmin,x").fails(6, "no longer be one", "user", "import", "-", "--replace")
		b.as("new", "one").do("POST", "/v1/users", `{"users": [{"name": "x", "password": "x"}]}`).expect(403)
		admin.do("POST", "/v1/users", `{"users": [`+strings.Repeat("{},", 100_000)+`{}]}`).expect(413)

		b.restart()
		meter := b.dial5().Connect("m", mqtttest.Login("meter-1999", "pässword 1"))
		meter.Publish("meters/meter-1999", "", 1)
		expectCode(t, "another meter's topic", meter.Offer("meters/meter-1", "", 1), 0x87)
	})
}
