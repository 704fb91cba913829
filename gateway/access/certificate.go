package access

import (
	"crypto/x509"
	"fmt"
	"strings"
)

// CertificateName is the part of a client's certificate that names its user.
type CertificateName string

// The choices. With the zero one, certificates name nobody.
const (
	CommonName CertificateName = "cn"
	DNSName    CertificateName = "dns"
	EmailName  CertificateName = "email"
	NoName     CertificateName = "none"
)

// ParseCertificateName reads one of the choices, in any letter case.
func ParseCertificateName(text string) (CertificateName, error) {
	switch part := CertificateName(strings.ToLower(text)); part {
	case CommonName, DNSName, EmailName, NoName:
		return part, nil
	}
	return "", fmt.Errorf("%.64q is not a part of a certificate: use cn, dns, email or none", text)
}

// Of returns the name that a certificate gives, or "". Of several, the first counts.
func (part CertificateName) Of(c *x509.Certificate) string {
	switch {
	case c == nil:
	case part == CommonName:
		return c.Subject.CommonName
	case part == DNSName && len(c.DNSNames) > 0:
		return c.DNSNames[0]
	case part == EmailName && len(c.EmailAddresses) > 0:
		return c.EmailAddresses[0]
	}
	return ""
}
