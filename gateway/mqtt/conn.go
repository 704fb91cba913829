package mqtt

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/gateway/queue"
)

const (
	// endGrace is how long a connection that was told to end still reads, so
	// that the acks and the DISCONNECT that had arrived are not lost.
	endGrace = 50 * time.Millisecond
	// lingerTimeout is how long a client has to take its last packets.
	lingerTimeout = 2 * time.Second
)

// stream carries MQTT's bytes.
type stream = io.ReadWriter

// conn is one connection. The fields up to the first lock are set by the time
// the client is, and then change only in the reader.
type conn struct {
	server *Server
	stream stream
	// socket is the TCP connection under the stream.
	socket net.Conn
	framer framer

	client  *gateway.Client
	id      string
	version byte
	bridge  bool
	// linked says that the client is a bridge of another Sluice.
	linked bool
	// terse says that the client wants no reason strings in acks [MQTT-3.1.2-29].
	terse bool
	// maxPacket is the size of the largest packet that the client takes.
	maxPacket int
	farewell  gateway.Farewell
	// aliases are the client's own.
	aliases map[uint16]string
	// roused says that the burst being read ends a silence.
	roused bool
	// unwatch stops watching for the end of the login.
	unwatch func()
	// secure is nil without TLS.
	secure  *tls.Conn
	address string
	// stride is how much of an unfinished packet must be there when it is due.
	stride int

	// heard is the server's clock at the last read, and patience how long the next may take; 0 is for ever.
	heard, patience atomic.Int64
	// due, unless 0, is when more of an unfinished packet must have come.
	due    atomic.Int64
	writer atomic.Int32
	ending atomic.Bool

	// sending is taken by the reader and the writer, never by the engine's loop.
	sending sync.Mutex
	flights

	// mu is taken last, and only briefly.
	mu sync.Mutex
	// room is signalled when there may be room for more input.
	room   sync.Cond
	reason error
	// answers holds the encoded packets, other than PUBLISH, that wait to be written.
	answers *bytes.Buffer
	// flushed, once set, is closed when answers has been written for the last time.
	flushed chan struct{}
	intake
}

func newConn(s *Server, stream stream, socket net.Conn) *conn {
	secure, ok := socket.(*tls.Conn)
	if ok {
		socket = secure.NetConn()
	}
	c := &conn{server: s, stream: stream, socket: socket, secure: secure, maxPacket: largestPacket}
	c.framer.from, c.framer.limit, c.room.L, c.paused = stream, maxConnectBytes, &c.mu, true
	c.framer.claim.Budget, c.claim.Budget = &s.greetings, s.options.Door.Budget
	c.heard.Store(s.clock.Load())
	c.patience.Store(int64(connectTimeout))
	return c
}

// burst is what one read brought, on its way to the gateway.
type burst struct {
	packet              packets.Packet
	publications, notes []*gateway.Publication
	settlements         []queue.Settlement
	// bytes and unanswered are what publications adds to the intake.
	bytes, unanswered int
	// landed says that the window has more room.
	landed bool
}

var bursts = sync.Pool{New: func() any { return new(burst) }}

// read serves a connection from its CONNACK to its end. One that is not busy goes on in
// a new goroutine after each burst, since waiting takes half the stack that handling does.
func (c *conn) read() {
	for busy := true; busy; {
		c.awaitRoom()
		c.awaitRest()
		err := c.fill()
		if err == nil {
			busy, err = c.handleArrived()
		}
		if err != nil {
			c.close(err)
			return
		}
	}
	go c.read()
}

// beginReading handles what came with the CONNECT.
func (c *conn) beginReading() {
	if _, err := c.handleArrived(); err != nil {
		c.close(err)
		return
	}
	go c.read()
}

func (c *conn) fill() error {
	err := c.framer.fill()
	if err == nil {
		if now := c.server.clock.Load(); c.heard.Swap(now) < now-int64(tick) {
			c.roused = true
		}
		return nil
	}
	if _, ours := errors.AsType[packets.Code](err); ours || errors.Is(err, ingress.ErrNoRoom) {
		return err
	}
	return errors.Join(errLost, err)
}

// handleArrived reports whether more is likely to follow soon.
func (c *conn) handleArrived() (busy bool, _ error) {
	f, ok, err := c.framer.next()
	if !ok {
		return true, err
	}
	c.arrived()
	busy = !c.roused && f.first>>4 < packets.Subscribe
	if f.first>>4 == packets.Subscribe {
		c.server.subscribing.Add(1)
		defer c.server.subscribing.Add(-1)
	} else if c.roused && f.first>>4 == packets.Publish {
		c.server.yieldToSubscribers()
	}
	c.roused = false
	b := bursts.Get().(*burst)
	for ok {
		if err = decode(&b.packet, f, c.version); err == nil {
			err = c.handle(b)
		}
		if err != nil {
			break
		}
		f, ok, err = c.framer.next()
	}
	if failed := c.submit(b); err == nil {
		err = failed
	}
	b.packet = packets.Packet{}
	bursts.Put(b)
	return busy, err
}

func (c *conn) handle(b *burst) error {
	switch pk := &b.packet; pk.FixedHeader.Type {
	case packets.Publish:
		return c.handlePublish(b)
	case packets.Pubrel:
		c.handleRelease(b)
	case packets.Puback, packets.Pubrec, packets.Pubcomp:
		c.handleAck(b)
	case packets.Subscribe, packets.Unsubscribe:
		if err := c.submit(b); err != nil {
			return err
		}
		return c.handleFilters(pk)
	case packets.Pingreq:
		*pk = packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingresp}}
		c.answer(pk, (*packets.Packet).PingrespEncode, nil)
	case packets.Disconnect:
		return c.handleDisconnect(pk)
	}
	return nil
}

// submit hands a burst to the gateway, and empties it.
func (c *conn) submit(b *burst) (err error) {
	if len(b.settlements) > 0 {
		c.client.Settle(append([]queue.Settlement(nil), b.settlements...))
		b.settlements = b.settlements[:0]
	}
	if b.landed {
		b.landed = false
		c.Wake()
	}
	if len(b.publications)+len(b.notes) == 0 {
		return nil
	}
	c.mu.Lock()
	c.outstanding += len(b.publications) + len(b.notes)
	c.outstandingBytes += b.bytes
	c.claim.Set(c.outstandingBytes)
	c.unanswered += b.unanswered
	c.mu.Unlock()
	if len(b.notes) > 0 {
		err = c.client.Note(b.notes)
	}
	if len(b.publications) > 0 && err == nil {
		err = c.client.Publish(b.publications)
	}
	clear(b.publications)
	clear(b.notes)
	b.publications, b.notes, b.bytes, b.unanswered = b.publications[:0], b.notes[:0], 0, 0
	c.client.Pace()
	return err
}

func (c *conn) handleDisconnect(pk *packets.Packet) error {
	if p := &pk.Properties; p.SessionExpiryIntervalFlag {
		if c.farewell.Expiry == 0 && p.SessionExpiryInterval != 0 {
			return violation("a session that had no expiry interval cannot be given one at DISCONNECT")
		}
		c.farewell.Expiry = sessionExpiry(p.SessionExpiryInterval)
	}
	c.farewell.Withdrawn = pk.ReasonCode == 0 // [MQTT-3.14.4-3]
	return errLeft
}

// End implements [gateway.Peer]. The first reason is the one that counts.
func (c *conn) End(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(reason)
}

func (c *conn) end(reason error) {
	if c.reason == nil {
		c.reason = reason
		c.ending.Store(true)
		c.room.Signal()
		_ = c.socket.SetReadDeadline(time.Now().Add(endGrace)) // it fails on a closed socket, which ends the reader too
	}
}

// abort closes the socket, which frees the reader and the writer.
func (c *conn) abort() { _ = c.socket.Close() }

// sweep ends a connection that has been silent for too long [MQTT-3.1.2-22].
func (c *conn) sweep(now time.Duration) {
	silence := now - time.Duration(c.heard.Load())
	if patience := time.Duration(c.patience.Load()); patience != 0 && silence > patience+tick {
		c.End(errSilent)
	}
	if due := time.Duration(c.due.Load()); due != 0 && now > due+tick {
		c.End(errSlow)
	}
	if silence > time.Second && silence <= 3*time.Second {
		c.shrink()
	}
}

// close ends a connection that has a session, once its reader has stopped.
func (c *conn) close(cause error) {
	c.End(cause)
	c.unwatch()
	c.pause(true)
	c.mu.Lock()
	reason := c.reason
	c.mu.Unlock()
	if errors.Is(cause, errLeft) && !errors.Is(reason, errRefused) {
		reason = cause
	}
	// No message can crash a Sluice's bridge, so a link that keeps failing must not make suspects of them.
	c.farewell.Lost = !c.linked && !errors.Is(cause, errLeft) && !errors.Is(reason, errShuttingDown)
	c.client.Close(c.farewell)

	level := slog.LevelWarn
	switch {
	case errors.Is(reason, errLeft), errors.Is(reason, errLost), errors.Is(reason, errShuttingDown):
		level = slog.LevelDebug
	case errors.Is(reason, errSilent), errors.Is(reason, gateway.ErrTakenOver), errors.Is(reason, gateway.ErrDismissed):
		level = slog.LevelInfo
	}
	c.log(level, "an MQTT connection ended", "reason", reason)
	if c.version == 5 && !errors.Is(reason, errLeft) && !errors.Is(reason, errLost) {
		pk := &packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}, ReasonCode: codesOf(reason).disconnect}
		c.answer(pk, (*packets.Packet).DisconnectEncode, reason)
	}
	c.hangUp()
}

// hangUp writes the last packets and closes the socket. It first reads the
// socket dry: closing on unread bytes would reset it, and destroy those packets.
func (c *conn) hangUp() {
	defer c.server.forget(c)
	defer c.abort()
	defer time.AfterFunc(lingerTimeout, c.abort).Stop()
	c.End(errLost)
	c.framer.drop()
	flushed := make(chan struct{})
	c.mu.Lock()
	c.claim.Set(0)
	c.flushed = flushed
	c.mu.Unlock()
	c.Wake()
	<-flushed
	// The client may be gone, so none of these can be relied on.
	type halfCloser interface{ CloseWrite() error }
	if half, ok := c.stream.(halfCloser); ok {
		_ = half.CloseWrite()
	}
	if half, ok := c.socket.(halfCloser); ok {
		_ = half.CloseWrite()
	}
	for {
		const quiet = 250 * time.Millisecond
		_ = c.socket.SetReadDeadline(time.Now().Add(quiet))
		if _, err := c.socket.Read(c.framer.small[:]); err != nil {
			return
		}
	}
}

func (c *conn) log(level slog.Level, text string, args ...any) {
	const longestID = 200
	if log := c.server.options.Log; log.Enabled(c.server.ctx, level) {
		log.Log(c.server.ctx, level, text, append([]any{"client", c.id[:min(len(c.id), longestID)], "address", c.address}, args...)...)
	}
}
