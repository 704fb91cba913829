package topics

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func mustParse(tb testing.TB, text string) Filter {
	tb.Helper()
	f, err := Parse(text)
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

// naiveMatch is the model: it works on the text, a level at a time.
func naiveMatch(filter, topic string) bool {
	want, got := strings.Split(strings.TrimPrefix(filter, "!"), "/"), strings.Split(topic, "/")
	if topic[0] == '$' && (want[0] == "+" || want[0] == "#" || want[0] == "*" || want[0] == ">" && len(want) == 1) {
		return false
	}
	for i, level := range want {
		switch {
		case level == "#":
			return true
		case i == len(got):
			return false
		case level == ">" && i == len(want)-1:
			return true
		case level == "+":
		case strings.HasSuffix(level, "*"):
			if !strings.HasPrefix(got[i], level[:len(level)-1]) {
				return false
			}
		case level != got[i]:
			return false
		}
	}
	return len(want) == len(got)
}

func randomFilter(r *rand.Rand) string {
	inner := []string{"a", "ab", "", "$s", "+", "*", "a*", "ab*"}
	var levels []string
	for range r.IntN(3) {
		levels = append(levels, inner[r.IntN(len(inner))])
	}
	last := append(slices.Clone(inner), "#", "#", ">")
	if text := strings.Join(append(levels, last[r.IntN(len(last))]), "/"); text != "" {
		return text
	}
	return "a"
}

// universe has a topic that tells apart any two of randomFilter's that differ.
func universe() []string {
	levels := []string{"a", "ab", "ax", "abx", "x", "", "$s"}
	all, deepest := slices.Clone(levels), levels
	for range 3 {
		var next []string
		for _, topic := range deepest {
			for _, level := range levels {
				next = append(next, topic+"/"+level)
			}
		}
		all, deepest = append(all, next...), next
	}
	return slices.DeleteFunc(all, func(topic string) bool { return topic == "" })
}

func TestFiltersAgreeWithTheModel(t *testing.T) {
	r, all := rand.New(rand.NewPCG(1, 1)), universe()
	texts := []string{"#", ">", "+/#", "+", "/#", "/>", "a/#", "a/>", "a/+/#"}
	for range 120 {
		texts = append(texts, randomFilter(r))
	}
	matches := make([][]bool, len(texts))
	for i, text := range texts {
		f := mustParse(t, text)
		for _, topic := range all {
			want := naiveMatch(text, topic)
			if f.Match(topic) != want {
				t.Fatalf("%q matches %q: want %v", text, topic, want)
			}
			if want && (!strings.HasPrefix(topic, f.Prefix()) || f.Literal() && topic != text) {
				t.Fatalf("%q matches %q, with prefix %q and literal %v", text, topic, f.Prefix(), f.Literal())
			}
			matches[i] = append(matches[i], want)
		}
	}
	for i, a := range texts {
		for j, b := range texts {
			covers, overlaps := true, false
			for k, inB := range matches[j] {
				if inB {
					covers, overlaps = covers && matches[i][k], overlaps || matches[i][k]
				}
			}
			if f, g := mustParse(t, a), mustParse(t, b); f.Covers(g) != covers || f.Overlaps(g) != overlaps {
				t.Fatalf("%q and %q: want covers %v and overlaps %v", a, b, covers, overlaps)
			}
		}
	}
}

func TestValidateTopic(t *testing.T) {
	for _, topic := range []string{"a", "/", "a//b c", "*/>", "!a", "温度/é", "$SYS/x", strings.Repeat("a", maxBytes)} {
		if err := ValidateTopic(topic); err != nil {
			t.Errorf("%.20q: %v", topic, err)
		}
	}
	for topic, want := range map[string]string{
		"": "empty", "a/+": "+ or #", "é#": "+ or #", "a\x00": "NUL", "a\xff": "UTF-8", strings.Repeat("a", maxBytes+1): "limit",
	} {
		if err := ValidateTopic(topic); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", topic, err, want)
		}
	}
}

func TestBadFiltersAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"": "empty", "!": "empty", "a/#/b": "last level", "a#": "last level", "a+/b": "whole level",
		"a/\xff": "UTF-8", "\x00": "NUL", "$S*/a": "spell out",
	} {
		if _, err := ParseSet([]string{"fine", text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestSpecialCharactersAreTextElsewhere(t *testing.T) {
	for _, text := range []string{"*", "red*", "a/>", "!a", "!"} {
		if f, err := ParseMQTT(text); err != nil || !f.Literal() || f.Excludes() || !f.Match(text) {
			t.Errorf("MQTT filter %q is not plain text: %v", text, err)
		}
	}
	for _, text := range []string{"a*b", ">/a", "a>", "a/!b"} {
		if f := mustParse(t, text); !f.Literal() || !f.Match(text) {
			t.Errorf("%q is not plain text", text)
		}
	}
}

func TestPrefix(t *testing.T) {
	for text, want := range map[string]string{"a/b": "a/b", "a/#": "a", "a/>": "a/", "!a/red*/c": "a/red", "#": "", "a/+/#": "a/"} {
		if f := mustParse(t, text); f.Prefix() != want || f.String() != text {
			t.Errorf("%q: got %q for %q, want %q", text, f.Prefix(), f, want)
		}
	}
}

func TestSubstitute(t *testing.T) {
	f := mustParse(t, "!{user}/+/{user}")
	for _, value := range []string{"kim", "+", "#", "*", ">", "k*", "!k", "{user}"} {
		g, ok := f.Substitute("{user}", value)
		if !ok || !g.Excludes() || !g.Match(value+"/x/"+value) || g.Match("ko/x/ko") || g.String() != "!"+value+"/+/"+value {
			t.Errorf("%q gave %q, %v", value, g, ok)
		}
	}
	for _, value := range []string{"", "a/b", anyText, anyLevels, "$SYS"} {
		if g, ok := f.Substitute("{user}", value); ok {
			t.Errorf("%q gave %q", value, g)
		}
	}
	if g, ok := f.Substitute("{client}", ""); !ok || g != f {
		t.Errorf("an absent placeholder gave %q, %v", g, ok)
	}
}

func TestSet(t *testing.T) {
	set, err := ParseSet([]string{"!a/secret/#", "a/#", "b/+"})
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string][2]bool{
		"a/x/#": {true, true}, "a/#": {false, true}, "a/+/x": {false, true}, "a/secret/+": {false, false}, "#": {false, false},
	} {
		if f := mustParse(t, text); [2]bool{set.Covers(f), set.Admits(f)} != want {
			t.Errorf("%q: want covers and admits %v", text, want)
		}
	}
	for topic, want := range map[string]bool{"a": true, "b/c": true, "a/secret": false, "c": false} {
		if set.Match(topic) != want {
			t.Errorf("%q: want %v", topic, want)
		}
	}
	if n := testing.AllocsPerRun(10, func() { set.Match("a/b/c") }); n != 0 {
		t.Errorf("Match allocates %v times", n)
	}
}

func BenchmarkValidateTopic(b *testing.B) {
	for b.Loop() {
		_ = ValidateTopic("meters/17/reading")
	}
}

func BenchmarkFilterMatch(b *testing.B) {
	f := mustParse(b, "meters/+/reading")
	for b.Loop() {
		f.Match("meters/17/reading")
	}
}
