// Package topics validates topics, parses topic filters, and finds the
// subscribers of a topic among many.
package topics

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxBytes is the longest text that MQTT can carry.
const maxBytes = 65535

// ValidateTopic reports why a message cannot be published on topic.
func ValidateTopic(topic string) error {
	plain := topic != "" && len(topic) <= maxBytes
	for i := 0; plain && i < len(topic); i++ {
		c := topic[i]
		plain = c >= ' ' && c <= '~' && c != '+' && c != '#'
	}
	if plain {
		return nil
	}
	if err := validateText(topic); err != nil {
		return fmt.Errorf("the topic %w", err)
	}
	if strings.ContainsAny(topic, "+#") {
		return fmt.Errorf("the topic %.100q holds + or #, which only a filter may", topic)
	}
	if !IsText(topic) {
		return fmt.Errorf("the topic %.100q holds a control character or a non-character, which MQTT clients may refuse", topic)
	}
	return nil
}

// validateText checks what topics and filters share. Its errors lack a subject.
func validateText(text string) error {
	switch {
	case text == "":
		return errors.New("is empty")
	case len(text) > maxBytes:
		return fmt.Errorf("is %d bytes long, and the limit is %d", len(text), maxBytes)
	case !utf8.ValidString(text):
		return errors.New("is not valid UTF-8")
	case strings.IndexByte(text, 0) >= 0:
		return errors.New("holds a NUL character")
	}
	return nil
}

// cut takes the first level off a topic or pattern.
func cut(text string) (level, rest string, more bool) {
	if i := strings.IndexByte(text, '/'); i >= 0 {
		return text[:i], text[i+1:], true
	}
	return text, "", false
}

// reserved reports whether a topic is hidden from a wildcard first level [MQTT-4.7.2-1].
func reserved(topic string) bool { return strings.HasPrefix(topic, "$") }
