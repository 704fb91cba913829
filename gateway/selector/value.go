package selector

import "strings"

// truth is ordered so that AND is the lesser of two, and OR the greater.
type truth int8

const (
	no truth = iota - 1
	unknown
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

type kind uint8

const (
	null kind = iota
	boolean
	numeric
	textual
)

type value struct {
	text   string
	number number
	kind   kind
	truth  truth
}

func textValue(text string) value { return value{kind: textual, text: text} }

func numberValue(n number) value { return value{kind: numeric, number: n} }

func intValue(n int64) value { return numberValue(whole(uint64(max(n, -n)), n < 0)) }

func truthValue(t truth) value {
	if t == unknown {
		return value{}
	}
	return value{kind: boolean, truth: t}
}

func (v *value) asNumber() (number, bool) {
	if v.kind == textual {
		return readNumber(v.text)
	}
	return v.number, v.kind == numeric
}

func (v *value) asTruth() truth {
	switch text := strings.TrimSpace(v.text); {
	case strings.EqualFold(text, "true"):
		return yes
	case strings.EqualFold(text, "false"):
		return no
	}
	return v.truth
}

// relation is the set of outcomes for which a comparison holds.
type relation uint8

const (
	less relation = 1 << iota
	equal
	greater
)

func (r relation) ordered() bool { return r != equal && r != less|greater }

// given takes an order of -1, 0 or 1.
func (r relation) given(order int) truth { return truthOf(r&(less<<(order+1)) != 0) }

func (r relation) between(a, b *value) truth {
	texts := a.kind == textual && b.kind == textual
	switch {
	case a.kind == null || b.kind == null:
		return unknown
	case texts && !r.ordered():
		return truthOf((a.text == b.text) == (r == equal))
	case a.kind == boolean || b.kind == boolean:
		x, y := a.asTruth(), b.asTruth()
		return truthOf(x != unknown && y != unknown && !r.ordered() && (x == y) == (r == equal))
	}
	if x, ok := a.asNumber(); ok {
		if y, ok := b.asNumber(); ok {
			return r.given(x.compare(y))
		}
	}
	if texts {
		return r.given(strings.Compare(a.text, b.text))
	}
	return no
}
