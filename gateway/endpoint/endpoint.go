// Package endpoint describes where a queue pushes its messages: the settings,
// which of them are secret, and the addresses that are off limits. It does no I/O.
package endpoint

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/netip"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
)

const (
	maxConcurrency = 1000
	maxTimeout     = units.Duration(time.Hour)
	maxHeaders     = 32
	// maxText bounds the URL, the secret, and the headers together.
	maxText = 16 << 10
)

// Config is a queue's push setting. Once a queue has it, it never changes.
type Config struct {
	URL         string            `json:"url" secret:"true" doc:"Where messages are posted. Its user, password and query read back as REDACTED, and so does its path for all but admins."`
	Secret      string            `json:"secret,omitempty" secret:"true" doc:"Signs each request as Standard Webhooks does. It reads back as REDACTED."`
	Headers     map[string]string `json:"headers,omitempty" secret:"true" doc:"Sent with each request. The values read back as REDACTED."`
	Concurrency int               `json:"concurrency" doc:"The most requests open at once, up to 1,000; 8 unless set."`
	Timeout     units.Duration    `json:"timeout" doc:"How long a request may take, up to 1h; 30s unless set."`
}

// Defaults returns a config that lacks only its URL.
func Defaults() Config { return Config{Concurrency: 8, Timeout: units.Duration(30 * time.Second)} }

// Endpoint is a [Config] that is known to work, with its texts parsed.
type Endpoint struct {
	Config
	// Target is the URL without its user and password.
	Target *url.URL
	// Header holds Headers under their canonical names, and the URL's credentials as Authorization.
	Header map[string][]string
	// Key signs the requests, unless it is nil.
	Key []byte
}

// Compile checks a config. An error names the field and the reason, and never quotes a secret.
func Compile(c Config) (*Endpoint, error) {
	switch {
	case c.Concurrency < 1 || c.Concurrency > maxConcurrency:
		return nil, message.BadField("concurrency", "must be from 1 to 1,000")
	case c.Timeout <= 0 || c.Timeout > maxTimeout:
		return nil, message.BadField("timeout", "must be above 0 and at most %v", maxTimeout)
	}
	e := &Endpoint{Config: c, Header: map[string][]string{}}
	e.URL, e.Secret = strings.TrimSpace(c.URL), strings.TrimSpace(c.Secret)
	if err := cmp.Or(e.readHeaders(), e.readURL(), e.readSecret()); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *Endpoint) readURL() error {
	const example = "such as https://example.com/events"
	switch {
	case e.URL == "":
		return message.BadField("url", "give the address to post to, %s; a push of null turns it off", example)
	case len(e.URL) > maxText:
		return message.BadField("url", "must be at most 16KiB")
	case strings.ContainsAny(e.URL, "# "):
		return message.BadField("url", "has a # or a space; write them as %%23 and %%20")
	}
	target, err := url.Parse(e.URL) // Its error quotes the URL.
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return message.BadField("url", "is not an http or https URL, %s; percent-encode the signs in a password", example)
	}
	if port, err := strconv.ParseUint(cmp.Or(target.Port(), "80"), 10, 16); err != nil || port == 0 {
		return message.BadField("url", "its port must be from 1 to 65535")
	}
	if address, err := netip.ParseAddr(target.Hostname()); err == nil {
		if err := CheckAddress(address); err != nil {
			return message.BadField("url", "%v", err)
		}
	}
	if user := target.User; user != nil {
		if e.Header["Authorization"] != nil {
			return message.BadField("url", "its user and password would replace the header Authorization; give one or the other")
		}
		password, _ := user.Password()
		e.Header["Authorization"] = []string{"Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password))}
	}
	target.User = nil
	e.Target = target
	return nil
}

// readSecret finds the key that a Standard Webhooks library finds in the same
// text. Text that those refuse is its own key.
func (e *Endpoint) readSecret() error {
	encoded, prefixed := strings.CutPrefix(e.Secret, "whsec_")
	key, err := base64.StdEncoding.DecodeString(encoded)
	switch {
	case e.Secret == "":
	case len(e.Secret) > maxText:
		return message.BadField("secret", "must be at most 16KiB")
	case err == nil && len(key) > 0:
		e.Key = key
	case prefixed:
		return message.BadField("secret", "what follows whsec_ must be base64, such as the output of: openssl rand -base64 32")
	default:
		e.Key = []byte(e.Secret)
	}
	return nil
}

// reserved are the headers that belong to the connection or the signature.
var reserved = []string{
	"Connection", "Content-Length", "Expect", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	"Webhook-Id", "Webhook-Signature", "Webhook-Timestamp",
}

func (e *Endpoint) readHeaders() error {
	if len(e.Headers) > maxHeaders {
		return message.BadField("headers", "there may be at most %d", maxHeaders)
	}
	if len(e.Headers) == 0 {
		e.Headers = nil
	}
	size := 0
	for _, typed := range slices.Sorted(maps.Keys(e.Headers)) {
		name, value := textproto.CanonicalMIMEHeaderKey(typed), strings.TrimSpace(e.Headers[typed])
		size += len(name) + len(value)
		switch {
		case !httpguts.ValidHeaderFieldName(name): // It may be a whole line, with the value.
			return message.BadField("headers", "a name is empty, or has a space, a colon or another sign that HTTP forbids there")
		case size > maxText:
			return message.BadField("headers", "must be at most 16KiB together")
		case slices.Contains(reserved, name) || strings.HasPrefix(name, "Sluice-"):
			return message.BadField("headers", "%.64s is Sluice's to set", name)
		case e.Header[name] != nil:
			return message.BadField("headers", "%.64s is given twice", name)
		case !httpguts.ValidHeaderFieldValue(value):
			return message.BadField("headers", "the value of %.64s has a line break or another control character", name)
		case name == "Host" && !httpguts.ValidHostHeader(value):
			return message.BadField("headers", "the value of Host is not a host name")
		}
		e.Header[name] = []string{value}
	}
	return nil
}
