package webhook

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/units"
)

// A sender has patience to send each stride of its body, and waits as long for room.
const (
	stride   = 1 << 20
	patience = 15 * time.Second
)

// body is read no earlier than it is needed, and once.
type body struct {
	*bodies
	connection http.ResponseController
	source     io.Reader
	length     int64
	encoding   string

	raw, inflated []byte

	// share is its part of the budget. ousted is guarded by the budget's lock.
	share  int64
	ousted bool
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
	held := b.share
	for due := stride; int64(len(data)) < most; {
		if len(data) == cap(data) {
			// Room follows what has come, not what was announced.
			if size = min(most, 2*size); size > smallBody {
				if err := b.grow(held + size); err != nil {
					return nil, err
				}
			}
			data = append(make([]byte, 0, size), data...)
		}
		n, err := from.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, cmp.Or(b.arrived(), unreadable(err))
		}
		if len(data) >= due {
			due = len(data) + stride
			if err := b.extend(); err != nil {
				return nil, err
			}
		}
	}
	if int64(len(data)) > b.limit {
		return nil, b.tooLarge()
	}
	if err := b.arrived(); err != nil {
		return nil, err
	}
	b.readBy(time.Time{})
	return data, nil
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
