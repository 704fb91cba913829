package hook

import (
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // Senders choose it, and it is sound inside an HMAC.
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"hash"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/gateway/message"
)

const (
	maxSecrets     = 4
	maxSecretBytes = 4096
)

var algorithms = map[string]func() hash.Hash{"sha1": sha1.New, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New}

// Secret checks signatures and tokens in constant time. It may be used concurrently.
type Secret struct {
	digest  [sha256.Size]byte
	signers sync.Pool
}

type signer struct {
	hash.Hash
	sum [sha512.Size]byte
}

// Is reports whether token is the secret.
func (s *Secret) Is(token string) bool {
	digest := sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(digest[:], s.digest[:]) == 1
}

// Signed reports whether one of the signatures is the HMAC of head followed by body.
func (s *Secret) Signed(signatures [][]byte, head, body []byte) bool {
	mac := s.signers.Get().(*signer)
	defer s.signers.Put(mac)
	mac.Reset()
	mac.Write(head)
	mac.Write(body)
	sum := mac.Sum(mac.sum[:0])
	for _, signature := range signatures {
		if hmac.Equal(signature, sum) {
			return true
		}
	}
	return false
}

func (h *Hook) compileSecrets(old *Hook) error {
	s, field := &h.Spec, "secret"
	texts := []string{s.Secret}
	switch {
	case s.Secret != "" && len(s.Secrets) > 0:
		return message.BadField("secrets", "give either secret or secrets, not both")
	case len(s.Secrets) > maxSecrets:
		return message.BadField("secrets", "the limit is %d", maxSecrets)
	case len(s.Secrets) > 0:
		texts, field = s.Secrets, "secrets"
	case s.Secret == "" && old != nil:
		texts = old.Spec.Secrets
	case s.Secret == "":
		return message.BadField(field, "a webhook needs the secret or token that it shares with its sender")
	}
	algorithm := sha256.New
	switch s.Verify {
	case Twilio:
		algorithm = sha1.New
	case HMAC:
		algorithm = algorithms[s.Algorithm]
	}
	s.Secret, s.Secrets = "", nil
	for _, text := range texts {
		// A secret that was read from a file often brings its line ending along.
		text = strings.Trim(text, "\r\n")
		key := []byte(text)
		if s.Verify == Standard {
			var err error
			if key, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(text, "whsec_"), "=")); err != nil {
				return message.BadField(field, "a Standard Webhooks secret is whsec_ followed by base64")
			}
		}
		if len(key) == 0 || len(key) > maxSecretBytes {
			return message.BadField(field, "a secret must have 1 to %d bytes", maxSecretBytes)
		}
		secret := &Secret{digest: sha256.Sum256(key)}
		secret.signers.New = func() any { return &signer{Hash: hmac.New(algorithm, key)} }
		s.Secrets, h.Secrets = append(s.Secrets, text), append(h.Secrets, secret)
	}
	return nil
}

// credentialWords mark the name of a header or query parameter that carries a credential.
var credentialWords = map[string]bool{
	"authorization": true, "auth": true, "authentication": true, "cookie": true, "token": true, "signature": true, "sig": true, "hmac": true,
	"secret": true, "password": true, "credential": true, "credentials": true, "jwt": true, "assertion": true, "apikey": true,
}

// IsCredential reports whether a header or query parameter may carry a secret,
// or something that stands in for one. Its name is given in lower case.
func (s *Spec) IsCredential(name string) bool {
	if s.Header != "" && strings.EqualFold(name, s.Header) {
		return true
	}
	for start, previous, i := 0, "", 0; i <= len(name); i++ {
		if i < len(name) && name[i] != '-' && name[i] != '_' {
			continue
		}
		word := name[start:i]
		switch {
		case previous == "idempotency":
		case word == "key" && (previous == "api" || previous == "access" || previous == "subscription" || previous == "sas"):
			return true
		case credentialWords[word] || strings.HasSuffix(word, "token") || strings.HasSuffix(word, "signature"):
			return true
		}
		start, previous = i+1, word
	}
	return false
}

// HoldsToken reports whether text of a verified request gives its token away,
// as when a proxy copies the URL into a header of its own.
func (h *Hook) HoldsToken(text string) bool {
	const accidental = 8 // A shorter token may be part of any text by chance.
	const parameter = "access_token="
	if h.Spec.Verify != Token {
		return strings.Contains(text, parameter)
	}
	decoded, _ := url.QueryUnescape(text) // What cannot be decoded is no URL.
	return strings.Contains(text, parameter) || strings.Contains(decoded, parameter) || slices.ContainsFunc(h.Spec.Secrets, func(token string) bool {
		return text == token || len(token) >= accidental && (strings.Contains(text, token) || strings.Contains(decoded, token))
	})
}
