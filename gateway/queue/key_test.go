package queue

import (
	"math"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/message"
)

func TestKeyRules(t *testing.T) {
	const topic = "eu/paris//meter"
	m := &message.Message{
		Topic: topic, Key: "given", Client: "c7",
		Properties: []message.Property{{Name: "region", Value: "lower"}, {Name: "Region", Value: "upper"}, {Name: "empty"}},
		Payload:    []byte(`{"id": 1.50, "name": "a\"b", "items": [{"id": "x"}], "none": null, "on": true, "meta": {"@this": "at"}}`),
	}
	for rule, want := range map[string]string{
		"": "given", "topic": topic, " TOPIC ": topic, "client": "c7",
		"topic[2]": "paris", "topic[2, 4]": "paris/meter", "topic[4,1]": "meter/eu", "topic[2,9]": "paris", "topic[3]": topic, "topic[9]": topic,
		"property:Region": "upper", "property:REGION": "lower", "property:empty": topic, "property:missing": topic,
		"json:id": "1.50", "json:name": `a"b`, "json:$.items.0.id": "x", "json:on": "true", "json:meta.@this": "at",
		"json:none": topic, "json:missing": topic,
	} {
		r, err := parseKeyRule("key", rule)
		if got := r.of(m); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", rule, got, err, want)
		}
	}
	if got := new(keyRule).of(&message.Message{Topic: topic}); got != topic {
		t.Errorf("without a key: got %q", got)
	}
	for _, rule := range []string{"topic[]", "topic[1,]", "topic[-1]", "topic:x", "property:", "property: ", "json:", "json:@this", "json:$.@this", "json: @this", "json:$.", "json:a|b", "key"} {
		if _, err := parseKeyRule("key", rule); message.CodeOf(err) != message.Invalid {
			t.Errorf("%q: got %v", rule, err)
		}
	}
}

func TestSortRank(t *testing.T) {
	// In rising order; the keys of one row are equal.
	rows := [][]string{
		{"-1e300"}, {"-9007199254740993"}, {"-9007199254740992"}, {"-10"}, {"-9.5"}, {"-1e-300"},
		{"0", "-0", "0.0", "+0"}, {"0.5", ".5"}, {"2", "02", "2.0"}, {"10", "1e1"},
		{"9007199254740991"}, {"9007199254740992"}, {"9007199254740993"}, {"10000000000000000", "1e16"},
		{"9223372036854775806"}, {"9223372036854775807"}, {"18446744073709551614"}, {"18446744073709551615"}, {"1e300"},
		{"0x1p4"}, {"10a"}, {"1_10"}, {"2_1"}, {"9a"}, {"Inf"}, {"NaN"}, {"a"}, {"a b"}, {"ab"},
		{strings.Repeat("z", 256), strings.Repeat("z", 300)}, {"é"},
	}
	for i, row := range rows {
		for _, key := range row {
			if sortRank(key, 1, 1) >= sortRank(row[0], 2, 2) || sortRank(row[0], 1, 1) >= sortRank(key, 2, 2) {
				t.Errorf("%q and %q are not in order of arrival", key, row[0])
			}
			if i > 0 && sortRank(rows[i-1][0], math.MaxUint64, math.MaxUint64) >= sortRank(key, 0, 0) {
				t.Errorf("%q is not before %q", rows[i-1][0], key)
			}
			if seq := rankSeq(sortRank(key, 5, 77)); seq != 77 {
				t.Errorf("%q: the stamp reads back as %d", key, seq)
			}
		}
	}
}
