// Package ingress is what MQTT and HTTP share at the network's edge: limits on
// connections and on bytes in flight, timeouts, and proxies.
package ingress

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/sluice/sluice/gateway/message"
)

const (
	// DefaultMaxConnections is the default of [Door.MaxConnections].
	DefaultMaxConnections = 100_000
	// DefaultTimeout is the default of [Door.Timeout].
	DefaultTimeout = 30 * time.Second
	// Stride is how much of an unfinished packet or body must arrive in each timeout.
	Stride = 16 << 10
	// maxRefusing is how many connections may be waiting to be told of their refusal. More are closed at once.
	maxRefusing = 128
)

// Door admits the connections of one protocol, on any number of listeners.
// The zero Door has the defaults, and no budget.
type Door struct {
	MaxConnections int
	// Timeout is how long input may take for each [Stride].
	Timeout time.Duration
	// Stall, unless 0, is how long a client may take nothing of what is written to it.
	Stall  time.Duration
	Budget *Budget
	// Proxies must send a PROXY header on the listeners that ProxyProtocol names. Nobody else may.
	Proxies       Proxies
	ProxyProtocol []string

	admitted, refusing, refused atomic.Int64
}

// sockets counts the admitted connections of every door.
var sockets atomic.Int64

// socketRoom leaves the spool the files that it needs, since it cannot go on without them.
var socketRoom = sync.OnceValue(func() int64 {
	all := openFileLimit()
	return all - min(all/2, 1500)
})

// Patience is Timeout or its default.
func (d *Door) Patience() time.Duration { return cmp.Or(d.Timeout, DefaultTimeout) }

// Listen binds an address for the listener of that name. The protocol must
// ask [Refusal] about each connection.
func (d *Door) Listen(name, address string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error { return limitStall(socket, d.Stall) }}
	config.SetMultipathTCP(false) // it would not pass the limit on
	bound, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	return &listener{bound.(*net.TCPListener), d, slices.Contains(d.ProxyProtocol, name)}, nil
}

type listener struct {
	*net.TCPListener
	door    *Door
	proxied bool
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		tcp, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		c := &conn{TCPConn: tcp, door: l.door, refusal: l.door.admit()}
		switch {
		case c.refusal != nil && l.door.refusing.Add(1) > maxRefusing:
			_ = c.Close() // nothing was written
		case l.proxied && l.door.Proxies.has(tcp.RemoteAddr().String()):
			return proxyproto.NewConn(c, proxyproto.WithPolicy(proxyproto.REQUIRE)), nil
		default:
			return c, nil
		}
	}
}

func (d *Door) admit() (refusal error) {
	most, room := int64(cmp.Or(d.MaxConnections, DefaultMaxConnections)), socketRoom()
	switch own, all := d.admitted.Add(1), sockets.Add(1); {
	case own > most:
		refusal = message.Errorf(message.QuotaExceeded, "there are %d connections, which is --max-connections; try again later", most)
	case all > room || own > room-room/20: // one protocol never shuts the other out
		refusal = message.Errorf(message.QuotaExceeded, "the limit on open files leaves room for no more connections; try again later, or raise it")
	default:
		return nil
	}
	d.leave()
	d.refused.Add(1)
	return refusal
}

// Connections counts those that are open, and those that a limit has refused.
func (d *Door) Connections() (open, refused int64) { return d.admitted.Load(), d.refused.Load() }

func (d *Door) leave() {
	d.admitted.Add(-1)
	sockets.Add(-1)
}

// conn embeds the TCP connection itself, which keeps its vectored writes.
type conn struct {
	*net.TCPConn
	door    *Door
	refusal error
	closed  atomic.Bool
}

func (c *conn) Close() error {
	switch {
	case c.closed.Swap(true):
	case c.refusal != nil:
		c.door.refusing.Add(-1)
	default:
		c.door.leave()
	}
	return c.TCPConn.Close()
}

// Refusal returns the error that a connection past a limit must be given before it is closed, or nil.
func Refusal(c net.Conn) error {
	switch c := c.(type) {
	case *tls.Conn:
		return Refusal(c.NetConn())
	case *proxyproto.Conn:
		return Refusal(c.Raw())
	case *conn:
		return c.refusal
	}
	return nil
}
