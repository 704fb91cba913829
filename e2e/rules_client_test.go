package e2e

import (
	"net"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
)

// rulesClient is an MQTT 5 client that sends single packets, for the acks
// with a reason that the client libraries do not offer.
type rulesClient struct {
	t    *testing.T
	conn net.Conn
	id   uint16
}

func dialRules(t *testing.T, b *broker, id string) *rulesClient {
	t.Helper()
	conn, err := net.Dial("tcp", b.mqtt)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	c := &rulesClient{t: t, conn: conn}
	c.write(&packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: id, CleanStart: true, Properties: &packets.Properties{}})
	if code := next[*packets.Connack](c).ReasonCode; code != 0 {
		t.Fatalf("CONNACK %#x", code)
	}
	return c
}

func (c *rulesClient) write(p packets.Packet) {
	c.t.Helper()
	if _, err := p.WriteTo(c.conn); err != nil {
		c.t.Fatal(err)
	}
}

// next reads a packet, which must be a P.
func next[P packets.Packet](c *rulesClient) P {
	c.t.Helper()
	_ = c.conn.SetReadDeadline(time.Now().Add(patience))
	read, err := packets.ReadPacket(c.conn)
	if err != nil {
		c.t.Fatal(err)
	}
	p, ok := read.Content.(P)
	if !ok {
		c.t.Fatalf("got %v, want a %T", read, p)
	}
	return p
}

func userProperties(pairs []string) *packets.Properties {
	p := &packets.Properties{}
	for i := 0; i < len(pairs); i += 2 {
		p.User = append(p.User, packets.User{Key: pairs[i], Value: pairs[i+1]})
	}
	return p
}

// start publishes at QoS 1, with user properties as names and values, and does not wait.
func (c *rulesClient) start(topic, payload string, properties ...string) {
	c.t.Helper()
	c.id++
	c.write(&packets.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, PacketID: c.id, Properties: userProperties(properties)})
}

func (c *rulesClient) awaitAck(code byte) {
	c.t.Helper()
	if got := next[*packets.Puback](c).ReasonCode; got != code {
		c.t.Fatalf("PUBACK %#x, want %#x", got, code)
	}
}

func (c *rulesClient) send(topic, payload string, properties ...string) {
	c.t.Helper()
	c.start(topic, payload, properties...)
	c.awaitAck(0)
}

func (c *rulesClient) subscribe(filter string, properties ...string) {
	c.t.Helper()
	c.write(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: filter, QoS: 1}}, Properties: userProperties(properties)})
	if code := next[*packets.Suback](c).Reasons[0]; code != 1 {
		c.t.Fatalf("SUBACK %#x", code)
	}
}

// expect reads a delivery with a payload, and with these user properties among its own.
func (c *rulesClient) expect(payload string, properties ...string) *packets.Publish {
	c.t.Helper()
	p := next[*packets.Publish](c)
	if string(p.Payload) != payload {
		c.t.Fatalf("got %q, want %q", p.Payload, payload)
	}
	got := map[string]string{}
	for _, u := range p.Properties.User {
		got[u.Key] = u.Value
	}
	for _, u := range userProperties(properties).User {
		if got[u.Key] != u.Value {
			c.t.Fatalf("%s: the property %s is %q, want %q", payload, u.Key, got[u.Key], u.Value)
		}
	}
	return p
}

func (c *rulesClient) ack(p *packets.Publish, code byte) {
	c.t.Helper()
	c.write(&packets.Puback{PacketID: p.PacketID, ReasonCode: code, Properties: &packets.Properties{}})
}
