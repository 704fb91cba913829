package selector

type operator uint8

const (
	opLiteral operator = iota
	opIdentifier

	opAdd
	opSubtract
	opMultiply
	opDivide

	opAnd
	opOr
	opNot
	opCompare
	opBetween
	opIn
	opLike
	opIsNull
)

// expression is a node of the syntax tree. It is a struct and not an
// interface so that its subject can stay on the stack.
type expression struct {
	op       operator
	operands []*expression
	// at is where it starts in the text, in bytes.
	at int

	literal    value
	identifier identifier
	relation   relation
	pattern    *pattern
}

// kind is what e gives when it is not NULL, or null if only a message can tell.
func (e *expression) kind() kind {
	switch {
	case e.op >= opAnd:
		return boolean
	case e.op >= opAdd:
		return numeric
	}
	return e.literal.kind
}

func (e *expression) evaluate(in *subject) value {
	switch {
	case e.op == opLiteral:
		return e.literal
	case e.op == opIdentifier:
		return in.lookUp(e.identifier)
	case e.op >= opAnd:
		return truthValue(e.test(in))
	}
	left, right := e.operands[0].evaluate(in), e.operands[1].evaluate(in)
	a, aOK := left.asNumber()
	b, bOK := right.asNumber()
	if n, ok := calculate(e.op, a, b); ok && aOK && bOK {
		return numberValue(n)
	}
	return value{}
}

func (e *expression) test(in *subject) truth {
	switch e.op {
	case opAnd:
		if left := e.operands[0].test(in); left != no {
			return min(left, e.operands[1].test(in))
		}
		return no
	case opOr:
		if left := e.operands[0].test(in); left != yes {
			return max(left, e.operands[1].test(in))
		}
		return yes
	case opNot:
		return -e.operands[0].test(in)
	case opCompare, opBetween, opIn, opLike, opIsNull:
		return e.testPredicate(in)
	default:
		v := e.evaluate(in)
		return v.asTruth()
	}
}

func (e *expression) testPredicate(in *subject) truth {
	v := e.operands[0].evaluate(in)
	switch {
	case e.op == opIsNull:
		return truthOf(v.kind == null)
	case v.kind == null:
		return unknown
	case e.op == opLike:
		return truthOf(v.kind == textual && e.pattern.match(v.text))
	case e.op == opBetween:
		low, high := e.operands[1].evaluate(in), e.operands[2].evaluate(in)
		return min((greater|equal).between(&v, &low), (less|equal).between(&v, &high))
	}
	// A comparison is a list of one.
	result := no
	for _, operand := range e.operands[1:] {
		other := operand.evaluate(in)
		if result = max(result, e.relation.between(&v, &other)); result == yes {
			break
		}
	}
	return result
}
