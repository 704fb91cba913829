package mqtt

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/mqtt/props"
)

// A connection is read no further while it has this much under way, or its
// client leaves this much unread. A client that keeps to a window gets there
// only with large messages, so its pings and acks are read while its publishes wait.
const (
	maxOutstanding      = 4 * receiveMaximum
	maxOutstandingBytes = 32 << 20
	maxAnswerBytes      = 256 << 10
)

// maxSlack is how much of its packet a small message may keep alive without counting for it.
const maxSlack = 512

// intake is the publishes that a client has under way.
type intake struct {
	outstanding, outstandingBytes int
	// claim is outstandingBytes as a share of the node's budget.
	claim ingress.Claim
	// unanswered counts against the Receive Maximum.
	unanswered int
	// received holds the ids of the QoS 2 publishes that were not released: true once they are stored.
	received map[uint16]bool
	// mute says that no more publishes may be answered.
	mute bool
	// refusal is the last one not yet logged, and refusals counts them.
	refusal  error
	refusals int
	// quietUntil is when, by the server's clock, the next may be logged.
	quietUntil int64
}

// ref says how to answer a publication: the packet id, and above it the packet's type, if any, and reason code.
func ref(kind byte, id uint16, code byte) uint32 {
	return uint32(code)<<24 | uint32(kind)<<16 | uint32(id)
}

var publications = sync.Pool{New: func() any { return new(gateway.Publication) }}

func newPublication(ref uint32) *gateway.Publication {
	pub := publications.Get().(*gateway.Publication)
	pub.Ref = ref
	return pub
}

func (c *conn) awaitRoom() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.outstanding > maxOutstanding || c.outstandingBytes > maxOutstandingBytes || c.claim.Crowded() || c.answers != nil && c.answers.Len() > maxAnswerBytes {
		if c.reason != nil {
			_ = c.socket.SetReadDeadline(time.Now()) // the grace is not for one that has no room
			return
		}
		c.arrived() // this wait is not the client's doing
		c.room.Wait()
	}
}

func (c *conn) handlePublish(b *burst) error {
	pk := &b.packet
	if err := c.resolveAlias(pk); err != nil {
		return err
	}
	if c.linked && strings.HasPrefix(pk.TopicName, props.MirrorPrefix) {
		return c.handleUpdate(pk.TopicName[len(props.MirrorPrefix):], pk)
	}
	if limit := c.server.gateway.MaxMessageSize(); int64(len(pk.Payload)) > limit { // no ack can carry this reason
		return because(packets.ErrPacketTooLarge, "a payload has %d bytes, and --max-message-size is %d", len(pk.Payload), limit)
	}
	if err := checkResponseTopic(&pk.Properties); err != nil {
		return err
	}
	var answer uint32
	if qos := pk.FixedHeader.Qos; qos > 0 {
		answer = ref(packets.Puback+qos-1, pk.PacketID, 0)
		if repeated, err := c.admit(b, answer); repeated || err != nil {
			return err
		}
	}
	m := &message.Message{Topic: pk.TopicName, Payload: pk.Payload, QoS: pk.FixedHeader.Qos, Retain: pk.FixedHeader.Retain}
	pub := newPublication(answer)
	if pub.Message, pub.Unheard = m, m.QoS == 0; c.version == 5 {
		pub.Err = props.Set(m, &pk.Properties)
	}
	if c.linked { // a bridge names each message itself, since its publishers' ids may collide
		m.DedupID = props.User(&pk.Properties, message.PropertyID)
	}
	if m.QoS == 2 {
		pub.SetMark(gateway.Mark(pk.PacketID), true, nil)
		pub.Repeat = pk.FixedHeader.Dup
	}
	pub.Weight = m.Size() // now, since the gateway may change the topic and add a trace context
	if pk.FixedHeader.Remaining > 2*pub.Weight+maxSlack {
		unpin(m)
	}
	b.publications, b.bytes = append(b.publications, pub), b.bytes+pub.Weight
	return nil
}

// unpin copies a message out of its packet, which properties that were dropped
// have made far larger than what the message counts for.
func unpin(m *message.Message) {
	for _, text := range []*string{&m.Topic, &m.Key, &m.DedupID, &m.ContentType, &m.ResponseTopic} {
		*text = strings.Clone(*text)
	}
	m.Payload, m.CorrelationData = bytes.Clone(m.Payload), bytes.Clone(m.CorrelationData)
	properties := make([]message.Property, len(m.Properties))
	for i, p := range m.Properties {
		properties[i] = message.Property{Name: strings.Clone(p.Name), Value: strings.Clone(p.Value)}
	}
	m.Properties = properties
}

// admit counts a publish at QoS 1 or 2, unless it repeats one that is under way or stored.
func (c *conn) admit(b *burst, answer uint32) (repeated bool, _ error) {
	pk := &b.packet
	// Some devices resend on the live connection when the ack is slow. One PUBACK
	// answers both, since a second could pass for that of the id's next message.
	if pk.FixedHeader.Qos == 1 && pk.FixedHeader.Dup {
		if c.client.Awaits(answer) || slices.ContainsFunc(b.publications, func(p *gateway.Publication) bool { return p.Ref == answer }) {
			return true, nil
		}
	}
	if b.unanswered++; pk.FixedHeader.Qos == 1 && c.version < 5 {
		return false, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.received[pk.PacketID]; known && pk.FixedHeader.Qos == 2 { // [MQTT-4.3.3-10]
		b.unanswered--
		b.publications = append(b.publications, newPublication(answer))
		return true, nil
	}
	if c.version == 5 && c.unanswered+b.unanswered > receiveMaximum {
		return false, because(packets.ErrReceiveMaximum, "more than %d publishes are unanswered", receiveMaximum)
	}
	if pk.FixedHeader.Qos == 2 {
		c.setReceived(pk.PacketID, false)
	}
	return false, nil
}

func (c *conn) setReceived(id uint16, stored bool) {
	if c.received == nil {
		c.received = map[uint16]bool{}
	}
	c.received[id] = stored
}

func (c *conn) resolveAlias(pk *packets.Packet) error {
	switch alias := pk.Properties.TopicAlias; {
	case alias == 0:
	case pk.TopicName == "":
		if pk.TopicName = c.aliases[alias]; pk.TopicName == "" {
			return violation("topic alias %d was never set on this connection", alias)
		}
	case c.aliases == nil:
		c.aliases = map[uint16]string{alias: strings.Clone(pk.TopicName)}
	case c.aliases[alias] != pk.TopicName:
		c.aliases[alias] = strings.Clone(pk.TopicName)
	}
	return nil
}

func checkResponseTopic(p *packets.Properties) error {
	if p.ResponseTopic != "" && strings.ContainsAny(p.ResponseTopic, "+#") {
		return violation("a response topic may not hold + or #") // [MQTT-3.3.2-14]
	}
	return nil
}

// handleRelease answers a PUBREL once the id is forgotten, since the client may then use it again.
func (c *conn) handleRelease(b *burst) {
	id := b.packet.PacketID
	c.mu.Lock()
	stored, known := c.received[id]
	if delete(c.received, id); known {
		c.unanswered = max(c.unanswered-1, -b.unanswered) // an earlier connection's was never counted
	}
	c.mu.Unlock()
	if !known {
		b.notes = append(b.notes, newPublication(ref(packets.Pubcomp, id, packets.ErrPacketIdentifierNotFound.Code)))
		return
	}
	pub := newPublication(ref(packets.Pubcomp, id, 0))
	if pub.SetMark(gateway.Mark(id), false, nil); stored {
		b.notes = append(b.notes, pub)
	} else { // the client did not wait for PUBREC
		b.publications = append(b.publications, pub)
	}
}

var errRefused = errors.New("a publish was refused, and cannot be answered")

// published answers the publications that are done. It runs on the engine's loop or in the reader.
func (c *conn) published(done []*gateway.Publication) {
	var scratch packets.Packet
	c.mu.Lock()
	c.outstanding -= len(done)
	for _, pub := range done {
		c.outstandingBytes -= pub.Weight
		c.answerPublication(&scratch, pub)
		*pub = gateway.Publication{}
		publications.Put(pub)
	}
	c.claim.Set(c.outstandingBytes)
	wake := c.answers != nil || c.refusal != nil
	c.room.Signal()
	if c.mu.Unlock(); wake {
		c.Wake()
	}
}

func (c *conn) answerPublication(scratch *packets.Packet, pub *gateway.Publication) {
	code, kind, id, err := byte(pub.Ref>>24), byte(pub.Ref>>16), uint16(pub.Ref), pub.Err
	if err != nil && (message.CodeOf(err) == message.Unavailable || c.linked && c.isPassing(err) || kind != 0 && (c.version < 5 || pub.Message == nil)) {
		c.mute = true // an ack after a gap would be out of order
		c.end(fmt.Errorf("%w: %w", errRefused, err))
	} else if err != nil {
		c.refusal, c.refusals, code = err, c.refusals+1, codesOf(err).puback
	}
	stored, open := c.received[id]
	switch {
	case kind == packets.Puback:
		c.unanswered--
	case kind == packets.Pubrec && pub.Message == nil && !stored:
		return // it repeats one that was refused or released since, and the id may be another's by now
	case kind == packets.Pubrec && open && err == nil:
		c.received[id] = true
	case kind == packets.Pubrec && open: // the id is free again [MQTT-4.3.3-9]
		delete(c.received, id)
		c.unanswered--
	}
	if kind != 0 && !c.mute {
		c.appendAck(scratch, kind, id, code, err)
	}
}
