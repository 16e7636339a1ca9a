package filter

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

func (p *parser) primary() *node {
	t := p.tok
	switch {
	case t.kind == tokenNumber:
		return constant(p.number(), t.pos)
	case t.kind == tokenString:
		return constant(StringValue(p.next().text), t.pos)
	case t.kind == tokenQuotedName:
		return fieldNamed(p.next())
	case t.kind == tokenName:
		return p.name()
	case t.is("["):
		return p.list()
	case t.is("{") && p.calling == "within":
		return p.bareShape()
	case t.is("("):
		p.next()
		n := p.nested(p.expression)
		p.closeBracket(t)
		n.bare = false
		return n
	case t.is("!"):
		p.next()
		n := newNode(opNot, p.condition(p.nested(p.signed)))
		n.pos = t.pos
		return n
	case t.is("#") || t.is("."):
		if p.predicates == 0 {
			p.fail(t.pos, t.text+" means the current item, and there is none here",
				"use it within any, all or none, as in any(items, .qty > 1); elsewhere start with the field's name")
		}
		p.accept("#")
		return &node{op: opItem, pos: t.pos}
	}
	p.unexpected("a field or a value")
	return nil
}

func fieldNamed(t token) *node {
	return &node{op: opField, pos: t.pos, bare: t.kind == tokenName, path: path{steps: []step{keyStep(t.text)}}}
}

// name parses a literal, a call or a field. Words that are operators elsewhere
// are fields here, so that payloads need not avoid them.
func (p *parser) name() *node {
	if t := p.tok; t.is("and") || t.is("or") || t.is("not") {
		if _, compared := p.peek().comparison(); !compared {
			p.unexpected("a field or a value")
		}
	}
	t := p.next()
	switch {
	case t.is("true") || t.is("false"):
		return constant(BoolValue(t.is("true")), t.pos)
	case t.is("nil") || t.is("null"):
		return constant(Value{kind: Null}, t.pos)
	case p.tok.is("("):
		return p.call(t)
	case t.is("exists") && (p.tok.kind == tokenQuotedName || p.tok.kind == tokenName && !isOperatorWord(p.tok)):
		return p.has(p.nested(p.signed))
	case t.text[0] == '$':
		return p.origin(t)
	}
	return fieldNamed(t)
}

func (p *parser) origin(t token) *node {
	for o, name := range originNames {
		if t.is(name) {
			return &node{op: opField, pos: t.pos, path: path{origin: origin(o)}}
		}
	}
	p.fail(t.pos, brief(t.text)+" is not one of $env, $header, $subject, $time and $ce",
		didYouMean(t.text, originNames[:])+"a field of this name goes in backticks")
	return nil
}

// postfix parses .key and [key] after n.
func (p *parser) postfix(n *node) *node {
	for {
		dotted := p.accept(".") || p.accept("?.")
		switch open := p.tok; {
		case p.accept("["):
			key := p.nested(p.expression)
			p.closeBracket(open)
			n = p.member(n, key)
		case dotted && (open.kind == tokenName || open.kind == tokenQuotedName):
			if p.next(); p.tok.is("(") {
				p.refuseMethod(n, open)
			}
			n = p.member(n, constant(StringValue(open.text), open.pos))
		case dotted:
			p.fail(open.pos, "a name must follow the dot", `write an element as a[0], and an awkward key as a["the key"]`)
		case n.op == opField && len(n.path.steps) == 0 && (n.path.origin == inHeader || n.path.origin == inEvent):
			p.fail(n.pos, originNames[n.path.origin]+" needs a name", `write $header["Content-Type"] or $ce.type, for example`)
		default:
			return n
		}
	}
}

// member extends a fixed path where it can, as those are read in the one pass.
func (p *parser) member(n, key *node) *node {
	var s step
	index, isInt := key.value.Int()
	switch {
	case n.op != opField || key.op != opConst || n.path.origin == inSubject || n.path.origin == inTime:
		return newNode(opMember, n, key)
	case n.path.origin == inHeader && len(n.path.steps) > 0:
		return newNode(opMember, n, key)
	case key.value.kind == String && n.path.origin != inPayload && len(n.path.steps) == 0:
		s = keyStep(string(appendLower(nil, key.value.text)))
	case key.value.kind == String:
		s = keyStep(key.value.text)
	case isInt && index >= 0 && index <= math.MaxInt32 && (n.path.origin == inPayload || len(n.path.steps) > 0):
		s = step{index: int(index)}
	default:
		return newNode(opMember, n, key)
	}
	if len(n.path.steps) >= deepestNesting {
		p.fail(key.pos, "this path is deeper than any payload", "shorten it")
	}
	n.bare, n.path.steps = false, append(n.path.steps, s)
	return n
}

// list parses items between the next bracket and its partner.
func (p *parser) list() *node {
	open := p.next()
	var items []*node
	for !p.tok.is("]") && !p.tok.is(")") && p.tok.kind != tokenEnd {
		if len(items) == p.limits.ListItems {
			p.fail(p.tok.pos, fmt.Sprintf("this list has more items than the limit of %d", p.limits.ListItems),
				"split it among several interests, or raise limits.list_items")
		}
		items = append(items, p.nested(p.expression))
		if !p.accept(",") {
			break
		}
	}
	p.closeBracket(open)
	if len(items) == 0 {
		return &node{op: opList, pos: open.pos}
	}
	n := newNode(opList, items...)
	n.pos = open.pos
	return n
}

func (p *parser) number() Value {
	p.refuseNumberLike(p.tok)
	t := p.next()
	text := strings.ReplaceAll(t.text, "_", "")
	prefixed := len(text) > 1 && text[0] == '0' && strings.ContainsAny(text[1:2], "xXoObB")
	if !prefixed && strings.ContainsAny(text, ".eE") {
		v, ok := numberInText(strings.TrimRight(text, "fFdD")) // Java's suffixes, which JMS selectors allow
		if ok && math.IsInf(v.Number(), 0) {
			p.fail(t.pos, "the number "+brief(t.text)+" is too large", "the largest is about 1.8e308")
		}
		if ok {
			return v
		}
	}
	n, err := parseInteger(text)
	if errors.Is(err, strconv.ErrRange) {
		p.refuseLongInteger(t.pos, t.text)
	}
	if err != nil {
		p.fail(t.pos, brief(t.text)+" is not a number", "put text in quotes, or a field's name in backticks")
	}
	return UintValue(n)
}

func parseInteger(text string) (uint64, error) {
	return strconv.ParseUint(strings.TrimSuffix(text, "L"), 0, 64)
}

func (p *parser) refuseLongInteger(pos int32, text string) {
	p.fail(pos, "the integer "+brief(text)+" does not fit 64 bits",
		"put it in quotes if the field is a string, or add .0 to compare it approximately")
}

func (p *parser) call(name token) *node {
	lower := strings.ToLower(name.text)
	var n *node
	switch lower {
	case "has", "exists":
		n = p.has(p.arguments(name, 1, name.text+"(field)")[0])
	case "any", "all", "none", "one", "count":
		n = p.quantifier(lower)
	default:
		fn, ok := functions[lower]
		if !ok {
			p.refuseFunction(name)
		}
		outer := p.calling
		p.calling = fn.name
		n = p.apply(fn, p.arguments(name, len(fn.takes), fn.signature())...)
		p.calling = outer
	}
	n.pos = name.pos
	return n
}

func (p *parser) arguments(name token, count int, signature string) []*node {
	args := p.list().args
	if len(args) != count {
		wanted := [...]string{1: "one argument", "two arguments", "three arguments", "four arguments"}[count]
		p.fail(name.pos, fmt.Sprintf("%s takes %s, not %d", name.text, wanted, len(args)), "write "+signature)
	}
	return args
}

// apply makes a call, and works it out now if its arguments are literals.
func (p *parser) apply(fn *function, args ...*node) *node {
	n := callOf(fn, args...)
	if fn.prepare != nil {
		n = fn.prepare(p, n)
	}
	if n = fold(n); n.op == opCall {
		p.checkCall(n)
	}
	return n
}

func (p *parser) has(field *node) *node {
	if field.op != opField && field.op != opMember {
		p.fail(field.pos, "has takes a field", "write has(a.b), with no quotes")
	}
	return newNode(opHas, field)
}

// quantifier parses the arguments of any(array, condition) and its kin.
func (p *parser) quantifier(name string) *node {
	open := p.next()
	array := p.nested(p.expression)
	predicate := constant(BoolValue(true), open.pos)
	if name != "count" || p.tok.is(",") {
		if !p.accept(",") {
			p.fail(p.tok.pos, name+" takes an array and a condition", "write "+name+"(items, .qty > 1), with # for the item itself")
		}
		brace := p.tok
		braced := p.accept("{")
		p.predicates++
		predicate = p.condition(p.nested(p.expression))
		p.predicates--
		if braced {
			p.closeBracket(brace)
		}
	}
	p.closeBracket(open)
	if array.kinds()&(1<<Array) == 0 {
		p.mistake(array.pos, brief(array.String())+" is not an array", "write "+name+"(items, .qty > 1), with no quotes around the field")
	}
	switch name {
	case "all":
		return newNode(opAll, array, predicate)
	case "count":
		return newNode(opCount, array, predicate)
	case "one":
		return newNode(opEq, newNode(opCount, array, predicate), constant(IntValue(1), open.pos))
	}
	return negateIf(name == "none", newNode(opAny, array, predicate))
}
