// Package filter parses, evaluates and indexes filters over a message's fields.
//
// A filter is three-valued: comparing a missing field, a null, or values of
// different types is unknown, and only true matches. docs/filters.md describes
// the language. The package has no sockets, goroutines or clock of its own.
package filter

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unique"
)

// A Filter is a parsed condition on a message. It is immutable and safe for
// concurrent use.
type Filter struct {
	src    string
	limits unique.Handle[Limits]
	// A broker holds millions of filters, and a syntax tree is many times the
	// size of its text. So a short filter keeps only the text, and is parsed
	// again on demand, until Match or Explain shows that it is in active use.
	kept atomic.Pointer[program]
}

// keepTreeFrom is the length from which parsing again costs too much.
const keepTreeFrom = 512

// program is a syntax tree and, once it has been run, what running it needs.
type program struct {
	root    *node
	once    sync.Once
	fields  *fieldTable
	bound   *node
	weight  int
	readers sync.Pool
}

// Parse parses a filter under the default limits. Its error is an *Error.
func Parse(src string) (*Filter, error) { return Limits{}.Parse(src) }

// Parse parses a filter under these limits, which also bound its Match and
// Explain. Its error is an *Error.
func (l Limits) Parse(src string) (*Filter, error) {
	l = l.withDefaults()
	p := parser{lexer: lexer{src: src}, limits: l}
	root, err := p.filter()
	if err != nil {
		return nil, err
	}
	f := &Filter{src: src, limits: unique.Make(l)}
	if len(src) >= keepTreeFrom || p.costlyToParse {
		f.kept.Store(&program{root: root})
	}
	return f, nil
}

// And returns the filter that matches what both a and b match, under a's limits.
func And(a, b *Filter) *Filter {
	left, right := a.tree(), b.tree()
	switch {
	case right.isTrue():
		return a
	case left.isTrue():
		return b
	}
	root := join(opAnd, []*node{left, right})
	f := &Filter{src: root.String(), limits: a.limits}
	f.kept.Store(&program{root: root})
	return f
}

// String returns the filter as it was written.
func (f *Filter) String() string { return f.src }

// Canonical returns a normal form, which parses to the same filter. Filters
// that differ only in spacing, spelling, or the order of terms and list items
// have the same one.
func (f *Filter) Canonical() string { return f.tree().String() }

// Fields returns the fields that the filter reads, once each, sorted by spelling.
func (f *Filter) Fields() []Field {
	var fields []Field
	f.tree().eachField(func(n *node) { fields = append(fields, n.path.field()) })
	slices.SortFunc(fields, func(a, b Field) int { return strings.Compare(a.name, b.name) })
	return slices.Compact(fields)
}

// Match reports whether the filter is true of m. It fails if the payload is
// broken or over a limit, or with ErrCostly. To match many filters, use an Index.
func (f *Filter) Match(m Message) (bool, error) {
	t := Unknown
	err := f.run(m, f.program().weight, func(e *evaluator, root *node) { t = e.test(root) })
	return t == True && err == nil, err
}

// Truth is Match, but tells false from unknown. After an error it is Unknown.
// It is for diagnosis, and always brief: it also fails with ErrCostly for a large
// filter on a large message, which Match would see through.
func (f *Filter) Truth(m Message) (t Truth, err error) {
	err = f.run(m, readingSteps, func(e *evaluator, root *node) { t = e.test(root) })
	return pick(err == nil, t, Unknown), err
}

// run reads m and calls use with an evaluator that has the budget of a filter of some weight.
func (f *Filter) run(m Message, weight int, use func(*evaluator, *node)) error {
	p := f.program()
	e, ok := p.readers.Get().(*evaluator)
	if !ok {
		e = &evaluator{reader: reader{fields: p.fields, limits: f.limits.Value()}}
	}
	defer p.readers.Put(e)
	if err := e.read(m); err != nil {
		return err
	}
	e.begin(e.budget(weight))
	use(e, p.bound)
	if e.exhausted() {
		return fmt.Errorf("%w: it needs over %d steps for this message; simplify its patterns and nested any/all, or raise limits.steps",
			ErrCostly, e.granted)
	}
	return nil
}

func (f *Filter) program() *program {
	p := f.kept.Load()
	if p == nil {
		f.kept.CompareAndSwap(nil, &program{root: f.tree()})
		p = f.kept.Load()
	}
	p.once.Do(func() {
		p.fields = newFieldTable()
		p.bound = p.fields.bind(p.root)
		p.weight = p.root.weight()
	})
	return p
}

func (f *Filter) tree() *node {
	if p := f.kept.Load(); p != nil {
		return p.root
	}
	p := parser{lexer: lexer{src: f.src}, limits: f.limits.Value()}
	p.limits.Lenient = true
	root, err := p.filter()
	if err != nil {
		panic("filter: a Filter must come from Parse: " + err.Error())
	}
	return root
}
