package endpoint

import (
	"maps"
	"net/url"
	"strings"

	"github.com/sluice/sluice/gateway/message"
)

// Hidden stands for a secret in what users read. Written back, it keeps that secret.
const Hidden = "REDACTED"

// hiddenPath stands for all of a URL but its scheme and host.
const hiddenPath = "/" + Hidden

// Redacted returns a config that has compiled as a user may see it. Only an
// admin sees more of the URL than its host, since a path may be a token. Nil gives nil.
func (c *Config) Redacted(admin bool) *Config {
	if c == nil {
		return nil
	}
	shown := *c
	target := c.parsedURL()
	if target.User != nil {
		target.User = url.User(Hidden)
	}
	if target.RawQuery != "" {
		target.RawQuery = Hidden
	}
	if !admin && (target.User != nil || target.RequestURI() != "/") {
		target = &url.URL{Scheme: target.Scheme, Host: target.Host, Path: hiddenPath}
	}
	shown.URL = target.String()
	if c.Secret != "" {
		shown.Secret = Hidden
	}
	shown.Headers = maps.Clone(c.Headers)
	for name := range shown.Headers {
		shown.Headers[name] = Hidden
	}
	return &shown
}

// Restored returns c with each [Hidden] replaced by what it stood for in old,
// which may be nil. One that stood for nothing is an error.
func (c Config) Restored(old *Config) (*Config, error) {
	if old == nil {
		old = &Config{}
	}
	unknown := func(field string) error {
		return message.BadField(field, "%s stands for a value that this queue does not have; give the value itself", Hidden)
	}
	target, before := c.parsedURL(), old.parsedURL()
	if target.Path == hiddenPath {
		if c.URL != old.Redacted(false).URL {
			return nil, unknown("url")
		}
		c.URL = old.URL
	}
	if target.User.String() == Hidden {
		if before.User == nil {
			return nil, unknown("url")
		}
		target.User = before.User
		c.URL = target.String()
	}
	if strings.HasPrefix(target.RawQuery+"&", Hidden+"&") {
		if before.RawQuery == "" {
			return nil, unknown("url")
		}
		target.RawQuery = before.RawQuery + target.RawQuery[len(Hidden):]
		c.URL = target.String()
	}
	if c.Secret == Hidden {
		if old.Secret == "" {
			return nil, unknown("secret")
		}
		c.Secret = old.Secret
	}
	c.Headers = maps.Clone(c.Headers)
	for name, value := range c.Headers {
		if value != Hidden {
			continue
		}
		kept, ok := old.header(name)
		if !ok {
			return nil, unknown("headers")
		}
		c.Headers[name] = kept
	}
	return &c, nil
}

// parsedURL returns an empty URL for one that does not parse.
func (c *Config) parsedURL() *url.URL {
	target, err := url.Parse(strings.TrimSpace(c.URL))
	if err != nil {
		return &url.URL{}
	}
	return target
}

func (c *Config) header(wanted string) (value string, ok bool) {
	for name, value := range c.Headers {
		if strings.EqualFold(name, wanted) {
			return value, true
		}
	}
	return "", false
}
