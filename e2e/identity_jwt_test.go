package e2e

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// signer is an issuer's key.
type signer struct {
	t       *testing.T
	id      string
	public  ed25519.PublicKey
	private ed25519.PrivateKey
}

var jwtFlags = []string{"--jwt-issuer", "fleet", "--jwt-audience", "sluice"}

func newSigner(t *testing.T, id string) signer {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	return signer{t, id, public, private}
}

func (s signer) pem() string {
	der, err := x509.MarshalPKIXPublicKey(s.public)
	if err != nil {
		s.t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

func (s signer) jwks() string {
	return fmt.Sprintf(`{"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": %q, "x": %q}]}`, s.id, base64.RawURLEncoding.EncodeToString(s.public))
}

// sign makes a good token for the subject d1, but for the claims given.
func (s signer) sign(claims jwt.MapClaims) string {
	return s.signWith(jwt.SigningMethodEdDSA, s.private, claims)
}

func (s signer) signWith(method jwt.SigningMethod, key any, claims jwt.MapClaims) string {
	all := jwt.MapClaims{
		"iss": "fleet", "aud": "sluice", "sub": "d1", "exp": time.Now().Add(time.Hour).Unix(),
		"publish": "up/{user}", "subscribe": []string{"down/{user}"},
	}
	maps.Copy(all, claims)
	token := jwt.NewWithClaims(method, all)
	token.Header["kid"] = s.id
	text, err := token.SignedString(key)
	if err != nil {
		s.t.Fatal(err)
	}
	return text
}

func TestJWTs(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		key := newSigner(t, "one")
		path := writeFile(t, "jwt.pem", key.pem())
		b, admin := startClosed(t, kind, append([]string{"--jwt-key", path}, jwtFlags...)...)
		good := key.sign(jwt.MapClaims{"create_queues": "own"})
		for name, token := range map[string]string{
			"another key":           newSigner(t, "one").sign(nil),
			"no signature":          key.signWith(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, nil),
			"the key as a secret":   key.signWith(jwt.SigningMethodHS256, []byte(key.pem()), nil),
			"another issuer":        key.sign(jwt.MapClaims{"iss": "other"}),
			"another audience":      key.sign(jwt.MapClaims{"aud": "other"}),
			"expired":               key.sign(jwt.MapClaims{"exp": time.Now().Unix() - 1}),
			"no expiry":             key.sign(jwt.MapClaims{"exp": nil}),
			"no subject":            key.sign(jwt.MapClaims{"sub": "", "SUB": "d1"}),
			"a right that is wrong": key.sign(jwt.MapClaims{"publish": []string{"#", "!a/#/b"}}),
		} {
			expectCode(t, name, b.dial5().Try("c", mqtttest.Login("d1", token)), 0x86)
			b.expectUnlogged(token)
		}
		b.awaitAudit("jwt:d1 127.0.0.1 login.fail mqtt")
		b.api().ok("POST", "/v1/topics/up/d1", "", bearer(good))
		b.api().do("POST", "/v1/topics/up/d2", "", bearer(good)).expect(403)
		b.api().do("POST", "/v1/topics/up/d1", "", bearer(key.sign(jwt.MapClaims{"publish": nil}))).expect(403)
		b.api().ok("POST", "/v1/topics/up/d1", "", bearer(good))
		b.api().ok("PUT", "/v1/queues/own", `{"subscriptions": ["down/d1"]}`, bearer(good))

		admin.ok("PUT", "/v1/users/d1", `{"password": "stored"}`)
		admin.putQueue("wills", `{"subscriptions": ["up/#"]}`)
		pretender := bearer(key.sign(jwt.MapClaims{"sub": "admin", "admin": true}))
		for _, path := range []string{"/v1/users", "/v1/users/admin", "/v1/users/admin/tokens", "/v1/queues/wills"} {
			b.api().do("GET", path, "", pretender).expect(403)
		}

		session := func(token string) []mqtttest.Option {
			return []mqtttest.Option{mqtttest.Login("", token), mqtttest.Persistent, mqtttest.Expiry(600)}
		}
		b.dial5().Connect("c", append(session(good), mqtttest.Will("up/d1", "gone", 0))...).Subscribe("down/d1", 1)
		b.restart()
		admin.awaitDepth("wills", 1)
		admin.ok("POST", "/v1/topics/down/d1", "kept")
		expectCode(t, "a stored user of that name", b.dial5().Try("c", mqtttest.Login("d1", "stored")), 0x87)
		expectCode(t, "another subject", b.dial5().Try("c", session(key.sign(jwt.MapClaims{"sub": "d2"}))...), 0x87)
		b.api().ok("PATCH", "/v1/queues/own", `{"max_messages": 5}`, bearer(good))
		if answer := b.api().ok("POST", "/v1/queues/own/receive", "", bearer(good)); !strings.Contains(answer.body, "kept") {
			t.Errorf("the subject's own queue gave %s", answer.body)
		}
		b.dial5().Connect("c", session(key.sign(nil))...).Consume("kept")
		b.expectExpiry(func(life time.Duration) string { return key.sign(jwt.MapClaims{"exp": time.Now().Add(life).Unix()}) })

		next := newSigner(t, "two")
		rewriteFile(t, path, next.jwks())
		for _, p := range b.processes() {
			p.awaitLog("keys were renewed")
		}
		b.dial5().Connect("d", mqtttest.Login("", next.sign(nil)))
		expectCode(t, "a withdrawn key", b.dial5().Try("e", mqtttest.Login("", good)), 0x86)
	})
}

func TestANarrowerJWTUndoesSubscriptions(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		key := newSigner(t, "one")
		b, admin := startClosed(t, kind, append([]string{"--jwt-key", writeFile(t, "jwt.pem", key.pem())}, jwtFlags...)...)
		wide := key.sign(jwt.MapClaims{"create_queues": "own", "subscribe": []string{"down/{user}", "news"}})
		b.api().ok("PUT", "/v1/queues/own", `{"subscriptions": ["down/d1", "news"]}`, bearer(wide))
		b.restart()
		b.dial5().Connect("c", mqtttest.Login("", key.sign(nil)))
		if got := admin.ok("GET", "/v1/queues/own", "").body; strings.Contains(got, "news") || !strings.Contains(got, "down/d1") {
			t.Errorf("the queue is %s", got)
		}
	})
}

func TestJWTsNameTheirTenant(t *testing.T) {
	everyKind(t, func(t *testing.T, kind spoolKind) {
		key, secret := newSigner(t, ""), strings.Repeat("s", 32)
		b, admin := startClosed(t, kind, append([]string{"--jwt-secret", secret}, jwtFlags...)...)
		in := func(tenant string) string {
			return key.signWith(jwt.SigningMethodHS256, []byte(secret), jwt.MapClaims{"tenant": tenant})
		}
		token := in("acme")
		b.api().do("POST", "/v1/topics/up/d1", "", bearer(token)).expect(401)
		admin.ok("PUT", "/v1/tenants/acme", "")
		admin.ok("PUT", "/v1/queues/q?tenant=acme", `{"subscriptions": ["up/#"]}`)
		b.api().ok("POST", "/v1/topics/up/d1", "inside", bearer(token))
		b.api().ok("POST", "/v1/topics/up/d1", "outside", bearer(in("")))
		if got := admin.ok("GET", "/v1/queues/q/messages?tenant=acme", "").body; !strings.Contains(got, "inside") || strings.Contains(got, "outside") {
			t.Errorf("the tenant's queue has %s", got)
		}
		live := b.dial5().Connect("c", mqtttest.Login("", token))
		admin.ok("DELETE", "/v1/tenants/acme?force", "")
		live.Rest()
		b.api().do("POST", "/v1/topics/up/d1", "", bearer(token)).expect(401)
	})
}

func TestJWKSIsFollowed(t *testing.T) {
	t.Parallel()
	var current atomic.Pointer[signer]
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if key := current.Load(); key != nil {
			fmt.Fprint(w, key.jwks())
		} else {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer issuer.Close()
	b, _ := startClosed(t, embeddedSpool, append([]string{"--jwt-jwks", issuer.URL + "/?key=url-secret", "--jwt-claim-prefix", "x/"}, jwtFlags...)...)
	for _, key := range []signer{newSigner(t, "after an outage"), newSigner(t, "rotated")} {
		current.Store(&key)
		device := b.dial5().Connect("c", mqtttest.Login("", key.sign(jwt.MapClaims{"x/publish": "t"})))
		device.Publish("t", "", 1)
		expectCode(t, "a claim without the prefix", device.Offer("up/d1", "", 1), 0x87)
	}
	b.awaitLog("could not be fetched")
	b.expectUnlogged("url-secret")
}

func TestUnsafeSettingsAreRefused(t *testing.T) {
	t.Parallel()
	secret := []string{"--jwt-secret", strings.Repeat("s", 32)}
	for want, args := range map[string][]string{
		"need --jwt-issuer":      secret,
		"open mode would not":    append(secret, jwtFlags...),
		"at least 32 bytes":      {"--jwt-secret", "short"},
		"https://":               {"--jwt-jwks", "ftp://127.0.0.1/keys"},
		"no user exists":         {"--trusted-proxies", "127.0.0.1"},
		"give --trusted-proxies": {"--proxy-protocol", "mqtt"},
	} {
		if output := newBroker(t, embeddedSpool, args...).startFails(); !strings.Contains(output, want) {
			t.Errorf("%q: %s, want %s", args, output, want)
		}
	}
}
