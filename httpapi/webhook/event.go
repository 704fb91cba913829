package webhook

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"time"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

// request is one POST to a webhook. Its document is set once it is verified.
type request struct {
	*http.Request
	document
	hook      *hook.Hook
	publicURL string
	now       time.Time
	body      body

	parameters url.Values
}

func (r *request) query(name string) string {
	if r.parameters == nil && r.URL.RawQuery != "" {
		r.parameters = r.URL.Query()
	}
	return r.parameters.Get(name)
}

// document reads the fields of a payload. It goes by the content, since
// senders often give the wrong Content-Type.
type document struct {
	payload []byte
	fields  url.Values
}

func (d *document) form(name string) string {
	if d.fields == nil {
		d.fields, _ = url.ParseQuery(string(d.payload)) // A field that cannot be read is missing.
	}
	return d.fields.Get(name)
}

// json returns the text of a string, number or boolean.
func (d *document) json(path string) string {
	trimmed := bytes.TrimLeft(wire.TrimBOM(d.payload), " \t\r\n")
	text := unsafe.String(unsafe.SliceData(trimmed), len(trimmed))
	if text == "" || text[0] != '{' && text[0] != '[' {
		text = d.form("payload") // where GitHub and Slack put the JSON when they send a form
	}
	switch found := gjson.Get(text, path); found.Type {
	case gjson.String:
		return found.Str
	case gjson.Number, gjson.True, gjson.False:
		return found.Raw
	}
	return ""
}

func digestOf(payload []byte) string {
	sum := sha256.Sum256(payload)
	return hex.EncodeToString(sum[:])
}

// draft is an event on its way to being a message.
type draft struct {
	event   gateway.Event
	request *request
	document
}

// Value implements [hook.Values].
func (d *draft) Value(part hook.Part) string {
	switch part.Source {
	case hook.Header:
		if part.Text == "Host" {
			return d.request.Host
		}
		return d.request.Header.Get(part.Text)
	case hook.Query:
		return d.request.query(part.Text)
	case hook.JSON:
		return d.json(part.Text)
	case hook.Form:
		return d.form(part.Text)
	case hook.CloudEvent:
		if part.Text == "datacontenttype" {
			return d.event.Message.ContentType
		}
		value, _ := d.event.Message.Property(attributePrefix + part.Text)
		return value
	}
	return digestOf(d.payload)
}

// event completes a message by the webhook's templates.
func (r *request) event(m message.Message) *gateway.Event {
	d := &draft{event: gateway.Event{Message: m}, request: r, document: document{payload: m.Payload}}
	h, to := r.hook, &d.event.Message
	to.Topic = h.Topic.Topic(d)
	if h.Key != nil {
		to.Key = h.Key.Key(d)
	}
	if h.EventID != nil {
		to.DedupID = h.EventID.ID(d)
	}
	return &d.event
}

// events returns what a verified request reports. id is its sender's event id.
func (r *request) events(id string) (events []*gateway.Event, batch bool, err error) {
	m := message.Message{Payload: r.payload, DedupID: id, ContentType: asProperty(r.Header.Get("Content-Type")), Properties: r.properties()}
	if r.hook.Spec.Verify.TakesCloudEvents() {
		if mode := modeOf(r.Header); mode != notCloudEvent {
			events, err = r.cloudEvents(mode, m)
			return events, mode == batchMode, err
		}
	}
	return []*gateway.Event{r.event(m)}, false, nil
}
