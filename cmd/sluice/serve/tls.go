package serve

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/sluice/sluice/cmd/sluice/config"
)

// certificate is the server's own, which can be renewed while listeners use it.
type certificate struct {
	pair atomic.Pointer[tls.Certificate]
}

// loadKeyPair returns nil if no listener uses TLS.
func loadKeyPair(s *config.Settings) (*tls.Certificate, error) {
	if s.TLSCert == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(s.TLSCert, s.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("cannot use --tls-cert %s with --tls-key %s: %w; give a PEM certificate chain and its unencrypted PEM key", s.TLSCert, s.TLSKey, err)
	}
	return &pair, nil
}

func (c *certificate) replace(pair *tls.Certificate) {
	if pair != nil {
		c.pair.Store(pair)
	}
}

func (c *certificate) tlsConfig(s *config.Settings) (*tls.Config, error) {
	pair, err := loadKeyPair(s)
	if pair == nil {
		return nil, err
	}
	c.replace(pair)
	result := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.pair.Load(), nil },
	}
	if s.TLSClientCA == "" {
		return result, nil
	}
	authorities, err := os.ReadFile(s.TLSClientCA)
	if err != nil {
		return nil, fmt.Errorf("cannot read --tls-client-ca: %w", err)
	}
	result.ClientAuth, result.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !result.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("--tls-client-ca %s holds no PEM certificate", s.TLSClientCA)
	}
	return result, nil
}
