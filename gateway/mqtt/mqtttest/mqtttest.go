// Package mqtttest is an MQTT client that sends and expects single packets, for
// tests that no well-behaved client library could run.
package mqtttest

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// Patience bounds every wait. Only a failing test uses it up.
const Patience = 40 * time.Second

// Packet is mochi's.
type Packet = packets.Packet

// Option changes a packet before it is sent.
type Option func(*Packet)

// Client is one connection. Its methods end the test on a failure.
type Client struct {
	net.Conn
	// Connack is the answer to [Client.Connect].
	Connack *Packet

	t       testing.TB
	reader  *bufio.Reader
	version byte
	lastID  uint16
	// early holds the deliveries that came while an answer was awaited.
	early []*Packet
}

// Dial opens a TCP connection, to speak a version: 3, 4 (for 3.1.1) or 5.
func Dial(t testing.TB, address string, version byte) *Client {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	return Over(t, conn, version)
}

// Over uses a connection, and closes it when the test ends.
func Over(t testing.TB, conn net.Conn, version byte) *Client {
	t.Cleanup(func() { _ = conn.Close() })
	return &Client{Conn: conn, t: t, reader: bufio.NewReader(conn), version: version}
}

var codecs = map[byte]struct {
	encode func(*Packet, *bytes.Buffer) error
	decode func(*Packet, []byte) error
}{
	packets.Connect:     {encode: (*Packet).ConnectEncode},
	packets.Connack:     {decode: (*Packet).ConnackDecode},
	packets.Publish:     {(*Packet).PublishEncode, (*Packet).PublishDecode},
	packets.Puback:      {(*Packet).PubackEncode, (*Packet).PubackDecode},
	packets.Pubrec:      {(*Packet).PubrecEncode, (*Packet).PubrecDecode},
	packets.Pubrel:      {(*Packet).PubrelEncode, (*Packet).PubrelDecode},
	packets.Pubcomp:     {(*Packet).PubcompEncode, (*Packet).PubcompDecode},
	packets.Subscribe:   {encode: (*Packet).SubscribeEncode},
	packets.Suback:      {decode: (*Packet).SubackDecode},
	packets.Unsubscribe: {encode: (*Packet).UnsubscribeEncode},
	packets.Unsuback:    {decode: (*Packet).UnsubackDecode},
	packets.Pingreq:     {encode: (*Packet).PingreqEncode},
	packets.Pingresp:    {decode: (*Packet).PingrespDecode},
	packets.Disconnect:  {(*Packet).DisconnectEncode, (*Packet).DisconnectDecode},
}

// New makes a packet of a type.
func New(kind byte, id uint16, options ...Option) *Packet {
	pk := &Packet{FixedHeader: packets.FixedHeader{Type: kind}, PacketID: id, Mods: packets.Mods{AllowResponseInfo: true}}
	if kind == packets.Pubrel || kind == packets.Subscribe || kind == packets.Unsubscribe {
		pk.FixedHeader.Qos = 1
	}
	for _, option := range options {
		option(pk)
	}
	return pk
}

// Encode returns packets as a client of a version sends them.
func Encode(t testing.TB, version byte, pks ...*Packet) []byte {
	t.Helper()
	var buffer bytes.Buffer
	for _, pk := range pks {
		pk.ProtocolVersion = version
		if err := codecs[pk.FixedHeader.Type].encode(pk, &buffer); err != nil {
			t.Fatal(err)
		}
	}
	return buffer.Bytes()
}

// Send sends packets in one write.
func (c *Client) Send(pks ...*Packet) {
	c.t.Helper()
	c.SendBytes(Encode(c.t, c.version, pks...))
}

// SendBytes sends anything.
func (c *Client) SendBytes(raw []byte) {
	c.t.Helper()
	if _, err := c.Write(raw); err != nil {
		c.t.Fatal(err)
	}
}

func (c *Client) read() (*Packet, error) {
	_ = c.SetReadDeadline(time.Now().Add(Patience)) // the read reports a closed connection
	pk := &Packet{ProtocolVersion: c.version}
	first, err := c.reader.ReadByte()
	if err != nil {
		return nil, err
	}
	if pk.FixedHeader.Remaining, _, err = packets.DecodeLength(c.reader); err != nil {
		return nil, err
	}
	body := make([]byte, pk.FixedHeader.Remaining)
	if _, err = io.ReadFull(c.reader, body); err != nil {
		return nil, err
	}
	if err = pk.FixedHeader.Decode(first); err == nil {
		err = codecs[pk.FixedHeader.Type].decode(pk, body)
	}
	if err != nil {
		c.t.Fatalf("the server sent a malformed packet, %x %.200x: %v", first, body, err)
	}
	return pk, nil
}

// Next returns the next packet from the connection, of any type.
func (c *Client) Next() *Packet {
	c.t.Helper()
	pk, err := c.read()
	if err != nil {
		c.t.Fatalf("waiting for a packet: %v", err)
	}
	return pk
}

// Expect returns the next packet of a type. Only deliveries may come before it, and they are kept.
func (c *Client) Expect(kind byte) *Packet {
	c.t.Helper()
	if kind == packets.Publish && len(c.early) > 0 {
		pk := c.early[0]
		c.early = c.early[1:]
		return pk
	}
	for {
		pk, err := c.read()
		switch {
		case err != nil:
			c.t.Fatalf("waiting for %s: %v", packets.PacketNames[kind], err)
		case pk.FixedHeader.Type == kind:
			return pk
		case pk.FixedHeader.Type != packets.Publish:
			c.t.Fatalf("got %s (0x%02X %s), want %s", packets.PacketNames[pk.FixedHeader.Type], pk.ReasonCode, pk.Properties.ReasonString, packets.PacketNames[kind])
		}
		c.early = append(c.early, pk)
	}
}

// Rest reads until the server closes the connection, and returns the packets.
func (c *Client) Rest() []*Packet {
	c.t.Helper()
	for {
		pk, err := c.read()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.t.Fatal("the server did not close the connection")
		}
		if err != nil {
			_ = c.Close()
			return c.early
		}
		c.early = append(c.early, pk)
	}
}

// ExpectEnd requires the connection to be closed, in MQTT 5 with a reason code, and returns the reason's text.
func (c *Client) ExpectEnd(code byte) string {
	c.t.Helper()
	rest := c.Rest()
	if c.version < 5 {
		return ""
	}
	if len(rest) == 0 {
		c.t.Fatalf("the connection ended without a DISCONNECT, want 0x%02X", code)
	}
	last := rest[len(rest)-1]
	if last.FixedHeader.Type != packets.Disconnect || last.ReasonCode != code {
		c.t.Fatalf("the last packet is %s 0x%02X (%s), want DISCONNECT 0x%02X",
			packets.PacketNames[last.FixedHeader.Type], last.ReasonCode, last.Properties.ReasonString, code)
	}
	return last.Properties.ReasonString
}

// Hello makes a CONNECT for a clean session.
func Hello(version byte, id string, options ...Option) *Packet {
	name := "MQTT"
	if version == 3 {
		name = "MQIsdp"
	}
	return New(packets.Connect, 0, append([]Option{func(pk *Packet) {
		pk.Connect = packets.ConnectParams{ProtocolName: []byte(name), ClientIdentifier: id, Clean: true}
	}}, options...)...)
}

// Try sends a CONNECT, and returns the CONNACK's code.
func (c *Client) Try(id string, options ...Option) byte {
	c.t.Helper()
	c.Send(Hello(c.version, id, options...))
	if c.Connack = c.Expect(packets.Connack); len(c.early) > 0 {
		c.t.Fatal("a delivery came before CONNACK")
	}
	return c.Connack.ReasonCode
}

// Connect is [Client.Try], and requires success.
func (c *Client) Connect(id string, options ...Option) *Client {
	c.t.Helper()
	if code := c.Try(id, options...); code != 0 {
		c.t.Fatalf("CONNACK 0x%02X: %s", code, c.Connack.Properties.ReasonString)
	}
	return c
}

// Disconnect leaves cleanly, and waits until the server is done with the connection.
func (c *Client) Disconnect(options ...Option) {
	c.t.Helper()
	c.Send(New(packets.Disconnect, 0, options...))
	c.Rest()
}

// Ping makes a round trip.
func (c *Client) Ping() {
	c.t.Helper()
	c.Send(New(packets.Pingreq, 0))
	c.Expect(packets.Pingresp)
}

func (c *Client) nextID() uint16 {
	c.lastID = max(c.lastID+1, 1)
	return c.lastID
}

// Message makes a PUBLISH with the next packet id.
func (c *Client) Message(topic, payload string, qos byte, options ...Option) *Packet {
	pk := New(packets.Publish, c.nextID(), options...)
	pk.TopicName, pk.Payload, pk.FixedHeader.Qos = topic, []byte(payload), qos
	return pk
}

// Offer publishes, completes the exchange, and returns the reason code.
func (c *Client) Offer(topic, payload string, qos byte, options ...Option) byte {
	c.t.Helper()
	pk := c.Message(topic, payload, qos, options...)
	if c.Send(pk); qos == 0 {
		return 0
	}
	ack := c.Expect(packets.Puback + qos - 1)
	if ack.PacketID != pk.PacketID {
		c.t.Fatalf("the ack is for packet %d, want %d", ack.PacketID, pk.PacketID)
	}
	if qos == 2 && ack.ReasonCode == 0 {
		c.Send(New(packets.Pubrel, pk.PacketID))
		return c.Expect(packets.Pubcomp).ReasonCode
	}
	return ack.ReasonCode
}

// Publish is [Client.Offer], and requires success.
func (c *Client) Publish(topic, payload string, qos byte, options ...Option) {
	c.t.Helper()
	if code := c.Offer(topic, payload, qos, options...); code != 0 {
		c.t.Fatalf("publishing on %s: reason code 0x%02X", topic, code)
	}
}

// Ask subscribes, and returns the SUBACK's code.
func (c *Client) Ask(filter string, qos byte, options ...Option) byte {
	c.t.Helper()
	c.Send(New(packets.Subscribe, c.nextID(), append([]Option{func(pk *Packet) {
		pk.Filters = packets.Subscriptions{{Filter: filter, Qos: qos}}
	}}, options...)...))
	return c.Expect(packets.Suback).ReasonCodes[0]
}

// Subscribe is [Client.Ask], and requires the QoS to be granted.
func (c *Client) Subscribe(filter string, qos byte, options ...Option) *Client {
	c.t.Helper()
	if code := c.Ask(filter, qos, options...); code != qos {
		c.t.Fatalf("subscribing to %s: SUBACK 0x%02X, want %d", filter, code, qos)
	}
	return c
}

// Unsubscribe returns the UNSUBACK.
func (c *Client) Unsubscribe(filter string) *Packet {
	c.t.Helper()
	c.Send(New(packets.Unsubscribe, c.nextID(), func(pk *Packet) { pk.Filters = packets.Subscriptions{{Filter: filter}} }))
	return c.Expect(packets.Unsuback)
}

// Receive returns the next delivery, which must have a payload. It does not ack it.
func (c *Client) Receive(payload string) *Packet {
	c.t.Helper()
	pk := c.Expect(packets.Publish)
	if string(pk.Payload) != payload {
		c.t.Fatalf("got %.100q on %s, want %.100q", pk.Payload, pk.TopicName, payload)
	}
	return pk
}

// Ack completes a delivery's exchange, and returns the delivery.
func (c *Client) Ack(pk *Packet) *Packet {
	c.t.Helper()
	if qos := pk.FixedHeader.Qos; qos > 0 {
		c.Send(New(packets.Puback+qos-1, pk.PacketID))
	}
	if pk.FixedHeader.Qos == 2 {
		c.Send(New(packets.Pubcomp, c.Expect(packets.Pubrel).PacketID))
	}
	return pk
}

// Consume receives and acks deliveries with these payloads, in order.
func (c *Client) Consume(payloads ...string) {
	c.t.Helper()
	for _, payload := range payloads {
		c.Ack(c.Receive(payload))
	}
}

// Unread makes a round trip, and counts the deliveries that came before its end and were not received.
func (c *Client) Unread() int {
	c.t.Helper()
	c.Ping()
	return len(c.early)
}

// Persistent resumes or starts a session that, in MQTT 5, lasts an hour.
func Persistent(pk *Packet) {
	pk.Connect.Clean = false
	Expiry(3600)(pk)
}

// Expiry sets the session's expiry interval.
func Expiry(seconds uint32) Option {
	return func(pk *Packet) {
		pk.Properties.SessionExpiryInterval, pk.Properties.SessionExpiryIntervalFlag = seconds, true
	}
}

// Will gives a connection a will at QoS 1, with a delay in seconds.
func Will(topic, payload string, delay uint32) Option {
	return func(pk *Packet) {
		c := &pk.Connect
		c.WillFlag, c.WillTopic, c.WillPayload, c.WillQos, c.WillProperties.WillDelayInterval = true, topic, []byte(payload), 1, delay
	}
}

// Login sets a user name and password.
func Login(user, password string) Option {
	return func(pk *Packet) {
		c := &pk.Connect
		c.UsernameFlag, c.Username, c.PasswordFlag, c.Password = true, []byte(user), true, []byte(password)
	}
}

// Retain sets the retain flag.
func Retain(pk *Packet) { pk.FixedHeader.Retain = true }

// Dup marks a resend.
func Dup(pk *Packet) { pk.FixedHeader.Dup = true }

// Property adds a user property.
func Property(name, value string) Option {
	return func(pk *Packet) {
		pk.Properties.User = append(pk.Properties.User, packets.UserProperty{Key: name, Val: value})
	}
}
