package hook

import (
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/topics"
)

func TestUnworkableSettingsAreRefused(t *testing.T) {
	for field, edits := range map[string][]func(*Spec){
		"name":   {func(s *Spec) { s.Name = "" }, func(s *Spec) { s.Name = ".." }, func(s *Spec) { s.Name = "a/b" }},
		"verify": {func(s *Spec) { s.Verify = "" }, func(s *Spec) { s.Verify = "none" }},
		"secret": {
			func(s *Spec) { s.Secret = "" }, func(s *Spec) { s.Secret = "\n" },
			func(s *Spec) { s.Verify = Standard }, func(s *Spec) { s.Verify, s.Secret = Standard, "whsec_" },
		},
		"secrets":    {func(s *Spec) { s.Secrets = []string{"a"} }, func(s *Spec) { s.Secret, s.Secrets = "", []string{"a", ""} }},
		"header":     {func(s *Spec) { s.Verify = HMAC }, func(s *Spec) { s.Header = "X" }, func(s *Spec) { s.Verify, s.Header = Token, "X: y" }},
		"algorithm":  {func(s *Spec) { s.Algorithm = "sha1" }, func(s *Spec) { s.Verify, s.Header, s.Algorithm = HMAC, "X", "md5" }},
		"encoding":   {func(s *Spec) { s.Verify, s.Header, s.Encoding = HMAC, "X", "rot13" }},
		"public_url": {func(s *Spec) { s.PublicURL = "example.com" }, func(s *Spec) { s.PublicURL = "https://u:p@example.com" }},
		"event_id":   {func(s *Spec) { s.EventID = "id" }},
		"key": {
			func(s *Spec) { s.Key = "{header:Authorization}" }, func(s *Spec) { s.Key = "{query:access_token}" },
			func(s *Spec) { s.Verify, s.Key = Slack, "{form:token}" }, func(s *Spec) { s.Verify, s.Header, s.Key = Token, "X-Pass", "{header:x-pass}" },
		},
	} {
		for _, edit := range edits {
			spec := Spec{Name: "a", Verify: GitHub, Secret: "hush!"}
			edit(&spec)
			expectRefused(t, spec, field)
		}
	}
	for _, topic := range []string{"$queue/q", "$SYS/x", "${json:a}", "a/+", "a/#", "a/{json:b", "a}", "{json:}", "{name}", "{ce:type}", "a\x00", strings.Repeat("{json:a}", 33)} {
		expectRefused(t, Spec{Name: "a", Verify: GitHub, Secret: "hush!", Topic: topic}, "topic")
	}
}

func expectRefused(t *testing.T, spec Spec, field string) {
	t.Helper()
	_, err := Compile(spec, nil)
	if refusal, ok := errors.AsType[*message.Error](err); !ok || refusal.Field != field || strings.Contains(refusal.Detail, "hush") {
		t.Errorf("%+v: got %v, want a refusal of %s that quotes no secret", spec, err, field)
	}
}

// everyValue is an event whose values are all the same.
type everyValue string

func (v everyValue) Value(Part) string { return string(v) }

func TestValuesStayInOneLevel(t *testing.T) {
	h, err := Compile(Spec{Name: "a", Verify: Token, Secret: "s", Topic: "{json:a}/x/{query:b}", Key: "{json:a}"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for value, want := range map[everyValue]string{
		"": "_/x/_", "a/b": "a%2Fb/x/a%2Fb", "$queue": "%24queue/x/$queue", "+#%": "%2B%23%25/x/%2B%23%25", "é \n\xff": "é %0A%FF/x/é %0A%FF",
	} {
		if got := h.Topic.Topic(value); got != want {
			t.Errorf("%q gives %q, want %q", value, got, want)
		}
	}
	if got := h.Key.Key(everyValue("$a/b")); got != "$a/b" {
		t.Errorf("the key is %q", got)
	}
	long := everyValue(strings.Repeat("#", 100_000))
	if a, b := h.Topic.Topic(long+"a"), h.Topic.Topic(long+"b"); a == b || topics.ValidateTopic(a) != nil {
		t.Errorf("long values give %d bytes, or the same topic", len(a))
	}
	rapid.Check(t, func(t *rapid.T) {
		value := everyValue(rapid.StringOf(rapid.RuneFrom([]rune("$/+#%\x00\uffffé"))).Draw(t, "start") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "rest")))
		topic := h.Topic.Topic(value)
		if topics.ValidateTopic(topic) != nil || !topics.IsText(topic) || topic[0] == '$' || strings.Count(topic, "/") != 2 || !topics.IsText(h.Key.Key(value)) {
			t.Fatalf("%q gives the topic %q", value, topic)
		}
	})
}

func TestCredentialsAreKnownByName(t *testing.T) {
	spec := Spec{Header: "X-Pass"}
	for want, names := range map[bool]string{
		true:  "x-pass authorization proxy-authorization cookie x-hub-signature x-hub-signature-256 x-shopify-hmac-sha256 x-gitlab-token access_token x-api-key x-csrftoken",
		false: "user-agent x-github-event x-author idempotency-key i-twilio-idempotency-token x-shopify-api-version x-design webhook-id",
	} {
		for name := range strings.FieldsSeq(names) {
			if spec.IsCredential(name) != want {
				t.Errorf("IsCredential(%q) should be %v", name, want)
			}
		}
	}
}

func TestURL(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", ""},
		{"", "https://a.example/in/", "https://a.example/in/hooks/n"},
		{"https://b.example/", "https://a.example", "https://b.example/hooks/n"},
		{"https://b.example/sms", "https://a.example", "https://b.example/sms"},
	} {
		if got := (&Spec{Name: "n", PublicURL: c[0]}).URL(c[1], Path+"n"); got != c[2] {
			t.Errorf("%q: got %q", c, got)
		}
	}
}
