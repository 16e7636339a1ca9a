package filter

import (
	"slices"
)

var comparisons = map[string]op{"==": opEq, "=": opEq, "!=": opEq, "<>": opEq, "<": opLt, "<=": opLe, ">": opGt, ">=": opGe}

// mirrored is the operator that means the same with its operands exchanged.
var mirrored = map[op]op{opEq: opEq, opLt: opGt, opLe: opGe, opGt: opLt, opGe: opLe}

func (t token) comparison() (op, bool) {
	if t.kind != tokenSymbol {
		return 0, false
	}
	op, ok := comparisons[t.text]
	return op, ok
}

func (p *parser) comparison() *node {
	left := p.value()
	if _, ok := p.tok.comparison(); ok {
		return p.chain(left)
	}
	if p.accept("is") {
		return p.is(left)
	}
	negated := p.accept("not")
	n := p.wordOperator(left)
	switch {
	case n != nil:
		return negateIf(negated, n)
	case negated:
		p.unexpected("in, like, between, contains, startsWith, endsWith or matches")
	}
	return left
}

// chain parses a == b, and a < b < c as a < b && b < c.
func (p *parser) chain(left *node) *node {
	var links []*node
	var first op
	start := left
	for op, ok := p.tok.comparison(); ok; op, ok = p.tok.comparison() {
		operator := p.next()
		if links == nil {
			first = op
		} else if op == opEq || first == opEq {
			p.fail(operator.pos, "two comparisons are run together", "join them with && or ||")
		}
		right := p.value()
		links = append(links, negateIf(operator.is("!=") || operator.is("<>"), p.compare(op, left, right)))
		if rising := op == opLt || op == opLe; len(links) == 2 && rising == (first == opLt || first == opLe) {
			p.checkRange(pick(rising, start, right), pick(rising, right, start))
		}
		left = right
	}
	return join(opAnd, links)
}

// compare builds a comparison, with any literal on the right.
func (p *parser) compare(op op, left, right *node) *node {
	if op == opEq {
		p.refuseUnquoted(left, right)
	}
	pos := left.pos
	if left.op == opConst && right.op != opConst || left.isConst(Null) {
		op, left, right = mirrored[op], right, left
	}
	p.refuseMismatch(left, right)
	p.checkComparison(op, left, right)
	n := newNode(op, left, right)
	if op == opEq && right.isConst(Null) {
		n = newNode(opIsNil, left)
	}
	n.pos = pos
	return n
}

func negateIf(negated bool, n *node) *node {
	if negated {
		return newNode(opNot, n)
	}
	return n
}

// is parses the rest of IS [NOT] NULL, TRUE or FALSE, which are never unknown.
func (p *parser) is(left *node) *node {
	negated := p.accept("not")
	if p.accept("null") || p.accept("nil") {
		return negateIf(negated, newNode(opIsNil, left))
	}
	if !p.accept("true") && !p.accept("false") {
		p.fail(p.tok.pos, "IS takes only NULL, TRUE or FALSE", "compare with == or != instead")
	}
	equal := newNode(opEq, left, constant(BoolValue(p.prev.is("true")), p.prev.pos))
	return negateIf(negated, newNode(opCoalesce, equal, constant(BoolValue(false), p.prev.pos)))
}

// wordOperator parses an operator that is a word, or returns nil.
func (p *parser) wordOperator(left *node) *node {
	if p.tok.kind != tokenName {
		return nil
	}
	switch {
	case p.accept("in"):
		return p.in(left)
	case p.accept("between"):
		low := p.value()
		if !p.accept("&&") {
			p.expect("AND")
		}
		return p.between(left, low, p.value())
	case p.accept("like"):
		return p.like(left)
	case p.accept("matches"):
		return p.matches(left)
	case p.accept("contains"):
		return p.textTest(opContains, left)
	case p.accept("startsWith"):
		return p.textTest(opStartsWith, left)
	case p.accept("endsWith"):
		return p.textTest(opEndsWith, left)
	}
	return nil
}

func (p *parser) textTest(op op, left *node) *node {
	right := p.value()
	p.refuseUnquoted(left, right)
	return p.testOfText(op, left, right)
}

func (p *parser) testOfText(op op, left, right *node) *node {
	p.checkTextTest(op, left, right)
	return newNode(op, left, right)
}

func (p *parser) between(n, low, high *node) *node {
	p.checkRange(low, high)
	return newNode(opAnd, p.compare(opGe, n, low), p.compare(opLe, n, high))
}

func (p *parser) in(left *node) *node {
	var right *node
	if p.tok.is("(") {
		right = p.list()
		// The brackets may be mere grouping, as in n in (a + 1)..9.
		if len(right.args) == 1 && p.tok.is("..") {
			right = right.args[0]
		}
	} else {
		right = p.value()
	}
	if p.accept("..") {
		return p.between(left, right, p.value())
	}
	if right.op != opList {
		// Spelled with a leading bracket, it would read back as SQL's list.
		if spelled := right.spelled(bindCoalesce); spelled[0] == '(' {
			p.fail(right.pos, brief(spelled)+" is no list, range or array", `write in ["a", "b"], in 2..4, or in and a field`)
		}
		p.checkArray(left, right)
		return newNode(opIn, left, right)
	}
	return p.inList(left, right)
}

// inList means the same as the equalities joined by ||.
func (p *parser) inList(left, list *node) *node {
	var literals []Value
	var others, terms []*node
	for _, item := range list.args {
		p.refuseUnquoted(left, item)
		p.refuseMismatch(left, item)
		p.checkComparison(opEq, left, item)
		switch {
		case item.isConst(Null):
			terms = []*node{newNode(opIsNil, left)}
		case item.op == opConst && item.value.kind != Date:
			literals = append(literals, item.value)
		default:
			others = append(others, item)
		}
	}
	if len(literals) > 0 {
		n := newNode(opInSet, left)
		n.set = groupByKind(literals)
		terms = append(terms, n)
	}
	if len(others) > 0 {
		list = newNode(opList, others...)
	}
	if len(others) > 0 || len(terms) == 0 {
		terms = append(terms, newNode(opIn, left, list))
	}
	return join(opOr, terms)
}

func groupByKind(values []Value) (groups [][]Value) {
	slices.SortFunc(values, Value.Compare)
	values = slices.Compact(values)
	for start, i := 0, 1; i <= len(values); i++ {
		if i == len(values) || values[i].kind != values[start].kind {
			groups, start = append(groups, values[start:i]), i
		}
	}
	return groups
}
