package mqtt

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

func TestVersionsAndClientIDs(t *testing.T) {
	r := newRig(t)
	for _, version := range []byte{3, 4, 5} {
		for _, id := range []string{"", "a b/ü+#", strings.Repeat("x", 65535)} {
			c := r.connect(version, id).Subscribe("t", 1)
			c.Publish("t", "hello", 1)
			c.Consume("hello")
			equal(t, "[MQTT-3.2.2-16] an id is assigned", c.Connack.Properties.AssignedClientID != "", id == "" && version == 5)
			c.Disconnect()
		}
	}
	equal(t, "a persistent 3.1.1 session with no id", r.dial(4).Try("", persistent), 2)
	r.connect(3, "old", persistent).Disconnect()
	equal(t, "3.1 has no session present flag", r.connect(3, "old", persistent).Connack.SessionPresent, false)
	resending := r.connect(3, "resending")
	resending.SendBytes([]byte("\x8A\x06\x00\x01\x00\x01t\x01"))
	equal(t, "a 3.1 SUBSCRIBE with DUP", resending.Expect(packets.Suback).ReasonCodes, []byte{1})
	equal(t, "[MQTT-4.12.0-1] enhanced authentication", r.dial(5).Try("a", func(pk *packet) { pk.Properties.AuthenticationMethod = "SCRAM" }), 0x8C)
	r.connect(4, "empty password", mqtttest.Login("u", ""))
}

func TestBridges(t *testing.T) {
	r := newRig(t)
	for _, version := range []byte{3, 4} {
		bridge := r.dial(version)
		bridge.SendBytes(mqtttest.Encode(t, version|0x80, mqtttest.Hello(version, "bridge")))
		equal(t, "CONNACK", bridge.Expect(packets.Connack).ReasonCode, 0)
		bridge.Subscribe("b/#", 1).Publish("b/own", "must not loop", 1)
		other := r.connect(4, "other")
		other.Publish("b/x", "kept", 1, retain)
		equal(t, "the retain flag", bridge.Receive("kept").FixedHeader.Retain, true)
		other.Publish("b/x", "", 1, retain)
	}
}

func TestRefusedConnects(t *testing.T) {
	r := newRig(t)
	edited := func(version byte, edit func([]byte)) []byte {
		raw := mqtttest.Encode(t, version, mqtttest.Hello(version, "id"))
		edit(raw)
		return raw
	}
	const level, flags = 8, 9
	for name, test := range map[string]struct {
		version byte
		raw     []byte
		codes   []byte
	}{
		"[MQTT-3.1.0-1] not CONNECT":     {4, []byte{0xC0, 0}, nil},
		"HTTP":                           {4, []byte("GET / HTTP/1.1\r\n\r\n"), nil},
		"[MQTT-3.1.2-1] protocol name":   {4, edited(4, func(b []byte) { b[4] = 'X' }), nil},
		"[MQTT-3.1.2-2] protocol level":  {4, edited(4, func(b []byte) { b[level] = 6 }), []byte{1}},
		"[MQTT-3.1.2-3] reserved flag":   {5, edited(5, func(b []byte) { b[flags] |= 1 }), []byte{0x81}},
		"[MQTT-3.1.2-11] QoS of no will": {4, edited(4, func(b []byte) { b[flags] |= 8 }), nil},
		"[MQTT-3.1.2-13] retain no will": {5, edited(5, func(b []byte) { b[flags] |= 32 }), []byte{0x81}},
		"[MQTT-3.1.2-17] no user name":   {5, edited(5, func(b []byte) { b[flags] |= 128 }), []byte{0x81}},
		"[MQTT-3.1.3-4] a bad client id": {5, mqtttest.Encode(t, 5, mqtttest.Hello(5, "\xff")), []byte{0x81}},
		"a bad client id in 3.1.1":       {4, mqtttest.Encode(t, 4, mqtttest.Hello(4, "\x00")), nil},
		"a wild will in 3.1.1":           {4, mqtttest.Encode(t, 4, mqtttest.Hello(4, "a", mqtttest.Will("a/#", "", 0))), nil},
		"trailing bytes":                 {4, append(edited(4, func(b []byte) { b[1]++ }), 0), nil},
		"a huge length, and no bytes":    {4, []byte{0x10, 0xFF, 0xFF, 0xFF, 0x7F}, nil},
		"receive maximum 0":              {5, []byte("\x10\x11\x00\x04MQTT\x05\x02\x00\x00\x03\x21\x00\x00\x00\x01a"), []byte{0x82}},
		"a will with a wildcard":         {5, mqtttest.Encode(t, 5, mqtttest.Hello(5, "a", mqtttest.Will("a/#", "", 0))), []byte{0x90}},
	} {
		c := r.dial(test.version)
		c.SendBytes(test.raw)
		var codes []byte
		for _, pk := range c.Rest() {
			codes = append(codes, pk.ReasonCode)
		}
		equal(t, name, codes, test.codes)
	}
}

// violations are packets that must end an MQTT 5 connection with a reason code.
var violations = map[string]struct {
	raw  string
	code byte
}{
	"a SUBSCRIBE without its options":     {"\x82\x06\x00\x01\x00\x00\x01a", 0x81},
	"[MQTT-1.5.5-1] an overlong length":   {"\xC0\x80\x00", 0x81},
	"a length of five bytes":              {"\xC0\x80\x80\x80\x80\x01", 0x81},
	"an overlong property length":         {"\x30\x05\x00\x01a\x80\x00", 0x81},
	"[MQTT-1.5.4-1] bad UTF-8":            {"\x30\x04\x00\x01\xFF\x00", 0x81},
	"[MQTT-1.5.4-2] NUL":                  {"\x30\x04\x00\x01\x00\x00", 0x81},
	"[MQTT-2.1.3-1] reserved flags":       {"\xC1\x00", 0x81},
	"[MQTT-2.2.1-3] packet id 0":          {"\x32\x06\x00\x01a\x00\x00\x00", 0x82},
	"[MQTT-3.1.0-2] a second CONNECT":     {"\x10\x0E\x00\x04MQTT\x05\x02\x00\x00\x00\x00\x01a", 0x82},
	"[MQTT-3.14.2-1] one of level 6":      {"\x10\x0E\x00\x04MQTT\x06\x02\x00\x00\x00\x00\x01a", 0x82},
	"[MQTT-3.3.1-2] DUP at QoS 0":         {"\x38\x04\x00\x01a\x00", 0x81},
	"[MQTT-3.3.1-4] QoS 3":                {"\x36\x06\x00\x01a\x00\x01\x00", 0x81},
	"[MQTT-3.3.2-2] a wildcard topic":     {"\x30\x04\x00\x01#\x00", 0x82},
	"no topic":                            {"\x30\x03\x00\x00\x00", 0x82},
	"[MQTT-3.3.2-8] alias 0":              {"\x30\x07\x00\x01a\x03\x23\x00\x00", 0x94},
	"[MQTT-3.3.2-9] an alias too high":    {"\x30\x07\x00\x01a\x03\x23\xFF\x00", 0x94},
	"an alias that was never set":         {"\x30\x06\x00\x00\x03\x23\x00\x01", 0x82},
	"[MQTT-3.3.2-14] a wild response":     {"\x30\x08\x00\x01a\x04\x08\x00\x01#", 0x82},
	"[MQTT-3.3.4-6] a subscription id":    {"\x30\x06\x00\x01a\x02\x0B\x01", 0x82},
	"a repeated property":                 {"\x30\x08\x00\x01a\x04\x01\x01\x01\x01", 0x82},
	"a property past its section":         {"\x30\x09\x00\x01a\x02\x02\x00\x00\x00\x01", 0x81},
	"an unknown property":                 {"\x30\x06\x00\x01a\x02\x7F\x01", 0x81},
	"[MQTT-3.6.1-1] PUBREL's flags":       {"\x60\x02\x00\x01", 0x81},
	"[MQTT-3.8.3-2] no filters":           {"\x82\x03\x00\x01\x00", 0x82},
	"[MQTT-3.8.3-4] shared and No Local":  {"\x82\x10\x00\x01\x00\x00\x0A$share/g/a\x04", 0x82},
	"[MQTT-3.8.3-5] reserved options":     {"\x82\x07\x00\x01\x00\x00\x01a\x40", 0x81},
	"retain handling 3":                   {"\x82\x07\x00\x01\x00\x00\x01a\x30", 0x82},
	"subscription id 0":                   {"\x82\x09\x00\x01\x02\x0B\x00\x00\x01a\x00", 0x82},
	"[MQTT-3.10.3-2] nothing to remove":   {"\xA2\x03\x00\x01\x00", 0x82},
	"an expiry where there was none":      {"\xE0\x07\x00\x05\x11\x00\x00\x00\x01", 0x82},
	"a ping with a body":                  {"\xC0\x01\x00", 0x81},
	"a server's packet":                   {"\x20\x02\x00\x00", 0x82},
	"AUTH":                                {"\xF0\x00", 0x82},
	"[MQTT-3.2.2-15] too large, unbacked": {"\x30\xFF\xFF\xFF\x7F", 0x95},
}

func TestViolationsEndOnlyTheirConnection(t *testing.T) {
	r := newRig(t)
	bystander := r.connect(5, "bystander").Subscribe("will", 1)
	for name, test := range violations {
		t.Log(name)
		c := r.connect(5, "offender", mqtttest.Will("will", name, 0))
		c.SendBytes([]byte(test.raw))
		if c.ExpectEnd(test.code) == "" {
			t.Error("the DISCONNECT has no reason string")
		}
		bystander.Consume(name)
	}
}

func TestKeepAlive(t *testing.T) {
	r := newRig(t, func(r *rig) { r.options.MaxKeepAlive = time.Second })
	keepAlive := func(seconds uint16) option { return func(pk *packet) { pk.Connect.Keepalive = seconds } }
	unlimited := r.connect(4, "unlimited").Subscribe("will", 1)
	began := time.Now()
	old, modern := r.connect(4, "old", keepAlive(1), mqtttest.Will("will", "silent", 0)), r.connect(5, "new", keepAlive(600))
	equal(t, "[MQTT-3.2.2-21] the server's keep-alive", modern.Connack.Properties.ServerKeepAlive, 1)
	old.ExpectEnd(0)
	modern.ExpectEnd(0x8D)
	if waited := time.Since(began); waited < 1500*time.Millisecond {
		t.Errorf("[MQTT-3.1.2-22] disconnected after only %v", waited)
	}
	unlimited.Consume("silent")
}

func TestSilenceBeforeConnect(t *testing.T) {
	r := newRig(t, withTLS)
	silent, partial := r.dial(4), r.dial(4)
	handshake := mqtttest.Dial(t, r.server.Addrs().TLS.String(), 4)
	partial.SendBytes([]byte{0x10, 0x20, 0})
	eventually(t, "three connections", func() bool { return len(r.server.connections(nil)) == 3 })
	r.server.clock.Add(int64(connectTimeout))
	for _, c := range []*client{silent, partial, handshake} {
		equal(t, "packets", len(c.Rest()), 0)
	}
}

func TestPacketsInAnyPieces(t *testing.T) {
	r := newRig(t)
	c := r.dial(5)
	subscribe := mqtttest.New(packets.Subscribe, 9, func(pk *packet) { pk.Filters = packets.Subscriptions{{Filter: "t"}} })
	for piece := range slices.Chunk(mqtttest.Encode(t, 5, mqtttest.Hello(5, "eager"), subscribe, c.Message("t", "first", 0)), 31) {
		c.SendBytes(piece)
	}
	c.Expect(packets.Connack)
	c.Expect(packets.Suback)
	c.Consume("first")
	var payloads []string
	for _, size := range []int{0, 380, spliceBytes, readBytes - 8, readBytes, 3 << 20, 1} {
		payloads = append(payloads, strings.Repeat(string(rune('a'+len(payloads))), size))
		c.Publish("t", payloads[len(payloads)-1], 0)
	}
	c.Consume(payloads...)
	c.Publish("t", strings.Repeat("x", 4<<20+1), 0)
	if text := c.ExpectEnd(0x95); !strings.Contains(text, "--max-message-size") {
		t.Errorf("the reason %q names no remedy", text)
	}
}

func TestClientThatNeverReads(t *testing.T) {
	r := newRig(t)
	deaf := r.connect(5, "deaf")
	server := r.server.connections(nil)[0]
	unread := func() int {
		server.mu.Lock()
		defer server.mu.Unlock()
		return server.answerBuffer().Len()
	}
	pings := bytes.Repeat([]byte{0xC0, 0}, 4096)
	must(t, server.socket.(interface{ SetWriteBuffer(int) error }).SetWriteBuffer(4096))
	go func() {
		for err := error(nil); err == nil; {
			_, err = deaf.Write(pings)
		}
	}()
	eventually(t, "the server to stop reading", func() bool { return unread() > maxAnswerBytes })
	exchange(r.dial(5))
	if held := unread(); held > maxAnswerBytes+readBytes {
		t.Errorf("%d bytes of answers are held", held)
	}
	r.connect(5, "deaf").Ping() // a takeover does not wait for it
}

func TestShutdown(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.putQueue("q", `{"subscriptions": ["t"]}`)
		consumer, publisher := r.connect(5, "consumer").Subscribe("$queue/q", 1), r.connect(5, "publisher")
		flood(publisher, "t", 2)
		consumer.Consume("0")
		consumer.Receive("1")
		consumer.Ping()
		publisher.Send(publisher.Message("t", "last", 1), mqtttest.New(packets.Pingreq, 0))
		eventually(t, "the publish to arrive", func() bool { return r.stats("q").Enqueued == 3 })
		r.restart()
		consumer.ExpectEnd(0x8B)
		if !slices.ContainsFunc(publisher.Rest(), func(pk *packet) bool { return pk.FixedHeader.Type == packets.Puback }) {
			t.Error("the publish under way was not acknowledged")
		}
		r.connect(5, "consumer").Subscribe("$queue/q", 1).Consume("1", "last")
	})
}
