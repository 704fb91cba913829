// Package issuer checks the JWTs of one issuer, and reads rights from their claims.
package issuer

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sluice/sluice/gateway/access"
	"github.com/sluice/sluice/gateway/message"
)

const (
	maxTokenBytes = 32 << 10
	// skew is how far ahead the issuer's clock may be. It does not put off an expiry.
	skew = time.Minute
)

// Issuer says which JWTs are good.
type Issuer struct {
	// Name must be a token's iss, and Audience among its aud.
	Name, Audience string
	// ClaimPrefix comes before the name of each claim that gives rights.
	ClaimPrefix string
	Keys        Keys
}

// Grant is what a good token says.
type Grant struct {
	// User has the token's subject as its name, no password, and is no admin.
	User    *access.User
	Expires time.Time
}

// faults put the library's errors in words that quote nothing of the token.
var faults = []struct {
	kind error
	text string
}{
	{jwt.ErrTokenMalformed, "it is malformed"},
	{jwt.ErrTokenUnverifiable, "no known key has its kid and alg"},
	{jwt.ErrTokenSignatureInvalid, "its signature is not that of a known key"},
	{jwt.ErrTokenRequiredClaimMissing, "it must have exp, iss and aud"},
	{jwt.ErrTokenInvalidIssuer, "its iss is not --jwt-issuer"},
	{jwt.ErrTokenInvalidAudience, "its aud lacks --jwt-audience"},
	{jwt.ErrTokenExpired, "it has expired"},
	{jwt.ErrTokenNotValidYet, "its nbf lies ahead"},
}

func refuse(format string, args ...any) error {
	return message.Errorf(message.Unauthenticated, "the JWT is refused: %s", fmt.Sprintf(format, args...))
}

// Check verifies a token. If its signature is good, subject is set even on a refusal.
func (i *Issuer) Check(token string) (grant Grant, subject string, err error) {
	if len(token) > maxTokenBytes {
		return grant, "", refuse("it is longer than %d bytes", maxTokenBytes)
	}
	var c claims
	// Each algorithm takes only its own type of key, so a public key cannot serve as a secret, nor any key for "none".
	_, err = jwt.ParseWithClaims(token, &c, jwt.Keyfunc(i.Keys),
		jwt.WithIssuer(i.Name), jwt.WithAudience(i.Audience), jwt.WithExpirationRequired(), jwt.WithLeeway(skew))
	if err == nil || errors.Is(err, jwt.ErrTokenInvalidClaims) {
		subject = c.Subject
	}
	if err == nil && !time.Now().Before(c.ExpiresAt.Time) {
		err = jwt.ErrTokenExpired
	}
	for _, fault := range faults {
		if errors.Is(err, fault.kind) {
			return grant, subject, refuse("%s", fault.text)
		}
	}
	if err != nil {
		return grant, subject, refuse("its claims are not valid")
	}
	grant.Expires = c.ExpiresAt.Time
	grant.User, err = i.userOf(&c)
	return grant, subject, err
}

func (i *Issuer) userOf(c *claims) (*access.User, error) {
	spec := access.Spec{NoPassword: true}
	for _, claim := range []struct {
		name, shape string
		into        any
	}{
		{"tenant", "a name", &spec.Tenant},
		{"publish", "a list of filters", (*texts)(&spec.Publish)},
		{"subscribe", "a list of filters", (*texts)(&spec.Subscribe)},
		{"create_queues", "a list of names", (*texts)(&spec.CreateQueues)},
		{"publish_rate", "a whole number", &spec.PublishRate},
	} {
		if value := c.all[i.ClaimPrefix+claim.name]; value != nil && json.Unmarshal(value, claim.into) != nil {
			return nil, refuse("its claim %s%s is not %s", i.ClaimPrefix, claim.name, claim.shape)
		}
	}
	user, err := spec.ApplyToSubject(c.Subject)
	if err != nil {
		return nil, refuse("its claim %v", err)
	}
	return user, nil
}

// claims are the registered ones, and all of them by their exact names.
type claims struct {
	jwt.RegisteredClaims
	all map[string]json.RawMessage
}

func (c *claims) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, &c.all); err != nil {
		return err
	}
	// A struct's fields would match in any letter case, and let a claim named SUB stand for the subject.
	for name, into := range map[string]any{"iss": &c.Issuer, "sub": &c.Subject, "aud": &c.Audience, "exp": &c.ExpiresAt, "nbf": &c.NotBefore} {
		if value := c.all[name]; value != nil {
			if err := json.Unmarshal(value, into); err != nil {
				return err
			}
		}
	}
	return nil
}

// texts is a list, for which one text may stand.
type texts []string

func (t *texts) UnmarshalJSON(data []byte) error {
	if strings.HasPrefix(string(data), `"`) {
		*t = make(texts, 1)
		return json.Unmarshal(data, &(*t)[0])
	}
	return json.Unmarshal(data, (*[]string)(t))
}
