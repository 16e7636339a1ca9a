package mql

import (
	"slices"

	"github.com/coppice-mq/coppice/market/internal/value"
)

const maxNesting = 32

// conditions reads what follows "where". $name may be any of the previous step's outputs.
func (p *parser) conditions(previous []Output[Name]) []Condition[Name] {
	p.previous, p.tests = previous, 0
	return p.either(0).Conjuncts()
}

func (p *parser) either(depth int) Condition[Name] {
	terms := []Condition[Name]{p.both(depth)}
	for p.take(Or) {
		terms = append(terms, p.both(depth))
	}
	return Join(Or, terms...)
}

func (p *parser) both(depth int) Condition[Name] {
	terms := []Condition[Name]{p.factor(depth)}
	for p.take(And) {
		terms = append(terms, p.factor(depth))
	}
	return Join(And, terms...)
}

func (p *parser) factor(depth int) Condition[Name] {
	at, after := p.peek(), p.ahead(1)
	if depth > maxNesting {
		p.fail(at, "conditions nest at most %d deep; simplify them", maxNesting)
	}
	switch {
	case p.take("("):
		inner := p.either(depth + 1)
		p.expect(")")
		return inner
	case at.is("not") && (after.kind != symbol || after.is("(")): // An item may be called "not".
		p.next()
		inner := p.factor(depth + 1)
		EachTest(inner.Conjuncts(), func(c *Condition[Name]) {
			if c.Previous != "" && value.Orders(c.Op) {
				p.fail(at, "$%s stands for many values, so \"not\" before %s has two meanings; turn the comparison round instead", c.Previous, c.Op)
			}
		})
		return inner.Not()
	}
	p.tests++
	if p.tests > maxNames {
		p.fail(at, "a query has at most %d conditions; split it, or use \"in\"", maxNames)
	}
	return p.test()
}

func (p *parser) test() Condition[Name] {
	c := Condition[Name]{Op: "=", Column: p.name()}
	if p.take("is") {
		c.Op = IsNull
		if p.take("not") {
			c.Op = IsNotNull
		}
		p.expect("null")
		return c
	}
	negated := p.take("not")
	switch at := p.peek(); {
	case p.take("in"):
		p.list(&c)
	case p.take("between"):
		low, high := Condition[Name]{Op: ">=", Column: c.Column}, Condition[Name]{Op: "<=", Column: c.Column}
		p.literal(&low)
		p.expect(And)
		p.literal(&high)
		c = Join(And, low, high)
	case p.take(Contains):
		c.Op = Contains
		p.literal(&c)
	case negated:
		p.unexpected("in, between or contains")
	case at.kind == symbol && Operator(at.text) != "":
		c.Op = Operator(p.next().text)
		p.operand(&c)
	default:
		p.unexpected("one of = != < <= > >=, in, between, contains or is null")
	}
	if negated {
		return c.Not()
	}
	return c
}

func (p *parser) list(c *Condition[Name]) {
	if p.peek().is("$") {
		p.operand(c)
		return
	}
	p.expect("(")
	if p.peek().is("$") {
		p.operand(c)
	} else {
		for more := true; more; more = p.take(",") {
			p.literal(c)
		}
	}
	p.expect(")")
}

func (p *parser) operand(c *Condition[Name]) {
	switch at := p.peek(); {
	case p.take("$"):
		c.Previous = p.name().Item
		if !slices.ContainsFunc(p.previous, func(o Output[Name]) bool { return Fold(o.Column.Item) == Fold(c.Previous) }) {
			p.fail(at, "$%s must be an item that the step before gets", c.Previous)
		}
	case at.isName() && !at.is("true") && !at.is("false") && !at.is("null"):
		c.Other = new(p.name())
	default:
		p.literal(c)
	}
}

func (p *parser) literal(c *Condition[Name]) {
	at := p.peek()
	if at.is("null") {
		p.fail(at, "nothing equals null; write \"is null\" or \"is not null\"")
	}
	if at.is("true") || at.is("false") {
		c.Values = append(c.Values, Fold(p.next().text))
		return
	}
	c.Values = append(c.Values, p.value(false).text)
	c.Quoted = c.Quoted || at.kind == text && IsNumber(at.text)
}

// Operator returns the usual spelling of a comparison, or "" if s is none.
func Operator(s string) string {
	switch s {
	case "=", "!=", "<", "<=", ">", ">=":
		return s
	case "==":
		return "="
	case "<>":
		return "!="
	}
	return ""
}
