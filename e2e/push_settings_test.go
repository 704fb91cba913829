package e2e

import (
	"net/http"
	"strings"
	"testing"
)

func expectNoSecret(t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(text, "hush") {
			t.Errorf("a secret is shown in:\n%s", text)
		}
	}
}

func TestPushIsForAdminsAndKeepsItsSecrets(t *testing.T) {
	t.Parallel()
	b, admin := startClosed(t, embeddedSpool, "--log-level", "debug")
	owner := b.as("ann", "ann-password")
	admin.ok("PUT", "/v1/users/ann", `{"password": "ann-password", "subscribe": ["#"], "create_queues": ["*"]}`)
	sink := startPushSink(t, nil)
	target := "http://hush:hush@" + sink.address + "/in?hush=1"
	admin.putPushQueue(target, `"secret": "`+pushSecret+`", "headers": {"X-Key": "hush"},`, `"owner": "ann",`)
	const path = "/v1/queues/out"
	shown, shownToOwner := admin.ok("GET", path, "").body, owner.ok("GET", path, "").body
	for _, body := range []string{shownToOwner, owner.ok("GET", "/v1/queues", "").body, owner.ok("PATCH", path, `{}`).body} {
		expectPhrases(t, body, `"url":"`+sink.url()+`/REDACTED"`)
	}
	owner.do("PUT", path, shown).expect(http.StatusForbidden) // or a guess at the path could be tested
	expectPhrases(t, shown, `"url":"http://REDACTED@`+sink.address+`/in?REDACTED"`, `"concurrency":8`, `"timeout":"30s"`)

	for _, body := range []string{`{"push": null}`, `{"push": {"concurrency": 2}}`, `{"push": {"url": "` + sink.url() + `"}}`, `{"push": {"secret": "` + pushSecret + `"}}`} {
		expectNoSecret(t, owner.do("PATCH", path, body).expect(http.StatusForbidden).body)
	}
	owner.do("PUT", "/v1/queues/own", `{"push": {"url": "`+sink.url()+`"}}`).expect(http.StatusForbidden)
	for push, want := range map[string]string{
		`"hush"`: "push: expected an object", `{"url": "hush"}`: "push: url: is not", `{"secret": ["hush"]}`: "push: secret: expected text",
		`{"headers": ["hush"]}`: "push: headers: expected an object", `{"headers": {"B": "REDACTED"}}`: "push: headers: REDACTED stands",
		`{"concurrency": 0}`: "push: concurrency: must", `{"timeot": 1}`: "the nearest valid key",
	} {
		refusal := admin.do("PATCH", path, `{"push": `+push+`}`)
		expectPhrases(t, refusal.body, want, `"invalid"`)
		expectNoSecret(t, refusal.body)
	}

	for i, change := range []func() response{
		func() response { return admin.ok("PUT", path, shown) },
		func() response { return admin.ok("PUT", path, shownToOwner) },
		func() response { return owner.ok("PUT", path, shownToOwner) },
		func() response {
			return owner.ok("PUT", path, `{"subscriptions": ["out/#"], "permission": "read-only"}`)
		},
		func() response { return owner.ok("PATCH", path, `{"quota": "2GB"}`) },
		func() response { return admin.ok("PATCH", path, `{"push": {"concurrency": 2}}`) },
		func() response { return admin.ok("DELETE", "/v1/users/ann", "") },
		func() response { b.stop(); b.start(); return admin.ok("GET", "/v1/queues", "") },
	} {
		expectNoSecret(t, change().body)
		admin.publishOut(1, 1)
		p := sink.await(i + 1)[i]
		expectSigned(t, p)
		if _, password, _ := p.BasicAuth(); password != "hush" || p.RequestURI != "/in?hush=1" || p.Header.Get("X-Key") != "hush" {
			t.Errorf("after change %d: %s with %v", i, p.RequestURI, p.Header)
		}
		admin.awaitDepth("out", 0)
	}
	if expectNoSecret(t, b.log()); strings.Contains(b.log(), "unbound") {
		t.Error("a change of rights unbound the push")
	}
}
