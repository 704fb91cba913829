package wire

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/sluice/sluice/gateway/ingress"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
)

// BackupType is the media type of a backup.
const BackupType = "application/octet-stream"

// StreamBody returns a body of any length, which has more time for as long as it keeps coming.
func StreamBody(r *http.Request) io.Reader {
	pace(r)
	return stream{r.Body}
}

type stream struct{ body io.Reader }

func (s stream) Read(p []byte) (int, error) {
	n, err := s.body.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errSlowBody
	}
	return n, err
}

var errSlowBody = message.Errorf(RequestTimeout, "the body stopped, or came slower than --client-timeout allows")

func pace(r *http.Request) {
	if m, ok := r.Body.(*metered); ok {
		m.paced = true
	}
}

// ReadBody returns a request's body, inflated if it was sent with gzip. The
// limit holds both before and after inflating.
func ReadBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	body, err := readBody(w, r, limit)
	if err == nil || message.CodeOf(err) != message.Internal {
		return body, err
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, message.Errorf(message.TooLarge, "the body is larger than the limit of %v (%d bytes)", units.Size(limit), limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errSlowBody
	}
	return nil, message.Errorf(message.Invalid, "the body cannot be read: %v", err)
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	pace(r)
	switch encoding := strings.ToLower(strings.Join(r.Header["Content-Encoding"], ",")); encoding {
	case "", "identity":
	case "gzip", "x-gzip":
		inflated, err := gzip.NewReader(http.MaxBytesReader(w, r.Body, limit))
		if err != nil {
			return nil, err
		}
		return gather(r, http.MaxBytesReader(w, inflated, limit), limit)
	default:
		return nil, message.BadField("Content-Encoding", "%.40q is not supported; use gzip or none", encoding)
	}
	switch {
	case r.ContentLength < 0:
		return gather(r, http.MaxBytesReader(w, r.Body, limit), limit)
	case r.ContentLength > ingress.Allowance:
		return gather(r, r.Body, r.ContentLength)
	}
	body := make([]byte, r.ContentLength)
	_, err := io.ReadFull(r.Body, body)
	return body, err
}
