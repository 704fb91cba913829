package wire

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/sluice/sluice/gateway/ingress"
)

// metered is a body that has more time for as long as it keeps coming, and a share of a budget.
type metered struct {
	io.ReadCloser
	w       http.ResponseWriter
	timeout time.Duration
	// owed is how much more must come before the deadline moves.
	owed int
	// paced is set from the start of [ReadBody] or [StreamBody] to the body's end. Other readers keep their own time.
	paced bool
	claim ingress.Claim
}

// Meter returns a request whose body [ReadBody] holds to a door's timeout and
// budget. release gives its bytes back, once the request is answered.
func Meter(w http.ResponseWriter, r *http.Request, door *ingress.Door) (_ *http.Request, release func()) {
	body := &metered{ReadCloser: r.Body, w: w, timeout: door.Patience(), claim: ingress.Claim{Budget: door.Budget}}
	copied := *r // net/http goes by the type of its own request's body
	copied.Body = body
	return &copied, func() { body.claim.Set(0) }
}

func (m *metered) Read(p []byte) (int, error) {
	if m.owed <= 0 && m.paced { // after the end, a deadline would cancel the request
		m.owed = ingress.Stride
		if err := http.NewResponseController(m.w).SetReadDeadline(time.Now().Add(m.timeout)); err != nil {
			return 0, err
		}
	}
	n, err := m.ReadCloser.Read(p[:min(len(p), ingress.Allowance)]) // one read of chunks fills all of p
	m.owed, m.paced = m.owed-n, m.paced && err == nil
	return n, err
}

// gather reads to the end of a body that has at most so many bytes. It takes room only as they arrive.
func gather(r *http.Request, from io.Reader, most int64) ([]byte, error) {
	var unmetered ingress.Claim
	claim := &unmetered
	if m, ok := r.Body.(*metered); ok {
		claim = &m.claim
	}
	const start = 4 << 10
	size := int(min(most+1, start)) // the byte to spare lets a read find the end
	if most == r.ContentLength {
		size = int(min(most+1, ingress.Allowance))
	}
	body := make([]byte, 0, size)
	for {
		if len(body) == cap(body) {
			size = int(min(most+1, 4*int64(size)))
			if err := claim.Grow(size); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, size), body...)
		}
		n, err := from.Read(body[len(body):cap(body)])
		if body = body[:len(body)+n]; errors.Is(err, io.EOF) {
			return body, nil
		} else if err != nil {
			return nil, err
		}
	}
}
