package mql

import (
	"fmt"
	"slices"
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
}

func parse[T any](source string, read func(*parser) T) (T, error) {
	var none T
	tokens, err := scan(source)
	if err != nil {
		return none, err
	}
	p := &parser{source: source, tokens: tokens}
	result := read(p)
	if p.take("."); p.peek().kind != end {
		p.unexpected("the end; the order is Get, where, using, with, then")
	}
	if p.err != nil {
		return none, p.err
	}
	return result, nil
}

// Parse reads a task: one offer, or a chain of requests. An error is a *wire.Error with the column.
func Parse(source string) ([]Query, error) { return parse(source, (*parser).task) }

// ParseWhere reads conditions joined by "and".
func ParseWhere(source string) ([]Condition, error) {
	return parse(source, func(p *parser) []Condition { return p.conditions(nil) })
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
	if at.is("or") {
		want = `"and", as MQL has no "or"; ask twice instead`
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
		if steps = append(steps, step); len(steps) > maxSteps {
			p.fail(at, "a task has at most %d steps; split it", maxSteps)
		}
	}
	return steps
}

func (p *parser) query(previous []Name) Query {
	var q Query
	if q.Offer = p.take("provide") || p.take("have"); !q.Offer && !p.take("get") {
		p.unexpected("Get, Provide or Have")
	}
	for more := true; more; more = p.take(",") {
		if q.Outputs = append(q.Outputs, p.name()); len(q.Outputs) > maxNames {
			p.fail(p.peek(), "a query has at most %d items; split it", maxNames)
		}
	}
	if p.take("where") {
		q.Where = p.conditions(previous)
	}
	q.Terms = p.terms(Terms{}, q.Offer)
	p.take(".")
	return q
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
	if t := p.peek(); t.text == "" || t.kind != quotedName && (t.kind != word || reserved(t.text)) {
		p.unexpected("the name of an item; put an unusual one in `backticks`")
	}
	return p.next()
}

func (p *parser) conditions(previous []Name) []Condition {
	var all []Condition
	for more := true; more; more = p.take("and") {
		c := Condition{Name: p.name(), Op: p.operator()}
		at := p.peek()
		if c.Previous = p.take("$"); c.Previous {
			c.Value = p.name().Item
			if !slices.ContainsFunc(previous, func(n Name) bool { return Fold(n.Item) == Fold(c.Value) }) {
				p.fail(at, "$%s must be an item that the step before gets", c.Value)
			}
		} else {
			c.Value = p.value(false).text
		}
		if all = append(all, c); len(all) > maxNames {
			p.fail(at, "a query has at most %d conditions; split it", maxNames)
		}
	}
	return all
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

func (p *parser) operator() string {
	if t := p.peek(); t.kind != symbol || Operator(t.text) == "" {
		p.unexpected("one of = != < <= > >=")
	}
	return Operator(p.next().text)
}

func (p *parser) value(orWord bool) token {
	if t := p.peek(); t.kind != number && t.kind != text && (!orWord || t.kind != word || reserved(t.text)) {
		p.unexpected("a number, or text in 'quotes'")
	}
	return p.next()
}
