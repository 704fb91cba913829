// Package pemfile reads certificates and keys as editors, shells and cat leave them.
package pemfile

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// pemFile is the blocks of a file of certificates or keys.
type pemFile []*pem.Block

const (
	certificateBlock = "CERTIFICATE"
	blockStart       = "-----BEGIN"
)

var lineBreaks = regexp.MustCompile(`[ \t]*[\r\n]\s*`)

// KeyPair reads a certificate chain and its key. Errors name each file by its setting.
func KeyPair(certSetting, certPath, keySetting, keyPath string) (pair tls.Certificate, _ error) {
	chain, err := readPEM(certSetting, certPath)
	if err != nil {
		return pair, err
	}
	key, err := readPEM(keySetting, keyPath)
	if err != nil {
		return pair, err
	}
	if pair, err = tls.X509KeyPair(chain.leafFirst().encode(), key.encode()); err != nil {
		return pair, fmt.Errorf("cannot use %s %s with %s %s: %w; give a PEM certificate chain and its unencrypted PEM key", certSetting, certPath, keySetting, keyPath, err)
	}
	return pair, nil
}

// Authorities reads the certificates to trust.
func Authorities(setting, path string) (*x509.CertPool, error) {
	file, err := readPEM(setting, path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(file.encode()) {
		return nil, fmt.Errorf("%s %s holds no PEM certificate", setting, path)
	}
	return pool, nil
}

// readPEM also takes a certificate as DER.
func readPEM(setting, path string) (pemFile, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", setting, err)
	}
	file, err := parsePEM(data)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s %s: %w", setting, path, err)
	}
	return file, nil
}

func parsePEM(data []byte) (file pemFile, _ error) {
	if _, err := x509.ParseCertificate(data); err == nil {
		return pemFile{{Type: certificateBlock, Bytes: data}}, nil
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	text = bytes.ReplaceAll(text, []byte(blockStart), []byte("\n"+blockStart))
	text = lineBreaks.ReplaceAll(text, []byte("\n"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		file = append(file, block)
	}
	switch {
	case bytes.Contains(text, []byte("BEGIN ENCRYPTED")) || bytes.Contains(text, []byte("Proc-Type: 4,ENCRYPTED")):
		return nil, errors.New("its key is encrypted; openssl pkey -in FILE prints it without the passphrase")
	case len(file) < bytes.Count(text, []byte(blockStart)): // pem skips such a block, which may be a link of the chain
		return nil, errors.New("one of its PEM blocks is damaged or cut short")
	case len(file) == 0:
		return nil, errors.New("it is not PEM; openssl pkcs12 -noenc -in FILE converts a .pfx or .p12, and openssl pkey -in FILE a DER key")
	}
	return file, nil
}

func (f pemFile) encode() (text []byte) {
	for _, block := range f {
		text = append(text, pem.EncodeToMemory(block)...)
	}
	return text
}

// leafFirst turns round a chain that was saved from its root down.
func (f pemFile) leafFirst() pemFile {
	chain := slices.DeleteFunc(slices.Clone(f), func(block *pem.Block) bool { return block.Type != certificateBlock })
	if len(chain) < 2 {
		return f
	}
	first, firstErr := x509.ParseCertificate(chain[0].Bytes)
	second, secondErr := x509.ParseCertificate(chain[1].Bytes)
	if firstErr == nil && secondErr == nil && second.CheckSignatureFrom(first) == nil {
		slices.Reverse(chain)
	}
	return chain
}
