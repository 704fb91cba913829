// Package mqtt serves MQTT 3.1, 3.1.1 and 5 over TCP, TLS and WebSocket. It
// owns connections and the protocol; sessions and rights are the gateway's.
//
// A connection has one goroutine, which reads. It hands all that one read
// brought to the gateway as one burst, and never waits for the commit. A second
// goroutine runs only while there is something to write.
//
// Clauses are cited as MQTT 5 numbers them.
package mqtt

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/topics"
)

const (
	// connectTimeout is how long a new connection has for its handshakes and CONNECT.
	connectTimeout = 10 * time.Second
	// tick is the step of the server's clock.
	tick = 100 * time.Millisecond
)

// Options configure a [Server].
type Options struct {
	// These are addresses to listen on; an empty one is off.
	TCP, TLS, WebSocket, SecureWebSocket string
	// Door admits the connections, on listeners named mqtt, mqtts, mqtt-ws and mqtt-wss. Nil has the defaults.
	Door *ingress.Door
	// TLSConfig is required for TLS and SecureWebSocket.
	TLSConfig *tls.Config
	// Origins are the web pages, such as https://app.example.com, that may
	// connect over WebSocket besides those of the listener's own host. * is all.
	Origins []string
	// MaxKeepAlive, unless 0, is the longest keep-alive that MQTT 5 clients are granted.
	MaxKeepAlive time.Duration
	// DenyFilters are filters that nobody may subscribe to, compared as text.
	DenyFilters []string
	Log         *slog.Logger
}

// Addrs are the addresses that a [Server] listens on, nil where it does not.
type Addrs struct{ TCP, TLS, WebSocket, SecureWebSocket net.Addr }

// Server is the MQTT listeners and their connections.
type Server struct {
	gateway   *gateway.Gateway
	options   Options
	addrs     Addrs
	listeners []net.Listener
	web       *http.Server
	// ctx ends when the server begins to shut down.
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	// clock is the server's age, to a tick. It spares connections the real one.
	clock atomic.Int64
	// subscribing counts the connections that are handling a SUBSCRIBE.
	subscribing atomic.Int32
	// greetings is the budget of the connections that have not logged in.
	greetings ingress.Budget

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// Listen binds the addresses, all or none, and serves them until [Server.Shutdown].
func Listen(gw *gateway.Gateway, o Options) (*Server, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	o.Door = cmp.Or(o.Door, &ingress.Door{})
	s := &Server{gateway: gw, options: o, conns: map[*conn]struct{}{}}
	s.greetings.Limit = greetingBytes
	var serves []func()
	for _, wanted := range []struct {
		key, name, address string
		secure             bool
		bound              *net.Addr
		serve              func(net.Listener)
	}{
		{"mqtt", "MQTT", o.TCP, false, &s.addrs.TCP, s.accept},
		{"mqtts", "MQTT over TLS", o.TLS, true, &s.addrs.TLS, s.accept},
		{"mqtt-ws", "MQTT over WebSocket", o.WebSocket, false, &s.addrs.WebSocket, s.acceptWebSockets},
		{"mqtt-wss", "MQTT over secure WebSocket", o.SecureWebSocket, true, &s.addrs.SecureWebSocket, s.acceptWebSockets},
	} {
		if wanted.address == "" {
			continue
		}
		listener, err := o.Door.Listen(wanted.key, wanted.address)
		if err != nil {
			s.closeListeners()
			return nil, fmt.Errorf("the listener for %s: %w", wanted.name, err)
		}
		if wanted.secure {
			listener = tls.NewListener(listener, o.TLSConfig)
		}
		s.listeners, *wanted.bound = append(s.listeners, listener), listener.Addr()
		serves = append(serves, func() { wanted.serve(listener) })
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.web = s.newWebServer()
	for _, serve := range append(serves, s.keepTime) {
		s.workers.Go(serve)
	}
	return s, nil
}

func (o *Options) check() error {
	if o.TLSConfig == nil && o.TLS+o.SecureWebSocket != "" {
		return errors.New("MQTT over TLS needs a certificate and its key")
	}
	if o.MaxKeepAlive != 0 && (o.MaxKeepAlive < time.Second || o.MaxKeepAlive > 65535*time.Second) {
		return errors.New("the longest MQTT keep-alive must be from 1 to 65,535 seconds, or 0 for no limit")
	}
	for _, text := range o.DenyFilters {
		if _, err := topics.ParseMQTT(text); err != nil {
			return fmt.Errorf("the denied MQTT filters: %w", err)
		}
	}
	return nil
}

// Addrs says where the server listens.
func (s *Server) Addrs() Addrs { return s.addrs }

func (s *Server) closeListeners() {
	for _, listener := range s.listeners {
		_ = listener.Close() // it fails only if it was closed before
	}
}

// accept outlasts errors, such as a lack of file descriptors.
func (s *Server) accept(listener net.Listener) {
	for failing := false; ; {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			failing = false
			s.serve(socket, socket, "")
			continue
		case errors.Is(err, net.ErrClosed):
			return
		case !failing:
			failing = true
			s.options.Log.Error("MQTT connections cannot be accepted for now", "error", err)
		}
		time.Sleep(tick)
	}
}

// serve speaks MQTT on a stream that runs over socket. The client's address, if empty, is the socket's.
func (s *Server) serve(stream stream, socket net.Conn, address string) {
	c := newConn(s, stream, socket)
	c.address = address
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		c.abort()
		return
	}
	s.conns[c] = struct{}{}
	s.workers.Add(1)
	go c.greet()
}

func (s *Server) forget(c *conn) {
	s.mu.Lock()
	delete(s.conns, c)
	s.mu.Unlock()
	s.workers.Done()
}

func (s *Server) connections(into []*conn) []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(into, maps.Keys(s.conns))
}

// keepTime moves the clock, and ends the connections that have gone silent.
func (s *Server) keepTime() {
	const ticksPerSweep = 5
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var conns []*conn
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		}
		// Ticks are counted, so that time in which the process stood still is held against nobody.
		if now := time.Duration(s.clock.Add(int64(tick))); now%(ticksPerSweep*tick) == 0 {
			conns = s.connections(conns[:0])
			for _, c := range conns {
				c.sweep(now)
			}
			clear(conns)
		}
	}
}

// Shutdown stops accepting, answers the publishes under way, passes on the
// acks that have arrived, and disconnects every client. If ctx ends first, it
// closes the sockets and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stop()
	_ = s.web.Close() // it reports only on its listener, as below
	s.closeListeners()
	for _, c := range s.connections(nil) {
		c.End(errShuttingDown)
	}
	ended := make(chan struct{})
	go func() {
		s.workers.Wait()
		close(ended)
	}()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		for _, c := range s.connections(nil) {
			c.abort()
		}
		return ctx.Err()
	}
}
