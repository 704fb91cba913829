package bridge

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/mqtt/props"
	"github.com/sluice/sluice/gateway/remote"
)

const (
	largestPacket = 1<<28 - 1
	// largestWindow is also the last packet id of a message.
	largestWindow = 1 << 15
	// headerRoom is what a packet may have besides its payload.
	headerRoom = 512 << 10
	// stride is how much of a long write must get through to show that the link is alive.
	stride = 64 << 10
)

// work is what runs over a link. The link's reader makes every call.
type work interface {
	// acked takes a PUBACK.
	acked(pk *packets.Packet)
	// arrived takes a PUBLISH, which has only its topic and id if it is oversized.
	arrived(pk *packets.Packet, oversized bool)
	// answered takes a SUBACK.
	answered(pk *packets.Packet)
	// idle says that the reader is about to wait, so what has gathered should move on.
	idle() error
}

// link is one connection to the other broker.
type link struct {
	conn    net.Conn
	in      *bufio.Reader
	version byte
	// limit is the size of the largest packet that is kept.
	limit int
	work  work

	// These are the other broker's terms. site is empty unless it is a Sluice.
	site                   string
	window, maxPacket      int
	resumed, retains, acks bool
	wildcards, shares      bool
	keepAlive              time.Duration

	// alive ends with the first failure, and fail is how.
	alive context.Context
	fail  context.CancelCauseFunc
	// ponged is the time of the last PINGRESP, in Unix nanoseconds.
	ponged  atomic.Int64
	writing sync.Mutex
	// left is guarded by writing, and says that DISCONNECT was sent. Nothing may follow that [MQTT-3.14.4-1].
	left    bool
	workers sync.WaitGroup
}

func newLink(conn net.Conn, version byte, keepAlive time.Duration, maxPayload int64) *link {
	l := &link{conn: conn, version: version, keepAlive: keepAlive, limit: int(min(maxPayload+headerRoom, largestPacket))}
	l.in = bufio.NewReaderSize(l, stride)
	l.alive, l.fail = context.WithCancelCause(context.Background())
	socket := conn
	if secure, ok := conn.(interface{ NetConn() net.Conn }); ok {
		socket = secure.NetConn() // since closing TLS writes, and may wait
	}
	context.AfterFunc(l.alive, func() { _ = socket.Close() })
	return l
}

func (l *link) err() error { return context.Cause(l.alive) }

func (l *link) protocol() remote.Protocol {
	if l.version == level5 {
		return remote.MQTT5
	}
	return remote.MQTT3
}

// start has the link read, and keep itself alive.
func (l *link) start(w work) {
	l.work = w
	l.workers.Go(func() {
		l.fail(l.read())
		_ = w.idle() // the link has failed already
	})
	l.workers.Go(l.ping)
}

// expire gives the link a last moment.
func (l *link) expire(cause error) {
	cutoff := time.AfterFunc(grace, func() { l.fail(cause) })
	context.AfterFunc(l.alive, func() { cutoff.Stop() })
}

// close says goodbye if it still can, and waits until the link's work gets no more calls.
func (l *link) close(endSession bool) {
	l.expire(net.ErrClosed)
	pk := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}, ProtocolVersion: l.version}
	pk.Properties.SessionExpiryIntervalFlag = endSession
	l.write(encoded(pk, (*packets.Packet).DisconnectEncode))
	if l.work == nil {
		l.fail(net.ErrClosed)
	}
	l.workers.Wait() // the other broker hangs up, which shows that it has read everything
}

func (l *link) ping() {
	ticker := time.NewTicker(l.keepAlive / 2)
	defer ticker.Stop()
	for {
		select {
		case <-l.alive.Done():
			return
		case <-ticker.C:
			l.write([]byte{packets.Pingreq << 4, 0})
		}
	}
}

// encoded serves any packet but PUBLISH. Their encoders have no errors.
func encoded(pk *packets.Packet, encode func(*packets.Packet, *bytes.Buffer) error) []byte {
	var buffer bytes.Buffer
	_ = encode(pk, &buffer)
	return buffer.Bytes()
}

// send writes a whole packet, unless it is too large for the other broker [MQTT-3.2.2-15].
func (l *link) send(packet []byte) error {
	if len(packet) > l.maxPacket {
		return fmt.Errorf("the packet has %d bytes, and the other broker takes %d", len(packet), l.maxPacket)
	}
	l.write(packet)
	return nil
}

// write sends whole packets, which may lie in several parts. After a failure
// it only returns: the reader meets it too, once it has read why.
func (l *link) write(parts ...[]byte) {
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.left {
		return
	}
	l.left = parts[0][0] == packets.Disconnect<<4
	for _, part := range parts {
		for piece := range slices.Chunk(part, stride) {
			if _, err := l.conn.Write(piece); err != nil {
				return
			}
			if len(piece) == stride { // a ping may wait behind it for long on a slow link
				l.expectWord()
			}
		}
	}
}

func (l *link) expectWord() {
	_ = l.conn.SetReadDeadline(time.Now().Add(l.keepAlive * 3 / 2)) // it fails on a closed socket, as the read will
}

// Read fills the link's buffer.
func (l *link) Read(into []byte) (int, error) {
	if l.work != nil {
		if err := l.work.idle(); err != nil {
			return 0, err
		}
		l.expectWord()
	}
	n, err := l.conn.Read(into)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("the other broker has been silent for %v", l.keepAlive*3/2)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		err = hangUp{}
	}
	return n, err
}

func (l *link) read() error {
	for pk := new(packets.Packet); ; {
		oversized, err := l.next(pk)
		if err != nil {
			return err
		}
		switch pk.FixedHeader.Type {
		case packets.Puback:
			l.work.acked(pk)
		case packets.Publish:
			l.work.arrived(pk, oversized)
		case packets.Suback:
			l.work.answered(pk)
		case packets.Pingresp:
			l.ponged.Store(time.Now().UnixNano())
		case packets.Disconnect:
			return hangUp{pk.ReasonCode, pk.Properties.ReasonString}
		case packets.Unsuback:
		default:
			return fmt.Errorf("the other broker sent a packet of type %d, which the bridge had not asked for", pk.FixedHeader.Type)
		}
	}
}

// next reads a packet. Of a PUBLISH that is too large it keeps only the topic and the id.
func (l *link) next(pk *packets.Packet) (oversized bool, err error) {
	*pk = packets.Packet{ProtocolVersion: l.version}
	first, err := l.in.ReadByte()
	if err != nil {
		return false, err
	}
	if pk.FixedHeader.Decode(first) != nil || l.work == nil && first != packets.Connack<<4 {
		return false, errNotMQTT
	}
	size, _, err := packets.DecodeLength(l.in)
	if err != nil {
		return false, err
	}
	kept, publish := size, pk.FixedHeader.Type == packets.Publish
	switch {
	case publish && size > l.limit:
		kept, pk.ProtocolVersion = headerRoom, level3
	case !publish && size > headerRoom:
		return false, errNotMQTT
	}
	body := make([]byte, kept)
	if _, err := io.ReadFull(l.in, body); err != nil {
		return false, err
	}
	if _, err := l.in.Discard(size - kept); err != nil {
		return false, err
	}
	pk.FixedHeader.Remaining = kept
	return kept < size, decode(pk, body)
}

// decode leaves pk pointing into body.
func decode(pk *packets.Packet, body []byte) (err error) {
	defer func() {
		if recover() != nil { // as the codec does on some truncated packets
			err = errNotMQTT
		}
	}()
	switch pk.FixedHeader.Type {
	case packets.Connack:
		if len(body) == 2 { // a broker refuses MQTT 5 in its own version
			pk.ProtocolVersion = level3
		}
		err = pk.ConnackDecode(body)
	case packets.Publish:
		err = pk.PublishDecode(body)
	case packets.Puback:
		err = pk.PubackDecode(body)
	case packets.Suback:
		err = pk.SubackDecode(body)
	case packets.Disconnect:
		if len(body) > 0 {
			pk.ReasonCode = body[0] // the codec misses a reason that nothing follows
		}
		err = pk.DisconnectDecode(body)
	}
	if err != nil {
		return fmt.Errorf("the other broker sent a malformed packet: %w", err)
	}
	return nil
}

// appendPublish appends all of a PUBLISH at QoS 1 but its payload, unless the packet is too large for the other broker.
func (l *link) appendPublish(b []byte, topic string, id uint16, retain bool, properties []byte, payload int) (_ []byte, fits bool) {
	var scratch [binary.MaxVarintLen64]byte
	start, first := len(b), packets.Publish<<4|1<<1
	if retain && l.retains {
		first |= 1
	}
	var length []byte
	if l.version == level5 {
		length = binary.AppendUvarint(scratch[:0], uint64(len(properties)))
	}
	b = binary.AppendUvarint(append(b, first), uint64(2+len(topic)+2+len(length)+len(properties)+payload))
	b = binary.BigEndian.AppendUint16(props.AppendText(b, topic), id)
	b = append(append(b, length...), properties...)
	if len(b)-start+payload > l.maxPacket {
		return b[:start], false
	}
	return b, true
}
