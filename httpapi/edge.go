package httpapi

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/httpapi/wire"
)

const (
	headerTimeout  = 10 * time.Second
	maxHeaderBytes = 128 << 10
)

type refusalKey struct{}

// NewServer holds a handler's clients to the limits of the door whose listeners it serves.
// Calls that wait return once stopping ends.
func NewServer(stopping context.Context, handler http.Handler, door *ingress.Door, log *slog.Logger) *http.Server {
	// With HTTP/2, a limit on connections would not bound requests, nor a stalled reader show on its socket.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	timeout := door.Patience()
	return &http.Server{
		Protocols: &protocols, MaxHeaderBytes: maxHeaderBytes,
		// ReadTimeout ends with the body, so it spares a call that waits.
		ReadHeaderTimeout: min(headerTimeout, timeout), ReadTimeout: timeout, IdleTimeout: 4 * timeout,
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return stopping },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if err := ingress.Refusal(conn); err != nil {
				return context.WithValue(ctx, refusalKey{}, err)
			}
			return ctx
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err, refused := r.Context().Value(refusalKey{}).(error); refused {
				w.Header().Set("Connection", "close")
				wire.WriteProblem(w, err)
				return
			}
			r.RemoteAddr = door.Proxies.ClientOf(r)
			if r.ContentLength < 0 || r.ContentLength > ingress.Stride || r.Header["Content-Encoding"] != nil {
				var release func()
				r, release = wire.Meter(w, r, door)
				defer release()
			}
			handler.ServeHTTP(w, r)
		}),
	}
}
