package access

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
)

const (
	// tokenPrefix lets people and scanners know a token when they see one.
	tokenPrefix = "sluice_"
	// A token has 160 random bits, and is short enough for a small device's password.
	tokenLength = len(tokenPrefix) + 32
)

// TokenSpec asks for an API token.
type TokenSpec struct {
	Label     string         `json:"label,omitempty" doc:"What the token is for, in up to 200 characters."`
	ExpiresIn units.Duration `json:"expires_in,omitzero" doc:"How long it lasts; for ever unless set."`
}

// TokenInfo is what may be shown of an API token.
type TokenInfo struct {
	ID        string    `json:"id"`
	Label     string    `json:"label,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Token is an API token as stored.
type Token struct {
	TokenInfo
	// Digest is in hex. The secret is random, so a fast hash protects it.
	Digest string `json:"digest"`
}

// Issue makes a token, and the secret that logs in with it.
func (s TokenSpec) Issue(now time.Time) (token Token, secret string, err error) {
	if utf8.RuneCountInString(s.Label) > maxNameLength || strings.ContainsFunc(s.Label, unicode.IsControl) {
		return token, "", message.BadField("label", "use up to %d printable characters", maxNameLength)
	}
	secret = (tokenPrefix + rand.Text() + rand.Text())[:tokenLength]
	token.ID, token.Label, token.CreatedAt = strings.ToLower(rand.Text()[:12]), s.Label, now.UTC().Truncate(time.Millisecond)
	if s.ExpiresIn != 0 {
		token.ExpiresAt = token.CreatedAt.Add(s.ExpiresIn.Std())
	}
	digest := DigestOf(secret)
	token.Digest = string(digest[:])
	return token, secret, nil
}

// Expired reports whether the token's time is over.
func (t TokenInfo) Expired(now time.Time) bool {
	return !t.ExpiresAt.IsZero() && !now.Before(t.ExpiresAt)
}

// DigestOf returns the [Token.Digest] of a secret.
func DigestOf(secret string) (digest [2 * sha256.Size]byte) {
	sum := sha256.Sum256(append(make([]byte, 0, tokenLength), secret...))
	hex.Encode(digest[:], sum[:])
	return digest
}

// IsToken reports whether text has the form of an API token's secret.
func IsToken(text string) bool {
	return len(text) == tokenLength && strings.HasPrefix(text, tokenPrefix)
}

// IsJWT reports whether text has the form of a signed JWT.
func IsJWT(text string) bool { return strings.HasPrefix(text, "ey") && strings.Count(text, ".") == 2 }

// Loggable returns a name that a client gave, cut short, and hidden if it holds a token that was put in the wrong place.
func Loggable(name string) string {
	if IsJWT(name) || strings.Contains(name, tokenPrefix) && len(name) >= tokenLength {
		return "(a token)"
	}
	return strings.ToValidUTF8(name[:min(len(name), 4*maxNameLength)], "\uFFFD")
}
