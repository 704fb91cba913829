// Package access holds users, checks their passwords, and says what they may do.
package access

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/topics"
)

const (
	maxNameLength    = 200
	maxPasswordBytes = 4096
)

// User is a user as stored. It holds a secret: show [User.Spec] instead.
type User struct {
	// ID is set by the gateway, and never reused.
	ID           uint64   `json:"id"`
	Name         string   `json:"name"`
	PasswordHash string   `json:"password_hash"`
	Admin        bool     `json:"admin,omitempty"`
	Metrics      bool     `json:"metrics,omitempty"`
	Tenant       string   `json:"tenant,omitempty"`
	Publish      []string `json:"publish,omitempty"`
	Subscribe    []string `json:"subscribe,omitempty"`
	CreateQueues []string `json:"create_queues,omitempty"`
	PublishRate  int      `json:"publish_rate,omitempty"`
	Tokens       []Token  `json:"tokens,omitempty"`
}

// Spec is a user as written in the API and the config file.
type Spec struct {
	Name         string   `json:"name,omitempty" doc:"1 to 200 printable characters other than / + # and :"`
	Password     string   `json:"password,omitempty" doc:"Stored only as a hash, and never shown. Leave it out to keep the present one."`
	PasswordHash string   `json:"password_hash,omitempty" doc:"In place of password: a $pbkdf2-sha256$, bcrypt, or Mosquitto $6$ or $7$ hash. Never shown."`
	NoPassword   bool     `json:"no_password,omitzero" doc:"The user logs in only by token or client certificate. A password given beside this wins."`
	Admin        bool     `json:"admin,omitempty" doc:"An admin manages its tenant or, if it has none, everything."`
	Metrics      bool     `json:"metrics,omitempty" doc:"The user reads all of /metrics, as a scraper must, and gains no other right. Not for a user in a tenant."`
	Tenant       string   `json:"tenant,omitempty" doc:"The tenant whose topics and queues the user has. A user who is moved to another keeps nothing."`
	Publish      []string `json:"publish,omitempty" doc:"Filters for the topics that the user may publish on. {user} and {client} each stand for one level, and a leading ! excludes."`
	Subscribe    []string `json:"subscribe,omitempty" doc:"Filters for the topics that the user may receive, written as for publish."`
	CreateQueues []string `json:"create_queues,omitempty" doc:"Names of the queues that the user may create, with * for any text."`
	PublishRate  int      `json:"publish_rate,omitzero" doc:"The most messages a second, over all of the user's connections; the broker's limit unless set."`
}

// Spec returns the user without password or hash.
func (u *User) Spec() Spec {
	return Spec{
		Name: u.Name, Admin: u.Admin, Metrics: u.Metrics, Tenant: u.Tenant, NoPassword: u.PasswordHash == "", PublishRate: u.PublishRate,
		Publish: slices.Clone(u.Publish), Subscribe: slices.Clone(u.Subscribe), CreateQueues: slices.Clone(u.CreateQueues),
	}
}

// Apply returns the user that s describes, to replace old, which is nil for a
// new user. The result has old's ID and tokens, and its hash unless the password changes.
// Given a password, it takes as long as a hash does.
func (s Spec) Apply(old *User) (*User, error) {
	for _, field := range []struct {
		name string
		err  error
	}{
		{"name", validateName(s.Name)},
		{"publish", validateRights(s.Publish)},
		{"subscribe", validateRights(s.Subscribe)},
		{"create_queues", validateQueuePatterns(s.CreateQueues)},
		{"publish_rate", validateRate(s.PublishRate)},
	} {
		if field.err != nil {
			return nil, message.BadField(field.name, "%v", field.err)
		}
	}
	if s.Tenant != "" {
		if err := CheckTenantName("tenant", s.Tenant); err != nil {
			return nil, err
		}
		if s.Metrics {
			return nil, message.BadField("metrics", "it shows every tenant's figures, so it is only for a user without a tenant")
		}
	}
	u := &User{
		Name: s.Name, Admin: s.Admin, Metrics: s.Metrics, Tenant: s.Tenant, PublishRate: s.PublishRate,
		Publish: slices.Clone(s.Publish), Subscribe: slices.Clone(s.Subscribe), CreateQueues: slices.Clone(s.CreateQueues),
	}
	if old != nil {
		u.ID, u.PasswordHash, u.Tokens = old.ID, old.PasswordHash, old.Tokens
	}
	var err error
	if u.PasswordHash, err = s.hashAfter(u.PasswordHash); err != nil {
		return nil, err
	}
	return u, nil
}

// hashAfter returns the hash that replaces old, which is empty for a new user.
func (s Spec) hashAfter(old string) (string, error) {
	switch {
	case s.Password != "" && s.PasswordHash != "":
		return "", message.BadField("password", "give either password or password_hash, not both")
	case s.PasswordHash != "":
		if _, err := parseHash(s.PasswordHash); err != nil {
			return "", message.BadField("password_hash", "%v", err)
		}
		return s.PasswordHash, nil
	case len(s.Password) > maxPasswordBytes:
		return "", message.BadField("password", "the limit is %d bytes", maxPasswordBytes)
	case s.Password == "" && s.NoPassword:
		return "", nil
	case s.Password == "" && old == "":
		return "", message.BadField("password", "a new user needs a password or a password_hash, or else no_password")
	case s.Password == "" || s.mayKeep(old) && hashMatches(old, s.Password):
		return old, nil
	case s.Admin:
		return hashPassword(s.Password, adminRounds)
	}
	return hashPassword(s.Password, fleetRounds)
}

// mayKeep reports whether a hash is good enough to stay when its password is given again.
func (s Spec) mayKeep(hash string) bool {
	return !s.Admin || strings.HasPrefix(hash, hashPrefix(adminRounds))
}

func validateName(name string) error {
	if n := utf8.RuneCountInString(name); n == 0 || n > maxNameLength {
		return fmt.Errorf("it must have 1 to %d characters, not %d", maxNameLength, n)
	}
	if !utf8.ValidString(name) {
		return errors.New("it is not valid UTF-8")
	}
	for _, r := range name {
		if !unicode.IsPrint(r) || strings.ContainsRune("/+#:", r) {
			return fmt.Errorf("%q holds %q; use printable characters other than / + # and the colon", name, r)
		}
	}
	return nil
}

func validateRate(rate int) error {
	if rate < 0 {
		return errors.New("it cannot be negative")
	}
	return nil
}

func validateRights(texts []string) error {
	for _, text := range texts {
		if _, err := topics.Parse(text); err != nil {
			return err
		}
		for level := range strings.SplitSeq(strings.TrimPrefix(text, "!"), "/") {
			for _, placeholder := range []string{userPlaceholder, clientPlaceholder} {
				if level != placeholder && strings.Contains(strings.ToLower(level), placeholder) {
					return fmt.Errorf("the filter %.100q must have %s as a whole level, in lower case", text, placeholder)
				}
			}
		}
	}
	return nil
}

func validateQueuePatterns(patterns []string) error {
	foreign := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-*", r)
	}
	for _, pattern := range patterns {
		if pattern == "" || strings.ContainsFunc(pattern, foreign) {
			return fmt.Errorf("%.100q can match no queue; use A-Z a-z 0-9 . _ - and * for any text", pattern)
		}
	}
	return nil
}
