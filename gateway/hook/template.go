package hook

import (
	"crypto/sha256"
	"encoding/hex"
	"net/textproto"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/topics"
)

// With these limits, no template can yield more than a topic may hold.
const (
	maxTemplate = 1000
	maxValues   = 32
	maxValue    = 512
)

// Source is where a part of a template comes from.
type Source string

// The sources.
const (
	Literal    Source = ""
	Header     Source = "header"
	Query      Source = "query"
	JSON       Source = "json"
	Form       Source = "form"
	CloudEvent Source = "ce"
	Body       Source = "body"
)

// Part is literal text, or the name of a value. A header's name is in canonical form.
type Part struct {
	Source Source
	Text   string
}

// Template is text with values of an event in it.
type Template []Part

// Values gives a template the values of one event; a missing one is empty.
type Values interface {
	Value(Part) string
}

func (s *Spec) parseTopic() (Template, error) {
	t, err := s.parseTemplate("topic", s.Topic)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(s.Topic, "$") {
		return nil, message.BadField("topic", "it may not start with $; have a queue subscribe to a topic such as hooks/%s", s.Name)
	}
	for _, part := range t {
		if part.Source == Literal && topics.ValidateTopic(part.Text) != nil {
			return nil, message.BadField("topic", "it may not hold + or #, which are for a queue's subscriptions")
		}
	}
	return t, nil
}

func (s *Spec) parseTemplate(field, text string) (t Template, err error) {
	if len(text) > maxTemplate || strings.Count(text, "{") > maxValues {
		return nil, message.BadField(field, "the limits are %d bytes and %d values", maxTemplate, maxValues)
	}
	if !topics.IsText(text) {
		return nil, message.BadField(field, "it holds a control character or is not UTF-8")
	}
	for text != "" {
		literal, rest, opened := strings.Cut(text, "{")
		inside, rest, closed := strings.Cut(rest, "}")
		if opened != closed || strings.Contains(literal, "}") || strings.Contains(inside, "{") {
			return nil, message.BadField(field, "its braces do not pair up; a value is written as {json:PATH}")
		}
		if literal != "" {
			t = append(t, Part{Literal, literal})
		}
		if opened {
			part, err := s.parseValue(field, inside)
			if err != nil {
				return nil, err
			}
			t = append(t, part)
		}
		text = rest
	}
	return t, nil
}

func (s *Spec) parseValue(field, text string) (Part, error) {
	kind, name, _ := strings.Cut(text, ":")
	part := Part{Source(word(kind)), strings.TrimSpace(name)}
	known, secret := part.Text != "", false
	switch lower := word(name); part.Source {
	case Header:
		known, secret = httpguts.ValidHeaderFieldName(lower), s.IsCredential(lower)
		part.Text = textproto.CanonicalMIMEHeaderKey(lower)
	case Query:
		secret = s.IsCredential(lower)
	case JSON, Form:
		secret = s.Verify == Slack && lower == "token"
	case CloudEvent:
		if part.Text = lower; !s.Verify.TakesCloudEvents() {
			return part, message.BadField(field, "{%s} needs CloudEvents, which verify %s does not take", text, s.Verify)
		}
	case Body:
		known = lower == "sha256"
	default:
		known = false
	}
	switch {
	case !known:
		return part, message.BadField(field, "{%.80s} is none of {header:NAME}, {query:NAME}, {json:PATH}, {form:NAME}, {ce:ATTRIBUTE} and {body:sha256}", text)
	case secret:
		return part, message.BadField(field, "{%s} would put a credential into messages", text)
	}
	return part, nil
}

// Topic renders a valid topic that does not start with $. Each value stays within one level.
func (t Template) Topic(values Values) string { return t.render(values, "/+#%") }

// Key renders a partition key.
func (t Template) Key(values Values) string { return t.render(values, "") }

func (t Template) render(values Values, reserved string) string {
	if len(t) == 1 && t[0].Source == Literal {
		return t[0].Text
	}
	text := make([]byte, 0, 128)
	for _, part := range t {
		if part.Source == Literal {
			text = append(text, part.Text...)
		} else {
			text = appendEscaped(text, shorten(values.Value(part)), reserved)
		}
	}
	return string(text)
}

// ID renders an event's id, which is empty if a value is missing.
func (t Template) ID(values Values) string {
	id := make([]byte, 0, 128)
	for _, part := range t {
		if part.Source == Literal {
			continue
		}
		value := values.Value(part)
		if value == "" {
			return ""
		}
		id = message.AppendText(id, value)
	}
	return string(id)
}

// shorten keeps long values apart by a digest of the whole.
func shorten(value string) string {
	if len(value) <= maxValue {
		return value
	}
	sum := sha256.Sum256([]byte(value))
	return strings.ToValidUTF8(value[:maxValue-17], "") + "~" + hex.EncodeToString(sum[:8])
}

func appendEscaped(text []byte, value, reserved string) []byte {
	const digits = "0123456789ABCDEF"
	if value == "" {
		return append(text, '_')
	}
	for value != "" {
		r, size := utf8.DecodeRuneInString(value)
		if size == 1 && r == utf8.RuneError || topics.Unfit(r) || strings.ContainsRune(reserved, r) || r == '$' && len(text) == 0 && reserved != "" {
			for _, c := range []byte(value[:size]) {
				text = append(text, '%', digits[c>>4], digits[c&15])
			}
		} else {
			text = append(text, value[:size]...)
		}
		value = value[size:]
	}
	return text
}

// AsText percent-encodes whatever keeps text from being [topics.IsText].
func AsText(text string) string {
	if topics.IsText(text) {
		return text
	}
	return string(appendEscaped(nil, text, ""))
}
