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

	"golang.org/x/text/encoding/unicode"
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

func TestCertificatesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	authority := certify(t, "authority", nil)
	server := certify(t, "server", &authority)
	der, err := x509.MarshalPKCS8PrivateKey(server.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	leaf, root, key := pemOf(server), pemOf(authority), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(leaf + root)
	chain := writeFile(t, "chain", string(server.Leaf.Raw))
	b := startBroker(t, embeddedSpool, "--mqtts", "127.0.0.1:0", "--tls-cert", chain, "--tls-key", writeFile(t, "key", "\ufeff"+key))
	for _, c := range []struct{ name, text, logged string }{
		{"Windows", "\ufeff" + strings.ReplaceAll(leaf+root, "\n", "\r\n"), "reloaded"},
		{"UTF-16", wide, "reloaded"},
		{"joined", strings.TrimSpace(leaf) + "\ufeff" + root, "reloaded"},
		{"indented", strings.ReplaceAll("Bag Attributes\n"+leaf+root, "\n", " \n\t"), "reloaded"},
		{"root first", key + root + leaf, "reloaded"},
		{"cut short", leaf + root[:100], "cut short"},
		{"encrypted", leaf + strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE"), "passphrase"},
		{"another's", root, "does not match"},
	} {
		rewriteFile(t, chain, c.text)
		cli{b: b}.expect(b.reload(), c.logged)
		conn, err := tls.Dial("tcp", b.mqtts, &tls.Config{InsecureSkipVerify: true}) // The chain is compared below.
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		if served := conn.ConnectionState().PeerCertificates; len(served) != 2 || !served[0].Equal(server.Leaf) {
			t.Errorf("%s: %d certificates were served, from %s", c.name, len(served), served[0].Subject)
		}
		conn.Close()
	}
}
