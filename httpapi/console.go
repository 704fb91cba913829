package httpapi

import (
	"net/http"

	"github.com/sluice/sluice/httpapi/console"
)

// mountConsole needs no login, since the files hold no data.
func (s *server) mountConsole() {
	for path, file := range console.Files() {
		handler := s.handler(route{public: true, handle: func(c call) error {
			file.ServeHTTP(c.w, c.r)
			return nil
		}})
		s.router.MethodFunc(http.MethodGet, path, handler)
		s.router.MethodFunc(http.MethodHead, path, handler)
	}
}
