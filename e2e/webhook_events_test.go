package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
)

const hookToken = "Authorization: Bearer t0ken"

type storedEvent struct {
	Topic, Key, Payload string
	Binary              []byte `json:"payload_base64"`
	ContentType         string `json:"content_type"`
	Priority            int
	Properties          map[string]string
}

func (a api) storedEvents(queue string) []storedEvent {
	a.t.Helper()
	var answer struct{ Messages []storedEvent }
	a.ok("GET", "/v1/queues/"+queue+"/messages", "").decode(&answer)
	return answer.Messages
}

func (a api) expectTopics(queue string, want ...string) {
	a.t.Helper()
	var got []string
	for _, e := range a.storedEvents(queue) {
		got = append(got, e.Topic)
	}
	if !slices.Equal(got, want) {
		a.t.Errorf("queue %s holds the topics %q, want %q", queue, got, want)
	}
}

func TestWebhookEventsAreKeptOnceWhereverTheyGo(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.ok("PUT", "/v1/webhooks/in", `{"verify": "token", "secret": "t0ken", "topic": "{query:to}/{query:then}"}`)
		send := func(id, to string) response {
			return a.do("POST", "/hooks/in?then=a&to="+to, "x", hookToken, "Idempotency-Key: "+id)
		}
		a.putQueue("a", `{"subscriptions": ["a/#"]}`)
		a.putQueue("picky", `{"subscriptions": ["picky/#"], "selector": "colour = 'red'"}`)
		a.putQueue("lossy", `{"subscriptions": ["lossy/#"], "incoming": false, "reject_on_discard": "never"}`)
		a.putQueue("small", `{"subscriptions": ["small/#"], "max_messages": 1}`)
		a.putQueue("paused", `{"subscriptions": ["paused/#"], "incoming": false}`)
		send("1", "a").expect(200)
		send("1", "elsewhere").expect(200)
		a.do("GET", "/v1/queues/in_unrouted", "").expect(404)

		var senders sync.WaitGroup
		for range 8 {
			senders.Go(func() {
				if r, err := a.try("POST", "/hooks/in?to=late", "x", hookToken, "Idempotency-Key: 2"); err != nil || r.status != http.StatusOK {
					t.Errorf("one of several at once: %v %s", err, r.body)
				}
			})
		}
		senders.Wait()
		for _, to := range []string{"picky", "lossy", "$queue", "$SYS"} {
			send(to, to).expect(200)
		}
		send("3", "small").expect(200)
		if send("4", "small").expect(429).header.Get("Retry-After") == "" {
			t.Error("a 429 has no Retry-After")
		}
		send("4", "paused").expect(503)

		b.restart()
		a.putQueue("late", `{"subscriptions": ["late/#"]}`)
		send("2", "late").expect(200)
		send("4", "late").expect(200)
		a.expectTopics("a", "a/a")
		a.expectTopics("late", "late/a")
		a.expectTopics("in_unrouted", "late/_", "picky/a", "lossy/a", "%24queue/a", "%24SYS/a")

		a.ok("PATCH", "/v1/queues/in_unrouted", `{"max_messages": 5, "reject_on_discard": "never"}`)
		send("5", "nowhere").expect(429)
		a.ok("POST", "/v1/queues/in_unrouted/redrive", `{"to": "late"}`)
		a.awaitDepth("late", 6)
		a.ok("DELETE", "/v1/queues/in_unrouted", "")
		send("5", "nowhere").expect(200)
		a.expectTopics("in_unrouted", "nowhere/a")

		a.ok("DELETE", "/v1/webhooks/in", "")
		send("1", "a").expect(404)
		a.ok("PUT", "/v1/webhooks/in", `{"verify": "token", "secret": "t0ken", "topic": "a/again"}`)
		send("1", "a").expect(200)
		a.expectTopics("a", "a/a", "a/again")
	})
}

func TestWebhookHeadersBecomeHarmlessProperties(t *testing.T) {
	t.Parallel()
	a := startBroker(t, embeddedSpool).api()
	a.putQueue("q", `{"subscriptions": ["in/#"]}`)
	a.ok("PUT", "/v1/webhooks/in", `{"verify": "token", "secret": "t0ken", "header": "X-Pass", "topic": "in/{header:x-kind}/{json:a.b}/{json:a}", "key": "{json:n}"}`)
	a.ok("POST", "/hooks/in/?access_token=t0ken", `{"a": {"b": "c/d"}, "n": 12345678901234567890}`,
		"X-Pass: t0ken", "Cookie: a=t0ken", "X-Original-Uri: /hooks/in?access_token=t0ken", "Connection: X-Hop", "X-Hop: 1", "User-Agent: u", "Accept-Encoding: identity",
		"X-Kind: k", "X-Odd: a\xff\tb", "Priority: u=1", "Delay: 1h", "Persistent: false", "Partition-Key: p", "Message-Id: m", "Sluice-Id: forged", "Content-Type: text/plain")
	var received struct{ Messages []storedEvent }
	a.ok("POST", "/v1/queues/q/receive", "").decode(&received)
	want := map[string]string{
		"user-agent": "u", "accept-encoding": "identity", "x-kind": "k", "x-odd": "a%FF%09b", "http-priority": "u=1", "http-delay": "1h",
		"http-persistent": "false", "http-partition-key": "p", "http-message-id": "m", "http-sluice-id": "forged",
	}
	if len(received.Messages) != 1 {
		t.Fatalf("received %+v", received)
	}
	if e := received.Messages[0]; e.Topic != "in/k/c%2Fd/_" || e.Key != "12345678901234567890" || e.Priority != 4 || e.ContentType != "text/plain" || !maps.Equal(e.Properties, want) {
		t.Errorf("the event became %+v", e)
	}
	a.ok("POST", "/hooks/in", "", "X-Pass: t0ken")
	api{t, a.base, "anyone", "t0ken"}.ok("POST", "/hooks/in", "")
}

func TestWebhookBodyDigestStopsAReplayUnderAnotherID(t *testing.T) {
	t.Parallel()
	a := startBroker(t, embeddedSpool).api()
	for name, want := range map[string]int{"plain": 2, "strict": 1} {
		a.ok("PUT", "/v1/webhooks/"+name, `{"verify": "github", "secret": "s"}`)
		if name == "strict" {
			a.ok("PATCH", "/v1/webhooks/strict", `{"event_id": "{body:sha256}"}`)
		}
		a.ok("POST", "/hooks/"+name, "{}", signedByGitHub("s", "1", "{}")...)
		a.ok("POST", "/hooks/"+name, "{}", signedByGitHub("s", "2", "{}")...)
		if s := a.hookStats(name); s.Accepted != want || s.Unrouted != want {
			t.Errorf("%s: %+v", name, s)
		}
	}
}

func TestWebhookLargeAndCompressedEvents(t *testing.T) {
	random := make([]byte, 25<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	large := string(random)
	compress := func(size int) string {
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
		_, _ = w.Write(make([]byte, size))
		_ = w.Close()
		return packed.String()
	}
	small, bomb := compress(3), compress(26<<20)
	everyKind(t, func(t *testing.T, kind spoolKind) {
		b := startUnwatched(t, kind, "--max-message-size", "25MiB")
		a := b.api()
		a.ok("PUT", "/v1/webhooks/gh", `{"verify": "github", "secret": "s"}`)
		a.ok("POST", "/hooks/gh", large, signedByGitHub("s", "1", large)...)
		a.ok("POST", "/hooks/gh", small, append(signedByGitHub("s", "2", small), "Content-Encoding: gzip")...)
		a.do("POST", "/hooks/gh", bomb, append(signedByGitHub("s", "3", bomb), "Content-Encoding: gzip")...).expect(413)
		a.do("POST", "/hooks/gh", "junk", append(signedByGitHub("s", "3", "junk"), "Content-Encoding: gzip")...).expect(400)
		b.restart()
		for i, want := range []string{large, "\x00\x00\x00"} {
			var received struct{ Messages []storedEvent }
			a.ok("POST", "/v1/queues/gh_unrouted/receive", `{"consumer": "c", "wait": 30, "ack_timeout": "10m"}`).decode(&received)
			if len(received.Messages) != 1 || received.Messages[0].Payload+string(received.Messages[0].Binary) != want {
				t.Fatalf("event %d did not come out as it went in", i+1)
			}
		}
	})
}

func TestWebhookCloudEvents(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		a.putQueue("q", `{"subscriptions": ["ce/#"], "max_messages": 4}`)
		a.ok("PUT", "/v1/webhooks/ce", `{"verify": "token", "secret": "t0ken", "topic": "ce/{ce:type}/{json:n}"}`)
		consent := a.ok("OPTIONS", "/hooks/ce", "", "WebHook-Request-Origin: sender.example").header
		if consent.Get("WebHook-Allowed-Origin") != "sender.example" || consent.Get("WebHook-Allowed-Rate") != "*" || !strings.Contains(consent.Get("Allow"), "POST") {
			t.Errorf("the handshake got %v", consent)
		}
		numbered := func(n int) event.Event {
			e := event.New()
			e.SetID(fmt.Sprint(n % 2))
			e.SetSource(fmt.Sprint("/source/", n/2))
			e.SetType("made")
			e.SetExtension("partitionkey", "k")
			_ = e.SetData(event.ApplicationJSON, map[string]int{"n": n})
			return e
		}
		target := a.base + "/hooks/ce?access_token=t0ken"
		expect := func(status int) func(*http.Request, error) {
			return func(r *http.Request, err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
				answer, err := httpClient.Do(r)
				if err != nil || answer.Body.Close() != nil || answer.StatusCode != status {
					t.Fatalf("got %+v and %v, want %d", answer, err, status)
				}
			}
		}
		expect(200)(cehttp.NewHTTPRequestFromEvent(binding.WithForceBinary(t.Context()), target, numbered(0)))
		expect(200)(cehttp.NewHTTPRequestFromEvent(binding.WithForceStructured(t.Context()), target, numbered(1)))
		batch := []event.Event{numbered(0), numbered(1), numbered(2), numbered(2), numbered(3), numbered(4)}
		expect(429)(cehttp.NewHTTPRequestFromEvents(t.Context(), target, batch))
		a.ok("PATCH", "/v1/queues/q", `{"max_messages": null}`)
		expect(200)(cehttp.NewHTTPRequestFromEvents(t.Context(), target, batch))

		const good, structured, batched = `{"specversion": "1.0", "id": "9", "source": "s", "type": "t"}`, "Content-Type: application/cloudevents+json", "Content-Type: application/cloudevents-batch+json; charset=utf-8"
		for _, bad := range []string{`[` + good + `, {"specversion": "1.0"}]`, `[` + good, `[` + good + `] 1`, `[null]`, good, ``} {
			a.do("POST", "/hooks/ce", bad, hookToken, batched).expect(400)
		}
		for _, bad := range []string{`{}`, `null`, ``, good + "}", `{"data_base64":1,` + good[1:], `{"specversion": "1.0", "id": 1, "source": "s", "type": "t"}`} {
			a.do("POST", "/hooks/ce", bad, hookToken, structured).expect(400)
		}
		a.do("POST", "/hooks/ce", "", hookToken, "Ce-Specversion: 1.0", "Ce-: x").expect(400)
		a.do("POST", "/hooks/ce", "", hookToken, "Ce-Specversion: 7").expect(400)
		a.do("POST", "/hooks/ce", "", hookToken, "Content-Type: application/cloudevents+avro").expect(415)
		a.ok("POST", "/hooks/ce", "[]", hookToken, batched)

		a.expectTopics("q", "ce/made/0", "ce/made/1", "ce/made/2", "ce/made/3", "ce/made/4")
		for n, e := range a.storedEvents("q") {
			if e.Payload != fmt.Sprintf(`{"n":%d}`, n) || e.Key != "k" || e.ContentType != event.ApplicationJSON || e.Properties["ce-source"] != fmt.Sprint("/source/", n/2) {
				t.Errorf("event %d became %+v", n, e)
			}
		}
		a.ok("POST", "/hooks/ce", "", hookToken, "Ce-Specversion: 1.0", "Ce-Id: a%20b", "Ce-Source: s", "Ce-Type: %E2%82%AC")
		a.ok("POST", "/hooks/ce", `{"specversion": "1.0", "id": "a b", "source": "s", "type": "t"}`, hookToken, structured)
		a.ok("POST", "/hooks/ce", `{"specversion": "1.0", "id": "b", "source": "s", "type": "t", "datacontenttype": null, "data_base64": "\/wA="}`, hookToken, structured)
		a.ok("POST", "/hooks/ce", `{"data": "a\nb", "datacontenttype": "text/plain", `+good[1:], hookToken, structured)
		if rest := a.storedEvents("q")[5:]; len(rest) != 3 || rest[2].Payload != "a\nb" || rest[0].Topic != "ce/€/_" || string(rest[1].Binary) != "\xff\x00" {
			t.Errorf("encoded attributes and data became %+v", rest)
		}
	})
}
