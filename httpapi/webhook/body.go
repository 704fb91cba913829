package webhook

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
)

const (
	// smallBody is what a request may hold without a share of the budget.
	smallBody = 64 << 10
	// leastBudget is what all larger bodies may hold together, unless the message size limit needs more.
	leastBudget = 256 << 20
	// A sender has patience to send each stride of its body, and waits as long for its share.
	stride   = 1 << 20
	patience = 15 * time.Second
)

// bodies bounds the memory that senders, who are not yet verified, can take.
type bodies struct {
	limit  int64
	budget *semaphore.Weighted
}

func newBodies(limit int64) *bodies {
	return &bodies{limit: limit, budget: semaphore.NewWeighted(max(leastBudget, 4*limit))}
}

// body is read no earlier than it is needed, and once.
type body struct {
	*bodies
	connection http.ResponseController
	source     io.Reader
	length     int64
	encoding   string

	share         int64
	raw, inflated []byte
}

func (all *bodies) open(w http.ResponseWriter, r *http.Request) body {
	b := body{
		bodies: all, connection: *http.NewResponseController(w), source: r.Body, length: r.ContentLength,
		encoding: strings.ToLower(strings.Join(r.Header["Content-Encoding"], ",")),
	}
	// This also bounds the server's own reading of a body that was refused unread.
	b.readBy(time.Now().Add(patience))
	return b
}

func (b *body) close() {
	if b.share > 0 {
		b.budget.Release(b.share)
	}
}

func (b *body) readBy(deadline time.Time) {
	_ = b.connection.SetReadDeadline(deadline) // If the connection is gone, the read says so.
}

func (b *body) gzipped() bool { return b.encoding == "gzip" || b.encoding == "x-gzip" }

// sent returns the bytes as they came.
func (b *body) sent() ([]byte, error) {
	switch {
	case b.raw != nil:
		return b.raw, nil
	case b.length > b.limit:
		return nil, b.tooLarge()
	case b.encoding != "" && b.encoding != "identity" && !b.gzipped():
		return nil, message.BadField("Content-Encoding", "%.40q is not supported; use gzip or none", b.encoding)
	}
	raw, err := b.read(b.source, b.length)
	if err == nil {
		b.raw = raw
	}
	return raw, err
}

// plain returns the bytes with any gzip undone.
func (b *body) plain() ([]byte, error) {
	raw, err := b.sent()
	if err != nil || !b.gzipped() {
		return raw, err
	}
	if b.inflated != nil {
		return b.inflated, nil
	}
	inflating, err := gzip.NewReader(bytes.NewReader(raw))
	if err != nil {
		return nil, unreadable(err)
	}
	b.inflated, err = b.read(inflating, -1)
	return b.inflated, err
}

// read takes all of from, whose length is -1 if it is not known.
func (b *body) read(from io.Reader, length int64) ([]byte, error) {
	size, most := min(length, smallBody), length
	if length < 0 {
		size, most = 4<<10, b.limit+1
	}
	data := make([]byte, 0, size)
	for due := stride; int64(len(data)) < most; {
		if len(data) == cap(data) {
			if len(data) >= smallBody {
				if err := b.takeShare(); err != nil {
					return nil, err
				}
			}
			more := most - int64(len(data))
			if length < 0 {
				more = min(more, int64(len(data)))
			}
			data = slices.Grow(data, int(more))
		}
		n, err := from.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, unreadable(err)
		}
		if len(data) >= due {
			due = len(data) + stride
			b.readBy(time.Now().Add(patience))
		}
	}
	if int64(len(data)) > b.limit {
		return nil, b.tooLarge()
	}
	b.readBy(time.Time{})
	return data, nil
}

// takeShare reserves at once all that the body can come to, so that no two requests wait for each other.
func (b *body) takeShare() error {
	if b.share > 0 {
		return nil
	}
	share := b.length
	if share < 0 {
		share = b.limit
	}
	if b.gzipped() {
		share += b.limit
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	b.readBy(time.Now().Add(2 * patience))
	if b.budget.Acquire(ctx, share) != nil {
		return message.Errorf(message.RateLimited, "too many large events are arriving at once; try again shortly")
	}
	b.share = share
	b.readBy(time.Now().Add(patience))
	return nil
}

func (b *body) tooLarge() error {
	return message.Errorf(message.TooLarge, "the body is larger than --max-message-size, which is %v", units.Size(b.limit))
}

func unreadable(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return message.Errorf(message.Unavailable, "the body came too slowly; try again")
	}
	return message.Errorf(message.Invalid, "the body cannot be read: %v", err)
}
