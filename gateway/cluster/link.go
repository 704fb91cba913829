package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/mem"
	grpcpeer "google.golang.org/grpc/peer"
)

// A link is one gRPC stream, on TLS in which each side shows the key that it has
// put on the roster. So only those who can write the spool can be nodes.
const (
	linkService, linkMethod = "sluice.Cluster", "Link"
	linkWindow              = 16 << 20
	linkBuffer              = 256 << 10
)

var errStranger = errors.New("the key is not that of a node on the roster")

// stream is either end of a link.
type stream interface {
	SendMsg(frame any) error
	RecvMsg(frame any) error
}

// frames is the codec of messages that are bytes already.
type frames struct{}

func (frames) Name() string { return "sluice" }

func (frames) Marshal(frame any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.NewBuffer(frame.(*[]byte), &spareFrames)}, nil
}

func (frames) Unmarshal(data mem.BufferSlice, frame any) error {
	*frame.(*[]byte) = data.Materialize()
	return nil
}

// framePool takes frames back from gRPC once they are written. It implements [mem.BufferPool].
type framePool struct{ sync.Pool }

var spareFrames framePool

func (p *framePool) Get(length int) *[]byte {
	frame, _ := p.Pool.Get().(*[]byte)
	if frame == nil {
		frame = new(make([]byte, 0, 16<<10))
	}
	*frame = slices.Grow((*frame)[:0], length)[:length]
	return frame
}

func (p *framePool) Put(frame *[]byte) {
	if cap(*frame) <= 4*frameBytes {
		p.Pool.Put(frame)
	}
}

type listener struct {
	certificate tls.Certificate
	server      *grpc.Server
}

// listen makes this run's key, and serves links from the nodes that join later.
func (n *Node) listen() error {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		return err
	}
	n.certificate = tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private}
	socket, err := net.Listen("tcp", cmp.Or(n.options.Listen, "127.0.0.1:0"))
	if err != nil {
		return fmt.Errorf("the listener for other nodes (--node-listen): %w", err)
	}
	n.card.Key, n.card.Address = public, advertised(n.options.Advertise, socket.Addr().String())

	looks := rate.Sometimes{Interval: 50 * time.Millisecond}
	config := n.tlsConfig(func(key []byte) bool {
		_, listed := n.memberWith(key)
		if !listed { // it may have joined since the last beat
			looks.Do(n.beatNow.raise)
		}
		return listed
	})
	n.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.ForceServerCodecV2(frames{}), grpc.WaitForHandlers(true),
		grpc.ConnectionTimeout(n.options.Timeout), grpc.MaxRecvMsgSize(math.MaxInt32), grpc.WriteBufferSize(linkBuffer), grpc.ReadBufferSize(linkBuffer),
		grpc.StaticStreamWindowSize(linkWindow), grpc.StaticConnWindowSize(linkWindow))
	n.server.RegisterService(&grpc.ServiceDesc{ServiceName: linkService, Streams: []grpc.StreamDesc{{
		StreamName: linkMethod, ServerStreams: true, ClientStreams: true,
		Handler: func(_ any, s grpc.ServerStream) error { return n.accept(s) },
	}}}, nil)
	n.workers.Go(func() { _ = n.server.Serve(socket) }) // later nodes report a listener that has failed
	return nil
}

// advertised gives an address that has no port, or port 0, the one that is listened on.
func advertised(wanted, listening string) string {
	host, port, err := net.SplitHostPort(cmp.Or(wanted, listening))
	if err != nil {
		host = strings.Trim(wanted, "[]")
	}
	if port == "" || port == "0" {
		_, port, _ = net.SplitHostPort(listening)
	}
	return net.JoinHostPort(host, port)
}

func (n *Node) stopListening() {
	if n.server != nil {
		n.server.Stop()
	}
}

func (n *Node) tlsConfig(trusts func(key []byte) bool) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{n.certificate}, ClientAuth: tls.RequireAnyClientCert,
		InsecureSkipVerify: true, //nolint:gosec // The key is checked below, in place of a chain and a name.
		VerifyConnection: func(state tls.ConnectionState) error {
			if !trusts(keyOf(state)) {
				return errStranger
			}
			return nil
		},
	}
}

func keyOf(state tls.ConnectionState) []byte {
	key, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return key
}

func (n *Node) memberWith(key []byte) (member, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, m := range n.members {
		if len(key) > 0 && bytes.Equal(m.Key, key) {
			return m, true
		}
	}
	return member{}, false
}

func (n *Node) accept(s grpc.ServerStream) error {
	from, _ := grpcpeer.FromContext(s.Context())
	m, _ := n.memberWith(keyOf(from.AuthInfo.(credentials.TLSInfo).State))
	p := n.attach(m.id, s, nil)
	if p == nil {
		return errStranger
	}
	<-p.link.Done()
	return context.Cause(p.link)
}

// linkTo returns once each of these nodes has told this one all that it must know, or has left.
func (n *Node) linkTo(elders map[uint64]member) error {
	ctx, cancel := context.WithTimeout(n.Context(), n.patience())
	defer cancel()
	var dials errgroup.Group
	for id, m := range elders {
		if id != n.id {
			dials.Go(func() error { return n.keepDialing(ctx, m) })
		}
	}
	if err := dials.Wait(); err != nil {
		return err
	}
	return n.Sync(false)
}

// keepDialing outlasts the refusals that come until the other node has next read the roster.
func (n *Node) keepDialing(ctx context.Context, m member) (err error) {
	for {
		if _, listed := n.memberWith(m.Key); !listed {
			return nil
		}
		if err = n.dial(m); err == nil {
			return nil
		}
		if !n.pause(25*time.Millisecond, nil) || ctx.Err() != nil {
			return fmt.Errorf("cannot reach node %s at %s: %w; let nodes connect to each other there, or give that one --node-listen or --node-advertise", m.Name, m.Address, err)
		}
	}
}

func (n *Node) dial(m member) error {
	config := n.tlsConfig(func(key []byte) bool { return bytes.Equal(key, m.Key) })
	conn, err := grpc.NewClient("passthrough:///"+m.Address, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy(),
		grpc.WithWriteBufferSize(linkBuffer), grpc.WithReadBufferSize(linkBuffer), grpc.WithStaticStreamWindowSize(linkWindow), grpc.WithStaticConnWindowSize(linkWindow))
	if err != nil {
		return err
	}
	hangUp := func() { _ = conn.Close() } // it fails only if it is closed already
	giveUp := time.AfterFunc(n.options.Timeout+n.options.Timeout/2, hangUp)
	s, err := conn.NewStream(n.Context(), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/"+linkService+"/"+linkMethod,
		grpc.ForceCodecV2(frames{}), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	var greeting []byte
	if err == nil {
		err = s.RecvMsg(&greeting) // only this shows that the other side took the key
	}
	if !giveUp.Stop() && err == nil {
		err = context.DeadlineExceeded
	}
	if err != nil {
		hangUp()
		return err
	}
	if p := n.attach(m.id, s, greeting); p != nil {
		context.AfterFunc(p.link, hangUp)
	} else {
		hangUp()
	}
	return nil
}
