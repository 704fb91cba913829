package e2e

import (
	"net/http"
	"testing"
)

func TestPushFollowsTheConfigFileAndTheCommandLine(t *testing.T) {
	t.Parallel()
	first, second := startPushSink(t, nil), startPushSink(t, func(pushed, http.Header) int { return http.StatusTeapot })
	file := writeFile(t, "sluice.yaml", `queues:
  - name: out
    subscriptions: out/#
    push:
      url: `+first.url()+`
      secret: "${PUSH_SECRET}"
      headers: {X-Key: hush, X-Number: 007}
      timeout: 5
`)
	b := newBroker(t, embeddedSpool, "--config", file)
	b.env = []string{"PUSH_SECRET=" + pushSecret}
	b.start()
	a := b.api()
	run := func(args ...string) string {
		t.Helper()
		output, err := sluice(t, append(args, "--server", b.url())...).CombinedOutput()
		if expectNoSecret(t, string(output)); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return string(output)
	}
	a.publishOut(1, 1)
	p := first.await(1)[0]
	if expectSigned(t, p); p.Header.Get("X-Number") != "007" {
		t.Errorf("got %v", p.Header)
	}
	a.awaitDepth("out", 0)

	run("queue", "update", "out", "--push-url", second.url(), "--push-header", "A: hush, b:c", "--push-header", "B: hush")
	a.publishOut(1, 1)
	p = second.await(1)[0]
	if expectSigned(t, p); p.Header.Get("A") != "hush, b:c" || p.Header.Get("X-Key") != "" {
		t.Errorf("got %v", p.Header)
	}
	a.awaitPush("fail", func(s pushStats) bool { return s.Failures > 0 })
	expectPhrases(t, run("queue", "show", "out"), "push.url "+second.url(), "push.secret REDACTED", "push.timeout 5s",
		"push.last_status 418", "push.last_error the endpoint answered 418")

	b.reload()
	first.await(2)
	a.awaitDepth("out", 0)

	run("queue", "update", "out", "--reset", "push")
	a.publishOut(1, 1)
	a.awaitStats("out", func(s queueStats) bool { return s.Consumers == 0 && s.Pending == 1 })
	run("queue", "delete", "out", "--force")
	run("queue", "create", "out", "-s", "out/#", "--push-url", first.url(), "--push-secret", pushSecret, "--push-concurrency", "2")
	a.publishOut(1, 1)
	expectSigned(t, first.await(3)[2])

	rewriteFile(t, file, "queues:\n  - name: out\n    push: {url: \"ftp://hush@localhost\"}\n")
	expectPhrases(t, b.reload(), "sluice.yaml:3", "push: url: is not")
	expectNoSecret(t, b.log())
}
