package serve

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sluice/sluice/cmd/sluice/config"
	"github.com/sluice/sluice/gateway/issuer"
	"github.com/sluice/sluice/gateway/pemfile"
)

// renewalPeriod is how often the files of a keyring are read. Comparing
// contents sees every way of replacing one, such as a swapped link.
const renewalPeriod = time.Second

// keyring holds the certificate, the clients' authorities and the JWT keys,
// which can be renewed while they are in use.
type keyring struct {
	tls atomic.Pointer[tls.Config]
	jwt atomic.Pointer[issuer.Keys]

	settings *config.Settings
	// seen is the digest of the files at the last try.
	seen [sha256.Size]byte
}

// read returns a function that puts the files that s names to use.
func (k *keyring) read(s *config.Settings, log *slog.Logger) (use func(), _ error) {
	seen := digestOfKeys(s)
	secure, err := readTLS(s)
	if err != nil {
		return nil, err
	}
	keys, err := readJWTKeys(s.JWTKeyFile)
	if err != nil {
		return nil, err
	}
	return func() {
		k.settings, k.seen = s, seen
		if secure != nil {
			k.tls.Store(secure)
			warnOfDates(secure.Certificates[0].Leaf, log)
		}
		if keys != nil {
			k.jwt.Store(&keys)
		}
	}, nil
}

// warnOfDates refuses nothing, since many devices have no clock to check them by.
func warnOfDates(certificate *x509.Certificate, log *slog.Logger) {
	if now := time.Now(); now.Before(certificate.NotBefore) || now.After(certificate.NotAfter) {
		log.Warn("--tls-cert has expired or is not valid yet, so most clients will refuse it", "from", certificate.NotBefore, "until", certificate.NotAfter)
	}
}

func digestOfKeys(s *config.Settings) [sha256.Size]byte {
	var all []byte
	for _, path := range []string{s.TLSCert, s.TLSKey, s.TLSClientCA, s.JWTKeyFile} {
		if path != "" {
			content, _ := os.ReadFile(path) // a file that is gone has changed, and read says why
			all = append(append(all, content...), 0)
		}
	}
	return sha256.Sum256(all)
}

// renew takes up files that have changed, all or none.
func (k *keyring) renew(log *slog.Logger) {
	seen := digestOfKeys(k.settings)
	if seen == k.seen {
		return
	}
	k.seen = seen
	use, err := k.read(k.settings, log)
	if err != nil {
		log.Warn("a certificate or key file has changed and cannot be used, so the former ones stay in use", "error", err)
		return
	}
	use()
	log.Info("the certificates and keys were renewed")
}

// tlsConfig returns nil if no listener uses TLS.
func (k *keyring) tlsConfig() *tls.Config {
	if k.tls.Load() == nil {
		return nil
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return k.tls.Load(), nil }}
}

// issuer returns nil if JWTs are not accepted.
func (k *keyring) issuer(ctx context.Context, log *slog.Logger) (_ *issuer.Issuer, err error) {
	s := k.settings
	keys := s.JWTSecret
	if s.JWTKeyFile != "" {
		keys = func(token *jwt.Token) (any, error) { return (*k.jwt.Load())(token) }
	} else if s.JWKS != "" {
		keys, err = issuer.FetchKeys(ctx, s.JWKS, log)
	}
	if keys == nil {
		return nil, err
	}
	return &issuer.Issuer{Name: s.JWTIssuer, Audience: s.JWTAudience, ClaimPrefix: s.JWTClaimPrefix, Keys: keys}, nil
}

func readJWTKeys(path string) (issuer.Keys, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read --jwt-key: %w", err)
	}
	keys, err := issuer.ParseKeys(file)
	if err != nil {
		return nil, fmt.Errorf("cannot use --jwt-key %s: %w", path, err)
	}
	return keys, nil
}

func readTLS(s *config.Settings) (*tls.Config, error) {
	if s.TLSCert == "" {
		return nil, nil
	}
	pair, err := pemfile.KeyPair("--tls-cert", s.TLSCert, "--tls-key", s.TLSKey)
	if err != nil {
		return nil, err
	}
	result := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}}
	if s.TLSClientCA == "" {
		return result, nil
	}
	result.ClientAuth = tls.RequireAndVerifyClientCert
	if s.OptionalClientCert {
		result.ClientAuth = tls.VerifyClientCertIfGiven
	}
	if result.ClientCAs, err = pemfile.Authorities("--tls-client-ca", s.TLSClientCA); err != nil {
		return nil, err
	}
	return result, nil
}
