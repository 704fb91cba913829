package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"
)

// setup is how a Sluice differs from one node at its default settings, with an admin and a user.
type setup struct {
	nodes int
	// queues are in the config file, with ten subscriptions each that no workload's topic meets.
	queues int
	// rights is how many more filters the user's publish and subscribe rights have.
	rights                   int
	open, traced, transports bool
	// purpose keeps apart brokers that are otherwise alike.
	purpose string
}

const adminName, userName = "admin", "app"

var password = rand.Text()

func (s setup) login() (name, secret string) {
	if s.open {
		return "", ""
	}
	return userName, password
}

func (b *broker) writeConfig(queues int) (path string, err error) {
	var more strings.Builder
	for i := range b.setup.rights / 4 {
		fmt.Fprintf(&more, `"sites/%d/+/{client}", "sites/+/%[1]d/#", "bench/+/%[1]d/alarm", "!sites/%[1]d/secret/#", `, i)
	}
	lines := []string{"log-level: info"}
	if !b.setup.open {
		lines = append(lines, "users:",
			fmt.Sprintf("  - {name: %s, password: %s, admin: true}", adminName, password),
			"  - name: "+userName, "    password: "+password, `    create_queues: ["bench-*"]`,
			`    publish: [`+more.String()+`"devices/{user}/#", "bench/+/+/data", "!bench/private/#"]`,
			`    subscribe: [`+more.String()+`"commands/{user}/#", "bench/#"]`)
	}
	if queues > 0 {
		lines = append(lines, "queues:")
	}
	for i := range queues {
		lines = append(lines, fmt.Sprintf("  - name: crowd-%d", i), "    subscriptions: "+bystanders(i))
	}
	return b.write("sluice.yaml", lines...)
}

// bystanders is a JSON list of ten filters. Some follow a workload's topic up to its last level.
func bystanders(index int) string {
	return fmt.Sprintf(`["bench/+/%d/alarm", "bench/+/%[1]d/config/#", "bench/+/+/data-%[1]d", "bench/site-%[1]d/#", "bench/+/+/data/%[1]d", `+
		`"bench/plant/%[1]d/+/status", "bench/plant/%[1]d/power", "bench/plant/%[1]d/water", "bench/orders/%[1]d/created", "bench/orders/%[1]d/paid"]`, index)
}

// writeCertificate makes one for loopback, which the broker's clients will trust.
func (b *broker) writeCertificate() (certificateFile, keyFile string, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", "", err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.ParseIP(loopback)}}
	certificate, signErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(signErr, keyErr); err != nil {
		return "", "", err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	b.trust = &tls.Config{RootCAs: x509.NewCertPool()}
	b.trust.RootCAs.AppendCertsFromPEM(text)
	if certificateFile, err = b.write("certificate.pem", string(text)); err != nil {
		return "", "", err
	}
	keyFile, err = b.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	return certificateFile, keyFile, err
}
