package e2e

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestALargeEventComesInByWebhookAndLeavesByPush(t *testing.T) {
	random := make([]byte, 25<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	event := string(random)
	everyKind(t, func(t *testing.T, kind spoolKind) {
		a, sink := startUnwatched(t, kind).api(), startPushSink(t, nil)
		a.ok("PUT", "/v1/webhooks/gh", `{"verify": "github", "secret": "s", "topic": "out/gh"}`)
		a.putPushQueue(sink.url(), `"secret": "`+pushSecret+`",`, "")
		var stored struct{ ID string }
		a.ok("POST", "/hooks/gh", event, signedByGitHub("s", "7", event)...).decode(&stored)
		p := sink.await(1)[0]
		expectSigned(t, p)
		if p.body != event || p.Header.Get("webhook-id") != stored.ID || p.Header.Get("Sluice-Property-X-Github-Delivery") != "7" {
			t.Errorf("got %d bytes with %v", len(p.body), p.Header)
		}
		a.awaitDepth("out", 0)
	})
}

func TestPushPublishesToAnotherSluice(t *testing.T) {
	t.Parallel()
	near, far := startBroker(t, embeddedSpool).api(), startBroker(t, embeddedSpool).api()
	far.putQueue("in", `{"subscriptions": ["in"]}`)
	near.putPushQueue(far.base+"/v1/topics/in", `"secret": "`+pushSecret+`",`, `"partitions": 2,`)
	const members = `"key": "größe 100%", "priority": 7, "content_type": "text/plain",
		"properties": {"für wen": " 5%\n", "message-id": "same", "delay": "1ms"}}`
	near.ok("POST", "/v1/publish", `[{"topic": "out/a", "payload": "a", `+members+`, {"topic": "out/b", "payload": "b", `+members+`]`)
	near.awaitStats("out", func(s queueStats) bool { return s.Dequeued == 2 })

	got := far.storedEvents("in")
	if len(got) != 2 || got[0].Payload+got[1].Payload != "ab" {
		t.Fatalf("got %+v", got)
	}
	properties := map[string]string{"für wen": " 5%\n", "message-id": "same"}
	if m := got[0]; m.Key != "größe 100%" || m.Priority != 7 || m.ContentType != "text/plain" || !maps.Equal(m.Properties, properties) {
		t.Errorf("the message became %+v", m)
	}

	for _, id := range []string{"Sluice-Id: 1", "Sluice-Id: 2"} {
		expectPhrases(t, far.ok("POST", "/v1/topics/in", "", id, "Sluice-Delivery-Count: 1").body, `"duplicate":false`)
		expectPhrases(t, far.ok("POST", "/v1/topics/in", "", id, "Sluice-Delivery-Count: 2").body, `"duplicate":true`)
	}
	far.do("POST", "/v1/topics/in", "", "Sluice-Topic: other").expect(400)
}
