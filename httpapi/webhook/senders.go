package webhook

import (
	"bytes"
	"cmp"
	"net/http"
	"strings"

	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/httpapi/wire"
)

// sender is all that differs between the schemes. Only verify and eventID are required.
type sender struct {
	// probes reports a check of the endpoint that the sender does not sign, and that needs only a 200.
	probes func(*request) bool
	// verify reads the body only once the headers could be right.
	verify func(*request) error
	// greet answers a verified request that is a handshake and no event, and reports whether it did.
	greet func(http.ResponseWriter, *request) bool
	// eventID returns what stays the same when the event is sent again, or "".
	eventID func(*request) string
	// answer replaces the usual JSON.
	answer func(http.ResponseWriter)
}

var senders = map[hook.Scheme]*sender{
	hook.GitHub: {
		verify:  func(r *request) error { return r.checkBody("X-Hub-Signature-256", "sha256=", fromHex) },
		eventID: idIn("X-Github-Delivery"),
	},
	hook.Stripe: {verify: verifyStripe, eventID: func(r *request) string { return r.json("id") }},
	hook.Slack: {
		probes: isSlackProbe, verify: verifySlack, greet: greetSlack,
		eventID: func(r *request) string { return r.json("event_id") },
		// Slack would show any body to the user who gave a command.
		answer: func(w http.ResponseWriter) { w.WriteHeader(http.StatusOK) },
	},
	hook.Shopify: {
		verify:  func(r *request) error { return r.checkBody("X-Shopify-Hmac-Sha256", "", fromBase64) },
		eventID: shopifyID,
	},
	hook.Twilio:   {verify: verifyTwilio, eventID: idIn("I-Twilio-Idempotency-Token"), answer: answerTwilio},
	hook.Standard: {verify: verifyStandard, eventID: func(r *request) string { return r.Header.Get(standardFamily(r) + "Id") }},
	hook.HMAC:     {verify: verifyHMAC, eventID: idIn("Idempotency-Key")},
	hook.Token:    {verify: verifyToken, eventID: idIn("Idempotency-Key")},
}

func idIn(header string) func(*request) string {
	return func(r *request) string { return r.Header.Get(header) }
}

func verifyStripe(r *request) error {
	const header = "Stripe-Signature"
	c, err := r.claimed(header, ",", "v1=", fromHex)
	if err != nil {
		return err
	}
	var at string
	for item := range strings.SplitSeq(r.Header.Get(header), ",") {
		if text, ok := strings.CutPrefix(strings.TrimSpace(item), "t="); ok {
			at = text
		}
	}
	if err := r.checkTime(header, at); err != nil {
		return err
	}
	return r.checkSigned(c, at+".")
}

const slackSignature = "X-Slack-Signature"

func verifySlack(r *request) error {
	const timestamp = "X-Slack-Request-Timestamp"
	c, err := r.claimed(slackSignature, "", "v0=", fromHex)
	if err != nil {
		return err
	}
	at := r.Header.Get(timestamp)
	if err := r.checkTime(timestamp, at); err != nil {
		return err
	}
	return r.checkSigned(c, "v0:"+at+":")
}

// isSlackProbe knows the request by which Slack checks the certificate of a command's URL.
func isSlackProbe(r *request) bool {
	const longest = 256
	if r.ContentLength <= 0 || r.ContentLength > longest {
		return false
	}
	sent, err := r.body.sent()
	// A form has no bare quote. JSON has, and may hold the probe's text in a string.
	return err == nil && !bytes.ContainsRune(sent, '"') && (&document{payload: sent}).form("ssl_check") == "1"
}

func greetSlack(w http.ResponseWriter, r *request) bool {
	if r.json("type") != "url_verification" {
		return false
	}
	wire.WriteJSON(w, http.StatusOK, map[string]string{"challenge": r.json("challenge")})
	return true
}

// shopifyID includes Shopify's topic, since one action in a shop can raise several under one event id.
func shopifyID(r *request) string {
	if id := r.Header.Get("X-Shopify-Event-Id"); id != "" {
		return id + " " + r.Header.Get("X-Shopify-Topic")
	}
	return r.Header.Get("X-Shopify-Webhook-Id")
}

// standardFamily returns how the scheme's three headers start. Svix sends them under its own name.
func standardFamily(r *request) string {
	if r.Header["Webhook-Signature"] == nil && r.Header["Svix-Signature"] != nil {
		return "Svix-"
	}
	return "Webhook-"
}

func verifyStandard(r *request) error {
	family := standardFamily(r)
	c, err := r.claimed(family+"Signature", " ", "v1,", fromBase64)
	if err != nil {
		return err
	}
	id, at := r.Header.Get(family+"Id"), r.Header.Get(family+"Timestamp")
	if id == "" {
		return unverified("the request has no %sId header", family)
	}
	if err := r.checkTime(family+"Timestamp", at); err != nil {
		return err
	}
	return r.checkSigned(c, id+"."+at+".")
}

func verifyHMAC(r *request) error {
	s, decode := &r.hook.Spec, fromHex
	if s.Encoding == "base64" {
		decode = fromBase64
	}
	prefix := s.Prefix
	if named := s.Algorithm + "="; strings.HasPrefix(r.Header.Get(s.Header), named) {
		prefix = cmp.Or(prefix, named)
	}
	return r.checkBody(s.Header, prefix, decode)
}

func verifyToken(r *request) error {
	var bearer string
	if kind, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(kind, "Bearer") {
		bearer = strings.TrimSpace(token)
	}
	_, password, _ := r.BasicAuth()
	offered := false
	for _, token := range [...]string{bearer, password, r.query("access_token"), r.Header.Get(r.hook.Spec.Header)} {
		if token == "" {
			continue
		}
		offered = true
		for _, secret := range r.hook.Secrets {
			if secret.Is(token) {
				return nil
			}
		}
	}
	if offered {
		return unverified("the token is wrong")
	}
	return unverified("the request has no token; send it in %s, or as ?access_token=", cmp.Or(r.hook.Spec.Header, "Authorization: Bearer"))
}
