// Package httpapi serves the gateway over HTTP. One table of routes makes both
// the router and the OpenAPI document.
package httpapi

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-chi/chi/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/webhook"
	"github.com/sluice/sluice/httpapi/wire"
)

// Options configure the API.
type Options struct {
	Log     *slog.Logger
	Version string
	// Stopping ends when the process begins to stop: /readyz then fails.
	Stopping context.Context
}

type server struct {
	Options
	gateway  *gateway.Gateway
	webhooks *webhook.Receiver
	router   *chi.Mux
	onTopic  http.HandlerFunc
	// document is made on first use.
	document func() (*openapi3.T, error)
}

// Handler serves the whole API.
type Handler struct {
	http.Handler
	// Hooks serves only the webhooks and the health checks, to anyone.
	Hooks http.Handler
}

// New returns the API's handler. It must see paths as they were sent, so it
// cannot stand behind an [http.ServeMux], which cleans them.
func New(gw *gateway.Gateway, o Options) *Handler {
	o.Log, o.Stopping = cmp.Or(o.Log, slog.Default()), cmp.Or(o.Stopping, context.Background())
	s := &server{Options: o, gateway: gw, webhooks: webhook.NewReceiver(gw), router: chi.NewRouter()}
	s.document = sync.OnceValues(func() (*openapi3.T, error) { return describeAPI(o.Version) })
	for _, r := range routes() {
		pattern, onTopic := strings.CutSuffix(r.path, "{topic}")
		if onTopic {
			pattern, s.onTopic = pattern+"*", s.handler(r)
		}
		s.router.MethodFunc(r.method, pattern, s.handler(r))
	}
	s.mountConsole()
	s.router.NotFound(s.handler(route{public: true, handle: call.notFound}))
	s.router.MethodNotAllowed(s.handler(route{public: true, handle: call.wrongMethod}))
	return &Handler{Handler: s.withHooks(s), Hooks: s.hooksOnly()}
}

// ServeHTTP takes the busiest call past the router, which costs a copy of the request and a map.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost && r.URL.RawPath == "" && strings.HasPrefix(r.URL.Path, topicsPath) {
		r.Pattern = topicsPath + "*"
		s.onTopic(w, r)
		return
	}
	s.router.ServeHTTP(w, r)
}

func (s *server) handler(r route) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		c := call{server: s, w: w, r: request}
		err := c.admit(&r)
		if err == nil {
			err = r.handle(c)
		}
		if err != nil {
			c.fail(err)
		}
	}
}

func (c call) notFound() error {
	return message.Errorf(message.NotFound, "there is nothing at %.200q; /openapi.json lists the calls", c.r.URL.Path)
}

func (c call) wrongMethod() error {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if c.router.Match(chi.NewRouteContext(), method, cmp.Or(c.r.URL.RawPath, c.r.URL.Path)) {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		return c.notFound()
	}
	list := strings.Join(allowed, ", ")
	c.w.Header().Set("Allow", list)
	return message.Errorf(wire.MethodNotAllowed, "%.200q takes %s, not %.20s", c.r.URL.Path, list, c.r.Method)
}
