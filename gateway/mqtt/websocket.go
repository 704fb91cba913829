package mqtt

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

func (s *Server) newWebServer() *http.Server {
	upgrader := &websocket.Upgrader{
		// Clients of MQTT 3.1 ask for the second.
		Subprotocols: []string{"mqtt", "mqttv3.1"}, HandshakeTimeout: connectTimeout,
		ReadBufferSize: 1024, WriteBufferSize: 4096, WriteBufferPool: &sync.Pool{}, CheckOrigin: s.allowsOrigin,
	}
	return &http.Server{
		ReadTimeout: connectTimeout, WriteTimeout: connectTimeout, MaxHeaderBytes: 32 << 10,
		ErrorLog: slog.NewLogLogger(s.options.Log.Handler(), slog.LevelDebug),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !slices.ContainsFunc(websocket.Subprotocols(r), func(p string) bool { return slices.Contains(upgrader.Subprotocols, p) }) {
				http.Error(w, "this port serves MQTT over WebSocket; ask for the subprotocol mqtt", http.StatusBadRequest) // [MQTT-6.0.0-3]
				return
			}
			if ws, err := upgrader.Upgrade(w, r, nil); err == nil { // it has answered an error itself
				s.serve(&webStream{ws: ws}, ws.NetConn(), s.options.Door.Proxies.ClientOf(r))
			}
		}),
	}
}

func (s *Server) acceptWebSockets(listener net.Listener) {
	if err := s.web.Serve(listener); s.ctx.Err() == nil {
		s.options.Log.Error("the listener for MQTT over WebSocket failed", "error", err)
	}
}

// allowsOrigin admits programs, which name no origin, listed origins, and pages
// of the host that was asked for. In open mode that host must be this machine,
// since any page can have its own name resolve to a loopback address.
func (s *Server) allowsOrigin(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" || slices.ContainsFunc(s.options.Origins, func(allowed string) bool {
		return allowed == "*" || strings.EqualFold(strings.TrimSuffix(allowed, "/"), origin)
	}) {
		return true
	}
	if page, err := url.Parse(origin); err == nil {
		host := page.Hostname()
		local := strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
		if strings.EqualFold(host, (&url.URL{Host: r.Host}).Hostname()) && (local || !s.gateway.OpenMode()) {
			return true
		}
	}
	s.options.Log.Warn("a WebSocket connection was refused; add its origin to the allowed ones if the page is yours", "origin", origin)
	return false
}

// webStream is the bytes of a WebSocket's messages, which need not align with packets [MQTT-6.0.0-2].
type webStream struct {
	ws      *websocket.Conn
	message io.Reader
}

func (w *webStream) Read(p []byte) (int, error) {
	for {
		if w.message == nil {
			kind, message, err := w.ws.NextReader()
			if err != nil {
				return 0, err
			}
			if kind != websocket.BinaryMessage {
				return 0, violation("MQTT travels in binary WebSocket messages") // [MQTT-6.0.0-1]
			}
			w.message = message
		}
		n, err := w.message.Read(p)
		if errors.Is(err, io.EOF) {
			w.message, err = nil, nil
		}
		if n > 0 || err != nil {
			return n, err
		}
	}
}

func (w *webStream) Write(p []byte) (int, error) {
	if err := w.ws.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *webStream) CloseWrite() error {
	return w.ws.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), time.Now().Add(lingerTimeout))
}
