package filter

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// parser is a recursive descent over expr's grammar and SQL's spellings of it.
type parser struct {
	lexer
	limits        Limits
	depth         int
	predicates    int    // how many any, all and the like enclose this point
	patternSize   int    // of all patterns so far
	calling       string // the function whose arguments are being read
	costlyToParse bool   // it has a pattern or a shape
}

func (p *parser) catch(err *error) {
	switch r := recover().(type) {
	case nil:
	case *Error:
		*err = r
	default:
		panic(r)
	}
}

// filter parses the whole source as a condition.
func (p *parser) filter() (root *node, err error) {
	defer p.catch(&err)
	root = p.condition(p.whole())
	if !root.readsField() && !root.isTrue() {
		p.fail(root.pos, "the filter reads no field, so every message gives the same answer",
			"write field names without quotes, or in backticks if they hold spaces; true matches every message")
	}
	return root, nil
}

func parsePath(src string) (_ path, err error) {
	p := parser{lexer: lexer{src: src}, limits: Limits{FilterBytes: math.MaxInt32}.withDefaults()}
	defer p.catch(&err)
	n := p.whole()
	if n.op != opField {
		p.fail(0, brief(src)+" is not a field", "write a path such as a.b[0], and put a name with spaces or signs in backticks")
	}
	return n.path, nil
}

func (p *parser) whole() *node {
	if len(p.src) > p.limits.FilterBytes {
		p.fail(0, fmt.Sprintf("the filter is %d bytes long, over the limit of %d", len(p.src), p.limits.FilterBytes),
			"split it into several interests, or raise limits.filter")
	}
	if !utf8.ValidString(p.src) {
		p.fail(int32(strings.IndexRune(p.src, utf8.RuneError)), "the filter is not UTF-8", "save or send it as UTF-8")
	}
	if p.next(); p.tok.kind == tokenEnd {
		p.fail(0, "the filter is empty", `write a condition such as city == "Cork", or true to match every message`)
	}
	n := p.expression()
	if p.tok.kind != tokenEnd {
		p.unexpected("an operator such as ==, && or ||")
	}
	return n
}

// nested runs parse one level deeper.
func (p *parser) nested(parse func() *node) *node {
	if p.depth++; p.depth > p.limits.Nesting {
		p.fail(p.prev.pos, fmt.Sprintf("the filter is nested deeper than the limit of %d", p.limits.Nesting),
			"flatten it, or raise limits.nesting")
	}
	n := parse()
	p.depth--
	// A few forms, such as BETWEEN, use an operand twice. Nested, they would double at each level.
	if int(n.size) > 8*len(p.src) {
		p.fail(n.pos, "this is too intricate to evaluate quickly", "do not nest ranges and lists inside each other's operands")
	}
	return n
}

func (p *parser) expression() *node {
	n := p.or()
	if !p.accept("?") {
		return n
	}
	then := p.nested(p.expression)
	p.expect(":")
	return newNode(opChoose, p.condition(n), then, p.nested(p.expression))
}

func (p *parser) or() *node { return p.series(opOr, "||", "or", p.and) }

func (p *parser) and() *node { return p.series(opAnd, "&&", "and", p.not) }

func (p *parser) series(op op, symbol, word string, term func() *node) *node {
	first := term()
	if !p.tok.is(symbol) && !p.tok.is(word) {
		return first
	}
	terms := append(make([]*node, 0, 4), p.condition(first))
	for p.accept(symbol) || p.accept(word) {
		terms = append(terms, p.condition(term()))
	}
	return join(op, terms)
}

// not binds more loosely than a comparison, as in SQL: not x == 1 is not (x == 1).
func (p *parser) not() *node {
	if !p.accept("!") && !p.accept("not") {
		return p.comparison()
	}
	pos := p.prev.pos
	n := newNode(opNot, p.condition(p.nested(p.not)))
	n.pos = pos
	return n
}

// value parses what a comparison compares.
func (p *parser) value() *node {
	n := p.sum()
	for p.accept("??") {
		n = newNode(opCoalesce, n, p.sum())
	}
	return n
}

func (p *parser) sum() *node {
	n := p.product()
	for p.accept("+") || p.accept("-") {
		n = p.arithmetic(pick(p.prev.text == "+", opAdd, opSub), n, p.product)
	}
	return n
}

func (p *parser) product() *node {
	n := p.signed()
	for {
		switch {
		case p.accept("*"):
			n = p.arithmetic(opMul, n, p.signed)
		case p.accept("/"):
			n = p.arithmetic(opDiv, n, p.signed)
		case p.accept("%"):
			n = p.arithmetic(opMod, n, p.signed)
		default:
			return n
		}
	}
}

func (p *parser) signed() *node {
	operand := func() *node { return p.nested(p.signed) }
	if p.accept("-") || p.accept("+") {
		sign := p.prev
		if sign.text == "-" && p.tok.kind == tokenNumber {
			if size, err := parseInteger(p.tok.text); err == nil && size > 1<<63 {
				p.refuseLongInteger(sign.pos, "-"+p.tok.text)
			}
		}
		return p.arithmetic(pick(sign.text == "+", opAdd, opSub), constant(IntValue(0), sign.pos), operand)
	}
	n := p.postfix(p.primary())
	if p.accept("**") || p.accept("^") {
		return p.arithmetic(opPow, n, operand)
	}
	return n
}

func (p *parser) arithmetic(op op, left *node, operand func() *node) *node {
	right := operand()
	for _, side := range [...]*node{left, right} {
		if side.kind() == String {
			p.fail(side.pos, "arithmetic takes numbers, and "+brief(side.String())+" is a string",
				"write a number without quotes, or test the parts with startsWith and endsWith")
		}
	}
	n := newNode(op, left, right)
	p.checkArithmetic(n)
	return fold(n)
}

// fold computes an operation on literals now, so that the index sees a literal.
func fold(n *node) *node {
	if !every(n.args, func(arg *node) bool { return arg.op == opConst }) {
		return n
	}
	e := evaluator{meter: meter{steps: unlimited}}
	if v := e.value(n); v.kind != Missing {
		return constant(v.Clone(), n.pos)
	}
	return n
}

func (p *parser) expect(symbol string) {
	if !p.accept(symbol) {
		p.unexpected(symbol)
	}
}

// closeBracket consumes the partner of the bracket open.
func (p *parser) closeBracket(open token) {
	partner := map[string]string{"(": ")", "[": "]", "{": "}"}[open.text]
	if p.tok.kind == tokenEnd {
		p.fail(open.pos, "this "+open.text+" is never closed", "add the closing "+partner)
	}
	p.expect(partner)
}
