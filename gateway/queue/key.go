package queue

import (
	"encoding/binary"
	"math"
	"math/big"
	"strconv"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/gateway/message"
)

// keyRule finds a message's key. The zero rule takes the publisher's.
type keyRule struct {
	source keySource
	name   string
	levels []int
}

type keySource uint8

const (
	fromPublisher keySource = iota
	fromTopic
	fromClient
	fromProperty
	fromJSON
)

func parseKeyRule(field, text string) (keyRule, error) {
	text = strings.TrimSpace(text)
	kind, name, _ := strings.Cut(text, ":")
	kind = strings.ToLower(kind)
	switch {
	case text == "":
		return keyRule{}, nil
	case kind == "topic" && name == "":
		return keyRule{source: fromTopic}, nil
	case kind == "client" && name == "":
		return keyRule{source: fromClient}, nil
	case kind == "property" && name != "":
		return keyRule{source: fromProperty, name: strings.TrimSpace(name)}, nil
	case kind == "json" && name != "":
		path := strings.TrimPrefix(strings.TrimSpace(name), "$.")
		if path == "" || path[0] == '@' || strings.ContainsAny(path, "|#{[*?") {
			return keyRule{}, message.BadField(field, "%.64q is not a path of names and list positions joined by dots, such as json:items.0.id", text)
		}
		// A name that starts with @ must not run one of gjson's modifiers.
		path = strings.ReplaceAll(path, ".@", `.\@`)
		return keyRule{source: fromJSON, name: path}, nil
	case strings.HasPrefix(kind, "topic[") && strings.HasSuffix(kind, "]") && name == "":
		rule := keyRule{source: fromTopic}
		for item := range strings.SplitSeq(kind[len("topic["):len(kind)-1], ",") {
			level, err := strconv.Atoi(strings.TrimSpace(item))
			if err != nil || level < 1 {
				return keyRule{}, message.BadField(field, "%.64q is not a topic level; levels count from 1", item)
			}
			rule.levels = append(rule.levels, level)
		}
		return rule, nil
	}
	return keyRule{}, message.BadField(field, "%.64q is not one of topic, topic[2], topic[2,4], client, property:NAME, json:PATH", text)
}

// of returns m's key, or its topic where the rule finds nothing. The result
// may share memory with m.
func (r *keyRule) of(m *message.Message) string {
	var key string
	switch r.source {
	case fromPublisher:
		key = m.Key
	case fromTopic:
		key = pickLevels(m.Topic, r.levels)
	case fromClient:
		key = m.Client
	case fromProperty:
		key = property(m, r.name)
	case fromJSON:
		found := gjson.Get(unsafe.String(unsafe.SliceData(m.Payload), len(m.Payload)), r.name)
		key = found.Str
		if found.Type != gjson.String && found.Type != gjson.Null {
			key = found.Raw
		}
	}
	if key == "" {
		return m.Topic
	}
	return key
}

// property falls back on ignoring case, because HTTP lower-cases the names.
func property(m *message.Message, name string) string {
	if value, ok := m.Property(name); ok {
		return value
	}
	for _, p := range m.Properties {
		if strings.EqualFold(p.Name, name) {
			return p.Value
		}
	}
	return ""
}

// pickLevels joins those of the levels that the topic has.
func pickLevels(topic string, levels []int) (key string) {
	found := false
	for _, wanted := range levels {
		n := 0
		for level := range strings.SplitSeq(topic, "/") {
			n++
			if n < wanted {
				continue
			}
			if found {
				level = key + "/" + level
			}
			key, found = level, true
			break
		}
	}
	return key
}

// maxSortText is how much of a sort key counts.
const maxSortText = 256

// sortRank encodes a sort key so that bytes compare as users expect: numbers
// by value, then text, and equal keys by arrival.
func sortRank(key string, arrived, seq uint64) string {
	rank := make([]byte, 0, 64)
	key = key[:min(len(key), maxSortText)]
	// ParseFloat also reads Go's own forms, such as 1_0, 0x1p4, Inf and NaN.
	if number, err := strconv.ParseFloat(key, 64); err == nil && !strings.ContainsAny(key, "_xXnN") {
		rank = appendSortable(append(rank, 1), number)
		if math.Abs(number) >= 1<<53 { // a float no longer tells whole numbers apart
			rank = appendSortable(rank, roundingError(key, number))
		}
	} else {
		rank = append(append(append(rank, 2), key...), 0)
	}
	return string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(rank, arrived), seq))
}

func appendSortable(b []byte, number float64) []byte {
	if number < 0 {
		return binary.BigEndian.AppendUint64(b, ^math.Float64bits(number))
	}
	return binary.BigEndian.AppendUint64(b, math.Float64bits(number)|1<<63)
}

// roundingError is how far text lies above rounded, if it is a whole number.
func roundingError(text string, rounded float64) float64 {
	whole, ok := new(big.Int).SetString(text, 10)
	if !ok {
		return 0
	}
	nearest, _ := big.NewFloat(rounded).Int(nil)
	difference, _ := whole.Sub(whole, nearest).Float64()
	return difference
}
