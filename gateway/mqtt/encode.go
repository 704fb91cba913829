package mqtt

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strconv"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/props"
	"github.com/sluice/sluice/gateway/outbox"
)

type encoder func(*packets.Packet, *bytes.Buffer) error

// answer sends any packet but PUBLISH, with the text of reason if that is set and may be sent.
func (c *conn) answer(pk *packets.Packet, encode encoder, reason error) {
	c.mu.Lock()
	pk.ProtocolVersion = c.version
	c.appendAnswer(pk, encode, reason)
	c.mu.Unlock()
	c.Wake()
}

func (c *conn) answerBuffer() *bytes.Buffer {
	if c.answers == nil {
		c.answers = answerBuffers.Get().(*bytes.Buffer)
	}
	return c.answers
}

var errAnswerTooLarge = because(packets.ErrPacketTooLarge, "an answer is larger than the client's Maximum Packet Size; raise that, or name fewer filters in a packet")

// appendAnswer ignores the encoder's error: those for answers have none.
func (c *conn) appendAnswer(pk *packets.Packet, encode encoder, reason error) {
	buffer, kind := c.answerBuffer(), pk.FixedHeader.Type
	if reason != nil && (!c.terse || kind == packets.Connack || kind == packets.Disconnect) {
		pk.Properties.ReasonString = reasonString(reason)
	}
	start := buffer.Len()
	if _ = encode(pk, buffer); buffer.Len()-start > c.maxPacket { // [MQTT-3.2.2-20] [MQTT-3.4.2-2]
		buffer.Truncate(start)
		pk.Properties.ReasonString, pk.Properties.User = "", nil
		_ = encode(pk, buffer)
	}
	if buffer.Len()-start > c.maxPacket { // [MQTT-3.1.2-24]
		buffer.Truncate(start)
		c.end(errAnswerTooLarge)
	}
}

// appendAck appends a PUBACK, PUBREC, PUBREL or PUBCOMP, which have one form.
func (c *conn) appendAck(scratch *packets.Packet, kind byte, id uint16, code byte, reason error) {
	header := packets.FixedHeader{Type: kind}
	if kind == packets.Pubrel {
		header.Qos = 1 // [MQTT-3.6.1-1]
	}
	if code != 0 && c.version == 5 {
		c.appendAnswer(&packets.Packet{FixedHeader: header, PacketID: id, ReasonCode: code, ProtocolVersion: 5}, (*packets.Packet).PubackEncode, reason)
		return
	}
	// A success is the same in every version, and the codec is far quicker at the old one.
	scratch.FixedHeader, scratch.PacketID, scratch.ProtocolVersion = header, id, 4
	_ = scratch.PubackEncode(c.answerBuffer())
}

// appendPublish encodes a delivery, unless it is too large for the client. Of
// the codec it uses only the fixed header: its PUBLISH encoder copies every
// payload, and costs more than all the rest of a message's way.
func (c *conn) appendPublish(b *batch, item *outbox.Item, id uint16, secondsLeft uint32) bool {
	m, topic := item.Message, item.Message.Topic
	header := packets.FixedHeader{
		Type: packets.Publish, Qos: item.QoS, Retain: item.Retain,
		Dup: item.QoS > 0 && item.Delivery != nil && item.Delivery.Receipt.Attempt > 1,
	}
	if header.Remaining = 2 + len(m.Payload); item.QoS > 0 {
		header.Remaining += 2
	}
	size := func(topic string, properties int) int {
		if c.version == 5 {
			return header.Remaining + len(topic) + varintSize(properties) + properties
		}
		return header.Remaining + len(topic)
	}
	fits := func(remaining int) bool { return 1+varintSize(remaining)+remaining <= c.maxPacket && remaining < 1<<28 }

	properties := b.properties[:0]
	if c.version == 5 {
		var ok bool
		if properties, ok = props.Append(properties, m, secondsLeft); !ok {
			return false
		}
		properties = item.Terms.AppendIDs(properties, packets.PropSubscriptionIdentifier)
		if properties, ok = props.AppendUsers(properties, m.Properties); !ok {
			return false
		}
		if item.From == outbox.Named {
			properties = appendQueueProperties(properties, item)
		}
		const aliasBytes = 3
		alias, known := c.named[topic]
		switch {
		case known && fits(size("", len(properties)+aliasBytes)):
			topic = ""
		case known: // the alias may be longer than the topic
			alias = 0
		case len(c.named) < c.aliasRoom && fits(size(topic, len(properties)+aliasBytes)):
			alias = c.newAlias(topic)
		}
		if alias != 0 {
			properties = binary.BigEndian.AppendUint16(append(properties, packets.PropTopicAlias), alias)
		}
		b.properties = properties
	}
	remaining := size(topic, len(properties))
	if header.Remaining = remaining; !fits(remaining) {
		return false
	}
	b.header.Reset()
	header.Encode(&b.header)
	out := props.AppendText(append(b.encoded, b.header.Bytes()...), topic)
	if item.QoS > 0 {
		out = binary.BigEndian.AppendUint16(out, id)
	}
	if c.version == 5 {
		out = append(binary.AppendUvarint(out, uint64(len(properties))), properties...)
	}
	if len(m.Payload) < spliceBytes {
		out = append(out, m.Payload...)
	} else {
		b.splices = append(b.splices, splice{len(out), m.Payload})
	}
	b.encoded = out
	return true
}

func (c *conn) newAlias(topic string) uint16 {
	if c.named == nil {
		c.named = map[string]uint16{}
	}
	alias := uint16(len(c.named) + 1)
	c.named[strings.Clone(topic)] = alias
	return alias
}

func varintSize(n int) int { return (bits.Len(uint(n|1)) + 6) / 7 }

func appendQueueProperties(b []byte, item *outbox.Item) []byte {
	var scratch [32]byte
	m, d := item.Message, item.Delivery
	b = props.AppendUser(b, message.PropertyID, m.ID.AppendTo(scratch[:0]))
	if d.Partition >= 0 {
		b = props.AppendUser(b, message.PropertyPartition, strconv.AppendInt(scratch[:0], int64(d.Partition), 10))
	}
	b = props.AppendUser(b, message.PropertyDeliveryCount, strconv.AppendInt(scratch[:0], int64(d.Receipt.Attempt), 10))
	if m.Dead != nil {
		b = props.AppendUser(b, message.PropertyDeadReason, string(m.Dead.Reason))
		b = props.AppendUser(b, message.PropertyDeadFrom, m.Dead.From)
	}
	return b
}
