package selector

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func TestLikeAgreesWithRegexp(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 4))
	// Each piece is a part of a pattern, its regular expression, and a text that fits.
	pieces := [][3]string{{"a", "a", "a"}, {"é", "é", "é"}, {"_", ".", "\n"}, {"%", ".*", "aé"}, {"%", ".*", ""}, {"!%", "%", "%"}, {"!!", "!", "!"}}
	for range 1500 {
		var like, expression, text string
		length := r.IntN(pick(r, 6, 6, 6, 200))
		for range length {
			piece := pick(r, pieces...)
			if r.IntN(length+1) == 0 {
				piece[2] = pick(r, "", "a", "éé")
			}
			like, expression, text = like+piece[0], expression+piece[1], text+piece[2]
		}
		want := regexp.MustCompile("(?s)^" + expression + "$").MatchString(text)
		if p, ok := compilePattern(like, '!'); !ok || p.match(text) != want {
			t.Fatalf("%q LIKE %q: want %v", text, like, want)
		}
	}
}

func TestLikeDoesNotBacktrack(t *testing.T) {
	m := sample()
	m.Topic = strings.Repeat("a", 65535)
	if mustParse(t, "topic LIKE '"+strings.Repeat("%a_", 1300)+"b'").Match(m) {
		t.Error("it matches")
	}
}

func TestNumbersAgreeWithBigOnes(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 4))
	random := func() (number, *big.Int) {
		text := pick(r, "", "-") + fmt.Sprint(r.Uint64()>>pick(r, 0, 1, 10, 32, 62))
		n, _ := readNumber(text)
		exact, _ := new(big.Int).SetString(text, 10)
		return n, exact
	}
	for range 5000 {
		a, x := random()
		b, y := random()
		near := a.float() + pick(r, 0, 0.5, -0.5)
		if a.compare(b) != x.Cmp(y) || approximate(near).compare(a) != big.NewFloat(near).Cmp(new(big.Float).SetInt(x)) {
			t.Fatalf("%v compares wrongly with %v or %v", x, y, near)
		}
		for op, model := range map[operator]func(z, x, y *big.Int) *big.Int{
			opAdd: (*big.Int).Add, opSubtract: (*big.Int).Sub, opMultiply: (*big.Int).Mul, opDivide: (*big.Int).Quo,
		} {
			if op == opDivide && y.Sign() == 0 {
				continue
			}
			want, _ := readNumber(model(new(big.Int), x, y).String())
			got, ok := calculate(op, a, b)
			if ratio := got.float() / want.float(); !ok || got != want && (!want.inexact || ratio < 0.999999 || ratio > 1.000001) {
				t.Fatalf("operator %d on %v and %v: got %+v, want %+v", op, x, y, got, want)
			}
		}
	}
}

// randomCondition returns a condition on the sample with only the parentheses
// that it needs beside an operator that binds so tightly, and whether it is
// surely true and whether it may be.
func randomCondition(r *rand.Rand, depth, tightness int) (text string, surely, maybe bool) {
	if depth == 0 {
		i := r.IntN(3)
		return []string{"n < 3", "missing = 1", "n BETWEEN 1 AND 20"}[i], i == 2, i > 0
	}
	own := r.IntN(3)
	a, aSurely, aMaybe := randomCondition(r, r.IntN(depth), own)
	b, bSurely, bMaybe := randomCondition(r, depth-1, own)
	switch own {
	case 0:
		text, surely, maybe = a+" OR "+b, aSurely || bSurely, aMaybe || bMaybe
	case 1:
		text, surely, maybe = a+" and "+b, aSurely && bSurely, aMaybe && bMaybe
	default:
		text, surely, maybe = "Not "+b, !bMaybe, !bSurely
	}
	if own < tightness {
		text = "(" + text + ")"
	}
	return text, surely, maybe
}

func TestLogicAgreesWithTheModel(t *testing.T) {
	r, m := rand.New(rand.NewPCG(3, 4)), sample()
	for range 1000 {
		if text, want, _ := randomCondition(r, 5, 0); mustParse(t, text).Match(m) != want {
			t.Fatalf("%s: want %v", text, want)
		}
	}
}
