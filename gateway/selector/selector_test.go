package selector

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway/message"
)

func sample() *message.Message {
	m := &message.Message{
		ID: message.ID{Stamp: 0x0123456789abcdef, Node: 0xfedcba98}, PublishedAt: 1_700_000_000_123_456_789,
		Topic: "orders/eu", Key: "k1", Client: "till-4", ContentType: "text/plain", CorrelationData: []byte("c9"),
		Dead: &message.Death{Reason: message.Expired, From: "orders"},
	}
	for pair := range strings.SplitSeq("color=red|Color=blue|n=10|nine=9|price=2.50|big=9007199254740993|max=18446744073709551615|"+
		"on=TRUE|off=false|event-type=push|name=O'Hara|empty=|client=mine|JMSPriority=9|ratio=50%|größe=groß|huge=1e999|nan=NaN|a.b=1", "|") {
		name, value, _ := strings.Cut(pair, "=")
		m.Properties = append(m.Properties, message.Property{Name: name, Value: value})
	}
	return m
}

var conditions = map[truth][]string{
	yes: {
		"color = 'red'", "Color = 'blue'", "COLOR = 'red'", "color <> 'blue' and color != 'Red'", "name = 'O''Hara'",
		`"event-type" = 'push'`, "größe LIKE 'gro_'", "a.b = 1", "empty = '' AND empty IS NOT NULL", "missing Is Null",
		"n = 10.0", "n > nine", "color > 'blue'", "price = 2.5", "price * 4 = n", "n = 0xA AND n = 10L AND n = 1e+1 AND n = 10f AND .5 = 5E-1",
		"1 + 2 * 3 = 7", "(1 + 2) * 3 = 9", "n - 3 - 2 = 5", "-n = - 10 AND +n = --10", "n / 4 = 2 AND n / 4. = 2.5",
		"big = 9007199254740993", "big > 9007199254740992.0", "max - 1 = 18446744073709551614", "max * 2 > max", "-9223372036854775808 < -9223372036854775807",
		"on", "NOT off", "on = TRUE AND off = false AND on <> FALSE", "(n > 1) = on",
		"n BETWEEN 10 AND 11 AND on", "n NOT BETWEEN 1 AND 9", "color IN ('x', 'red')", "n IN (-1, 10)", "color NOT IN ('x')",
		"color LIKE 'r%'", "color NOT LIKE 'R%'", "ratio LIKE '%!%' ESCAPE '!'", "empty LIKE '%'",
		"on OR off AND off", "missing = 1 OR on", "NOT n = 9", "\r\n\ton ",
		"JMSPriority = 4", "priority = 4", "JMSTimestamp = 1700000000123", "JMSCorrelationID = 'c9'", "JMSDeliveryMode = 'PERSISTENT'",
		"JMSXGroupID = 'k1' AND key = 'k1'", "topic LIKE 'orders/%'", "content_type = 'text/plain'", "client = 'mine'",
		"JMSMessageID = '" + sample().ID.String() + "'", `"sluice-id" LIKE '0123%98'`,
		`"sluice-dead-reason" = 'expired' AND "sluice-dead-from" = 'orders'`,
		strings.Repeat("(", maxNesting) + "on" + strings.Repeat(")", maxNesting),
	},
	no: {
		"n = '10.0'", "big = 9007199254740992", "color = 1", "color <> 1", "color = TRUE", "huge > 0", "nan <> 0", "empty = 0",
		"missing = 1 AND off", "n BETWEEN missing AND 5", "color IS NULL", "color LIKE 'r_'", "JMSPriority LIKE '4'", "FALSE",
	},
	unknown: {
		"missing", "color", "missing = 1", "missing <> 'a'", "missing = missing", "missing + 1 > 0", "color + 1 > 0", "n / 0 = 1", "1e300 * 1e300 > 0",
		"missing IN ('a')", "missing NOT IN ('a')", "missing NOT LIKE 'a'", "missing BETWEEN 1 AND 2", "n IN (1, missing)",
		"missing = 1 AND on", "missing = 1 OR off",
	},
}

func mustParse(tb testing.TB, text string) *Selector {
	tb.Helper()
	s, err := Parse(text)
	if err != nil {
		tb.Fatalf("%s: %v", text, err)
	}
	return s
}

func TestConditions(t *testing.T) {
	m := sample()
	for want, texts := range conditions {
		for _, text := range texts {
			s := mustParse(t, text)
			opposite := *s
			opposite.root = combine(opNot, s.root)
			if s.Match(m) != (want == yes) || opposite.Match(m) != (want == no) || s.String() != text {
				t.Errorf("%s: want %d", text, want)
			}
			if n := testing.AllocsPerRun(100, func() { s.Match(m) }); n != 0 {
				t.Errorf("%s: %v allocations", text, n)
			}
		}
	}
}

func TestAbsentHeadersAreNull(t *testing.T) {
	s := mustParse(t, `key IS NULL AND JMSCorrelationID IS NULL AND "sluice-dead-from" IS NULL AND client = 'c' AND JMSDeliveryMode = 'NON_PERSISTENT'`)
	if !s.Match(&message.Message{Client: "c", Transient: true}) {
		t.Error("no match")
	}
}

func TestBlankMatchesAll(t *testing.T) {
	if s := mustParse(t, " \r\n"); s != nil || !s.Match(sample()) || s.String() != "" {
		t.Errorf("got %v", s)
	}
}

var mistakes = map[string]string{
	"a =":                          "position 4: expected a name or a value, found the end",
	"é = 1 AND AND":                `position 11: expected a name or a value, found "AND"`,
	"a == 1":                       `position 4: expected a name or a value, found "="`,
	"a b":                          `position 3: expected an operator or the end, found "b"`,
	"a && b":                       "position 3: expected an operator",
	"(a = 1":                       "position 7: expected an operator or a closing parenthesis",
	"a = 'x''":                     "position 5: expected a closing '",
	`"" = 1`:                       "position 1: expected a name",
	"a IN (1,":                     "position 9: expected a name or a value",
	"a IN 1":                       "position 6: expected a list",
	"a IN (1 2)":                   "position 9: expected a comma",
	"a BETWEEN 1 OR 2":             "position 13: expected AND",
	"a NOT 1":                      "position 7: expected BETWEEN, IN or LIKE",
	"a IS 1":                       "position 6: expected NULL",
	"a = NULL":                     "write IS NULL",
	"a LIKE b":                     "position 8: expected a pattern",
	"a LIKE 'x' ESCAPE 'ab'":       "position 19: expected one character",
	"a LIKE 'x!' ESCAPE '!'":       "position 8: expected %, _ or '!' after each '!'",
	"a = 1.2.3":                    "position 5: expected a number",
	"a = 1e999":                    "position 5: expected a number",
	"a + 1":                        "position 1: expected a condition, found a number",
	"a + 'x' = 1":                  "position 5: expected a number, found text",
	"a > TRUE":                     "to put in order",
	"event-type = 'push'":          "needs double quotes",
	"x-event-type LIKE 'p%'":       "needs double quotes",
	strings.Repeat("(", 33):        "position 33: parentheses may nest only 32 deep",
	strings.Repeat("a OR ", 1_000): "the limit is 4096",
}

func TestMistakesAreExplained(t *testing.T) {
	for text, want := range mistakes {
		if _, err := Parse(text); message.CodeOf(err) != message.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, texts := range conditions {
		for _, text := range texts {
			f.Add(text, "10")
		}
	}
	for text := range mistakes {
		f.Add(text, "")
	}
	f.Fuzz(func(t *testing.T, text, property string) {
		s, err := Parse(text)
		if err != nil && (s != nil || message.CodeOf(err) != message.Invalid) {
			t.Fatalf("got %v, %v", s, err)
		}
		if s == nil {
			return
		}
		m := sample()
		m.Properties[2].Value = property
		matched := s.Match(m)
		opposite, err := Parse("NOT (" + text + ")")
		if err != nil && len(text)+6 <= maxBytes && strings.Count(text, "(") < maxNesting {
			t.Fatalf("it cannot be negated: %v", err)
		}
		if err == nil && matched && opposite.Match(m) {
			t.Fatal("both it and its opposite match")
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	m := sample()
	for _, text := range []string{"color = 'red'", "color IN ('blue', 'red') AND n * 2 > 15 AND topic LIKE '%/eu'"} {
		b.Run(text, func(b *testing.B) {
			s := mustParse(b, text)
			for b.Loop() {
				s.Match(m)
			}
		})
	}
}
