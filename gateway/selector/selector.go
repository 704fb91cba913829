// Package selector reads JMS message selectors, which are SQL-92 conditions on
// a message's properties and headers, and tests messages against them.
//
// A missing property is NULL, and makes a comparison unknown; only a true
// condition matches. Properties are text, so text that reads as a number or as
// true or false compares as one against one. Other unlike values make any
// comparison false. Two texts are equal only if they are the same, and are
// ordered as numbers if both read as numbers, or else by code point. Whole
// numbers divide to a whole number, and division by zero is unknown.
package selector

import (
	"strings"

	"github.com/sluice/sluice/gateway/message"
)

const (
	maxBytes   = 4096
	maxNesting = 32
)

// Selector is a parsed condition, safe for concurrent use. Nil matches every message.
type Selector struct {
	text    string
	root    *expression
	needsID bool
}

// Parse reads a selector. Blank text gives nil. An error has the code
// [message.Invalid], and gives the position in characters from 1.
func Parse(text string) (*Selector, error) {
	if len(text) > maxBytes {
		return nil, message.Errorf(message.Invalid, "selector: it is %d bytes long, and the limit is %d", len(text), maxBytes)
	}
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	p := parser{text: text}
	p.scan()
	root := p.selector()
	if p.err != nil {
		return nil, p.err
	}
	return &Selector{text: text, root: root, needsID: p.needsID}, nil
}

// Match reports whether the condition is true of m. It allocates nothing.
func (s *Selector) Match(m *message.Message) bool {
	if s == nil {
		return true
	}
	in := subject{message: m}
	if s.needsID {
		id := idTexts.Get().(*idText)
		defer idTexts.Put(id)
		in.id = id.format(m.ID)
	}
	return s.root.test(&in) == yes
}

// String returns the selector as it was written, and "" for nil.
func (s *Selector) String() string {
	if s == nil {
		return ""
	}
	return s.text
}

// MarshalBinary returns the text, so that a selector can cross to another node.
func (s *Selector) MarshalBinary() ([]byte, error) { return []byte(s.text), nil }

// UnmarshalBinary undoes MarshalBinary.
func (s *Selector) UnmarshalBinary(text []byte) error {
	parsed, err := Parse(string(text))
	if parsed != nil {
		*s = *parsed
	}
	return err
}
