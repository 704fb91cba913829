package topics

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Unfit reports a control character or a non-character. A client may close its
// connection on a string that holds one (MQTT 5, 1.5.4 and 5.4.9), as libmosquitto
// does, and would then be sent the same message each time that it came back.
func Unfit(r rune) bool {
	return unicode.IsControl(r) || r >= 0xFDD0 && r <= 0xFDEF || r&0xFFFE == 0xFFFE
}

// IsText reports whether every MQTT client takes text as a string.
func IsText(text string) bool {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' {
			return utf8.ValidString(text) && !strings.ContainsFunc(text, Unfit)
		}
	}
	return true
}
