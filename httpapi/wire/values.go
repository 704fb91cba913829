package wire

import (
	"bytes"
	"errors"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/gateway/message"
)

// Text is bytes that are a string in JSON. It reads any other value but null as that value's JSON.
type Text []byte

// MarshalJSONTo writes a string.
func (t Text) MarshalJSONTo(enc *jsontext.Encoder) error {
	return enc.WriteToken(jsontext.String(string(t)))
}

// UnmarshalJSONFrom reads any value.
func (t *Text) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	value, err := dec.ReadValue()
	switch kind := value.Kind(); {
	case err != nil:
	case kind == jsontext.KindNull:
		*t = nil
	case kind != jsontext.KindString:
		*t = bytes.Clone(value)
	case bytes.IndexByte(value, '\\') < 0:
		*t = bytes.Clone(value[1 : len(value)-1])
	default:
		*t, err = jsontext.AppendUnquote(make([]byte, 0, len(value)), value)
	}
	return err
}

// Properties are an object in JSON, and keep their order.
type Properties []message.Property

// MarshalJSONTo writes each name once, since most readers would keep only one value of a repeated name.
func (p Properties) MarshalJSONTo(enc *jsontext.Encoder) error {
	err := enc.WriteToken(jsontext.BeginObject)
	for _, property := range p.joined() {
		err = errors.Join(err, enc.WriteToken(jsontext.String(property.Name)), enc.WriteToken(jsontext.String(property.Value)))
	}
	return errors.Join(err, enc.WriteToken(jsontext.EndObject))
}

func (p Properties) joined() Properties {
	if len(p) < 2 {
		return p
	}
	names := map[string]bool{}
	for _, property := range p {
		names[property.Name] = true
	}
	if len(names) == len(p) {
		return p
	}
	values, joined := map[string][]string{}, Properties{}
	for _, property := range p {
		if values[property.Name] == nil {
			joined = append(joined, property)
		}
		values[property.Name] = append(values[property.Name], property.Value)
	}
	for i := range joined {
		joined[i].Value = strings.Join(values[joined[i].Name], ", ")
	}
	return joined
}

var errProperties = errors.New("expected an object whose values are text, numbers, true or false")

// UnmarshalJSONFrom reads numbers, true and false as their text, and skips a null.
func (p *Properties) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	token, err := dec.ReadToken()
	if err != nil || token.Kind() == jsontext.KindNull {
		return err
	}
	if token.Kind() != jsontext.KindBeginObject {
		return errProperties
	}
	for *p = (Properties{}); ; {
		if token, err = dec.ReadToken(); err != nil || token.Kind() == jsontext.KindEndObject {
			return err
		}
		name := token.String()
		switch token, err = dec.ReadToken(); {
		case err != nil:
			return err
		case token.Kind() == jsontext.KindBeginObject, token.Kind() == jsontext.KindBeginArray:
			return errProperties
		case token.Kind() != jsontext.KindNull:
			*p = append(*p, message.Property{Name: name, Value: token.String()})
		}
	}
}
