package access

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sluice/sluice/topics"
)

func TestLongRightsAllowWhatTheirListDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	join := func(levels ...string) string {
		picked := make([]string, 1+random.IntN(4))
		for i := range picked {
			picked[i] = levels[random.IntN(len(levels))]
		}
		return strings.Join(picked, "/")
	}
	verdicts := map[bool]int{}
	for range 300 {
		var set topics.Set
		for len(set) < 40 {
			text := join("a", "ab", "b", "", "$queue", "+", "*", "a*", "#", ">")
			if random.IntN(8) == 0 {
				text = "!" + text
			}
			if f, err := topics.Parse(text); err == nil {
				set = append(set, f)
			}
		}
		long := allow(set)
		for range 100 {
			topic := join("a", "ab", "b", "c", "", "$queue", "*", ">")
			want := set.Match(topic)
			if verdicts[want]++; topic != "" && long.Match(topic) != want {
				t.Fatalf("%q: want %v under %v", topic, want, set)
			}
		}
		if long.index == nil {
			t.Fatal("the list is too short to be indexed")
		}
	}
	if verdicts[true] < 1000 || verdicts[false] < 1000 {
		t.Errorf("the verdicts are one-sided: %v", verdicts)
	}
}
