// Package hook defines a webhook: its settings, their checks, its templates
// and its secrets. It knows nothing of HTTP requests or of storage.
package hook

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/gateway/message"
)

// Scheme is how a sender proves who it is.
type Scheme string

// The schemes.
const (
	GitHub   Scheme = "github"
	Stripe   Scheme = "stripe"
	Slack    Scheme = "slack"
	Shopify  Scheme = "shopify"
	Twilio   Scheme = "twilio"
	Standard Scheme = "standard"
	HMAC     Scheme = "hmac"
	Token    Scheme = "token"
)

// Schemes lists every scheme.
var Schemes = []string{string(GitHub), string(Stripe), string(Slack), string(Shopify), string(Twilio), string(Standard), string(HMAC), string(Token)}

// TakesCloudEvents reports whether senders of the scheme may send CloudEvents.
func (s Scheme) TakesCloudEvents() bool { return s == Standard || s == HMAC || s == Token }

// Spec is a webhook as written in the API and the config file.
type Spec struct {
	Name      string   `json:"name,omitempty" doc:"1 to 180 of A-Z a-z 0-9 . _ - The sender posts to /hooks/<name>, or /hooks/<tenant>/<name>."`
	Verify    Scheme   `json:"verify,omitempty" enum:"github,stripe,slack,shopify,twilio,standard,hmac,token" doc:"How the sender proves who it is."`
	Secret    string   `json:"secret,omitempty" only:"write" doc:"The signing secret or token. Leave out both this and secrets to keep the present ones."`
	Secrets   []string `json:"secrets,omitempty" only:"write" doc:"In place of secret, during a rotation: the new one and the old."`
	Topic     string   `json:"topic,omitempty" doc:"A template with {header:NAME}, {query:NAME}, {json:PATH}, {form:NAME} and {ce:ATTRIBUTE}; hooks/<name> unless set."`
	Key       string   `json:"key,omitempty" doc:"A template for the partition key; a CloudEvent's partitionkey unless set."`
	EventID   string   `json:"event_id,omitempty" doc:"A template for the id by which repeats are known; the sender's own unless set. {body:sha256} is the body's digest."`
	Header    string   `json:"header,omitempty" doc:"For hmac, the header with the signature. For token, one more header that may carry it."`
	Algorithm string   `json:"algorithm,omitempty" enum:"sha1,sha256,sha384,sha512" doc:"For hmac; sha256 unless set."`
	Encoding  string   `json:"encoding,omitempty" enum:"hex,base64" doc:"For hmac; hex unless set."`
	Prefix    string   `json:"prefix,omitempty" doc:"For hmac, the text before the signature. One such as sha256= need not be given."`
	PublicURL string   `json:"public_url,omitempty" doc:"The URL that the sender is given, or only its scheme and host. Twilio signs it. It replaces --public-url."`
}

// Hook is a webhook that can work. It never changes.
type Hook struct {
	// Spec has its defaults filled in, and every secret in Secrets.
	Spec Spec
	// Key and EventID are nil unless set.
	Topic, Key, EventID Template
	Secrets             []*Secret
}

// Shown returns the settings without the secrets.
func (h *Hook) Shown() Spec {
	shown := h.Spec
	shown.Secrets = nil
	return shown
}

// Path is where Sluice serves the webhooks.
const Path = "/hooks/"

// URL returns the address that the sender is given, or "" if it is not known.
// base is the server's public URL, if it has one, and path the webhook's there.
func (s *Spec) URL(base, path string) string {
	switch {
	case strings.Count(strings.TrimSuffix(s.PublicURL, "/"), "/") > 2:
		return s.PublicURL
	case s.PublicURL == "" && base == "":
		return ""
	}
	return strings.TrimSuffix(cmp.Or(s.PublicURL, base), "/") + path
}

// CheckPublicURL refuses what no sender could be given.
func CheckPublicURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?# ") {
		return errors.New("give a URL such as https://hooks.example.com, with no user, query or fragment")
	}
	return nil
}

// The name leaves room for the suffixes of the queues that are named after it.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,180}$`)

// Compile checks s. If it has no secret, it takes those of old, which is nil for a new webhook.
func Compile(s Spec, old *Hook) (h *Hook, err error) {
	if !namePattern.MatchString(s.Name) || strings.Trim(s.Name, ".") == "" {
		return nil, message.BadField("name", "%.200q is not a webhook's name: use 1 to 180 of A-Z a-z 0-9 . _ - and not only dots", s.Name)
	}
	if s.Verify = Scheme(word(string(s.Verify))); !slices.Contains(Schemes, string(s.Verify)) {
		return nil, message.BadField("verify", "give one of %s, not %.40q", strings.Join(Schemes, ", "), s.Verify)
	}
	if err := s.checkSignature(); err != nil {
		return nil, err
	}
	if s.PublicURL != "" {
		if err := CheckPublicURL(s.PublicURL); err != nil {
			return nil, message.BadField("public_url", "%v", err)
		}
	}
	s.Topic = cmp.Or(s.Topic, "hooks/"+s.Name)
	h = &Hook{Spec: s}
	if err := h.compileSecrets(old); err != nil {
		return nil, err
	}
	if h.Topic, err = s.parseTopic(); err != nil {
		return nil, err
	}
	if h.Key, err = s.parseTemplate("key", s.Key); err != nil {
		return nil, err
	}
	if h.EventID, err = s.parseTemplate("event_id", s.EventID); err != nil {
		return nil, err
	}
	if h.EventID != nil && !slices.ContainsFunc(h.EventID, func(p Part) bool { return p.Source != Literal }) {
		return nil, message.BadField("event_id", "with no value such as {json:id} in it, every event would be taken for a repeat of the first")
	}
	return h, nil
}

func word(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// checkSignature checks the settings that only some schemes have, and fills in their defaults.
func (s *Spec) checkSignature() error {
	switch {
	case s.Header == "" && s.Verify == HMAC:
		return message.BadField("header", "verify hmac needs the name of the header with the signature")
	case s.Header != "" && s.Verify != HMAC && s.Verify != Token:
		return message.BadField("header", "only verify hmac and token take one; %s has its own", s.Verify)
	case s.Header != "" && !httpguts.ValidHeaderFieldName(s.Header):
		return message.BadField("header", "give only the header's name, such as X-Signature")
	}
	if s.Verify != HMAC {
		for _, field := range [][2]string{{"algorithm", s.Algorithm}, {"encoding", s.Encoding}, {"prefix", s.Prefix}} {
			if field[1] != "" {
				return message.BadField(field[0], "only verify hmac takes one")
			}
		}
		return nil
	}
	s.Algorithm = cmp.Or(strings.ReplaceAll(word(s.Algorithm), "-", ""), "sha256")
	s.Encoding = cmp.Or(word(s.Encoding), "hex")
	switch {
	case algorithms[s.Algorithm] == nil:
		return message.BadField("algorithm", "give sha1, sha256, sha384 or sha512, not %.40q", s.Algorithm)
	case s.Encoding != "hex" && s.Encoding != "base64":
		return message.BadField("encoding", "give hex or base64, not %.40q", s.Encoding)
	case !httpguts.ValidHeaderFieldValue(s.Prefix):
		return message.BadField("prefix", "no header can hold %.40q", s.Prefix)
	}
	return nil
}
