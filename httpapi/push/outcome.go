package push

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway/outlet"
)

const maxRetryAfter = time.Hour

// No reason quotes the endpoint's answer, which may echo the request's secrets.

func answered(status int, header http.Header) outlet.Sent {
	if status/100 == 2 {
		return outlet.Sent{Status: status}
	}
	sent := outlet.Sent{
		Fault: outlet.Declined, Status: status, RetryAfter: retryAfter(header, time.Now()),
		Reason: strings.TrimSpace(fmt.Sprintf("the endpoint answered %d %s", status, http.StatusText(status))),
	}
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		sent.Fault = outlet.Overloaded
	}
	if status/100 == 3 {
		sent.Reason += "; redirects are not followed, so give the final URL"
	}
	return sent
}

// retryAfter reads seconds or a date, and gives 0 for anything else.
func retryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	// The date is by the endpoint's clock, which may be off from this one.
	if theirs, err := http.ParseTime(header.Get("Date")); err == nil {
		now = theirs
	}
	return min(max(at.Sub(now), 0), maxRetryAfter)
}

func (s *sender) unanswered(ctx context.Context, err error) outlet.Sent {
	fail := func(fault outlet.Fault, format string, args ...any) outlet.Sent {
		return outlet.Sent{Fault: fault, Reason: fmt.Sprintf(format, args...)}
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fail(outlet.Unreachable, "the endpoint's certificate is not trusted: %v", untrusted.Err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return fail(outlet.Unreachable, "the endpoint does not speak TLS; should its URL start with http://?")
	}
	network, broke := errors.AsType[*net.OpError](err)
	switch {
	case broke && network.Op == "dial":
		return fail(outlet.Unreachable, "cannot connect to %s: %v", s.endpoint.Target.Host, network.Err)
	case broke && network.Op == "remote error":
		return fail(outlet.Unreachable, "the endpoint refused the TLS connection: %v", network.Err)
	case ctx.Err() != nil:
		return fail(outlet.Overloaded, "timeout: the endpoint did not answer within %v", s.endpoint.Timeout)
	case broke:
		return fail(outlet.Overloaded, "the connection broke before the endpoint answered: %v", network.Err)
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fail(outlet.Overloaded, "the endpoint closed the connection without an answer")
	}
	if slow, ok := errors.AsType[net.Error](err); ok && slow.Timeout() {
		return fail(outlet.Unreachable, "timeout: the endpoint did not finish the TLS handshake within %v", connectTimeout)
	}
	return fail(outlet.Overloaded, "the endpoint gave no valid HTTP answer")
}
