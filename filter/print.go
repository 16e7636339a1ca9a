package filter

import (
	"slices"
	"strconv"
	"strings"
)

// How tightly operators bind, loosest first.
const (
	bindChoose = iota
	bindOr
	bindAnd
	bindNot
	bindCompare
	bindCoalesce
	bindSum
	bindProduct
	bindSign
	bindPower
	bindAtom
)

var infix = map[op]struct {
	spelling string
	binding  int
}{
	opOr: {"||", bindOr}, opAnd: {"&&", bindAnd}, opCoalesce: {"??", bindCoalesce},
	opAdd: {"+", bindSum}, opSub: {"-", bindSum}, opPow: {"**", bindPower},
	opMul: {"*", bindProduct}, opDiv: {"/", bindProduct}, opMod: {"%", bindProduct},
	opEq: {"==", bindCompare}, opIsNil: {"==", bindCompare}, opIn: {"in", bindCompare}, opInSet: {"in", bindCompare},
	opLt: {"<", bindCompare}, opLe: {"<=", bindCompare}, opGt: {">", bindCompare}, opGe: {">=", bindCompare},
	opContains: {"contains", bindCompare}, opMatches: {"matches", bindCompare},
	opStartsWith: {"startsWith", bindCompare}, opEndsWith: {"endsWith", bindCompare},
}

var callNames = map[op]string{opHas: "has", opAny: "any", opAll: "all", opCount: "count"}

// String returns the node's canonical spelling.
func (n *node) String() string { return n.spelled(bindChoose) }

func (n *node) spelled(within int) string {
	var p printer
	p.print(n, within)
	return p.String()
}

type printer struct{ strings.Builder }

func (p *printer) write(parts ...string) {
	for _, s := range parts {
		p.WriteString(s)
	}
}

func (n *node) binding() int {
	switch {
	case n.op == opChoose:
		return bindChoose
	case n.op == opNot:
		return pick(n.args[0].binding() == bindCompare && n.args[0].hasNegativeForm(), bindCompare, bindNot)
	case n.isConst(Number) && n.value.Number() < 0:
		return bindSign
	}
	if operator, ok := infix[n.op]; ok {
		return operator.binding
	}
	return bindAtom
}

func (n *node) hasNegativeForm() bool { return n.op == opEq || n.op >= opIsNil }

// print writes n, in brackets if it binds more loosely than its place needs.
func (p *printer) print(n *node, within int) {
	if n.binding() < within {
		p.write("(")
		defer p.write(")")
	}
	switch n.op {
	case opConst:
		p.write(n.value.String())
	case opField:
		p.write(n.path.field().name)
	case opItem:
		p.write("#")
	case opMember:
		p.member(n)
	case opList:
		p.list("[", n.args, "]")
	case opCall:
		p.list(n.fn.name+"(", n.args, ")")
	case opHas, opAny, opAll, opCount:
		p.list(callNames[n.op]+"(", n.args, ")")
	case opChoose:
		p.print(n.args[0], bindOr)
		p.write(" ? ")
		p.print(n.args[1], bindChoose)
		p.write(" : ")
		p.print(n.args[2], bindChoose)
	case opAnd, opOr:
		p.terms(n)
	case opNot:
		if n.binding() == bindCompare {
			p.comparison(n.args[0], true)
		} else {
			p.write("not ")
			p.print(n.args[0], bindNot)
		}
	default:
		p.binary(n)
	}
}

func (p *printer) member(n *node) {
	if base := n.args[0]; base.op == opConst {
		p.list("(", n.args[:1], ")")
	} else {
		p.print(base, bindAtom)
	}
	if key := n.args[1]; key.isConst(String) {
		p.write(keyStep(key.value.text).String())
	} else {
		p.list("[", n.args[1:], "]")
	}
}

func (p *printer) list(open string, items []*node, end string) {
	p.write(open)
	for i, item := range items {
		p.write(pick(i > 0, ", ", ""))
		if open == "[" {
			p.operand(item, bindChoose)
		} else {
			p.print(item, bindChoose)
		}
	}
	p.write(end)
}

// operand keeps a capitalised field from reading as text that lacks its quotes.
func (p *printer) operand(n *node, within int) {
	if n.op == opField && n.path.origin == inPayload && len(n.path.steps) == 1 {
		if key := n.path.steps[0].key; isPlainName(key) && capitals(key) > lowerCase {
			p.write("`", key, "`")
			return
		}
	}
	p.print(n, within)
}

func (p *printer) terms(n *node) {
	terms := make([]string, len(n.args))
	for i, arg := range n.args {
		terms[i] = arg.spelled(infix[n.op].binding)
	}
	slices.Sort(terms)
	p.write(strings.Join(terms, " "+infix[n.op].spelling+" "))
}

func (p *printer) binary(n *node) {
	operator := infix[n.op]
	if operator.binding == bindCompare {
		p.comparison(n, false)
		return
	}
	p.print(n.args[0], pick(n.op == opPow, bindAtom, operator.binding))
	p.write(" ", operator.spelling, " ")
	p.print(n.args[1], pick(n.op == opPow, bindSign, operator.binding+1))
}

func (p *printer) comparison(n *node, negated bool) {
	spelling := infix[n.op].spelling
	if negated {
		spelling = pick(spelling == "==", "!=", "not "+spelling)
	}
	p.print(n.args[0], bindCoalesce)
	p.write(" ", spelling, " ")
	switch n.op {
	case opIsNil:
		p.write("nil")
	case opMatches:
		p.write(strconv.Quote(n.re.String()))
	case opInSet:
		for i, v := range slices.Concat(n.set...) {
			p.write(pick(i > 0, ",", "["), v.String())
		}
		p.write("]")
	default:
		p.operand(n.args[1], bindCoalesce)
	}
}
