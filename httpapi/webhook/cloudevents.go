package webhook

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/binding/spec"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/cloudevents/sdk-go/v2/types"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/hook"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/httpapi/wire"
)

// attributePrefix starts the property of a CloudEvent's attribute, as it does its header.
const attributePrefix = "ce-"

// mode is how a request carries CloudEvents.
type mode uint8

const (
	notCloudEvent mode = iota
	binaryMode
	structuredMode
	batchMode
	otherFormat
)

func mediaTypeOf(contentType string) string {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

func modeOf(header http.Header) mode {
	switch mediaType := mediaTypeOf(header.Get("Content-Type")); {
	case mediaType == event.ApplicationCloudEventsJSON:
		return structuredMode
	case mediaType == event.ApplicationCloudEventsBatchJSON:
		return batchMode
	case strings.HasPrefix(mediaType, "application/cloudevents"):
		return otherFormat
	case header["Ce-Specversion"] != nil:
		return binaryMode
	}
	return notCloudEvent
}

// cloudEvents gives an event the same message whatever its mode: its data as
// the payload, and its attributes as properties. whole is the request as one message.
func (r *request) cloudEvents(mode mode, whole message.Message) ([]*gateway.Event, error) {
	whole.Properties = slices.DeleteFunc(whole.Properties, func(p message.Property) bool { return strings.HasPrefix(p.Name, attributePrefix) })
	var one *gateway.Event
	var err error
	switch mode {
	case otherFormat:
		return nil, message.Errorf(wire.UnsupportedMediaType, "send CloudEvents as JSON or in binary mode")
	case batchMode:
		return r.batch(whole)
	case structuredMode:
		one, err = r.structured(whole, wire.TrimBOM(whole.Payload))
	default:
		one, err = r.binary(whole)
	}
	if err != nil {
		return nil, message.Errorf(message.Invalid, "this is not a valid CloudEvent: %s", oneLine(err))
	}
	return []*gateway.Event{one}, nil
}

func oneLine(err error) string {
	const longest = 300
	text := err.Error()
	return strings.Join(strings.Fields(text[:min(len(text), longest)]), " ")
}

func (r *request) binary(m message.Message) (*gateway.Event, error) {
	attributes := http.Header{}
	for name, values := range r.Header {
		if strings.HasPrefix(name, "Ce-") && len(name) > len("Ce-") { // the SDK panics on the bare prefix
			attributes[name] = values
		}
	}
	source := cehttp.NewMessage(attributes, nil)
	if source.ReadEncoding() != binding.EncodingBinary {
		return nil, errors.New("ce-specversion must be 1.0 or 0.3")
	}
	e, err := binding.ToEvent(r.Context(), source)
	if err != nil {
		return nil, err
	}
	signedID := m.DedupID
	// The binding percent-encodes header values, though not every sender does.
	err = r.describe(&m, e, func(text string) string {
		decoded, _ := url.PathUnescape(text)
		return cmp.Or(decoded, text)
	})
	if err != nil {
		return nil, err
	}
	if r.hook.Spec.Verify == hook.Standard { // whose signature covers its own id, and no ce- header
		m.DedupID = signedID
	}
	return r.event(m), nil
}

// lenient leaves the judging of an event's data to its consumers.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// structured gives the SDK only the attributes. It misreads data_base64 after
// a space or with an escape, panics on some, and refuses some null attributes.
func (r *request) structured(m message.Message, text []byte) (*gateway.Event, error) {
	var members map[string]jsontext.Value
	if json.Unmarshal(text, &members, lenient) != nil {
		return nil, errors.New("it is not a JSON object")
	}
	maps.DeleteFunc(members, func(_ string, value jsontext.Value) bool { return value.Kind() == jsontext.KindNull })
	data, binary := members["data"], members["data_base64"]
	delete(members, "data")
	delete(members, "data_base64")
	var e event.Event
	attributes, err := json.Marshal(members, lenient)
	if err == nil {
		err = e.UnmarshalJSON(attributes)
	}
	if err == nil {
		err = r.describe(&m, &e, func(text string) string { return text })
	}
	if err != nil {
		return nil, err
	}
	if e.DeprecatedDataContentEncoding() == event.Base64 {
		data, binary = nil, data
	}
	m.Payload, m.ContentType = nil, asProperty(e.DataContentType())
	switch {
	case data != nil && binary != nil:
		return nil, errors.New("it has both data and data_base64")
	case binary != nil:
		if json.Unmarshal(binary, &m.Payload) != nil {
			return nil, errors.New("its data_base64 is not base64")
		}
	case data.Kind() == jsontext.KindString && m.ContentType != "" && !strings.HasSuffix(mediaTypeOf(m.ContentType), "json"):
		m.Payload, _ = jsontext.AppendUnquote(nil, data) // Invalid UTF-8 is replaced.
	case data != nil:
		m.Payload, m.ContentType = data, cmp.Or(m.ContentType, event.ApplicationJSON)
	}
	return r.event(m), nil
}

// batch refuses every event if one is not valid.
func (r *request) batch(whole message.Message) (events []*gateway.Event, err error) {
	list := jsontext.NewDecoder(bytes.NewBuffer(wire.TrimBOM(whole.Payload)), lenient)
	if token, err := list.ReadToken(); err != nil || token.Kind() != jsontext.KindBeginArray {
		return nil, message.Errorf(message.Invalid, "a batch of CloudEvents is a JSON array")
	}
	for room := leastBudget + int64(len(whole.Payload)); list.PeekKind() != jsontext.KindEndArray; {
		var one *gateway.Event
		text, err := list.ReadValue()
		if err == nil {
			one, err = r.structured(whole, text)
		}
		if err != nil {
			return nil, message.Errorf(message.Invalid, "event %d is not a valid CloudEvent: %s; nothing was stored", len(events)+1, oneLine(err))
		}
		events = append(events, one)
		if room -= int64(one.Message.Size()); room < 0 || len(events) > wire.MaxBatch {
			return nil, message.Errorf(message.TooLarge, "a batch may have %d events, and their copies of its headers 256MiB; nothing was stored", wire.MaxBatch)
		}
	}
	_, _ = list.ReadToken() // the bracket that was peeked at
	if _, err := list.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, message.Errorf(message.Invalid, "more follows the batch's array; nothing was stored")
	}
	return events, nil
}

// describe checks e, and gives m its attributes, its key and its id.
func (r *request) describe(m *message.Message, e *event.Event, decode func(string) string) error {
	if err := e.Validate(); err != nil {
		return err
	}
	var attributes []message.Property
	add := func(name string, value any) {
		text, err := types.Format(value)
		secret := r.hook.Spec.IsCredential(attributePrefix+name) || r.hook.HoldsToken(text)
		if err == nil && text != "" && len(name) < maxText/2 && !secret {
			attributes = append(attributes, message.Property{Name: attributePrefix + name, Value: asProperty(decode(text))})
		}
	}
	for _, attribute := range spec.VS.Version(e.SpecVersion()).Attributes() {
		if attribute.Kind() != spec.DataContentType {
			add(attribute.Name(), attribute.Get(e.Context))
		}
	}
	for name, value := range e.Extensions() {
		add(name, value)
	}
	slices.SortFunc(attributes, func(a, b message.Property) int { return strings.Compare(a.Name, b.Name) })
	m.Properties = append(attributes, m.Properties...)
	m.Key, _ = m.Property(attributePrefix + "partitionkey")
	m.DedupID = string(message.AppendText(message.AppendText(nil, decode(e.Source())), decode(e.ID())))
	return nil
}
