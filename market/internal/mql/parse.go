package mql

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	maxSteps = 16
	maxNames = 256
)

// A parser remembers its first error, after which it reads nothing more.
type parser struct {
	source string
	tokens []token
	err    error
	// previous is what the step before gets, and tests counts the conditions of this one.
	previous []Output[Name]
	tests    int
}

func parse[T any](source string, read func(*parser) T) (T, error) {
	var none T
	tokens, err := scan(source)
	if err != nil {
		return none, err
	}
	p := &parser{source: source, tokens: tokens}
	result := read(p)
	p.take(".")
	if p.peek().kind != end {
		p.unexpected("the end; the order is Get, where, group by, order by, first, using, with, then")
	}
	if p.err != nil {
		return none, p.err
	}
	return result, nil
}

// Parse reads a task: one offer, or a chain of requests. An error is a *wire.Error with the column.
func Parse(source string) ([]Query, error) { return parse(source, (*parser).task) }

// ParseWhere reads what may follow "where".
func ParseWhere(source string) ([]Condition[Name], error) {
	return parse(source, func(p *parser) []Condition[Name] { return p.conditions(nil) })
}

// ParseTerms reads "using" and "with" parts, which change the given terms of a request or an offer.
func ParseTerms(source string, terms Terms, offer bool) (Terms, error) {
	return parse(source, func(p *parser) Terms { return p.terms(terms, offer) })
}

// IsMQL reports whether source starts like MQL, and so is not plain language.
func IsMQL(source string) bool {
	source = strings.TrimSpace(source)
	return slices.Contains([]string{"get", "provide", "have"}, Fold(source[:wordLength(source)]))
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) ahead(by int) token { return p.tokens[min(by, len(p.tokens)-1)] }

func (p *parser) expect(keyword string) {
	if !p.take(keyword) {
		p.unexpected(strconv.Quote(keyword))
	}
}

func (p *parser) next() token {
	t := p.tokens[0]
	if t.kind != end {
		p.tokens = p.tokens[1:]
	}
	return t
}

func (p *parser) take(keyword string) bool {
	found := p.peek().is(keyword)
	if found {
		p.next()
	}
	return found
}

func (p *parser) fail(at token, format string, args ...any) {
	if p.err == nil {
		p.err = errorAt(p.source, at.from, format, args...)
	}
	p.tokens = p.tokens[len(p.tokens)-1:]
}

func (p *parser) unexpected(want string) {
	at, found := p.peek(), "the end"
	if at.kind != end {
		found = fmt.Sprintf("%.40q", p.source[at.from:at.to])
	}
	p.fail(at, "found %s, but expected %s", found, want)
}

func (p *parser) task() []Query {
	steps := []Query{p.query(nil)}
	for at := p.peek(); p.take("then"); at = p.peek() {
		step := p.query(steps[len(steps)-1].Outputs)
		if step.Offer || steps[0].Offer {
			p.fail(at, `"then" chains only requests; post each offer by itself`)
		}
		steps = append(steps, step)
		if len(steps) > maxSteps {
			p.fail(at, "a task has at most %d steps; split it", maxSteps)
		}
	}
	return steps
}

func (p *parser) query(previous []Output[Name]) Query {
	start := p.peek()
	q := Query{Offer: p.take("provide") || p.take("have")}
	if !q.Offer && !p.take("get") {
		p.unexpected("Get, Provide or Have")
	}
	// The words that are not reserved are keywords only where no item could stand, so an item may have any such name.
	if p.peek().is("distinct") && p.ahead(1).isName() {
		q.Distinct = p.take("distinct")
	}
	q.Outputs = several(p, p.output)
	if p.take("where") {
		q.Where = p.conditions(previous)
	}
	if p.take("group") {
		p.expect("by")
		q.Group = several(p, p.name)
	}
	if p.take("order") {
		p.expect("by")
		q.Order = several(p, p.order)
	}
	if p.take("first") {
		q.First = p.count()
	}
	if q.Offer && !q.Plain() {
		p.fail(start, "an offer lists items and conditions; only a request can group, order or count them")
	}
	q.Terms = p.terms(Terms{}, q.Offer)
	if q.Terms.AllSellers {
		p.label(start, &q)
	}
	p.take(".")
	return q
}

// label sees that a row from one of many sellers says whose it is. A group or a distinct row may be from several.
func (p *parser) label(start token, q *Query) {
	aggregated := slices.ContainsFunc(q.Computed(), func(o Output[Name]) bool { return o.Func != "" && o.Column.IsSeller() })
	if aggregated || slices.ContainsFunc(Columns(q.Where...), Name.IsSeller) {
		p.fail(start, "with all sellers, \"seller\" is whose a row is: get it, or group or order by it. --allow chooses sellers, and TABLE.seller is a column")
	}
	if !q.Distinct && !q.Aggregates() && !slices.ContainsFunc(q.Outputs, func(o Output[Name]) bool { return o.Column.IsSeller() }) {
		q.Outputs = append(q.Outputs, Output[Name]{Column: Name{Item: Seller}})
	}
}

// several reads a list with commas.
func several[T any](p *parser, read func() T) (all []T) {
	for more := true; more; more = p.take(",") {
		all = append(all, read())
		if len(all) > maxNames {
			p.fail(p.peek(), "a query has at most %d items; split it", maxNames)
		}
	}
	return all
}

func (p *parser) output() Output[Name] {
	at := p.peek()
	if at.kind != word || !p.ahead(1).is("(") {
		return Output[Name]{Column: p.name()}
	}
	o := Output[Name]{Func: Fold(p.next().text)}
	if !slices.Contains([]string{Count, Sum, Min, Max, Avg}, o.Func) {
		p.fail(at, "there is no function %.40q; use count, sum, min, max or avg", at.text)
	}
	p.next()
	switch {
	case o.Func == Count && p.take(Star):
		o = Output[Name]{Func: CountRows, Column: Name{Item: Star}}
	case o.Func == Count && p.ahead(1).is(".") && p.ahead(2).is(Star):
		o = Output[Name]{Func: CountRows, Column: Name{p.identifier().text, Star}}
		p.expect(".")
		p.expect(Star)
	default:
		o.Column = p.name()
	}
	p.expect(")")
	return o
}

func (p *parser) order() Order[Name] {
	key := Order[Name]{Output: p.output(), Desc: p.take("desc")}
	if !key.Desc {
		p.take("asc")
	}
	return key
}

func (p *parser) count() int {
	n, err := strconv.ParseInt(p.peek().text, 10, 32)
	if err != nil || n < 1 {
		p.unexpected("a number of rows, from 1")
	}
	p.next()
	return int(n)
}

func (p *parser) name() Name {
	first := p.identifier()
	// A dot that ends a query has no name hard against it.
	if len(p.tokens) > 2 && p.peek().is(".") && p.peek().from == first.to && p.tokens[1].from == p.peek().to {
		p.next()
		return Name{first.text, p.identifier().text}
	}
	return Name{Item: first.text}
}

func (p *parser) identifier() token {
	if !p.peek().isName() {
		p.unexpected("the name of an item; put an unusual one in `backticks`")
	}
	return p.next()
}

func (p *parser) value(orWord bool) token {
	if t := p.peek(); t.kind != number && t.kind != text && (!orWord || t.kind != word || reserved(t.text)) {
		p.unexpected("a number, or text in 'quotes'")
	}
	return p.next()
}
