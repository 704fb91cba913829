package issuer

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"
)

// Keys finds what may have signed a token.
type Keys jwt.Keyfunc

// SecretKeys are for tokens signed with HMAC.
func SecretKeys(secret string) (Keys, error) {
	const shortest = 32
	if len(secret) < shortest {
		return nil, fmt.Errorf("it must have at least %d bytes, or any token would let it be guessed", shortest)
	}
	return func(*jwt.Token) (any, error) { return []byte(secret), nil }, nil
}

// ParseKeys reads a JWK set, or any number of PEM public keys and certificates.
func ParseKeys(file []byte) (Keys, error) {
	if file = bytes.TrimSpace(bytes.TrimPrefix(file, []byte("\ufeff"))); bytes.HasPrefix(file, []byte("{")) {
		set, err := keyfunc.NewJWKSetJSON(file)
		if err != nil {
			return nil, fmt.Errorf("it is not a JWK set: %w", err)
		}
		if all, err := set.VerificationKeySet(context.Background()); err != nil || len(all.Keys) == 0 {
			return nil, errors.New(`it holds no keys; a JWK set is {"keys": [...]}`)
		}
		return set.Keyfunc, nil
	}
	var set jwt.VerificationKeySet
	for block, rest := pem.Decode(file); block != nil; block, rest = pem.Decode(rest) {
		key, err := publicKey(block)
		if err != nil {
			return nil, err
		}
		set.Keys = append(set.Keys, key)
	}
	if len(set.Keys) == 0 {
		return nil, errors.New("it holds no PEM public key, certificate or JWK set")
	}
	return func(*jwt.Token) (any, error) { return set, nil }, nil
}

func publicKey(block *pem.Block) (jwt.VerificationKey, error) {
	switch block.Type {
	case "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	}
	return nil, fmt.Errorf("it holds a %.40s; give the public key, which openssl pkey -pubout prints", block.Type)
}

// FetchKeys follows the JWK set at a URL until ctx ends. An issuer that is down
// does not stop the start, and its last keys stay in use.
func FetchKeys(ctx context.Context, address string, log *slog.Logger) (Keys, error) {
	const fetchTimeout, unknownKeyPause = 5 * time.Second, 2 * time.Second
	set, err := keyfunc.NewDefaultOverrideCtx(ctx, []string{address}, keyfunc.Override{
		HTTPTimeout: fetchTimeout, RefreshInterval: 10 * time.Minute,
		// A new kid is fetched at once, but made-up ones cannot flood the issuer.
		RefreshUnknownKID: rate.NewLimiter(rate.Every(unknownKeyPause), 1), RateLimitWaitMax: fetchTimeout,
		RefreshErrorHandlerFunc: func(string) func(context.Context, error) {
			return func(_ context.Context, err error) {
				if request, ok := errors.AsType[*url.Error](err); ok { // the URL may hold a secret
					err = request.Err
				}
				log.Warn("the keys of --jwt-jwks could not be fetched", "error", err)
			}
		},
	})
	if err != nil {
		return nil, err
	}
	return set.Keyfunc, nil
}
