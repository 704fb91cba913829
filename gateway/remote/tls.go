package remote

import (
	"cmp"
	"crypto/tls"
	"os"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/pemfile"
)

// TLS reads the bridge's files afresh, so that a renewed certificate serves from the next connection.
func (p *Plan) TLS() (_ *tls.Config, err error) {
	if err := cmp.Or(checkFile("tls_ca", p.TLSCA), checkFile("tls_cert", p.TLSCert), checkFile("tls_key", p.TLSKey)); err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if p.TLSCA != "" {
		if config.RootCAs, err = pemfile.Authorities("the file", p.TLSCA); err != nil {
			return nil, message.BadField("tls_ca", "%v", err)
		}
	}
	if p.TLSCert != "" {
		pair, err := pemfile.KeyPair("the file", p.TLSCert, "the key in", cmp.Or(p.TLSKey, p.TLSCert))
		if err != nil {
			return nil, message.BadField("tls_cert", "%v", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// checkFile refuses what would take for ever to read.
func checkFile(field, path string) error {
	const largest = 4 << 20
	if path == "" {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return message.BadField(field, "%v", err)
	}
	if !info.Mode().IsRegular() || info.Size() > largest {
		return message.BadField(field, "%s is not a PEM file", path)
	}
	return nil
}
