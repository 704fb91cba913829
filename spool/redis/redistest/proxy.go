package redistest

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Proxy relays TCP on loopback, with the faults of a network. It ends with its test.
type Proxy struct {
	listener net.Listener

	mu     sync.Mutex
	target string
	holds  map[chan struct{}]func(greeting []byte) bool
	tamper func(request []byte) (loseReply bool)
}

// StartProxy listens, and relays once [Proxy.Target] has said where to.
func StartProxy(t testing.TB) *Proxy {
	t.Helper()
	p := &Proxy{listener: listen(t), holds: map[chan struct{}]func([]byte) bool{}}
	ctx, cancel := context.WithCancel(context.Background())
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			client, err := p.listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { p.relay(ctx, client) })
		}
	})
	t.Cleanup(func() {
		cancel()
		_ = p.listener.Close()
		relays.Wait()
	})
	return p
}

// Addr is the proxy's host and port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Target sets where new connections lead.
func (p *Proxy) Target(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

// Hold silences, both ways, the connections whose first bytes match. After
// release, what they sent meanwhile arrives late.
func (p *Proxy) Hold(matches func(greeting []byte) bool) (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	released := make(chan struct{})
	p.holds[released] = matches
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.holds, released)
		close(released)
	}
}

// Tamper has each read from a client shown to f, before any hold. f may change
// it in place, and have the connection cut in place of the next reply. Nil ends it.
func (p *Proxy) Tamper(f func(request []byte) (loseReply bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tamper = f
}

// hold returns what a connection must wait for, or nil.
func (p *Proxy) hold(greeting []byte) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	for released, matches := range p.holds {
		if matches(greeting) {
			return released
		}
	}
	return nil
}

func (p *Proxy) relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	hangUp := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, hangUp)()

	var greeting atomic.Pointer[[]byte]
	var doomed atomic.Bool
	pump := func(from, to net.Conn, passes func([]byte) bool) {
		defer hangUp()
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if greeting.Load() == nil {
				greeting.Store(new(bytes.Clone(buffer[:min(n, 256)])))
			}
			passed := err == nil && passes(buffer[:n])
			for held := p.hold(*greeting.Load()); held != nil; held = p.hold(*greeting.Load()) {
				select {
				case <-held:
				case <-ctx.Done():
					return
				}
			}
			if !passed {
				return
			}
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
	var replies sync.WaitGroup
	replies.Go(func() { pump(server, client, func([]byte) bool { return !doomed.Load() }) })
	pump(client, server, func(request []byte) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.tamper != nil && p.tamper(request) {
			doomed.Store(true)
		}
		return true
	})
	replies.Wait()
}
