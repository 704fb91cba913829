// Package props converts between a message and its MQTT 5 properties, for the broker and its bridges.
package props

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice/sluice/gateway/message"
	"github.com/sluice/sluice/topics"
)

// What two Sluices say to each other over a bridge.
const (
	// Site is the user property of a bridge's CONNECT, and of the CONNACK that answers it, which names each one's site.
	Site = "sluice-site"
	// MirrorPrefix starts the topic of an update for a standby, and the queue's name follows.
	MirrorPrefix = "$mirror/"
	// Progress is the format of the reason string that answers an update.
	Progress = "newest %d, depth %d"
)

// AppendText appends a string or binary data, which must fit.
func AppendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(text))), text...)
}

// AppendUser appends a user property whose name and value are known to be fit for MQTT.
func AppendUser[T string | []byte](b []byte, name string, value T) []byte {
	return AppendText(AppendText(append(b, packets.PropUser), name), value)
}

// WellFormed makes text fit to be an MQTT string [MQTT-1.5.4-1] [MQTT-1.5.4-2].
// What came over HTTP or a bridge may not be.
func WellFormed(text string) string {
	if topics.IsText(text) {
		return text
	}
	return strings.Map(func(r rune) rune {
		if topics.Unfit(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// SecondsLeft is the Message Expiry Interval between two times in Unix nanoseconds. It is at least 1.
func SecondsLeft(now, expires int64) uint32 {
	return uint32(min(max((expires-now-1)/int64(time.Second)+1, 1), math.MaxUint32))
}

// Append appends m's properties, other than its user properties. It returns
// false if a value, which must have come over HTTP, is too long for MQTT.
func Append(b []byte, m *message.Message, secondsLeft uint32) (_ []byte, ok bool) {
	ok = len(m.CorrelationData) <= math.MaxUint16
	if m.Text {
		b = append(b, packets.PropPayloadFormat, 1)
	}
	if secondsLeft != 0 {
		b = binary.BigEndian.AppendUint32(append(b, packets.PropMessageExpiryInterval), secondsLeft)
	}
	if m.ContentType != "" {
		b = appendAny(append(b, packets.PropContentType), m.ContentType, &ok)
	}
	if m.ResponseTopic != "" && !strings.ContainsAny(m.ResponseTopic, "+#") {
		b = appendAny(append(b, packets.PropResponseTopic), m.ResponseTopic, &ok)
	}
	if len(m.CorrelationData) > 0 {
		b = AppendText(append(b, packets.PropCorrelationData), m.CorrelationData)
	}
	return b, ok
}

// AppendUsers appends user properties, and returns false as [Append] does.
func AppendUsers(b []byte, properties []message.Property) (_ []byte, ok bool) {
	ok = true
	for _, p := range properties {
		b = appendAny(appendAny(append(b, packets.PropUser), p.Name, &ok), p.Value, &ok)
	}
	return b, ok
}

func appendAny(b []byte, text string, fits *bool) []byte {
	text = WellFormed(text)
	*fits = *fits && len(text) <= math.MaxUint16
	return AppendText(b, text)
}

// Set gives m the properties of a publish. It returns the first fault in one,
// and keeps such a property as plain text.
func Set(m *message.Message, p *packets.Properties) (fault error) {
	m.Text, m.TTL = p.PayloadFormat == 1, time.Duration(p.MessageExpiryInterval)*time.Second
	m.ContentType, m.ResponseTopic, m.CorrelationData = p.ContentType, p.ResponseTopic, p.CorrelationData
	m.Properties = slices.Grow(m.Properties, len(p.User))
	fault = checkTexts(p.ContentType, p.ResponseTopic)
	for _, property := range p.User {
		if fault == nil {
			fault = checkTexts(property.Key, property.Val)
		}
		transient := m.Transient
		if err := m.AddProperty(property.Key, property.Val); err != nil {
			m.Properties, m.Transient = append(m.Properties, message.Property{Name: property.Key, Value: property.Val}), transient
			fault = cmp.Or(fault, err)
		}
	}
	return fault
}

// checkTexts refuses what could not be passed on unaltered [MQTT-3.3.2-17].
func checkTexts(texts ...string) error {
	for _, text := range texts {
		if !topics.IsText(text) {
			return message.Errorf(message.Invalid, "the property text %.40q holds a control character or a non-character, which MQTT clients may refuse", text)
		}
	}
	return nil
}

// User returns the value of the first user property with a name, or "".
func User(p *packets.Properties, name string) string {
	for _, property := range p.User {
		if property.Key == name {
			return property.Val
		}
	}
	return ""
}
