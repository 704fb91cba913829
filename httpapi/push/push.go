// Package push posts a queue's messages to an HTTP endpoint, one request each.
// The gateway decides what to send and when; this package makes one attempt
// and says how it went.
package push

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/gateway/endpoint"
	"github.com/sluice/sluice/gateway/outlet"
	"github.com/sluice/sluice/gateway/queue"
)

const (
	connectTimeout = 10 * time.Second
	idleTimeout    = 30 * time.Second
	// An answer's body is read only so that its connection can be used again.
	maxAnswerBytes = 64 << 10
	maxAnswerWait  = time.Second
)

type sender struct {
	queue    []string
	endpoint *endpoint.Endpoint
	// transport is used without a client, so nothing follows a redirect. It has
	// no proxy, which would resolve names out of the address rule's sight.
	transport *http.Transport
	// macs spares setting up the key for each signature.
	macs sync.Pool
}

// New returns the sender for a queue's push.
func New(queueName string, to *endpoint.Endpoint) outlet.Sender {
	return newSender(queueName, to, endpoint.CheckAddress)
}

func newSender(queueName string, to *endpoint.Endpoint, check func(netip.Addr) error) *sender {
	dialer := &net.Dialer{
		Timeout: connectTimeout,
		// Control sees each address that a name resolved to, before any packet is sent to it.
		Control: func(_, address string, _ syscall.RawConn) error {
			resolved, err := netip.ParseAddrPort(address)
			if err != nil {
				return err
			}
			return check(resolved.Addr())
		},
	}
	return &sender{queue: []string{queueName}, endpoint: to, transport: &http.Transport{
		DialContext: dialer.DialContext, TLSHandshakeTimeout: connectTimeout, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12},
		MaxConnsPerHost: to.Concurrency, MaxIdleConnsPerHost: to.Concurrency, IdleConnTimeout: idleTimeout,
		DisableCompression: true, MaxResponseHeaderBytes: maxAnswerBytes, WriteBufferSize: 16 << 10,
		// A timeout ends only its HTTP/2 stream, so it takes a ping to find a dead connection.
		ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: connectTimeout},
	}}
}

func (s *sender) Send(ctx context.Context, d *queue.Delivery) outlet.Sent {
	ctx, cancel := context.WithTimeout(ctx, s.endpoint.Timeout.Std())
	defer cancel()
	answer, err := s.transport.RoundTrip(s.request(ctx, d))
	if err != nil {
		return s.unanswered(ctx, err)
	}
	defer answer.Body.Close()
	if answer.ContentLength != 0 {
		defer time.AfterFunc(maxAnswerWait, cancel).Stop()
		_, _ = io.CopyN(io.Discard, answer.Body, maxAnswerBytes) // The status alone decides.
	}
	return answered(answer.StatusCode, answer.Header)
}

func (s *sender) request(ctx context.Context, d *queue.Delivery) *http.Request {
	payload := d.Message.Payload
	request := http.Request{Method: http.MethodPost, URL: s.endpoint.Target, Header: s.header(d, time.Now()), ContentLength: int64(len(payload))}
	request.Host = request.Header.Get("Host")
	if len(payload) > 0 {
		// With GetBody, a request that a closed connection took no byte of moves to another.
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(payload)), nil }
		request.Body = io.NopCloser(bytes.NewReader(payload))
	}
	return request.WithContext(ctx)
}

func (s *sender) Close() { s.transport.CloseIdleConnections() }
