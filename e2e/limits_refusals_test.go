package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func TestShapesPastALimitAreRefused(t *testing.T) {
	everyBroker(t, func(t *testing.T, b *broker) {
		c, words := b.dial5().Connect("c"), cli{b: b}
		for topic, flag := range map[string]string{"a/b/c/d": "--max-topic-levels", strings.Repeat("a", 21): "--max-topic-length"} {
			expectCode(t, "a topic past "+flag, c.Offer(topic, "", 1), 0x90)
			expectCode(t, "a filter past "+flag, c.Ask(topic, 1), 0x8F)
			expectCode(t, "a will past "+flag, b.dial5().Try("w", mqtttest.Will(topic, "", 0)), 0x90)
			words.expect(b.api().do("POST", "/v1/topics/"+topic, "").expect(400).body, flag)
			words.expect(b.api().do("PUT", "/v1/queues/q", `{"subscriptions": ["`+topic+`"]}`).expect(400).body, flag)
		}
		c.Publish("a/b/"+strings.Repeat("c", 16), "at both limits", 1)

		c.Subscribe("1", 1).Subscribe("2", 1).Subscribe("2", 0)
		expectCode(t, "a third subscription", c.Ask("3", 1), 0x97)
		b.api().putQueue("q", `{"subscriptions": ["1", "2"]}`)
		words.expect(b.api().do("POST", "/v1/queues/q/subscriptions", `{"subscriptions": ["3"]}`).expect(400).body, "--max-subscriptions")

		many := slices.Repeat([]mqtttest.Option{mqtttest.Property("k", "v")}, 1025)
		c.Publish("t", "", 1, many[1:]...)
		expectCode(t, "too many properties", c.Offer("t", "", 1, many...), 0x83)
		b.api().do("POST", "/v1/topics/t", "", slices.Repeat([]string{"Sluice-Property-K: v"}, 1025)...).expect(413)
		large := strings.Repeat(`"k": "`+strings.Repeat("v", 60_000)+`",`, 5)
		words.expect(b.api().ok("POST", "/v1/publish", `{"topic": "t", "properties": {`+large+`"k": ""}}`).body, "too_large")
		b.api().do("POST", "/v1/publish", strings.Repeat(`{"topic": "t"}`, 10_001)).expect(413)
	}, "--max-topic-levels", "3", "--max-topic-length", "20", "--max-subscriptions", "2")
}

func TestPersistentSessionsAreCapped(t *testing.T) {
	t.Parallel()
	b := startBroker(t, embeddedSpool, "--max-sessions", "1")
	b.dial5().Connect("first", mqtttest.Persistent).Disconnect()
	expectCode(t, "a second session", b.dial5().Try("second", mqtttest.Persistent), 0x97)
	b.awaitLog("--max-sessions")
	b.dial5().Connect("passing")
	b.dial5().Connect("first", mqtttest.Persistent).Disconnect()
	b.api().ok("DELETE", "/v1/clients/first/session", "")
	b.dial5().Connect("second", mqtttest.Persistent)
}

func TestPublishRateIsForEachUser(t *testing.T) {
	// Each node keeps its own rates.
	eachSpool(t, func(t *testing.T, kind spoolKind) {
		b, admin := startClosed(t, kind, "--max-publish-rate", "2")
		admin.putQueue("q", `{"subscriptions": ["t"]}`)
		admin.putQueue("wills", `{"subscriptions": ["will"]}`)
		admin.ok("PUT", "/v1/users/slow", `{"password": "p", "publish": ["#"]}`)
		admin.ok("PUT", "/v1/users/fast", `{"password": "p", "publish": ["#"], "publish_rate": 100}`)
		batch := strings.Repeat(`{"topic": "t"}`, 50)
		for user, want := range map[string]int{"slow": 48, "fast": 0} {
			var answer struct{ Refused int }
			if b.as(user, "p").ok("POST", "/v1/publish", batch).decode(&answer); answer.Refused != want {
				t.Errorf("%s had %d refused, want %d", user, answer.Refused, want)
			}
		}
		admin.awaitDepth("q", 52)
		c := b.dial5().Connect("c", mqtttest.Login("slow", "p"), mqtttest.Will("will", "", 0))
		eventually(t, "a 429", func() bool { return b.as("slow", "p").do("POST", "/v1/topics/t", "").status == 429 })
		eventually(t, "room again", func() bool { return c.Offer("t", "", 1) == 0 })
		eventually(t, "a 0x97", func() bool { return c.Offer("t", "", 1) == 0x97 })
		c.Close()
		admin.awaitDepth("wills", 1)
	})
}

func TestConnectionsPastTheLimitAreTold(t *testing.T) {
	// Each node counts its own connections.
	bothSpools(t, func(t *testing.T, b *broker) {
		first := b.dial5().Connect("1")
		b.dial5().Connect("2")
		expectCode(t, "a third in MQTT 5", b.dial5().Try("3"), 0x97)
		expectCode(t, "a third in MQTT 3", mqtttest.Dial(t, b.mqtt, 4).Try("3"), 3)
		first.Disconnect()
		eventually(t, "room for MQTT", func() bool { return b.dial5().Try("3") == 0 })

		held := dialTCP(t, b.http)
		fmt.Fprint(held, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
		if status := statusOn(held); status != 200 {
			t.Errorf("HTTP beside a full MQTT: %d", status)
		}
		dialTCP(t, b.http)
		cli{b: b}.expect(b.api().do("GET", "/v1/queues", "").expect(429).body, "--max-connections")
		held.Close()
		eventually(t, "room for HTTP", func() bool { return b.api().do("GET", "/v1/queues", "").status == 200 })
	}, "--max-connections", "2")
}
