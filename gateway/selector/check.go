package selector

var kindNames = map[kind]string{boolean: "a condition", numeric: "a number", textual: "text"}

// fits reports whether e can give a value that serves as one of kind k.
func (e *expression) fits(k kind) bool {
	switch own := e.kind(); {
	case own == null || k == null || own == k:
		return true
	case own == textual && k == numeric:
		_, ok := e.literal.asNumber()
		return ok
	case own == textual && k == boolean:
		return e.literal.asTruth() != unknown
	}
	return false
}

// as returns e, and fails if no message could make it of kind k.
func (p *parser) as(k kind, e *expression) *expression {
	if !e.fits(k) {
		p.fail(e.at, "expected %s, found %s%s", kindNames[k], kindNames[e.kind()], e.hyphenHint())
	}
	return e
}

func (p *parser) checkComparable(r relation, a, b *expression) {
	switch {
	case !a.fits(b.kind()) && !b.fits(a.kind()):
		p.fail(b.at, "expected %s, found %s%s", kindNames[a.kind()], kindNames[b.kind()], a.hyphenHint())
	case r.ordered() && (a.kind() == boolean || b.kind() == boolean):
		p.fail(a.at, "expected numbers or text to put in order, found a condition")
	}
}

// hyphenHint explains the usual cause of a misplaced subtraction.
func (e *expression) hyphenHint() string {
	if e.op == opSubtract && e.operands[1].op == opIdentifier {
		return `; a name with a hyphen needs double quotes, as in "event-type"`
	}
	return ""
}
