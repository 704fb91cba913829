package mqtt

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/sluice/sluice/gateway/mqtt/mqtttest"
)

// withTLS borrows the RSA certificate of net/http's tests.
func withTLS(r *rig) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	r.options.TLS, r.options.TLSConfig = "127.0.0.1:0", &tls.Config{Certificates: lender.TLS.Certificates}
}

func exchange(c *client) {
	large := strings.Repeat("x", 200_000)
	c.Connect("").Subscribe("t", 2).Publish("t", "small", 2)
	c.Publish("t", large, 1)
	c.Consume("small", large)
	c.Disconnect()
}

func TestTLS(t *testing.T) {
	r := newRig(t, withTLS)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		conn, err := tls.Dial("tcp", r.server.Addrs().TLS.String(), &tls.Config{InsecureSkipVerify: true, MaxVersion: version})
		must(t, err)
		exchange(mqtttest.Over(t, conn, 5))
	}
}

// webConn sends each write as two messages, which packets do not align with.
type webConn struct {
	net.Conn
	stream webStream
}

func (w *webConn) Read(p []byte) (int, error) { return w.stream.Read(p) }

func (w *webConn) Write(p []byte) (int, error) {
	_, first := w.stream.Write(p[:len(p)/2])
	_, second := w.stream.Write(p[len(p)/2:])
	return len(p), errors.Join(first, second)
}

func TestWebSocket(t *testing.T) {
	r := newRig(t, func(r *rig) { r.options.WebSocket, r.options.Origins = "127.0.0.1:0", []string{"https://App.example/"} })
	dial := func(protocol string, header http.Header) (*websocket.Conn, int) {
		ws, response, _ := (&websocket.Dialer{Subprotocols: []string{protocol}}).Dial("ws://"+r.server.Addrs().WebSocket.String()+"/mqtt", header)
		must(t, response.Body.Close())
		return ws, response.StatusCode
	}
	over := func(ws *websocket.Conn) *client {
		return mqtttest.Over(t, &webConn{ws.NetConn(), webStream{ws: ws}}, 5)
	}
	for _, origin := range []string{"", "https://app.example", "http://127.0.0.1:3000"} {
		ws, status := dial("mqtt", http.Header{"Origin": {origin}})
		equal(t, origin, status, http.StatusSwitchingProtocols)
		equal(t, "[MQTT-6.0.0-4] the subprotocol", ws.Subprotocol(), "mqtt")
		exchange(over(ws))
	}
	for name, header := range map[string]http.Header{
		"another site":               {"Origin": {"https://other.example"}},
		"a sandboxed page":           {"Origin": {"null"}},
		"a name rebound to loopback": {"Origin": {"http://other.example"}, "Host": {"other.example"}},
	} {
		_, status := dial("mqtt", header)
		equal(t, name, status, http.StatusForbidden)
	}
	_, status := dial("chat", nil)
	equal(t, "[MQTT-6.0.0-3] another subprotocol", status, http.StatusBadRequest)

	ws, _ := dial("mqtt", nil)
	c := over(ws).Connect("text")
	must(t, ws.WriteMessage(websocket.TextMessage, []byte("hello")))
	c.ExpectEnd(0x82) // [MQTT-6.0.0-1]
}

func TestBindError(t *testing.T) {
	r := newRig(t)
	_, err := Listen(r.gateway, Options{TCP: "127.0.0.1:0", WebSocket: r.server.Addrs().TCP.String(), Log: r.options.Log})
	if !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), "WebSocket") {
		t.Errorf("got %v", err)
	}
}

// stumbling fails its first Accept.
type stumbling struct {
	net.Listener
	stumbled bool
}

func (s *stumbling) Accept() (net.Conn, error) {
	if !s.stumbled {
		s.stumbled = true
		return nil, syscall.EMFILE
	}
	return s.Listener.Accept()
}

func TestAcceptOutlastsErrors(t *testing.T) {
	r := newRig(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	go r.server.accept(&stumbling{Listener: listener})
	exchange(mqtttest.Dial(t, listener.Addr().String(), 4))
}
