package wire

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/topics"
)

// MaxBatch is the most messages in one batch.
const MaxBatch = 10_000

// maxText is the longest text that MQTT can carry.
const maxText = 65535

// Publication returns m ready for the gateway, with its Err set if m cannot be published.
func (m *Message) Publication() *gateway.Publication {
	both := &struct {
		publication gateway.Publication
		message     message.Message
	}{}
	both.publication.Message, both.publication.Err = &both.message, m.fill(&both.message)
	return &both.publication
}

func (m *Message) fill(to *message.Message) error {
	*to = message.Message{
		QoS: 1, Topic: m.Topic, Payload: m.Bytes(), ContentType: m.ContentType, ResponseTopic: m.ResponseTopic,
		CorrelationData: m.CorrelationData, TTL: m.TTL.Std(), Retain: m.Retain,
	}
	if len(m.CorrelationDataBase64) > 0 {
		to.CorrelationData = m.CorrelationDataBase64
	}
	if err := m.check(); err != nil {
		return err
	}
	for _, p := range m.Properties {
		if err := cmp.Or(CheckText("properties", p.Name), CheckText("properties", p.Value)); err != nil {
			return err
		}
		if err := to.AddProperty(p.Name, p.Value); err != nil {
			return err
		}
	}
	// A field wins over the property of the same meaning.
	to.Key, to.Delay = cmp.Or(m.Key, to.Key), cmp.Or(m.Delay.Std(), to.Delay)
	to.DedupID = cmp.Or(m.IdempotencyKey, to.DedupID, m.ID)
	if m.Priority != nil {
		return to.SetPriority(strconv.Itoa(*m.Priority))
	}
	return nil
}

func (m *Message) check() error {
	switch {
	case m.Payload != nil && m.PayloadBase64 != nil:
		return message.BadField("payload", "give either payload or payload_base64, not both")
	case m.CorrelationData != nil && m.CorrelationDataBase64 != nil:
		return message.BadField("correlation_data", "give either correlation_data or correlation_data_base64, not both")
	case len(m.CorrelationData)+len(m.CorrelationDataBase64) > maxText:
		return message.BadField("correlation_data", "the limit is %d bytes", maxText)
	case m.ResponseTopic != "":
		if err := topics.ValidateTopic(m.ResponseTopic); err != nil {
			return message.BadField("response_topic", "%v", err)
		}
	}
	return cmp.Or(CheckText("key", m.Key), CheckText("content_type", m.ContentType))
}

// CheckText refuses text that could not be passed on to an MQTT consumer.
func CheckText(field, text string) error {
	switch {
	case len(text) > maxText:
		return message.BadField(field, "%.40q... has %d bytes, and the limit is %d", text, len(text), maxText)
	case !utf8.ValidString(text):
		return message.BadField(field, "%.40q is not valid UTF-8", text)
	case strings.IndexByte(text, 0) >= 0:
		return message.BadField(field, "%.40q holds a NUL character", text)
	}
	return nil
}

// DecodeBatch reads a JSON array of messages, or messages one after another.
// A bad message gets its Err; only broken JSON or too many fail the whole.
func DecodeBatch(body []byte) (batch []*gateway.Publication, err error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(TrimBOM(body)), reading)
	if dec.PeekKind() == jsontext.KindBeginArray {
		_, err = dec.ReadToken()
	}
	var m Message
	for depth := dec.StackDepth(); err == nil; {
		if kind := dec.PeekKind(); kind == jsontext.KindEndArray || kind == jsontext.KindInvalid {
			if err = expectEnd(dec); err == nil {
				return batch, nil
			}
			break
		}
		if len(batch) == MaxBatch {
			return nil, message.Errorf(message.TooLarge, "a batch may have %d messages at most; nothing was published", MaxBatch)
		}
		m = Message{}
		err = json.UnmarshalDecode(dec, &m)
		publication := m.Publication()
		if _, wellFormed := errors.AsType[*json.SemanticError](err); wellFormed {
			for publication.Err, err = explain(err, depth), nil; err == nil && dec.StackDepth() > depth; {
				_, err = dec.ReadToken()
			}
		}
		if err == nil {
			batch = append(batch, publication)
		}
	}
	return nil, message.Errorf(message.Invalid, "message %d: %v; nothing was published", len(batch)+1, explain(err, 0))
}

// expectEnd reads the bracket that closes a batch, if one is open, and the end of the input.
func expectEnd(dec *jsontext.Decoder) error {
	if dec.StackDepth() > 0 {
		if _, err := dec.ReadToken(); err != nil {
			return err
		}
	}
	switch _, err := dec.ReadToken(); {
	case err == nil:
		return errors.New("more follows the array")
	case !errors.Is(err, io.EOF):
		return err
	}
	return nil
}
