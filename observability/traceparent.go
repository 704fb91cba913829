package observability

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"

	"go.opentelemetry.io/otel/trace"
)

// SpanID names a span within its trace; 0 is none.
type SpanID uint64

// NewSpanID returns a random id.
func NewSpanID() SpanID { return SpanID(rand.Uint64() | 1) }

func (id SpanID) otel() (raw trace.SpanID) {
	binary.BigEndian.PutUint64(raw[:], uint64(id))
	return raw
}

// Traceparent is W3C trace context. The zero value is none. Unlike the SDK's
// propagator it is read without allocating, as every publish may carry one.
type Traceparent struct {
	Trace   trace.TraceID
	Span    SpanID
	Sampled bool
}

// ParseTraceparent returns the zero value for a malformed text.
func ParseTraceparent(text string) Traceparent {
	const length = len("00-") + 32 + len("-") + 16 + len("-00")
	if len(text) < length || text[2] != '-' || text[35] != '-' || text[52] != '-' || strings.HasPrefix(text, "ff") {
		return Traceparent{}
	}
	// A later version may add fields.
	if len(text) > length && (strings.HasPrefix(text, "00") || text[length] != '-') {
		return Traceparent{}
	}
	var p Traceparent
	var version, flags [1]byte
	var span [8]byte
	ok := readHex(version[:], text) && readHex(p.Trace[:], text[3:]) && readHex(span[:], text[36:]) && readHex(flags[:], text[53:])
	p.Span, p.Sampled = SpanID(binary.BigEndian.Uint64(span[:])), flags[0]&1 != 0
	if !ok || !p.Trace.IsValid() || p.Span == 0 {
		return Traceparent{}
	}
	return p
}

// readHex fills into from the start of text, whose digits must be in lower case.
func readHex(into []byte, text string) bool {
	for i := range 2 * len(into) {
		switch c := text[i]; {
		case c >= '0' && c <= '9':
			into[i/2] = into[i/2]<<4 | (c - '0')
		case c >= 'a' && c <= 'f':
			into[i/2] = into[i/2]<<4 | (c - 'a' + 10)
		default:
			return false
		}
	}
	return true
}

// Valid reports whether there is a context.
func (p Traceparent) Valid() bool { return p.Span != 0 }

func (p Traceparent) String() string {
	flags, span := "-00", p.Span.otel()
	if p.Sampled {
		flags = "-01"
	}
	text := hex.AppendEncode(append(make([]byte, 0, 64), "00-"...), p.Trace[:])
	return string(append(hex.AppendEncode(append(text, '-'), span[:]), flags...))
}

// Into returns a context that has a log line carry p's ids, if p is valid.
func (p Traceparent) Into(ctx context.Context) context.Context {
	if !p.Valid() {
		return ctx
	}
	return trace.ContextWithSpanContext(ctx, p.spanContext())
}

func (p Traceparent) spanContext() trace.SpanContext {
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: p.Trace, SpanID: p.Span.otel(), TraceFlags: trace.TraceFlags(0).WithSampled(p.Sampled)})
}
