package e2e

import (
	"crypto/tls"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
	"github.com/sluice/sluice/spool/spooltest"
)

// eachProtocol runs a test on each spool with each version of MQTT.
func eachProtocol(t *testing.T, test func(t *testing.T, b *broker, protocol string)) {
	t.Helper()
	everyBroker(t, func(t *testing.T, b *broker) {
		for _, protocol := range []string{"5", "3.1.1"} {
			test(t, b, protocol)
		}
	})
}

// readThrough returns the payloads that a subscriber gets, up to and with one.
func readThrough(c *mqtttest.Client, last string) (payloads []string) {
	for len(payloads) == 0 || payloads[len(payloads)-1] != last {
		payloads = append(payloads, strings.TrimSpace(string(c.Ack(c.Expect(packets.Publish)).Payload)))
	}
	return payloads
}

func TestABridgeToMosquittoStoresAndForwardsThroughCrashes(t *testing.T) {
	const count = 600
	eachProtocol(t, func(t *testing.T, edge *broker, protocol string) {
		a, address, name := edge.api(), startMosquitto(t), "v"+protocol
		network := layCable(t, address, 0)
		a.putQueue(name, `{"subscriptions": ["`+name+`/down/#"]}`)
		network.mend()
		a.putBridge(name, network.url, fmt.Sprintf(`"protocol": %q, "out": ["up/#"], "in": ["down/#"], "local_prefix": %q, "remote_prefix": "pier"`, protocol, name))
		there := mqtttest.Dial(t, address, 5).Connect("there").Subscribe("pier/up/#", 1)
		there.Offer("pier/down/0", "0", 1, mqtttest.Retain)
		a.awaitDepth(name, 1)
		if got := a.awaitBridge(name, "state", "connected").Get("protocol").Str; got != protocol {
			t.Errorf("the bridge speaks %s, want %s", got, protocol)
		}

		network.cut()
		a.publishNumbers(name+"/up", 0, count, 100)
		a.awaitAlerts("bridge:" + name + " bridge")
		a.awaitBridge(name, "lag", fmt.Sprint(count))
		network.crashAfter(count*50, edge)
		if depth := a.stats(name + "_bridge").Depth; depth == 0 {
			t.Error("nothing was left to send after the crash")
		}
		network.mend()
		expectNoGap(t, readThrough(there, fmt.Sprint(count-1)), count)
		a.awaitDepth(name+"_bridge", 0)

		network.cut()
		sender := mqtttest.Dial(t, address, 5).Connect("sender")
		for n := 1; n < count; n++ {
			sender.Publish("pier/down/1", fmt.Sprintf("%-100d", n), 1)
		}
		network.crashAfter(count*50, edge)
		network.mend()
		eventually(t, "the last message to come in", func() bool { return slices.Contains(a.browseAll(name, "payload"), fmt.Sprint(count-1)) })
		expectNoGap(t, a.browseAll(name, "payload"), count)
		a.awaitAlerts()
		a.ok("DELETE", "/v1/bridges/"+name, "")
	})
}

func TestWhatMosquittoRefusesIsDeadAndHoldsUpNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, edge *broker, protocol string) {
		a, name := edge.api(), "v"+protocol
		address := startMosquitto(t, "max_packet_size 1000", "acl_file "+writeFile(t, "acl", "topic readwrite "+name+"/open\n"))
		there := mqtttest.Dial(t, address, 5).Connect("there").Subscribe(name+"/open", 1)
		network := layCable(t, address, 0)
		a.putBridge(name, network.url, fmt.Sprintf(`"protocol": %q, "out": ["%s/#"]`, protocol, name))
		dead := []string{name + "/large"}
		if protocol == "5" { // in 3.1.1 Mosquitto acknowledges what it denies
			dead = append(dead, name+"/closed")
		}
		for n := range 20 {
			a.ok("POST", "/v1/topics/"+name+"/open", fmt.Sprint(n))
			if n == 5 {
				a.ok("POST", "/v1/topics/"+name+"/large", strings.Repeat("x", 2000))
				a.ok("POST", "/v1/topics/"+name+"/closed", "")
			}
		}
		network.mend()
		expectNoGap(t, readThrough(there, "19"), 20)
		a.awaitBridge(name, "refused", fmt.Sprint(len(dead)))
		a.awaitDepth(name+"_bridge", 0)
		expectList(t, "the dead messages", a.browseAll(name+"_bridge_dmq", "topic"), dead)
		a.awaitAlerts("bridge:" + name + " bridge_refusals")
		a.ok("DELETE", "/v1/bridges/"+name, "")
	})
}

func TestABridgeInBothDirectionsGetsNoEchoFromMosquitto(t *testing.T) {
	eachProtocol(t, func(t *testing.T, edge *broker, protocol string) {
		a, address, name := edge.api(), startMosquitto(t), "v"+protocol
		a.putQueue(name, `{"subscriptions": ["`+name+`/#"]}`)
		there := mqtttest.Dial(t, address, 5).Connect("there").Subscribe("#", 1)
		there.Publish(name+"/a", "0", 1, mqtttest.Retain)
		a.putBridge(name, "mqtt://"+address, fmt.Sprintf(`"protocol": %q, "out": ["%s/#"], "in": ["%[2]s/#"]`, protocol, name))
		a.awaitDepth(name, 1)
		a.ok("POST", "/v1/topics/"+name+"/b", "1", "Sluice-Retain: true")
		there.Consume("0", "1")
		there.Publish(name+"/c", "2", 1)
		a.awaitDepth(name, 3)
		a.ok("POST", "/v1/topics/"+name+"/d", "3")
		there.Consume("2", "3")
		expectList(t, "the messages here", a.browseAll(name, "payload"), counting(0, 4))
		edge.dial5().Connect("late").Subscribe(name+"/a", 1).Consume("0")
		mqtttest.Dial(t, address, 5).Connect("late").Subscribe(name+"/b", 1).Consume("1")
	})
}

func TestABridgeLogsInOverTLS(t *testing.T) {
	t.Parallel()
	const password = "correct-horse-battery"
	server, client, passwords := writeFile(t, "server.pem", selfSignedPEM(t)), writeFile(t, "client.pem", selfSignedPEM(t)), writeFile(t, "passwords", "")
	spooltest.Must(t, exec.Command(spooltest.Need(t, "mosquitto_passwd"), "-b", passwords, "pier", password).Run())
	address := startMosquitto(t, "certfile "+server, "keyfile "+server, "cafile "+client, "require_certificate true", "password_file "+passwords)
	edge := startBroker(t, embeddedSpool)
	a := edge.api()
	a.putBridge("cloud", "mqtts://"+address, `"out": ["up"], "username": "pier", "password": "wrong-`+password+`"`)
	a.ok("POST", "/v1/topics/up", "waited", "Sluice-Retain: true")
	a.awaitBridge("cloud", "problem", "certificate signed by unknown authority")
	a.do("PATCH", "/v1/bridges/cloud", `{"tls_ca": "`+passwords+`"}`).expect(400).expectJSON("field", "tls_ca")
	a.ok("PATCH", "/v1/bridges/cloud", fmt.Sprintf(`{"tls_ca": %q, "tls_cert": %q}`, server, client))
	a.awaitBridge("cloud", "problem", "refused the connection")
	a.ok("PATCH", "/v1/bridges/cloud", `{"password": "`+password+`"}`)
	a.awaitBridge("cloud", "sent", "1")
	edge.restart()
	a.awaitBridge("cloud", "state", "connected")

	pair, err := tls.LoadX509KeyPair(client, client)
	spooltest.Must(t, err)
	conn, err := tls.Dial("tcp", address, &tls.Config{Certificates: []tls.Certificate{pair}, InsecureSkipVerify: true})
	spooltest.Must(t, err)
	mqtttest.Over(t, conn, 5).Connect("there", mqtttest.Login("pier", password)).Subscribe("up", 1).Consume("waited")
	if shown := a.ok("GET", "/v1/bridges", "").body + a.ok("GET", "/metrics", "").body + edge.log(); strings.Contains(shown, password) {
		t.Errorf("the password shows:\n%s", shown)
	}
}
