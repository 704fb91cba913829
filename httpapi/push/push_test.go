package push

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/gateway/endpoint"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/gateway/outlet"
	"github.com/sluice/sluice/gateway/queue"
	"github.com/sluice/sluice/gateway/units"
)

// sink is an endpoint on loopback.
type sink struct {
	*httptest.Server
	connections atomic.Int64
}

func newSink(t *testing.T, handle http.HandlerFunc) *sink {
	s := &sink{Server: httptest.NewUnstartedServer(handle)}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	t.Cleanup(s.Close)
	return s
}

func startSink(t *testing.T, handle http.HandlerFunc) *sink {
	s := newSink(t, handle)
	s.Start()
	return s
}

func compile(t *testing.T, c endpoint.Config) *endpoint.Endpoint {
	t.Helper()
	c.Concurrency, c.Timeout = 8, cmp.Or(c.Timeout, units.Duration(time.Minute))
	to, err := endpoint.Compile(c)
	if err != nil {
		t.Fatal(err)
	}
	return to
}

func senderTo(t *testing.T, c endpoint.Config) *sender {
	t.Helper()
	s := New("orders", compile(t, c)).(*sender)
	t.Cleanup(s.Close)
	return s
}

func delivery(payload string) *queue.Delivery {
	m := &message.Message{ID: message.ID{Stamp: 1, Node: 2}, Topic: "orders/1", Payload: []byte(payload)}
	return &queue.Delivery{Message: m, Key: "k", Partition: -1, Receipt: queue.Receipt{Attempt: 1}}
}

// recorder answers 200, and passes on each request with its body in memory.
func recorder() (http.HandlerFunc, <-chan *http.Request) {
	requests := make(chan *http.Request, 1)
	return func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A short one fails the test's comparison.
		kept := *r
		kept.Body = io.NopCloser(bytes.NewReader(body))
		requests <- &kept
	}, requests
}

func TestRequestIsSignedAndDescribed(t *testing.T) {
	const secret, payload = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "\x00\xff\r\n{}"
	handle, requests := recorder()
	target := strings.Replace(startSink(t, handle).URL, "//", "//me:p%40ss@", 1) + "/in%2Fbox?token=1"
	s := senderTo(t, endpoint.Config{URL: target, Secret: secret, Headers: map[string]string{"x-team": " blue\n", "host": "orders.test"}})
	d := delivery(payload)
	d.Partition, d.Receipt.Attempt, d.Key = 3, 2, "größe 100%"
	d.Message.ContentType, d.Message.CorrelationData = "application/json; charset=utf-8", []byte{0, 'a'}
	d.Message.Dead = &message.Death{Reason: message.Expired, From: "jobs"}
	d.Message.Properties = []message.Property{{Name: "site", Value: "a"}, {Name: "SITE", Value: "b"}, {Name: "a b:", Value: "\r\nX: y "}, {Name: "traceparent", Value: "00-1-2-01"}}
	if sent := s.Send(t.Context(), d); sent != (outlet.Sent{Status: 200}) {
		t.Fatalf("sent %+v", sent)
	}

	r := <-requests
	body, _ := io.ReadAll(r.Body)
	user, password, _ := r.BasicAuth()
	if got := []string{r.Method, r.RequestURI, r.Host, user, password, string(body)}; !slices.Equal(got, []string{"POST", "/in%2Fbox?token=1", "orders.test", "me", "p@ss", payload}) {
		t.Errorf("got %q", got)
	}
	verifier, err := webhooks.NewWebhook(secret)
	if err := errors.Join(err, verifier.Verify(body, r.Header)); err != nil {
		t.Error(err)
	}
	for name, want := range map[string]string{
		"webhook-id": "000000000000000100000002", "Sluice-Id": "000000000000000100000002", "Sluice-Queue": "orders", "Sluice-Topic": "orders/1",
		"Sluice-Partition-Key": "gr%C3%B6%C3%9Fe 100%25", "Sluice-Partition": "3", "Sluice-Delivery-Count": "2", "Sluice-Priority": "4",
		"Sluice-Published-At": "1970-01-01T00:00:00Z", "Sluice-Correlation-Data": "%00a", "Sluice-Dead-Reason": "expired", "Sluice-Dead-From": "jobs",
		"Sluice-Property-site": "a|b", "Sluice-Property-a%20b%3A": "%0D%0AX: y%20", "traceparent": "00-1-2-01",
		"Content-Type": "application/json; charset=utf-8", "X-Team": "blue", "X": "", "Sluice-Omitted": "",
	} {
		if got := strings.Join(r.Header.Values(name), "|"); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestSignMatchesThePublishedVector(t *testing.T) {
	s := senderTo(t, endpoint.Config{URL: "http://localhost", Secret: "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"})
	s.sign("an earlier", "message", []byte("leaves no trace"))
	if got := s.sign("msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", []byte(`{"test": 2432232314}`)); got != "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=" {
		t.Error(got)
	}
}

func TestAnyTextArrivesAsItWas(t *testing.T) {
	handle, requests := recorder()
	s := senderTo(t, endpoint.Config{URL: startSink(t, handle).URL})
	text := rapid.Map(rapid.SliceOfN(rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte(" %:\r\n\t+"))), 0, 40), func(b []byte) string { return string(b) })
	rapid.Check(t, func(r *rapid.T) {
		d, value := delivery(""), text.Draw(r, "value")
		d.Key, d.Message.Topic, d.Message.ContentType = value, value, value
		d.Message.Properties = []message.Property{{Name: "p", Value: value}, {Name: text.Draw(r, "name"), Value: "v"}, {Name: "tracestate", Value: value}}
		if sent := s.Send(t.Context(), d); sent.Fault != outlet.NoFault {
			r.Fatalf("sent %+v", sent)
		}
		header := (<-requests).Header
		for _, name := range []string{"Sluice-Topic", "Sluice-Partition-Key", "Sluice-Property-P"} {
			if got, err := url.PathUnescape(header.Get(name)); err != nil || got != value {
				r.Fatalf("%s reads %q, %v", name, got, err)
			}
		}
	})
}

func TestHeadersStayWithinWhatServersTake(t *testing.T) {
	s := senderTo(t, endpoint.Config{URL: "http://localhost", Secret: "a2V5"})
	for _, size := range []int{1, 150, 70_000} {
		d := delivery("")
		d.Key = strings.Repeat("\n", size)
		for i := range 500 {
			d.Message.Properties = append(d.Message.Properties, message.Property{Name: strconv.Itoa(i), Value: strings.Repeat("v", size)})
		}
		header, sent := s.header(d, time.Now()), 0
		var wire strings.Builder
		if err := header.Write(&wire); err != nil || wire.Len() > 7800 || len(header) > 64 || header.Get("Sluice-Topic") != "orders/1" {
			t.Errorf("size %d: %d bytes in %d lines, %v", size, wire.Len(), len(header), err)
		}
		for name := range header {
			if strings.HasPrefix(name, "Sluice-Property-") || name == "Sluice-Partition-Key" {
				sent++
			}
		}
		if got := header.Get("Sluice-Omitted"); got != strconv.Itoa(501-sent) {
			t.Errorf("size %d: %d of 501 were sent, and %q are said to be omitted", size, sent, got)
		}
	}
}

func TestStatusDecidesOnOneConnection(t *testing.T) {
	server := startSink(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		status, err := strconv.Atoi(string(body))
		if err != nil || r.URL.Path != "/" {
			t.Errorf("a request for %s, with %q", r.URL, body)
			return
		}
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "hush")
	})
	s := senderTo(t, endpoint.Config{URL: server.URL})
	for fault, statuses := range map[outlet.Fault][]int{
		outlet.NoFault: {200, 202, 204, 299}, outlet.Declined: {301, 302, 307, 308, 400, 401, 410, 500, 599}, outlet.Overloaded: {408, 429, 502, 503, 504},
	} {
		for _, status := range statuses {
			sent := s.Send(t.Context(), delivery(strconv.Itoa(status)))
			told := sent.RetryAfter == 7*time.Second && strings.Contains(sent.Reason, strconv.Itoa(status))
			if sent.Fault != fault || sent.Status != status || told != (fault != outlet.NoFault) || strings.Contains(sent.Reason, "hush") {
				t.Errorf("%d: %+v", status, sent)
			}
		}
	}
	if n := server.connections.Load(); n != 1 {
		t.Errorf("used %d connections", n)
	}
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	date := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for text, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "0": 0, "120": 2 * time.Minute, "86400": time.Hour, strings.Repeat("9", 30): time.Hour,
		date(time.Minute): time.Minute, date(-time.Minute): 0, date(48 * time.Hour): time.Hour,
	} {
		if got := retryAfter(http.Header{"Retry-After": {text}}, now); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
	if got := retryAfter(http.Header{"Retry-After": {date(-time.Minute)}, "Date": {date(-3 * time.Minute)}}, now); got != 2*time.Minute {
		t.Errorf("by a slow clock: got %v", got)
	}
}

func TestAnswerWithoutEndIsCutOff(t *testing.T) {
	for _, chunk := range []int{0, 1 << 20} {
		server := startSink(t, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			for chunk > 0 && r.Context().Err() == nil {
				_, _ = w.Write(make([]byte, chunk))
			}
			<-r.Context().Done()
		})
		s := senderTo(t, endpoint.Config{URL: server.URL, Timeout: units.Duration(time.Hour)})
		if sent := s.Send(t.Context(), delivery("")); sent != (outlet.Sent{Status: 200}) {
			t.Errorf("sent %+v", sent)
		}
	}
}

func TestFailuresAreNamedWithoutSecrets(t *testing.T) {
	raw := func(answer func(r *http.Request) string) string {
		return startSink(t, func(w http.ResponseWriter, r *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, answer(r))
				conn.Close()
			}
		}).URL
	}
	closed, untrusted := startSink(t, nil), newSink(t, nil)
	untrusted.StartTLS()
	for _, c := range []struct {
		url, want string
		fault     outlet.Fault
		timeout   time.Duration
	}{
		{closed.URL, "connection refused", outlet.Unreachable, 0},
		{untrusted.URL, "certificate is not trusted", outlet.Unreachable, 0},
		{strings.Replace(startSink(t, nil).URL, "http", "https", 1), "does not speak TLS", outlet.Unreachable, 0},
		{startSink(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).URL, "did not answer within 50ms", outlet.Overloaded, 50 * time.Millisecond},
		{raw(func(*http.Request) string { return "" }), "closed the connection", outlet.Overloaded, 0},
		{raw(func(r *http.Request) string { return r.RequestURI + "\r\n\r\n" }), "no valid HTTP answer", outlet.Overloaded, 0},
	} {
		closed.Close()
		s := senderTo(t, endpoint.Config{URL: strings.Replace(c.url, "//", "//hush:hush@", 1) + "/?hush", Timeout: units.Duration(c.timeout)})
		if sent := s.Send(t.Context(), delivery("")); sent.Fault != c.fault || !strings.Contains(sent.Reason, c.want) || strings.Contains(sent.Reason, "hush") {
			t.Errorf("want %q, got %+v", c.want, sent)
		}
	}
}

func TestTLSEndpointIsReachedOverHTTP2(t *testing.T) {
	handle, requests := recorder()
	server := newSink(t, handle)
	server.EnableHTTP2 = true
	server.StartTLS()
	s := senderTo(t, endpoint.Config{URL: server.URL})
	s.transport.TLSClientConfig.RootCAs = x509.NewCertPool()
	s.transport.TLSClientConfig.RootCAs.AddCert(server.Certificate())
	if sent := s.Send(t.Context(), delivery("a")); sent.Fault != outlet.NoFault {
		t.Fatalf("sent %+v", sent)
	}
	if r := <-requests; r.ProtoMajor != 2 || r.Header.Get("Webhook-Signature") != "" || r.Header.Get("Content-Type") != "application/octet-stream" {
		t.Errorf("got %s with %v", r.Proto, r.Header)
	}
}

// The rule here refuses loopback in place of link-local, so that a fault sends nothing off this machine.
func TestAddressRuleSeesWhatANameResolvesTo(t *testing.T) {
	server := startSink(t, nil)
	to := compile(t, endpoint.Config{URL: strings.Replace(server.URL, "127.0.0.1", "localhost", 1)})
	s := newSender("orders", to, func(address netip.Addr) error {
		if address.IsLoopback() {
			return errors.New("off limits")
		}
		return nil
	})
	sent := s.Send(t.Context(), delivery(""))
	if sent.Fault != outlet.Unreachable || !strings.Contains(sent.Reason, "off limits") || server.connections.Load() != 0 || s.transport.Proxy != nil {
		t.Errorf("sent %+v, on %d connections", sent, server.connections.Load())
	}
}
