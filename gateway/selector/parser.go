package selector

import (
	"fmt"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway/message"
)

// parser descends this grammar. It is written by hand so that an error can
// point at the token at fault and name what is missing in the user's terms.
//
//	or        = and {OR and}
//	and       = not {AND not}
//	not       = NOT not | predicate
//	predicate = sum [relation sum | IS [NOT] NULL | [NOT] BETWEEN sum AND sum |
//	            [NOT] IN "(" sum {"," sum} ")" | [NOT] LIKE string [ESCAPE string]]
//	sum       = product {("+" | "-") product}
//	product   = signed {("*" | "/") signed}
//	signed    = ("+" | "-") signed | name | string | number | TRUE | FALSE | "(" or ")"
type parser struct {
	text    string
	tokens  []token
	needsID bool
	// err is the first error. After it the input seems to end, so the descent unwinds.
	err error
}

var relations = map[string]relation{
	"=": equal, "<>": less | greater, "!=": less | greater,
	"<": less, "<=": less | equal, ">": greater, ">=": greater | equal,
}

func (p *parser) fail(at int, format string, args ...any) {
	if p.err == nil {
		position := utf8.RuneCountInString(p.text[:at]) + 1
		p.err = message.Errorf(message.Invalid, "selector: at position %d: %s", position, fmt.Sprintf(format, args...))
	}
}

func (p *parser) peek() token {
	if p.err != nil || len(p.tokens) == 0 {
		return token{at: len(p.text)}
	}
	return p.tokens[0]
}

func (p *parser) take(kind tokenKind) (token, bool) {
	t := p.peek()
	if t.kind == kind {
		p.tokens = p.tokens[1:]
	}
	return t, t.kind == kind
}

func (p *parser) accept(symbol string) bool {
	found := p.peek().is(symbol)
	if found {
		p.take(tokenSymbol)
	}
	return found
}

func (p *parser) expected(what string) {
	t, found := p.peek(), "the end"
	if t.kind != tokenEnd {
		found = fmt.Sprintf("%.40q", p.text[t.at:t.end])
	}
	p.fail(t.at, "expected %s, found %s", what, found)
}

func (p *parser) require(symbol, what string) {
	if !p.accept(symbol) {
		p.expected(what)
	}
}

func combine(op operator, operands ...*expression) *expression {
	return &expression{op: op, operands: operands, at: operands[0].at}
}

func (p *parser) selector() *expression {
	e := p.or()
	if p.peek().kind != tokenEnd {
		p.expected("an operator or the end")
	}
	return p.as(boolean, e)
}

// chain reads operands of one kind, joined from the left by the operators.
func (p *parser) chain(k kind, operand func() *expression, operators map[string]operator) *expression {
	e := operand()
	for {
		symbol := p.peek().text
		op, ok := operators[symbol]
		if !ok || !p.accept(symbol) {
			return e
		}
		e = combine(op, p.as(k, e), p.as(k, operand()))
	}
}

func (p *parser) or() *expression { return p.chain(boolean, p.and, map[string]operator{"OR": opOr}) }

func (p *parser) and() *expression { return p.chain(boolean, p.not, map[string]operator{"AND": opAnd}) }

func (p *parser) not() *expression {
	if p.accept("NOT") {
		return combine(opNot, p.as(boolean, p.not()))
	}
	return p.predicate()
}

func (p *parser) predicate() *expression {
	e := p.sum()
	if symbol := p.peek().text; relations[symbol] != 0 && p.accept(symbol) {
		return p.comparison(opCompare, relations[symbol], e, p.sum())
	}
	negated := p.accept("NOT")
	switch {
	case !negated && p.accept("IS"):
		negated = p.accept("NOT")
		p.require("NULL", "NULL")
		e = combine(opIsNull, e)
	case p.accept("BETWEEN"):
		low := p.sum()
		p.require("AND", "AND")
		e = p.comparison(opBetween, greater|equal, e, low, p.sum())
	case p.accept("IN"):
		p.require("(", "a list in parentheses")
		operands := []*expression{e, p.sum()}
		for p.accept(",") {
			operands = append(operands, p.sum())
		}
		p.require(")", "a comma or a closing parenthesis")
		e = p.comparison(opIn, equal, operands...)
	case p.accept("LIKE"):
		e = p.like(p.as(textual, e))
	case negated:
		p.expected("BETWEEN, IN or LIKE")
	}
	if negated {
		return combine(opNot, e)
	}
	return e
}

func (p *parser) comparison(op operator, r relation, operands ...*expression) *expression {
	for _, other := range operands[1:] {
		p.checkComparable(r, operands[0], other)
	}
	e := combine(op, operands...)
	e.relation = r
	return e
}

func (p *parser) like(operand *expression) *expression {
	text, ok := p.take(tokenString)
	if !ok {
		p.expected("a pattern in single quotes")
	}
	escape := noEscape
	if p.accept("ESCAPE") {
		if t := p.peek(); t.kind != tokenString || utf8.RuneCountInString(t.text) != 1 {
			p.expected("one character in single quotes")
		}
		t, _ := p.take(tokenString)
		escape, _ = utf8.DecodeRuneInString(t.text)
	}
	e := combine(opLike, operand)
	if e.pattern, ok = compilePattern(text.text, escape); !ok {
		p.fail(text.at, "expected %%, _ or %[1]q after each %[1]q in this pattern", escape)
	}
	return e
}

func (p *parser) sum() *expression {
	return p.chain(numeric, p.product, map[string]operator{"+": opAdd, "-": opSubtract})
}

func (p *parser) product() *expression {
	return p.chain(numeric, p.signed, map[string]operator{"*": opMultiply, "/": opDivide})
}

func (p *parser) signed() *expression {
	zero := &expression{at: p.peek().at, literal: intValue(0)}
	switch {
	case p.accept("+"):
		return combine(opAdd, zero, p.as(numeric, p.signed()))
	case p.accept("-"):
		return combine(opSubtract, zero, p.as(numeric, p.signed()))
	case p.accept("("):
		e := p.or()
		p.require(")", "an operator or a closing parenthesis")
		return e
	}
	return p.term()
}

func (p *parser) term() *expression {
	t := p.peek()
	e := &expression{at: t.at}
	switch {
	case t.kind == tokenName && t.text != "":
		e.op, e.identifier = opIdentifier, newIdentifier(t.text)
		p.needsID = p.needsID || e.identifier.header == headerID
	case t.kind == tokenString:
		e.literal = textValue(t.text)
	case t.kind == tokenNumber:
		n, ok := readLiteral(t.text)
		if !ok {
			p.expected("a number")
			return e
		}
		e.literal = numberValue(n)
	case t.is("TRUE"), t.is("FALSE"):
		e.literal = truthValue(truthOf(t.is("TRUE")))
	case t.is("NULL"):
		p.expected("a name or a value (to test for NULL, write IS NULL)")
		return e
	default:
		p.expected("a name or a value")
		return e
	}
	p.take(t.kind)
	return e
}
