package e2e

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/pires/go-proxyproto"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// certify makes a certificate for a name: an authority's own, or one that it signed.
func certify(t *testing.T, name string, authority *tls.Certificate) tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IsCA: authority == nil, BasicConstraintsValid: true}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, public, authority.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, Leaf: leaf, PrivateKey: private}
}

func pemOf(c tls.Certificate) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw}))
}

func TestClientCertificatesLogIn(t *testing.T) {
	// A handshake is with one process.
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		own, authority, successor := selfSignedPEM(t), certify(t, "first", nil), certify(t, "second", nil)
		ownPath, authorityPath := writeFile(t, "server.pem", own), writeFile(t, "clients.pem", pemOf(authority))
		b, admin := startClosed(t, kind, "--mqtts", "127.0.0.1:0", "--mqtt-wss", "127.0.0.1:0", "--https", "127.0.0.1:0",
			"--tls-cert", ownPath, "--tls-key", ownPath, "--tls-client-ca", authorityPath, "--tls-client-auth", "optional")
		admin.ok("PUT", "/v1/users/meter", `{"no_password": true, "publish": ["{user}"]}`)
		showing := func(certificate tls.Certificate) *tls.Config {
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM([]byte(own))
			return &tls.Config{RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }}
		}
		post := func(certificate tls.Certificate) (status int) {
			caller := http.Client{Transport: &http.Transport{TLSClientConfig: showing(certificate), DisableKeepAlives: true}}
			answer, err := caller.Post("https://"+b.https+"/v1/topics/meter", "", nil)
			if err != nil {
				return 0
			}
			defer answer.Body.Close()
			return answer.StatusCode
		}
		dial := func(certificate tls.Certificate) *mqtttest.Client {
			conn, err := tls.Dial("tcp", b.mqtts, showing(certificate))
			if err != nil {
				t.Fatal(err)
			}
			return mqtttest.Over(t, conn, 5)
		}
		meter, stranger, early := certify(t, "meter", &authority), certify(t, "stranger", &authority), certify(t, "meter", &successor)
		if got := fmt.Sprint(post(meter), post(stranger), post(tls.Certificate{}), post(early)); got != "200 401 401 0" {
			t.Errorf("a user, no user, no certificate and another authority got %s", got)
		}
		live := dial(meter).Connect("live", mqtttest.Login("admin", ""))
		expectCode(t, "the name beside a certificate gives no rights", live.Offer("other", "", 1), 0x87)
		expectCode(t, "a certificate of no user", dial(stranger).Try("c"), 0x86)
		dial(tls.Certificate{}).Connect("c", mqtttest.Login("admin", adminSecret))
		browser := paho.NewClient(paho.NewClientOptions().AddBroker("wss://" + b.mqttWSS).SetTLSConfig(showing(meter)).SetAutoReconnect(false))
		if done := browser.Connect(); !done.WaitTimeout(patience) || done.Error() != nil {
			t.Fatalf("over wss: %v", done.Error())
		}
		browser.Disconnect(0)

		rewriteFile(t, ownPath, "half written")
		b.awaitLog("former ones stay in use")
		if status := post(meter); status != 200 {
			t.Errorf("after a bad renewal: %d", status)
		}
		own = selfSignedPEM(t)
		rewriteFile(t, authorityPath, pemOf(successor))
		rewriteFile(t, ownPath, own)
		b.awaitLog("keys were renewed")
		if got := fmt.Sprint(post(meter), post(early)); got != "0 200" {
			t.Errorf("the former authority and the new one got %s", got)
		}
		live.Publish("meter", "a renewal ends no connection", 1)
	})
}

// throughProxy opens a connection as a proxy would for a client at an address.
func throughProxy(t *testing.T, address, client string, version byte) net.Conn {
	t.Helper()
	conn := dialTCP(t, address)
	header := proxyproto.HeaderProxyFromAddrs(version, &net.TCPAddr{IP: net.ParseIP(client), Port: 7}, conn.RemoteAddr())
	if _, err := header.WriteTo(conn); err != nil {
		t.Fatal(err)
	}
	return conn
}

func dialTCP(t *testing.T, address string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	return conn
}

// statusOn reads an HTTP answer, and returns 0 if the connection ends first.
func statusOn(conn net.Conn) int {
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer answer.Body.Close()
	return answer.StatusCode
}

func TestGuessersBehindAProxyShutOutOnlyThemselves(t *testing.T) {
	// Each node counts its own failed logins.
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		b, admin := startClosed(t, kind, "--trusted-proxies", "127.0.0.1", "--proxy-protocol", "mqtt", "--max-failed-logins", "3")
		// Not the admin, whose hash is so slow under the race detector that guesses would not add up in time.
		admin.ok("PUT", "/v1/users/meter", `{"password": "right"}`)
		admin.ok("PUT", "/v1/users/neighbour", `{"password": "right"}`)
		try := func(client, user, password string) byte {
			return mqtttest.Over(t, throughProxy(t, b.mqtt, client, 2), 5).Try("c-"+user, mqtttest.Login(user, password))
		}
		guesses := 0
		eventually(t, "guesses to be refused on both protocols", func() bool {
			guesses++
			return try("203.0.113.9", "meter", strconv.Itoa(guesses)) == 0x9F &&
				b.as("meter", "right").do("GET", "/v1/queues", "", "X-Forwarded-For: 198.51.100.1, 203.0.113.9").status == 429
		})
		expectCode(t, "the user elsewhere", try("198.51.100.1", "meter", "right"), 0)
		expectCode(t, "another user there", try("203.0.113.9", "neighbour", "right"), 0)
		b.awaitAudit("meter 203.0.113.9 login.fail mqtt")
		b.awaitAudit("meter 203.0.113.9 login.fail http")
		mqtttest.Over(t, throughProxy(t, b.mqtt, "198.51.100.2", 1), 4).Connect("v1", mqtttest.Login("admin", adminSecret))
		b.adminCLI().expect(admin.ok("GET", "/v1/clients", "").body, "198.51.100.2:7")
	})
}

func TestOthersCannotSpeakForAnAddress(t *testing.T) {
	t.Parallel()
	b, admin := startClosed(t, embeddedSpool, "--trusted-proxies", "127.0.0.2", "--proxy-protocol", "mqtt,http")
	admin.ok("PUT", "/v1/queues/q", "", "X-Forwarded-For: 203.0.113.9")
	b.awaitAudit("admin 127.0.0.1 queue.create q")
	if rest := mqtttest.Over(t, throughProxy(t, b.mqtt, "203.0.113.9", 1), 5).Rest(); len(rest) > 0 {
		t.Errorf("a stranger's PROXY header was answered: %v", rest)
	}
	if status := statusOn(throughProxy(t, b.http, "203.0.113.9", 1)); status != 400 {
		t.Errorf("a stranger's PROXY header got %d", status)
	}
}
