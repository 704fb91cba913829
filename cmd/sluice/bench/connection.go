package bench

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

const handshakeTimeout = 30 * time.Second

var errMalformed = errors.New("the broker sent a malformed packet")

// connection is an MQTT client cut down until a message costs it far less
// than it costs any broker: no allocation, and one write for a whole batch.
// MQTT's lengths are the varints of encoding/binary.
type connection struct {
	net.Conn
	in      *bufio.Reader
	out     []byte
	version byte
	// window is the broker's Receive Maximum.
	window int
	// left says that an error is the result of leave.
	left atomic.Bool
}

type login struct {
	client, user, password string
	mqtt5, persistent      bool
}

// connect logs in on a socket. No packet that arrives may exceed bufferSize.
func connect(socket net.Conn, l login, bufferSize int) (*connection, error) {
	c := &connection{Conn: socket, in: bufio.NewReaderSize(socket, bufferSize), version: 4, window: maxPacketID}
	if l.mqtt5 {
		c.version = 5
	}
	hello := c.packet(packets.Connect)
	hello.Connect = packets.ConnectParams{
		ProtocolName: []byte("MQTT"), ClientIdentifier: l.client, Clean: !l.persistent,
		Username: []byte(l.user), UsernameFlag: l.user != "", Password: []byte(l.password), PasswordFlag: l.user != "",
	}
	if l.persistent {
		hello.Properties.SessionExpiryInterval, hello.Properties.SessionExpiryIntervalFlag = 3600, true
	}
	if err := errors.Join(c.SetDeadline(time.Now().Add(handshakeTimeout)), c.send(hello.ConnectEncode)); err != nil {
		return nil, err
	}
	header, body, err := c.read()
	if err != nil {
		return nil, fmt.Errorf("no answer to CONNECT: %w", err)
	}
	if header>>4 != packets.Connack || len(body) < 2 {
		return nil, errMalformed
	}
	if body[1] != 0 {
		return nil, fmt.Errorf("the broker refused the connection with code %#x; check --user and --password, or --token", body[1])
	}
	answer := c.packet(packets.Connack)
	if err := answer.ConnackDecode(body); err != nil {
		return nil, errMalformed
	}
	if limit := answer.Properties.ReceiveMaximum; limit > 0 {
		c.window = int(limit)
	}
	return c, c.SetDeadline(time.Time{})
}

func (c *connection) packet(kind byte) *packets.Packet {
	return &packets.Packet{ProtocolVersion: c.version, FixedHeader: packets.FixedHeader{Type: kind}}
}

func (c *connection) send(encode func(*bytes.Buffer) error) error {
	var b bytes.Buffer
	if err := encode(&b); err != nil {
		return err
	}
	_, err := c.Write(b.Bytes())
	return err
}

// subscribe does not wait for the SUBACK, since messages may come before it.
func (c *connection) subscribe(filter string, qos byte) error {
	request := c.packet(packets.Subscribe)
	request.FixedHeader.Qos, request.PacketID = 1, 1
	request.Filters = packets.Subscriptions{{Filter: filter, Qos: qos}}
	return c.send(request.SubscribeEncode)
}

// leave sends DISCONNECT, and gives the broker a moment to close the connection.
// It may be called while another goroutine uses c, and more than once.
func (c *connection) leave() {
	c.left.Store(true)
	// The connection may have failed already, which its user has reported.
	_ = c.SetDeadline(time.Now().Add(time.Second))
	_, _ = c.Write([]byte{packets.Disconnect << 4, 0})
}

// disconnect is leave without the moment.
func (c *connection) disconnect() {
	c.leave()
	_ = c.Close() // It may be closed already.
}

const maxPacketID = 65535

// publish adds a PUBLISH to the next flush. QoS 0 has no use for the id.
func (c *connection) publish(topic string, qos byte, retain bool, id uint16, properties, payload []byte) {
	header, length := packets.Publish<<4|qos<<1, 2+len(topic)+len(payload)
	if retain {
		header |= 1
	}
	if qos > 0 {
		length += 2
	}
	var room [binary.MaxVarintLen32]byte
	var propertiesLength []byte
	if c.version == 5 {
		propertiesLength = binary.AppendUvarint(room[:0], uint64(len(properties)))
	}
	length += len(propertiesLength) + len(properties)
	b := appendText(binary.AppendUvarint(append(c.out, header), uint64(length)), topic)
	if qos > 0 {
		b = binary.BigEndian.AppendUint16(b, id)
	}
	c.out = append(append(append(b, propertiesLength...), properties...), payload...)
}

// The first bytes of the packets that answer a PUBLISH.
const (
	puback  = packets.Puback << 4
	pubrec  = packets.Pubrec << 4
	pubrel  = packets.Pubrel<<4 | 1<<1
	pubcomp = packets.Pubcomp << 4
)

// answer adds one of those to the next flush; id starts with the packet id.
func (c *connection) answer(header byte, id []byte) { c.out = append(c.out, header, 2, id[0], id[1]) }

// open returns the payload of a PUBLISH, and adds its PUBACK or PUBREC to the next flush.
func (c *connection) open(header byte, body []byte) (payload []byte, err error) {
	if len(body) < 2 {
		return nil, errMalformed
	}
	at, qos := 2+int(binary.BigEndian.Uint16(body)), header>>1&0b11
	if qos > 0 {
		at += 2
	}
	switch {
	case at > len(body):
		return nil, errMalformed
	case qos == 1:
		c.answer(puback, body[at-2:])
	case qos == 2:
		c.answer(pubrec, body[at-2:])
	}
	if c.version == 5 && at < len(body) {
		length, width := binary.Uvarint(body[at:])
		at += max(width, 1) + int(min(length, uint64(len(body))))
	}
	if at > len(body) {
		return nil, errMalformed
	}
	return body[at:], nil
}

func (c *connection) flush() (err error) {
	if len(c.out) > 0 {
		_, err = c.Write(c.out)
		c.out = c.out[:0]
	}
	return err
}

// frame returns the lengths of the next packet's fixed header and of all of
// it, or zeros if too little of it has arrived.
func (c *connection) frame() (header, whole int) {
	const longestHeader = 5
	start, _ := c.in.Peek(min(c.in.Buffered(), longestHeader))
	if len(start) < 2 {
		return 0, 0
	}
	length, width := binary.Uvarint(start[1:])
	if width <= 0 {
		return 0, 0
	}
	return 1 + width, 1 + width + int(length)
}

// ready reports whether read would return without waiting.
func (c *connection) ready() bool {
	_, whole := c.frame()
	return whole > 0 && whole <= c.in.Buffered()
}

// read returns a packet's first byte and its body, which lasts until the next read.
func (c *connection) read() (header byte, body []byte, err error) {
	start, whole := c.frame()
	for ; whole == 0; start, whole = c.frame() {
		if _, err := c.in.Peek(c.in.Buffered() + 1); err != nil {
			return 0, nil, err
		}
	}
	packet, err := c.in.Peek(whole)
	if err != nil {
		return 0, nil, err
	}
	if packet[0]>>4 == packets.Disconnect {
		return 0, nil, fmt.Errorf("the broker disconnected: %q", packet[start:])
	}
	_, err = c.in.Discard(whole)
	return packet[0], packet[start:], err
}

func appendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(text))), text...)
}

func appendProperty[T string | []byte](b []byte, name string, value T) []byte {
	return appendText(appendText(append(b, packets.PropUser), name), value)
}

func appendExpiry(b []byte, after time.Duration) []byte {
	return binary.BigEndian.AppendUint32(append(b, packets.PropMessageExpiryInterval), uint32(after/time.Second))
}
