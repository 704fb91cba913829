// Package wire is what crosses an HTTP connection: the JSON forms that server
// and client share, and how bodies and errors are read and written.
package wire

import (
	"errors"
	"net/http"

	"github.com/sluice/sluice/gateway/message"
)

// The error codes that only HTTP has.
const (
	MethodNotAllowed     message.Code = "method_not_allowed"
	UnsupportedMediaType message.Code = "unsupported_media_type"
	RequestTimeout       message.Code = "request_timeout"
)

// ProblemType is the media type of a [Problem].
const ProblemType = "application/problem+json"

var statuses = map[message.Code]int{
	message.Invalid:          http.StatusBadRequest,
	message.Unauthenticated:  http.StatusUnauthorized,
	message.Forbidden:        http.StatusForbidden,
	message.NotFound:         http.StatusNotFound,
	MethodNotAllowed:         http.StatusMethodNotAllowed,
	UnsupportedMediaType:     http.StatusUnsupportedMediaType,
	RequestTimeout:           http.StatusRequestTimeout,
	message.Conflict:         http.StatusConflict,
	message.Exists:           http.StatusPreconditionFailed,
	message.NotEmpty:         http.StatusConflict,
	message.TooManyConsumers: http.StatusConflict,
	message.AckTimeout:       http.StatusConflict,
	message.TooLarge:         http.StatusRequestEntityTooLarge,
	message.QuotaExceeded:    http.StatusTooManyRequests,
	message.SpoolFull:        http.StatusTooManyRequests,
	message.RateLimited:      http.StatusTooManyRequests,
	message.IncomingOff:      http.StatusServiceUnavailable,
	message.Unavailable:      http.StatusServiceUnavailable,
	message.Internal:         http.StatusInternalServerError,
}

// Problem is an error in the form of RFC 9457.
type Problem struct {
	Title  string       `json:"title" doc:"The name of the HTTP status."`
	Status int          `json:"status"`
	Code   message.Code `json:"code" doc:"The kind of error. Programs may rely on it."`
	Detail string       `json:"detail" doc:"The cause and, where there is one, the way out."`
	Field  string       `json:"field,omitzero" doc:"The key, header or parameter at fault."`
}

// ProblemOf describes err. It reveals nothing of an error outside the catalogue.
func ProblemOf(err error) *Problem {
	known, ok := errors.AsType[*message.Error](err)
	if !ok || statuses[known.Code] == 0 {
		known = &message.Error{Code: message.Internal, Detail: "a fault in Sluice; its log has the cause"}
	}
	status := statuses[known.Code]
	return &Problem{Title: http.StatusText(status), Status: status, Code: known.Code, Detail: known.Detail, Field: known.Field}
}

// Err returns the error that p describes.
func (p *Problem) Err() error {
	return &message.Error{Code: p.Code, Detail: p.Detail, Field: p.Field}
}

// WriteProblem answers a request with an error.
func WriteProblem(w http.ResponseWriter, err error) {
	problem := ProblemOf(err)
	if problem.Status == http.StatusTooManyRequests || problem.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	write(w, problem.Status, []string{ProblemType}, problem)
}
