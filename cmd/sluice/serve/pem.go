package serve

import (
	"bytes"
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

// readPEM reads the file of a flag as editors, shells and cat leave it. A
// certificate may also be DER.
func readPEM(flag, path string) (pemFile, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", flag, err)
	}
	file, err := parsePEM(data)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s %s: %w", flag, path, err)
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
