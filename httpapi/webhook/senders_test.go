package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
)

// vector is a signed request that somebody else published.
type vector struct {
	source       string
	spec         hook.Spec
	target, body string
	headers      []string
	// at is the signed time, or 0.
	at int64
}

const (
	twilioURL = "https://mycompany.com/myapp.php"
	rfcText   = "what do ya want for nothing?"
)

var vectors = []vector{
	{
		source: "GitHub's documentation", spec: hook.Spec{Verify: hook.GitHub, Secret: "It's a Secret to Everybody"}, body: "Hello, World!",
		headers: []string{"X-Hub-Signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"},
	},
	{
		source: "Slack's documentation", spec: hook.Spec{Verify: hook.Slack, Secret: "8f742231b10e8888abcd99yyyzzz85a5"}, at: 1531420618,
		body: "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V&channel_name=foobar&user_id=U2CERLKJA" +
			"&user_name=roadrunner&command=%2Fwebhook-collect&text=&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554" +
			"%2F96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
		headers: []string{"X-Slack-Signature: v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503", "X-Slack-Request-Timestamp: 1531420618"},
	},
	{
		source: "the Standard Webhooks library", spec: hook.Spec{Verify: hook.Standard, Secret: "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"}, at: 1614265330,
		body: `{"test": 2432232314}`,
		headers: []string{
			"webhook-signature: v1a,AAAA v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=", "webhook-id: msg_p5jXN8AQM9LWM0D4loKWxJek", "webhook-timestamp: 1614265330",
		},
	},
	{
		source: "Twilio's library, a form", spec: hook.Spec{Verify: hook.Twilio, Secret: "12345", PublicURL: twilioURL}, target: "/hooks/a?foo=1&bar=2",
		body:    "Digits=1234&CallSid=CA1234567890ABCDE&To=%2B18005551212&Caller=%2B14158675309&From=%2B14158675309&ReasonConferenceEnded=test&Reason=Participant",
		headers: []string{"X-Twilio-Signature: vOEb5UThFn24KEfnOFLQY2AE5FY="},
	},
	{
		source: "Twilio's library, JSON at a port", spec: hook.Spec{Verify: hook.Twilio, Secret: "12345"},
		target: "http://mycompany.com:1234/myapp.php?foo=1&bar=2&bodySHA256=0a1ff7634d9ab3b95db5c9a2dfe9416e41502b283a80c7cf19632632f96e6620",
		body:   `{"property": "value", "boolean": true}`, headers: []string{"X-Twilio-Signature: a9nBmqA0ju/hNViExpshrM61xv4="},
	},
	{
		source: "RFC 4231, as Shopify sends it", spec: hook.Spec{Verify: hook.Shopify, Secret: "Jefe"}, body: rfcText,
		headers: []string{"X-Shopify-Hmac-Sha256: W9zBRr9gdU5qBCQmCJV1x1oAPwidJzmDnexYuWTsOEM="},
	},
	{
		source: "RFC 4231", spec: hook.Spec{Verify: hook.HMAC, Secret: "Jefe", Header: "x-mac"}, body: rfcText,
		headers: []string{"X-Mac: sha256=5BDCC146BF60754E6A042426089575C75A003F089D2739839DEC58B964EC3843"},
	},
	{
		source: "RFC 2202", spec: hook.Spec{Verify: hook.HMAC, Secret: "Jefe", Header: "X-Mac", Algorithm: "SHA-1", Prefix: "HMAC "}, body: rfcText,
		headers: []string{"X-Mac: HMAC effcdf6ae5eb2fa2d27416d5f184df9c259a7c79"},
	},
}

func (v vector) verify(t *testing.T) error {
	t.Helper()
	v.spec.Name = "a"
	h, err := hook.Compile(v.spec, nil)
	if err != nil {
		t.Fatal(err)
	}
	r := httptest.NewRequest(http.MethodPost, cmp.Or(v.target, "/hooks/a"), strings.NewReader(v.body))
	for _, header := range v.headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	in := &request{Request: r, hook: h, publicURL: h.Spec.URL("", hook.Path+h.Spec.Name), now: time.Unix(v.at, 0), body: newBodies(1<<20).open(httptest.NewRecorder(), r)}
	return senders[h.Spec.Verify].verify(in)
}

func TestPublishedVectors(t *testing.T) {
	for _, v := range vectors {
		t.Run(v.source, func(t *testing.T) {
			expect := func(what string, want message.Code, edit func(*vector)) {
				t.Helper()
				changed := v
				edit(&changed)
				if err := changed.verify(t); message.CodeOf(err) != want {
					t.Errorf("%s: got %v, want %q", what, err, want)
				}
			}
			expect("as published", "", func(*vector) {})
			expect("as the old secret", "", func(v *vector) { v.spec.Secret, v.spec.Secrets = "", []string{"bmV3", v.spec.Secret} })
			expect("compressed after signing", "", func(v *vector) {
				v.body, v.headers = gzipped(v.body), append([]string{"Content-Encoding: gzip"}, v.headers...)
			})
			expect("another secret", message.Unauthenticated, func(v *vector) { v.spec.Secret = "bmV3" })
			expect("another body", message.Unauthenticated, func(v *vector) { v.body += " " })
			expect("no signature", message.Unauthenticated, func(v *vector) { v.headers = v.headers[1:] })
			expect("a shortened signature", message.Unauthenticated, func(v *vector) {
				v.headers = append([]string{v.headers[0][:len(v.headers[0])-4]}, v.headers[1:]...)
			})
			if v.at != 0 {
				for skew, want := range map[int64]message.Code{300: "", -300: "", 301: message.Unauthenticated, -301: message.Unauthenticated} {
					expect("at another time", want, func(v *vector) { v.at += skew })
				}
			}
		})
	}
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

func openBody(all *bodies, text string, length int64, encoding string) *body {
	r := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/", strings.NewReader(text))
	r.ContentLength = length
	r.Header.Set("Content-Encoding", encoding)
	return new(all.open(httptest.NewRecorder(), r))
}

func TestTheLimitHoldsHoweverTheBodyComes(t *testing.T) {
	const limit = 200_000
	all := newBodies(limit)
	for _, size := range []int{0, 1, smallBody, smallBody + 1, limit, limit + 1} {
		text := strings.Repeat("x", size)
		for how, b := range map[string]*body{
			"with a length": openBody(all, text, int64(size), ""), "chunked": openBody(all, text, -1, ""), "gzip": openBody(all, gzipped(text), -1, "GZIP"),
		} {
			got, err := b.plain()
			if size > limit && message.CodeOf(err) != message.TooLarge || size <= limit && (err != nil || string(got) != text) {
				t.Errorf("%d bytes %s: got %d bytes and %v", size, how, len(got), err)
			}
			b.close()
		}
	}
	if all.free != leastBudget || len(all.arriving) > 0 {
		t.Error("some of the budget was not given back")
	}
}

func TestLargeBodiesWaitForTheBudgetAndSmallOnesDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, large := newBodies(1<<20), strings.Repeat("x", smallBody+1)
		stored := openBody(all, "", 0, "")
		if err := errors.Join(stored.grow(leastBudget), stored.arrived()); err != nil {
			t.Fatal(err)
		}
		if _, err := openBody(all, large[1:], smallBody, "").plain(); err != nil {
			t.Errorf("a small body: %v", err)
		}
		if _, err := openBody(all, large, smallBody+1, "").plain(); message.CodeOf(err) != message.RateLimited {
			t.Errorf("a large body with no budget: %v", err)
		}
		time.AfterFunc(time.Second, stored.close)
		if _, err := openBody(all, large, smallBody+1, "").plain(); err != nil {
			t.Errorf("a large body once there is room: %v", err)
		}
	})
}

// pipeWriter is a response whose connection is a pipe.
type pipeWriter struct {
	http.ResponseWriter
	conn net.Conn
}

func (w pipeWriter) SetReadDeadline(deadline time.Time) error {
	return w.conn.SetReadDeadline(deadline)
}

func TestSlowSendersKeepNobodyOut(t *testing.T) {
	const limit, senders = 1 << 20, 4
	for name, c := range map[string]struct {
		sent   int
		ousted int
	}{"those who only announce much": {smallBody + 1, 0}, "those who stop short of the end": {limit - 1, 1}} {
		synctest.Test(t, func(t *testing.T) {
			all, ends := newBodies(limit), make(chan error, senders)
			all.free = senders * limit
			for range senders {
				client, server := net.Pipe()
				defer client.Close()
				r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", server)
				r.ContentLength = limit
				go func() {
					b := all.open(pipeWriter{conn: server}, r)
					defer b.close()
					_, err := b.sent()
					ends <- err
				}()
				if _, err := client.Write(make([]byte, c.sent)); err != nil {
					t.Fatal(err)
				}
			}
			if _, err := openBody(all, strings.Repeat("x", limit), limit, "").plain(); err != nil {
				t.Errorf("beside %s: %v", name, err)
			}
			if synctest.Wait(); len(ends) != c.ousted || c.ousted > 0 && !errors.Is(<-ends, errCrowded) {
				t.Errorf("of %s, not just %d got a 429", name, c.ousted)
			}
		})
	}
}

func TestNoSlackEventPassesForTheProbe(t *testing.T) {
	for text, want := range map[string]bool{
		"ssl_check=1&token=x": true, "token=x&ssl_check=1": true, `{"text": "a&ssl_check=1&b"}`: false, "text=a%26ssl_check%3D1": false,
	} {
		r := &request{Request: httptest.NewRequest(http.MethodPost, "/", strings.NewReader(text))}
		r.body = newBodies(1024).open(httptest.NewRecorder(), r.Request)
		if got := isSlackProbe(r); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}
