package e2e

import (
	"bufio"
	"fmt"
	"net"
	"sync"
	"time"

	mqtt5 "github.com/eclipse/paho.golang/packets"
	mqtt3 "github.com/eclipse/paho.mqtt.golang/packets"
)

// stormConn is an MQTT connection on Paho's two codecs. Paho's clients resend
// by themselves, and the checker must know of every sending.
type stormConn struct {
	net.Conn
	v5      bool
	reader  *bufio.Reader
	writing sync.Mutex
}

// stormPacket is what the load needs of a packet. The kinds are the same in both versions.
type stormPacket struct {
	kind, qos, reason byte
	id                uint16
	topic, payload    string
	// messageID is the property by which a resend is known.
	messageID            string
	dup, retain, resumed bool
}

// dialStorm connects, and reports whether the broker had the session.
func dialStorm(addr, clientID string, v5, persistent bool, wait time.Duration) (c *stormConn, resumed bool, err error) {
	socket, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, false, err
	}
	c = &stormConn{Conn: socket, v5: v5, reader: bufio.NewReader(socket)}
	if v5 {
		hello := &mqtt5.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: clientID, CleanStart: !persistent, Properties: &mqtt5.Properties{}}
		if persistent {
			hello.Properties.SessionExpiryInterval = new(uint32(86400))
		}
		_, _ = hello.WriteTo(c) // The read fails too.
	} else {
		hello := mqtt3.NewControlPacket(mqtt3.Connect).(*mqtt3.ConnectPacket)
		hello.ProtocolName, hello.ProtocolVersion, hello.ClientIdentifier, hello.CleanSession = "MQTT", 4, clientID, !persistent
		_ = hello.Write(c)
	}
	answer, err := c.read(time.Now().Add(wait))
	if err == nil && (answer.kind != mqtt5.CONNACK || answer.reason != 0) {
		err = fmt.Errorf("the answer to CONNECT was %+v", answer)
	}
	if err != nil {
		c.Close()
		return nil, false, err
	}
	return c, answer.resumed, nil
}

// send leaves it to the next read to find a connection broken.
func (c *stormConn) send(p stormPacket) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.v5 {
		_, _ = p.asMQTT5().WriteTo(c.Conn)
	} else {
		_ = p.asMQTT3().Write(c.Conn)
	}
}

func (p stormPacket) asMQTT5() *mqtt5.ControlPacket {
	packet := mqtt5.NewControlPacket(p.kind)
	switch body := packet.Content.(type) {
	case *mqtt5.Publish:
		body.PacketID, body.QoS, body.Duplicate, body.Topic, body.Payload = p.id, p.qos, p.dup, p.topic, []byte(p.payload)
		body.Retain = p.retain
		if p.messageID != "" {
			body.Properties.User = []mqtt5.User{{Key: "message-id", Value: p.messageID}}
		}
	case *mqtt5.Subscribe:
		body.PacketID, body.Subscriptions = p.id, []mqtt5.SubOptions{{Topic: p.topic, QoS: p.qos}}
	case *mqtt5.Puback:
		body.PacketID = p.id
	case *mqtt5.Pubrec:
		body.PacketID = p.id
	case *mqtt5.Pubrel:
		body.PacketID = p.id
	case *mqtt5.Pubcomp:
		body.PacketID = p.id
	}
	return packet
}

func (p stormPacket) asMQTT3() mqtt3.ControlPacket {
	packet := mqtt3.NewControlPacket(p.kind)
	switch body := packet.(type) {
	case *mqtt3.PublishPacket:
		body.MessageID, body.Qos, body.Dup, body.TopicName, body.Payload = p.id, p.qos, p.dup, p.topic, []byte(p.payload)
		body.Retain = p.retain
	case *mqtt3.SubscribePacket:
		body.MessageID, body.Topics, body.Qoss = p.id, []string{p.topic}, []byte{p.qos}
	case *mqtt3.PubackPacket:
		body.MessageID = p.id
	case *mqtt3.PubrecPacket:
		body.MessageID = p.id
	case *mqtt3.PubrelPacket:
		body.MessageID = p.id
	case *mqtt3.PubcompPacket:
		body.MessageID = p.id
	}
	return packet
}

func (c *stormConn) read(deadline time.Time) (stormPacket, error) {
	if err := c.SetReadDeadline(deadline); err != nil {
		return stormPacket{}, err
	}
	first, err := c.reader.Peek(1)
	if err != nil {
		return stormPacket{}, err
	}
	p := stormPacket{kind: first[0] >> 4}
	if c.v5 {
		err = c.readMQTT5(&p)
	} else {
		err = c.readMQTT3(&p)
	}
	return p, err
}

func (c *stormConn) readMQTT5(p *stormPacket) error {
	packet, err := mqtt5.ReadPacket(c.reader)
	if err != nil {
		return err
	}
	p.id = packet.PacketID()
	switch body := packet.Content.(type) {
	case *mqtt5.Connack:
		p.reason, p.resumed = body.ReasonCode, body.SessionPresent
	case *mqtt5.Publish:
		p.qos, p.topic, p.payload = body.QoS, body.Topic, string(body.Payload)
	case *mqtt5.Suback:
		p.reason = body.Reasons[0]
	case *mqtt5.Puback:
		p.reason = body.ReasonCode
	case *mqtt5.Pubrec:
		p.reason = body.ReasonCode
	case *mqtt5.Disconnect:
		return fmt.Errorf("disconnected with reason %#x", body.ReasonCode)
	}
	return nil
}

func (c *stormConn) readMQTT3(p *stormPacket) error {
	packet, err := mqtt3.ReadPacket(c.reader)
	if err != nil {
		return err
	}
	p.id = packet.Details().MessageID
	switch body := packet.(type) {
	case *mqtt3.ConnackPacket:
		p.reason, p.resumed = body.ReturnCode, body.SessionPresent
	case *mqtt3.PublishPacket:
		p.qos, p.topic, p.payload = body.Qos, body.TopicName, string(body.Payload)
	case *mqtt3.SubackPacket:
		p.reason = body.ReturnCodes[0]
	}
	return nil
}
