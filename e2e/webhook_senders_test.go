package e2e

import (
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	stripewebhook "github.com/stripe/stripe-go/v85/webhook"
)

// The secrets are in the one form that every scheme takes.
const hookSecret, nextHookSecret = "whsec_b2xkLWhvb2stc2VjcmV0", "whsec_bmV3LWhvb2stc2VjcmV0"

func macOf(algorithm func() hash.Hash, secret, text string) []byte {
	mac := hmac.New(algorithm, []byte(secret))
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func signedByGitHub(secret, id, body string) []string {
	return []string{"X-Hub-Signature-256: sha256=" + hex.EncodeToString(macOf(sha256.New, secret, body)), "X-GitHub-Delivery: " + id}
}

func signedBySlack(secret, body string, at time.Time) []string {
	return []string{
		"X-Slack-Signature: v0=" + hex.EncodeToString(macOf(sha256.New, secret, fmt.Sprintf("v0:%d:%s", at.Unix(), body))),
		fmt.Sprintf("X-Slack-Request-Timestamp: %d", at.Unix()),
	}
}

// hookEvent is an event as a sender is about to sign it.
type hookEvent struct {
	secret, id, body string
	at               time.Time
}

// hookSenders has each scheme's further settings, and its query and headers for an event.
var hookSenders = map[string]struct {
	settings string
	timed    bool
	sign     func(hookEvent) (query string, headers []string)
}{
	"github": {sign: func(e hookEvent) (string, []string) { return "", signedByGitHub(e.secret, e.id, e.body) }},
	"slack":  {timed: true, sign: func(e hookEvent) (string, []string) { return "", signedBySlack(e.secret, e.body, e.at) }},
	"stripe": {timed: true, sign: func(e hookEvent) (string, []string) {
		signed := stripewebhook.GenerateTestSignedPayload(&stripewebhook.UnsignedPayload{Payload: []byte(e.body), Secret: e.secret, Timestamp: e.at})
		return "", []string{"Stripe-Signature: " + strings.Replace(signed.Header, ",", ",v1=00ff,", 1) + ",v0=00"}
	}},
	"shopify": {sign: func(e hookEvent) (string, []string) {
		return "", []string{"X-Shopify-Hmac-Sha256: " + base64.StdEncoding.EncodeToString(macOf(sha256.New, e.secret, e.body)), "X-Shopify-Event-Id: " + e.id}
	}},
	"twilio": {sign: func(e hookEvent) (string, []string) {
		query := fmt.Sprintf("?bodySHA256=%x", sha256.Sum256([]byte(e.body)))
		signature := macOf(sha1.New, e.secret, "https://hooks.example/hooks/twilio"+query)
		return query, []string{"X-Twilio-Signature: " + base64.StdEncoding.EncodeToString(signature), "I-Twilio-Idempotency-Token: " + e.id}
	}},
	"standard": {timed: true, sign: func(e hookEvent) (string, []string) {
		signer, _ := standardwebhooks.NewWebhook(e.secret)
		signature, _ := signer.Sign(e.id, e.at, []byte(e.body))
		return "", []string{"webhook-signature: " + signature, "webhook-id: " + e.id, fmt.Sprintf("webhook-timestamp: %d", e.at.Unix())}
	}},
	"hmac": {settings: `, "header": "X-Proof", "algorithm": "sha512", "encoding": "base64", "event_id": "{json:id}"`, sign: func(e hookEvent) (string, []string) {
		return "", []string{"X-Proof: " + base64.StdEncoding.EncodeToString(macOf(sha512.New, e.secret, e.body))}
	}},
	"token": {sign: func(e hookEvent) (string, []string) {
		return "", []string{"Authorization: Bearer " + e.secret, "Idempotency-Key: " + e.id}
	}},
}

func (a api) sendEvent(scheme, secret, id string, at time.Time) response {
	a.t.Helper()
	body := fmt.Sprintf(`{"id": %q, "event_id": %[1]q}`, id)
	query, headers := hookSenders[scheme].sign(hookEvent{secret, id, body, at})
	return a.do("POST", "/hooks/"+scheme+query, body, headers...)
}

type hookStats struct {
	Accepted, Unrouted, Duplicate, Refused int
	Last                                   struct{ Code, Reason string } `json:"last_refusal"`
}

func (a api) hookStats(name string) hookStats {
	a.t.Helper()
	var answer struct{ Stats hookStats }
	a.ok("GET", "/v1/webhooks/"+name, "").decode(&answer)
	return answer.Stats
}

func TestWebhookSendersRotateAndRepeat(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		a := b.api()
		for scheme, sender := range hookSenders {
			path, now := "/v1/webhooks/"+scheme, time.Now()
			a.putQueue(scheme, `{"subscriptions": ["hooks/`+scheme+`"], "dedup_window": 0}`)
			a.do("PUT", path, fmt.Sprintf(`{"verify": %q, "secret": %q%s}`, scheme, hookSecret, sender.settings)).expect(201)
			a.sendEvent(scheme, hookSecret, "1", now).expect(200)
			a.sendEvent(scheme, hookSecret, "1", now.Add(time.Second)).expect(200)
			a.sendEvent(scheme, nextHookSecret, "2", now).expect(401)

			a.ok("PATCH", path, fmt.Sprintf(`{"secrets": [%q, %q]}`, nextHookSecret, hookSecret))
			a.sendEvent(scheme, nextHookSecret, "2", now).expect(200)
			a.sendEvent(scheme, hookSecret, "3", now).expect(200)
			a.ok("PATCH", path, fmt.Sprintf(`{"secret": %q}`, nextHookSecret))
			a.sendEvent(scheme, hookSecret, "4", now).expect(401)
			a.do("POST", "/hooks/"+scheme, "{}").expect(401)
			if s := a.hookStats(scheme); s.Accepted != 3 || s.Duplicate != 1 || s.Refused != 3 || s.Last.Code != "unauthenticated" {
				t.Errorf("%s: the stats are %+v", scheme, s)
			}
			if sender.timed {
				a.sendEvent(scheme, nextHookSecret, "5", now.Add(-10*time.Minute)).expect(401)
				a.sendEvent(scheme, nextHookSecret, "5", now.Add(10*time.Minute)).expect(401)
			}
		}
		b.restart()
		shown := a.ok("GET", "/v1/webhooks", "").body
		for scheme := range hookSenders {
			for _, id := range []string{"1", "2", "3", "6"} {
				a.sendEvent(scheme, nextHookSecret, id, time.Now()).expect(200)
			}
			if depth := a.stats(scheme).Depth; depth != 4 {
				t.Errorf("%s: four events left %d messages", scheme, depth)
			}
			shown += a.ok("GET", "/v1/queues/"+scheme+"/messages", "").body
		}
		for _, credential := range []string{hookSecret[6:], nextHookSecret[6:], `signature"`, "hmac-sha", "x-proof", "authorization", "sha256="} {
			if strings.Contains(shown+b.log(), credential) {
				t.Errorf("%s shows in an answer or the log:\n%s", credential, shown)
			}
		}
	}, "--public-url", "https://hooks.example")
}

func TestWebhookHandshakesAndAnswers(t *testing.T) {
	t.Parallel()
	a := startBroker(t, embeddedSpool).api()
	a.putQueue("all", `{"subscriptions": ["#"]}`)
	a.ok("PUT", "/v1/webhooks/slack", `{"verify": "slack", "secret": "s", "topic": "slack/{form:command}/{json:type}"}`)
	slack := func(body string) response {
		return a.ok("POST", "/hooks/slack", body, signedBySlack("s", body, time.Now())...)
	}
	const challenge = `{"type": "url_verification", "challenge": "<abc>"}`
	var echo struct{ Challenge string }
	if slack(challenge).decode(&echo); echo.Challenge != "<abc>" {
		t.Errorf("the challenge came back as %q", echo.Challenge)
	}
	a.do("POST", "/hooks/slack", challenge, signedBySlack("other", challenge, time.Now())...).expect(401)
	a.ok("POST", "/hooks/slack", "ssl_check=1&token=x")
	if answer := slack("command=%2Fship").body + slack("payload=%7B%22type%22%3A%22block_actions%22%7D").body; answer != "" {
		t.Errorf("Slack was answered %q", answer)
	}

	a.ok("PUT", "/v1/webhooks/sms", `{"verify": "twilio", "secret": "s", "topic": "sms/{form:To}"}`)
	signature := base64.StdEncoding.EncodeToString(macOf(sha1.New, "s", a.base+"/hooks/sms?a=1BodyhiTo+1"))
	answer := a.ok("POST", "/hooks/sms?a=1", "To=%2B1&Body=hi", "X-Twilio-Signature: "+signature)
	if !strings.HasPrefix(answer.header.Get("Content-Type"), "text/xml") || !strings.Contains(answer.body, "<Response>") {
		t.Errorf("Twilio was answered %q", answer.body)
	}
	a.expectTopics("all", "slack/%2Fship/_", "slack/_/block_actions", "sms/%2B1")

	a.ok("PUT", "/v1/webhooks/shop", `{"verify": "shopify", "secret": "s"}`)
	_, headers := hookSenders["shopify"].sign(hookEvent{secret: "s", id: "1", body: "{}"})
	for _, topic := range []string{"orders/create", "orders/paid", "orders/paid"} {
		a.ok("POST", "/hooks/shop", "{}", append(headers, "X-Shopify-Topic: "+topic)...)
	}
	if s := a.hookStats("shop"); s.Accepted != 2 || s.Duplicate != 1 {
		t.Errorf("two of Shopify's topics under one event id: %+v", s)
	}
}

func TestATokenReachesNoPropertyUnderAnyName(t *testing.T) {
	t.Parallel()
	a := startBroker(t, embeddedSpool).api()
	a.ok("PUT", "/v1/webhooks/t", `{"verify": "token", "secrets": ["hush/hush", "hush"], "header": "Ce-Pass"}`)
	a.ok("POST", "/hooks/t", "", "Ce-Pass: hush", "Ce-Specversion: 1.0", "Ce-Id: 1", "Ce-Source: s", "Ce-Type: access_token.made",
		"Ce-Copy: hush", "X-Key: Key hush/hush", "X-Query: t=hush%2Fhush", "X-Original-Uri: /hooks/t?access%5Ftoken=hush", "X-Kept: yes")
	stored := a.ok("GET", "/v1/queues/t_unrouted/messages", "").body
	expectNoSecret(t, stored)
	expectPhrases(t, stored, `"x-kept":"yes"`, `"ce-type":"access_token.made"`)
}
