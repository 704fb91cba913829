package bench

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"

	"github.com/gorilla/websocket"
)

// dial opens a connection that hangUp will end.
func (r *run) dial(name string, persistent bool, bufferSize int) (*connection, error) {
	c, err := r.open(name, persistent, bufferSize)
	if err == nil {
		r.connections = append(r.connections, c)
	}
	return c, err
}

// open may be called concurrently.
func (r *run) open(name string, persistent bool, bufferSize int) (*connection, error) {
	socket, err := r.target.socket(r.ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot open the MQTT connection %s: %w; check --mqtt, and the limit on open files", name, err)
	}
	c, err := connect(socket, login{r.id + "-" + name, r.target.User, r.target.Password, r.mqtt5, persistent}, bufferSize)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return c, nil
}

func (t *Target) socket(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	scheme, address, named := strings.Cut(t.MQTT, "://")
	if !named {
		scheme, address = "mqtt", t.MQTT
	}
	switch strings.ToLower(scheme) {
	case "mqtt":
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	case "mqtts":
		return (&tls.Dialer{Config: t.TLS}).DialContext(ctx, "tcp", address)
	case "ws", "wss":
		dialer := websocket.Dialer{TLSClientConfig: t.TLS, Subprotocols: []string{"mqtt"}, WriteBufferSize: 64 << 10, WriteBufferPool: &webBuffers}
		ws, _, err := dialer.DialContext(ctx, t.MQTT, nil)
		if err != nil {
			return nil, err
		}
		return &webSocket{Conn: ws.NetConn(), ws: ws, messages: websocket.JoinMessages(ws, "")}, nil
	}
	return nil, fmt.Errorf("%.16q is none of mqtt, mqtts, ws and wss", scheme)
}

var webBuffers sync.Pool

// webSocket sends each write as one message.
type webSocket struct {
	net.Conn
	messages io.Reader
	// writing lets a connection leave while its user writes.
	writing sync.Mutex
	ws      *websocket.Conn
}

func (w *webSocket) Read(p []byte) (int, error) { return w.messages.Read(p) }

func (w *webSocket) Write(p []byte) (int, error) {
	w.writing.Lock()
	defer w.writing.Unlock()
	if err := w.ws.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}
