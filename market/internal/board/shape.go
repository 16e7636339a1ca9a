package board

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

const (
	maxViews   = 256
	maxColumns = 4096
)

// A shape is what a task means, without its terms, with every name resolved. A request has outputs and conditions, and
// an offer has views.
type shape struct {
	outputs []mql.Name
	where   []condition
	views   []*view
	partial bool
}

type condition struct {
	mql.Name
	op     string
	values []string
}

type view struct {
	name string
	// scopes are its entity, subject and application.
	scopes  [3]string
	columns []column
	key     []string
	where   []condition
}

type column struct {
	name, item string
	target     mql.Name
}

func (s *shape) isOffer() bool { return s.views != nil }

// needs are the items that a request outputs or filters on.
func (s *shape) needs() []mql.Name {
	needs := slices.Clip(s.outputs)
	for _, c := range s.where {
		needs = append(needs, c.Name)
	}
	return needs
}

// signature is equal for equal shapes, and only for them.
func (s *shape) signature() string {
	var text []byte
	add := func(mark byte, words ...string) {
		text = append(text, mark)
		for _, word := range words {
			text = append(append(strconv.AppendInt(text, int64(len(word)), 10), ':'), word...)
		}
	}
	addWhere := func(where []condition) {
		for _, c := range where {
			add('w', c.Scope, c.Item, c.op)
			add('=', c.values...)
		}
	}
	if s.partial {
		add('p')
	}
	for _, name := range s.outputs {
		add('o', name.Scope, name.Item)
	}
	addWhere(s.where)
	for _, v := range s.views {
		add('v', v.name, v.scopes[0], v.scopes[1], v.scopes[2])
		add('k', v.key...)
		for _, c := range v.columns {
			add('c', c.name, c.item, c.target.Scope, c.target.Item)
		}
		addWhere(v.where)
	}
	return string(text)
}

func (b *Board) shapeOf(t *Task) (*shape, error) {
	if t.Offer {
		return b.offerShape(t.views())
	}
	return b.requestShape(t.queries()[t.Step], t.Carried)
}

func (b *Board) requestShape(query mql.Query, carried map[string][]string) (*shape, error) {
	written := namesOf(query)
	names := make([]mql.Name, len(written))
	for i, name := range written {
		var err error
		if names[i], err = b.catalogue.Resolve(name, written); err != nil {
			return nil, err
		}
	}
	outputs := len(query.Outputs)
	s := &shape{outputs: names[:outputs:outputs], partial: query.Terms.Partial}
	for i, c := range query.Where {
		values := []string{c.Value}
		if c.Previous {
			values = carried[mql.Fold(c.Value)]
		}
		s.where = append(s.where, condition{names[outputs+i], c.Op, values})
	}
	return s, nil
}

func (b *Board) offerShape(published []client.MarketView) (*shape, error) {
	s, columns := &shape{}, 0
	for _, p := range published {
		if columns += len(p.Columns); len(published) > maxViews || columns > maxColumns {
			return nil, invalid("an offer has at most %d tables and %d columns; split it", maxViews, maxColumns)
		}
		v, err := b.viewShape(p)
		if err != nil {
			return nil, err
		}
		s.views = append(s.views, v)
	}
	if len(s.views) == 0 {
		return nil, invalid("an offer needs a table")
	}
	return s, nil
}

func (b *Board) viewShape(p client.MarketView) (*view, error) {
	names := b.catalogue
	v := &view{name: p.Name, scopes: [3]string{names.Scope(p.Name), names.Scope(p.Subject), names.Scope(p.Application)}}
	items := map[string]string{}
	for _, c := range p.Columns {
		resolved := column{name: c.Name, item: names.Item(cmp.Or(c.Item, c.Name))}
		if c.References != nil {
			resolved.target = mql.Name{Scope: names.Scope(c.References.View), Item: names.Item(c.References.Column)}
		}
		v.columns, items[mql.Fold(c.Name)] = append(v.columns, resolved), resolved.item
	}
	if _, unnamed := items[""]; unnamed || len(items) == 0 || len(items) < len(p.Columns) {
		return nil, invalid("view %q needs columns, each with a name of its own", p.Name)
	}
	for _, name := range p.Key {
		if v.key = append(v.key, items[mql.Fold(name)]); items[mql.Fold(name)] == "" {
			return nil, invalid("the key of view %q names %q, which is not among its columns", p.Name, name)
		}
	}
	if p.Where == "" {
		return v, nil
	}
	where, err := mql.ParseWhere(p.Where)
	for _, c := range where {
		v.where = append(v.where, condition{mql.Name{Item: items[mql.Fold(c.Name.Item)]}, c.Op, []string{c.Value}})
	}
	return v, err
}

// column returns the column that holds an item, or nil.
func (v *view) column(name mql.Name) *column {
	if name.Scope != "" && !slices.Contains(v.scopes[:], name.Scope) {
		return nil
	}
	for i := range v.columns {
		if v.columns[i].item == name.Item {
			return &v.columns[i]
		}
	}
	return nil
}

// clash returns a condition of the view that no row can meet together with the request's, or nil.
func (v *view) clash(where []condition) *condition {
	for i, own := range v.where {
		for _, asked := range where {
			if asked.Item == own.Item && v.column(asked.Name) != nil && contradicts(own.op, own.values[0], asked) {
				return &v.where[i]
			}
		}
	}
	return nil
}

func contradicts(op, value string, asked condition) bool {
	excluded := func(other string) bool { return disjoint(op, value, asked.op, other) }
	if asked.op == "!=" {
		return slices.ContainsFunc(asked.values, excluded)
	}
	return !slices.ContainsFunc(asked.values, func(other string) bool { return !excluded(other) })
}

// disjoint reports whether nothing can be both "opA a" and "opB b".
func disjoint(opA, a, opB, b string) bool {
	if opB == "=" {
		opA, a, opB, b = opB, b, opA, a
	}
	order := strings.Compare(valueKey(a), valueKey(b))
	if mql.IsNumber(a) != mql.IsNumber(b) && opB != "=" {
		return false // The order of a number and a text is the seller's business.
	}
	if mql.IsNumber(a) && mql.IsNumber(b) && order != 0 {
		x, _ := strconv.ParseFloat(a, 64) // A number too large becomes infinite, which still orders.
		y, _ := strconv.ParseFloat(b, 64)
		if order = cmp.Compare(x, y); order == 0 {
			return opB == "="
		}
	}
	switch {
	case opA == "=":
		return !holds(opB, order)
	case opA == "!=" || opB == "!=" || opA[0] == opB[0]:
		return false
	}
	return !holds(opB, order) || !holds(opA, -order)
}

// holds reports whether op is true of two values in the given order.
func holds(op string, order int) bool {
	switch {
	case order < 0:
		return op == "<" || op == "<=" || op == "!="
	case order > 0:
		return op == ">" || op == ">=" || op == "!="
	}
	return op == "=" || op == "<=" || op == ">="
}

// valueKey is equal for values that may compare as equal.
func valueKey(value string) string {
	if !mql.IsNumber(value) {
		return mql.Fold(value)
	}
	return mql.NormalNumber(value)
}

// pinned returns the one value that conditions allow an item, if they allow only one.
func pinned(where []condition, name mql.Name) (string, bool) {
	for _, c := range where {
		if c.Name == name && c.op == "=" && len(c.values) == 1 {
			return valueKey(c.values[0]), true
		}
	}
	return "", false
}
