// Package remote defines a bridge: its settings, their checks, its topics on
// either side, and what it reports. It knows nothing of connections or storage.
package remote

import (
	"cmp"
	"math"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
	"github.com/sluice/sluice/topics"
)

// Protocol is an MQTT version.
type Protocol string

// The versions that a bridge speaks.
const (
	MQTT5 Protocol = "5"
	MQTT3 Protocol = "3.1.1"
)

// UnmarshalJSON takes 5 as a number too.
func (p *Protocol) UnmarshalJSON(data []byte) error {
	if *p = Protocol(strings.Trim(string(data), `"`)); string(data) == "null" {
		*p = ""
	}
	return nil
}

// Spec is a bridge as written in the API and the config file.
type Spec struct {
	Name     string   `json:"name,omitempty" doc:"1 to 180 of A-Z a-z 0-9 . _ -"`
	URL      string   `json:"url,omitempty" doc:"The other broker: mqtt://HOST[:1883], or mqtts://HOST[:8883] for TLS."`
	Protocol Protocol `json:"protocol,omitempty" enum:"5,3.1.1" doc:"The MQTT version; 5 unless set. Two Sluices always speak 5."`
	Username string   `json:"username,omitempty" doc:"The user to log in as."`
	Password string   `json:"password,omitempty" only:"write" doc:"That user's password or token. Leave it out to keep the present one, while url and username stay."`
	ClientID string   `json:"client_id,omitempty" doc:"Made from this site's id and the bridge's name unless set."`

	TLSCA     string         `json:"tls_ca,omitempty" doc:"A PEM file on the server with the authorities to trust, in place of the system's."`
	TLSCert   string         `json:"tls_cert,omitempty" doc:"A PEM file on the server with a client certificate."`
	TLSKey    string         `json:"tls_key,omitempty" doc:"The file with that certificate's key; tls_cert unless set."`
	KeepAlive units.Duration `json:"keepalive,omitzero" doc:"How soon a dead link is noticed; 30s unless set."`

	Out          []string `json:"out,omitempty" doc:"Filters for the topics to send. A leading ! excludes."`
	In           []string `json:"in,omitempty" doc:"MQTT filters for the topics to receive, or $share/<name>/<filter>. A leading ! excludes."`
	LocalPrefix  string   `json:"local_prefix,omitempty" doc:"What comes before those topics here."`
	RemotePrefix string   `json:"remote_prefix,omitempty" doc:"What comes before them at the other broker."`

	Mirror         []string `json:"mirror,omitempty" doc:"In place of out and in: the queues of which another Sluice keeps a standby."`
	AckPropagation *bool    `json:"ack_propagation,omitempty" doc:"Whether the standby drops what is consumed here; true unless set."`
}

// Plan is a bridge that can work. It never changes.
type Plan struct {
	// Spec has its defaults filled in, and the password.
	Spec
	// Address is HOST:PORT, and Secure says that it takes TLS.
	Address string
	Secure  bool
	routes
}

// Shown returns the settings without the password.
func (p *Plan) Shown() Spec {
	shown := p.Spec
	shown.Password, shown.Out, shown.In, shown.Mirror = "", slices.Clone(p.Out), slices.Clone(p.In), slices.Clone(p.Mirror)
	if p.AckPropagation != nil {
		shown.AckPropagation = new(*p.AckPropagation)
	}
	return shown
}

// Journaled reports whether the standby must also get what is consumed before it could be copied.
func (p *Plan) Journaled() bool { return p.AckPropagation != nil && !*p.AckPropagation }

const (
	defaultKeepAlive = 30 * time.Second
	maxFilters       = 1000
	maxMirrors       = 100
)

// The name leaves room for the suffixes of the queues that are named after it.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,180}$`)

// Compile checks s. If it has no password, it takes that of old, which is nil for a new bridge.
func Compile(s Spec, old *Plan) (*Plan, error) {
	if !namePattern.MatchString(s.Name) || strings.Trim(s.Name, ".") == "" {
		return nil, message.BadField("name", "%.200q is not a bridge's name: use 1 to 180 of A-Z a-z 0-9 . _ - and not only dots", s.Name)
	}
	p := &Plan{Spec: s}
	p.Out, p.In, p.Mirror = distinct(s.Out), distinct(s.In), distinct(s.Mirror)
	p.Protocol = cmp.Or(p.Protocol, MQTT5)
	p.KeepAlive = cmp.Or(p.KeepAlive, units.Duration(defaultKeepAlive))
	if len(p.Mirror) > 0 && p.AckPropagation == nil {
		p.AckPropagation = new(true)
	}
	if len(p.Mirror) == 0 && !p.Journaled() {
		p.AckPropagation = nil
	}
	if err := p.parseURL(); err != nil {
		return nil, err
	}
	if err := cmp.Or(p.keepPassword(old), p.checkValues()); err != nil {
		return nil, err
	}
	if err := p.compileRoutes(); err != nil {
		return nil, err
	}
	return p, nil
}

// distinct keeps the order, and returns nil for none.
func distinct(texts []string) (kept []string) {
	seen := make(map[string]bool, len(texts))
	for _, text := range texts {
		if !seen[text] {
			seen[text], kept = true, append(kept, text)
		}
	}
	return kept
}

// parseURL never quotes the URL, which may hold a password.
func (p *Plan) parseURL() error {
	u, err := url.Parse(strings.TrimSpace(p.URL))
	switch {
	case err != nil || u.Scheme != "mqtt" && u.Scheme != "mqtts" || u.Hostname() == "":
		return message.BadField("url", "give the other broker as mqtt://HOST:PORT, or as mqtts://HOST:PORT for TLS")
	case u.User != nil:
		return message.BadField("url", "give the user and password as username and password, not in the URL")
	case strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "":
		return message.BadField("url", "nothing may follow the port; for a prefix to the topics, set remote_prefix")
	}
	port := "1883"
	if p.Secure = u.Scheme == "mqtts"; p.Secure {
		port = "8883"
	}
	port = cmp.Or(u.Port(), port)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return message.BadField("url", "the port must be from 1 to 65,535")
	}
	p.Address = net.JoinHostPort(strings.ToLower(u.Hostname()), port)
	p.URL = u.Scheme + "://" + p.Address
	return nil
}

// keepPassword does not let a password follow the bridge to another address, where it could be read.
func (p *Plan) keepPassword(old *Plan) error {
	// One that was read from a file often brings its line ending along.
	p.Password = strings.Trim(p.Password, "\r\n")
	if p.Password != "" || p.Username == "" || old == nil || old.Password == "" {
		return nil
	}
	if p.URL != old.URL || p.Username != old.Username {
		return message.BadField("password", "give it again, since the url or the username has changed")
	}
	p.Password = old.Password
	return nil
}

func (p *Plan) checkValues() error {
	mirrors, keepAlive := len(p.Mirror) > 0, p.KeepAlive.Std()
	for _, rule := range []struct {
		broken        bool
		field, reason string
	}{
		{p.Protocol != MQTT5 && p.Protocol != MQTT3, "protocol", "give 5 or 3.1.1"},
		{p.Password != "" && p.Username == "", "username", "a password needs one"},
		{len(p.Username) > math.MaxUint16, "username", "is too long for MQTT"},
		{len(p.Password) > math.MaxUint16, "password", "is too long for MQTT"},
		{len(p.ClientID) > math.MaxUint16, "client_id", "is too long for MQTT"},
		{!topics.IsText(p.Username), "username", "may not hold a control character"},
		{!topics.IsText(p.ClientID), "client_id", "may not hold a control character"},
		{!p.Secure && p.TLSCA+p.TLSCert+p.TLSKey != "", "url", "tls_ca, tls_cert and tls_key need mqtts://"},
		{p.TLSKey != "" && p.TLSCert == "", "tls_cert", "tls_key needs one"},
		{strings.Contains(p.TLSCA+p.TLSCert+p.TLSKey, "-----BEGIN"), "tls_ca", "tls_ca, tls_cert and tls_key each name a file on the server, and do not hold its text"},
		{keepAlive < time.Second || keepAlive > 18*time.Hour, "keepalive", "must be from 1s to 18h"},
		{!mirrors && len(p.Out)+len(p.In) == 0, "out", "the bridge would carry nothing; give filters in out or in, or queues in mirror"},
		{len(p.Out) > maxFilters, "out", "the limit is 1,000 filters; use wildcards"},
		{len(p.In) > maxFilters, "in", "the limit is 1,000 filters; use wildcards"},
		{len(p.Mirror) > maxMirrors, "mirror", "the limit is 100 queues; add another bridge"},
		{mirrors && (len(p.Out)+len(p.In) > 0 || p.LocalPrefix+p.RemotePrefix != ""), "mirror", "a bridge that mirrors has no out, in or prefix; add another bridge for those"},
		{!mirrors && p.AckPropagation != nil, "ack_propagation", "only a bridge that mirrors has it"},
	} {
		if rule.broken {
			return message.BadField(rule.field, "%s", rule.reason)
		}
	}
	return nil
}
