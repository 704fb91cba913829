package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// selfSignedPEM returns a certificate for loopback, followed by its key.
func selfSignedPEM(t *testing.T) string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

func TestCertificatesAreCheckedAndRenewed(t *testing.T) {
	t.Parallel()
	old, renewed, client := selfSignedPEM(t), selfSignedPEM(t), selfSignedPEM(t)
	path := writeFile(t, "server.pem", old)
	b := startBroker(t, embeddedSpool, "--https", "127.0.0.1:0", "--mqtts", "127.0.0.1:0",
		"--tls-cert", path, "--tls-key", path, "--tls-client-ca", writeFile(t, "clients.pem", client))
	call := func(trusted, identity string) error {
		pair, err := tls.X509KeyPair([]byte(identity), []byte(identity))
		if err != nil {
			t.Fatal(err)
		}
		config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
		config.RootCAs.AppendCertsFromPEM([]byte(trusted))
		conn, err := tls.Dial("tcp", b.mqtts, config)
		if err != nil {
			return err
		}
		conn.Close()
		caller := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		answer, err := caller.Get("https://" + b.https + "/healthz")
		if err != nil {
			return err
		}
		return answer.Body.Close()
	}
	if call(old, renewed) == nil {
		t.Error("a client with an unknown certificate was let in")
	}
	rewriteFile(t, path, "half written")
	if logged, err := b.reload(), call(old, client); err != nil || !strings.Contains(logged, "nothing changed") {
		t.Errorf("after a bad renewal: %v; the log has %s", err, logged)
	}
	rewriteFile(t, path, renewed)
	b.reload()
	if err := call(renewed, client); err != nil {
		t.Errorf("after the renewal: %v", err)
	}
}
