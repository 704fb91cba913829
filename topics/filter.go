package topics

import (
	"errors"
	"fmt"
	"strings"
)

// In a pattern, wildcards are bytes that UTF-8 never uses, so that every
// character can also be literal.
const (
	// anyText ends a level, and matches the rest of that level.
	anyText = "\xff"
	// anyLevels is a last level, and matches no levels or more.
	anyLevels = "\xfe"
)

// Filter is a parsed topic filter. It is immutable and comparable. The zero
// Filter matches no topic.
type Filter struct {
	text string
	// pattern is the same for all the ways to write one filter.
	pattern  string
	excludes bool
}

// ParseMQTT reads an MQTT filter, in which only + and # are special.
func ParseMQTT(text string) (Filter, error) { return parse(text, false) }

// Parse reads a queue subscription or a right. Besides + and # it knows * (one
// level), red* (a level that starts with red), a last level > (one level or
// more) and a leading ! (an exclusion). Elsewhere those three are plain text.
func Parse(text string) (Filter, error) { return parse(text, true) }

func parse(text string, extended bool) (Filter, error) {
	f, body := Filter{text: text}, text
	if extended {
		body, f.excludes = strings.CutPrefix(text, "!")
	}
	err := validateText(body)
	if err == nil {
		f.pattern, err = compile(body, extended)
	}
	if err != nil {
		return Filter{}, fmt.Errorf("the filter %.100q %w", text, err)
	}
	return f, nil
}

func compile(body string, extended bool) (string, error) {
	if !strings.ContainsAny(body, "+#*>") {
		return body, nil
	}
	levels := strings.Split(body, "/")
	for i, level := range levels {
		last := i == len(levels)-1
		switch {
		case level == "+":
			levels[i] = anyText
		case level == "#" && last:
			levels[i] = anyLevels
			if body == "#" || body == "/#" { // No topic is empty, so a level must follow.
				levels[i] = anyText + "/" + anyLevels
			}
		case strings.Contains(level, "#"):
			return "", errors.New("may hold # only as the whole of its last level, as in a/#")
		case strings.Contains(level, "+"):
			return "", errors.New("may hold + only as a whole level, as in a/+/c")
		case extended && level == ">" && last:
			levels[i] = anyText + "/" + anyLevels
		case extended && strings.HasSuffix(level, "*"):
			if i == 0 && reserved(level) {
				return "", errors.New("must spell out a first level that starts with $")
			}
			levels[i] = level[:len(level)-1] + anyText
		}
	}
	return strings.Join(levels, "/"), nil
}

// String returns the filter as it was written.
func (f Filter) String() string { return f.text }

// MarshalBinary returns the text after a byte that says how to parse it.
func (f Filter) MarshalBinary() ([]byte, error) {
	if plain, _ := ParseMQTT(f.text); plain == f {
		return []byte("m" + f.text), nil
	}
	return []byte("x" + f.text), nil
}

// UnmarshalBinary undoes MarshalBinary.
func (f *Filter) UnmarshalBinary(data []byte) (err error) {
	text := string(data)
	*f, err = parse(text[min(1, len(text)):], strings.HasPrefix(text, "x"))
	return err
}

// Excludes reports whether the filter is an exclusion. No other method looks at that.
func (f Filter) Excludes() bool { return f.excludes }

// Literal reports whether the filter has no wildcard.
func (f Filter) Literal() bool { return len(f.Prefix()) == len(f.pattern) }

// Prefix returns the text that every matching topic starts with. That of a/#
// is "a", since it matches a.
func (f Filter) Prefix() string {
	prefix, _, _ := strings.Cut(strings.TrimSuffix(f.pattern, "/"+anyLevels), anyText)
	return prefix
}

// Match reports whether the filter matches a valid topic.
func (f Filter) Match(topic string) bool { return covers(f.pattern, topic) }

// Covers reports whether f matches every topic that other matches.
func (f Filter) Covers(other Filter) bool { return covers(f.pattern, other.pattern) }

// covers serves Match too, since a topic is a pattern without wildcards.
func covers(wide, narrow string) bool {
	if hides(wide, narrow) {
		return false
	}
	for wide != anyLevels {
		w, wideRest, wideMore := cut(wide)
		n, narrowRest, narrowMore := cut(narrow)
		if n == anyLevels || !levelCovers(w, n) {
			return false
		}
		if !wideMore || !narrowMore {
			return wideMore == narrowMore || wideRest == anyLevels
		}
		wide, narrow = wideRest, narrowRest
	}
	return true
}

// Overlaps reports whether some topic matches both filters.
func (f Filter) Overlaps(other Filter) bool {
	a, b := f.pattern, other.pattern
	if a == "" || b == "" || hides(a, b) || hides(b, a) {
		return false
	}
	for a != anyLevels && b != anyLevels {
		aLevel, aRest, aMore := cut(a)
		bLevel, bRest, bMore := cut(b)
		if !levelCovers(aLevel, bLevel) && !levelCovers(bLevel, aLevel) {
			return false
		}
		if !aMore || !bMore {
			return aMore == bMore || aRest == anyLevels || bRest == anyLevels
		}
		a, b = aRest, bRest
	}
	return true
}

// hides reports whether other has a first level that pattern's wildcard must not see.
func hides(pattern, other string) bool {
	return reserved(other) && strings.HasPrefix(pattern, anyText)
}

func levelCovers(wide, narrow string) bool {
	if stem, wild := strings.CutSuffix(wide, anyText); wild {
		return strings.HasPrefix(narrow, stem)
	}
	return wide == narrow
}

// Substitute replaces each level that equals placeholder by value, in which no
// character is a wildcard; so the result's String is for display, not for
// Parse. A filter without the placeholder comes back unchanged.
//
// It fails when value is not one level of text, or would make the first level
// start with $: whoever chooses a value must not reach reserved topics by it.
func (f Filter) Substitute(placeholder, value string) (Filter, bool) {
	pattern := replaceLevels(f.pattern, placeholder, value)
	if replaceLevels(f.pattern, placeholder, "") == f.pattern {
		return f, true
	}
	if validateText(value) != nil || strings.Contains(value, "/") || reserved(pattern) && !reserved(f.pattern) {
		return Filter{}, false
	}
	mark := ""
	if f.excludes {
		mark = "!"
	}
	return Filter{mark + replaceLevels(f.text[len(mark):], placeholder, value), pattern, f.excludes}, true
}

func replaceLevels(text, old, value string) string {
	if !strings.Contains(text, old) {
		return text
	}
	levels := strings.Split(text, "/")
	for i, level := range levels {
		if level == old {
			levels[i] = value
		}
	}
	return strings.Join(levels, "/")
}
