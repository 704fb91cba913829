package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

const (
	oldUnsupportedLevel = 0x01
	firstFailure        = 0x80
	unspecified         = 0x80
	quotaExceeded       = 0x97
	// unusable is the PUBACK for a message that can never be taken. A Sluice moves it to the dead message queue.
	unusable = 0x99
)

// meanings has MQTT 3.1.1's return codes, and MQTT 5's reason codes.
var meanings = map[byte]string{
	0x02: "the client id is not allowed", 0x03: "unavailable", 0x04: "wrong user name or password", 0x05: "not authorised",
	0x80: "no reason given", 0x81: "malformed packet", 0x82: "protocol error", 0x83: "not acceptable", 0x85: "the client id is not allowed",
	0x86: "wrong user name or password", 0x87: "not authorised", 0x88: "unavailable", 0x89: "busy", 0x8A: "banned", 0x8B: "shutting down",
	0x8D: "keep-alive timeout", 0x8E: "another client has the same id", 0x8F: "the filter is not allowed", 0x90: "the topic is not allowed",
	0x95: "too large", 0x96: "too fast", 0x97: "quota exceeded", 0x99: "the payload is not acceptable", 0x9A: "no retained messages",
	0x9E: "no shared subscriptions", 0x9F: "too many connections", 0xA2: "no wildcards",
}

// describe quotes the other broker's words, which reach logs, alerts and dead messages.
func describe(code byte, words string) string {
	text := fmt.Sprintf("%s (0x%02X)", cmp.Or(meanings[code], "refused"), code)
	if words != "" {
		text += fmt.Sprintf(": %.400q", words)
	}
	return text
}

// final reports whether a PUBACK's code says that this message will never be taken.
func final(code byte) bool { return slices.Contains([]byte{0x83, 0x87, 0x90, 0x95, unusable}, code) }

var errNotMQTT = errors.New("the other side does not speak MQTT; check the port and the scheme")

// hangUp is the other broker's ending of a connection, with a DISCONNECT's code or else 0.
type hangUp struct {
	code  byte
	words string
}

func (h hangUp) Error() string {
	if h.code == 0 {
		return "the other broker closed the connection"
	}
	return "the other broker ended the connection: " + describe(h.code, h.words)
}

// accuses reports whether something that the bridge sent may be the cause. A Sluice always says so.
func (h hangUp) accuses(sluice bool) bool {
	return final(h.code) || !sluice && slices.Contains([]byte{0, unspecified, 0x81, 0x82, 0x9A}, h.code)
}
