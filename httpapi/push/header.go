package push

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/gateway/queue"
)

// What publishers wrote is kept within these, since common servers refuse a
// request with more than 8 KiB or 100 lines of headers, and would for ever.
const (
	maxTextBytes = 7 << 10
	maxTextLines = 48
)

const propertyHeader = "Sluice-Property-"

var (
	userAgent   = []string{"Sluice"}
	unknownType = []string{"application/octet-stream"}
)

func (s *sender) header(d *queue.Delivery, now time.Time) http.Header {
	const usual = 13
	m := d.Message
	size := usual + min(len(m.Properties), maxTextLines)
	h := lines{header: make(http.Header, size+len(s.endpoint.Header)), values: make([]string, 0, size)}
	h.header["User-Agent"], h.header["Content-Type"], h.header["Sluice-Queue"] = userAgent, unknownType, s.queue

	id, timestamp := m.ID.String(), strconv.FormatInt(now.Unix(), 10)
	h.set("Webhook-Id", id)
	h.set("Webhook-Timestamp", timestamp)
	if s.endpoint.Key != nil {
		h.set("Webhook-Signature", s.sign(id, timestamp, m.Payload))
	}
	h.set("Sluice-Id", id)
	h.set("Sluice-Delivery-Count", strconv.Itoa(int(d.Receipt.Attempt)))
	h.set("Sluice-Priority", strconv.Itoa(m.Priority()))
	h.set("Sluice-Published-At", time.Unix(0, m.PublishedAt).UTC().Format(time.RFC3339Nano))
	if d.Partition >= 0 {
		h.set("Sluice-Partition", strconv.Itoa(int(d.Partition)))
	}
	if death := m.Dead; death != nil {
		h.set("Sluice-Dead-Reason", string(death.Reason))
		h.set("Sluice-Dead-From", death.From)
	}

	h.setText("Content-Type", strings.TrimSpace(m.ContentType), printable)
	h.setText("Sluice-Topic", m.Topic, inValue)
	h.setText("Sluice-Partition-Key", d.Key, inValue)
	h.setText("Sluice-Response-Topic", m.ResponseTopic, inValue)
	h.setText("Sluice-Correlation-Data", string(m.CorrelationData), inValue)
	for _, p := range m.Properties {
		h.addProperty(p.Name, p.Value)
	}
	if h.omitted > 0 {
		h.set("Sluice-Omitted", strconv.Itoa(h.omitted))
	}
	maps.Copy(h.header, s.endpoint.Header)
	return h.header
}

// sign follows Standard Webhooks.
func (s *sender) sign(id, timestamp string, payload []byte) string {
	mac, ok := s.macs.Get().(hash.Hash)
	if !ok {
		mac = hmac.New(sha256.New, s.endpoint.Key)
	}
	defer s.macs.Put(mac)
	mac.Reset()
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(payload)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// lines builds a request's headers. Their names must be canonical.
type lines struct {
	header http.Header
	// values backs them all, to spare an allocation for each.
	values                        []string
	textBytes, textLines, omitted int
}

func (h *lines) set(name, value string) {
	n := len(h.values)
	h.values = append(h.values, value)
	h.header[name] = h.values[n : n+1 : n+1]
}

// admit counts a line of a publisher's text, as sent or as omitted.
func (h *lines) admit(name, value string) bool {
	size := len(name) + len(": \r\n") + len(value)
	if h.textBytes+size > maxTextBytes || h.textLines == maxTextLines {
		h.omitted++
		return false
	}
	h.textBytes += size
	h.textLines++
	return true
}

func (h *lines) setText(name, text string, plain func(byte) bool) {
	if value := escape(text, plain); text != "" && h.admit(name, value) {
		h.set(name, value)
	}
}

func (h *lines) addProperty(name, text string) {
	plain := inValue
	if strings.EqualFold(name, "traceparent") || strings.EqualFold(name, "tracestate") {
		plain = printable
	} else {
		name = propertyHeader + escape(name, inName)
	}
	name, value := http.CanonicalHeaderKey(name), escape(text, plain)
	switch earlier := h.header[name]; {
	case !h.admit(name, value):
	case earlier == nil:
		h.set(name, value)
	default:
		h.header[name] = append(earlier, value)
	}
}

func printable(c byte) bool { return c >= ' ' && c <= '~' }
func inValue(c byte) bool   { return c != '%' && printable(c) }
func inName(c byte) bool    { return c != '%' && httpguts.IsTokenRune(rune(c)) }

// escape percent-encodes the bytes that are not plain, and a space at either
// end, which HTTP would drop.
func escape(text string, plain func(byte) bool) string {
	const digits = "0123456789ABCDEF"
	text = text[:min(len(text), maxTextBytes)] // Such a text is omitted anyway.
	var escaped []byte
	copied := 0
	for i := range len(text) {
		if c := text[i]; !plain(c) || c == ' ' && (i == 0 || i == len(text)-1) {
			escaped = append(append(escaped, text[copied:i]...), '%', digits[c>>4], digits[c&15])
			copied = i + 1
		}
	}
	if escaped == nil {
		return text
	}
	return string(escaped) + text[copied:]
}
