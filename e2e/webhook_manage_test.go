package e2e

import (
	"net"
	"strings"
	"testing"
)

func TestWebhooksAreForAdmins(t *testing.T) {
	t.Parallel()
	b := startBroker(t, embeddedSpool)
	b.api().ok("PUT", "/v1/users/ops", `{"password_hash": "`+hashOfPW+`", "admin": true}`)
	admin, user := b.as("ops", "pw"), b.as("user", "p")
	admin.ok("PUT", "/v1/users/user", `{"password": "p", "create_queues": ["*"]}`)
	created := admin.do("PUT", "/v1/webhooks/in", `{"verify": "token", "secret": "t0ken", "topic": "a"}`).expect(201).body
	for _, method := range []string{"GET", "PUT", "PATCH", "DELETE"} {
		user.do(method, "/v1/webhooks/in", "").expect(403)
		b.api().do(method, "/v1/webhooks/in", "").expect(401)
	}
	user.do("GET", "/v1/webhooks", "").expect(403)
	user.do("PUT", "/v1/queues/in_unrouted", "").expect(403)

	var problem struct{ Field string }
	if admin.do("PATCH", "/v1/webhooks/in", `{"topic": "$queue/q", "secret": "other"}`).expect(400).decode(&problem); problem.Field != "topic" {
		t.Errorf("the refusal blames %q", problem.Field)
	}
	admin.do("PUT", "/v1/webhooks/tmp", `{"verify": "token", "secret": "s"}`).expect(400)
	if again := admin.do("PUT", "/v1/webhooks/in", created).expect(200).body; again != created || strings.Contains(created, "t0ken") {
		t.Errorf("put back, %s became %s", created, again)
	}
	admin.ok("PATCH", "/v1/webhooks/in", `{"topic": null}`)
	b.api().ok("POST", "/hooks/in", "x", hookToken)
	admin.expectTopics("in_unrouted", "hooks/in")
	user.do("GET", "/v1/queues/in_unrouted/messages", "").expect(403)
	admin.do("PATCH", "/v1/webhooks/none", "{}").expect(404)
	admin.do("DELETE", "/v1/webhooks/none", "").expect(404)
}

func TestWebhooksOfTheConfigFile(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		const kept = "webhooks:\n  - name: kept\n    verify: token\n    secret: \"${HOOK_TOKEN}\"\n"
		file := writeFile(t, "sluice.yaml", kept+"  - {name: dropped, verify: token, secrets: [new, t0ken]}\n")
		b := newBroker(t, kind, "--config", file)
		b.env = []string{"HOOK_TOKEN=t0ken"}
		b.start()
		a := b.api()
		a.ok("PUT", "/v1/webhooks/by-hand", `{"verify": "token", "secret": "t0ken"}`)
		expect := func(dropped int) {
			t.Helper()
			for name, status := range map[string]int{"kept": 200, "by-hand": 200, "dropped": dropped} {
				a.do("POST", "/hooks/"+name, "x", hookToken, "Idempotency-Key: 1").expect(status)
			}
		}
		rewriteFile(t, file, kept+"    topic: a/#\n")
		if logged := b.reload(); !strings.Contains(logged, "sluice.yaml:5: webhooks: kept: topic") {
			t.Errorf("a bad topic was logged as %s", logged)
		}
		expect(200)
		rewriteFile(t, file, kept)
		b.reload()
		expect(404)
		b.restart()
		expect(404)
		a.expectTopics("kept_unrouted", "hooks/kept")
	})
}

func TestWebhookListenerServesNothingElse(t *testing.T) {
	t.Parallel()
	address := freeAddress(t)
	b := startBroker(t, embeddedSpool, "--hooks", address)
	inside, outside := b.api(), api{t: t, base: "http://" + address}
	inside.ok("PUT", "/v1/webhooks/in", `{"verify": "github", "secret": "s"}`)
	foreign := append(signedByGitHub("s", "1", "x"), "Origin: https://sender.example", "X-Forwarded-For: 192.0.2.1", "Sec-Fetch-Site: cross-site")
	inside.ok("POST", "/hooks/in", "x", foreign...)
	outside.ok("POST", "/hooks/in", "x", foreign...)
	outside.ok("GET", "/healthz", "", foreign...)
	outside.ok("GET", "/readyz", "", foreign...)
	outside.do("GET", "/hooks/in", "").expect(405)
	outside.do("OPTIONS", "/hooks/in", "").expect(405)
	for _, path := range []string{"/", "/v1/webhooks", "/v1/queues", "/openapi.json", "/metrics", "/hooks/../v1/queues"} {
		outside.do("GET", path, "").expect(404)
	}

	// An unsigned request is refused on its headers, before any of its body comes.
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	answer := make([]byte, 12)
	if _, err = conn.Write([]byte("POST /hooks/in HTTP/1.1\r\nHost: sender.example\r\nContent-Length: 30000000\r\n\r\n")); err == nil {
		_, err = conn.Read(answer)
	}
	if string(answer) != "HTTP/1.1 401" {
		t.Errorf("got %q and %v", answer, err)
	}
}

func TestWebhookCommands(t *testing.T) {
	t.Parallel()
	b := startBroker(t, embeddedSpool)
	run := func(stdin, want string, args ...string) {
		t.Helper()
		cmd := sluice(t, append([]string{"webhook", "--server", b.url()}, args...)...)
		cmd.Stdin = strings.NewReader(stdin)
		if printed, _ := cmd.CombinedOutput(); !strings.Contains(string(printed), want) || strings.Contains(string(printed), "t0ken") {
			t.Errorf("%q printed %q, want %q", args, printed, want)
		}
	}
	run("", "--verify is missing", "add", "in")
	run("", "the secret is empty", "add", "in", "--verify", "token")
	run("new\r\nt0ken\r\n", b.url()+"/hooks/in", "add", "in", "--verify", "token", "--topic", "a/{json:b}")
	run("", "exists already", "add", "in", "--verify", "token", "--secret", "s")
	b.api().ok("POST", "/hooks/in", "x", hookToken)
	b.api().do("POST", "/hooks/in", "x", hookToken+"2").expect(401)
	run("", "the token is wrong", "show", "in")
	run("", "a/{json:b}", "list")
	run("", `"accepted": 1`, "list", "--json")
	run("", "Removed webhook in", "remove", "in")
	run("", "No webhooks", "list")
}
