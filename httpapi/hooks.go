package httpapi

import (
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

// withHooks takes senders' requests past the router, for speed, and leaves the rest to next.
func (s *server) withHooks(next http.Handler) http.HandlerFunc {
	byMethod := map[string]http.HandlerFunc{}
	for _, r := range webhookRoutes() {
		if r.outward {
			byMethod[r.method] = s.handler(r)
		}
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, hook.Path) && byMethod[r.Method] != nil {
			r.Pattern = hook.Path + "{name}"
			byMethod[r.Method](w, r)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// hooksOnly returns the handler for a listener that strangers can reach.
func (s *server) hooksOnly() http.Handler {
	narrow := *s
	narrow.router = chi.NewRouter()
	for _, r := range routes() {
		if r.outward || r.path == "/healthz" || r.path == "/readyz" {
			r.outward = true
			narrow.router.MethodFunc(r.method, r.path, narrow.handler(r))
		}
	}
	narrow.router.NotFound(narrow.handler(route{outward: true, handle: call.notAHook}))
	narrow.router.MethodNotAllowed(narrow.handler(route{outward: true, handle: call.wrongMethod}))
	return s.withHooks(narrow.router)
}

func (c call) notAHook() error {
	return message.Errorf(message.NotFound, "this listener serves only %s<name>, /healthz and /readyz", hook.Path)
}

// hookName allows a slash at the end, since people paste one and senders follow no redirect.
func (c call) hookName() string { return strings.TrimSuffix(c.r.URL.Path[len(hook.Path):], "/") }

// receiveEvent goes on if the sender hangs up, since some senders never try again.
func (c call) receiveEvent() error { return c.webhooks.Receive(c.Stopping, c.w, c.r, c.hookName()) }

func (c call) consentToEvents() error {
	return c.answer(wire.Health{Status: "ok"}, c.webhooks.Consent(c.w, c.r, c.hookName()))
}
