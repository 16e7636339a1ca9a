package board

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

const (
	maxViews   = 256
	maxColumns = 4096
)

// A shape is what a task means, without its terms, with every name resolved. A request has a query, and an offer views.
type shape struct {
	query *mql.Select[mql.Name]
	// needs are the distinct names in the query that some table must hold.
	needs               []mql.Name
	views               []*view
	partial, allSellers bool
}

type view struct {
	name string
	// scopes are its entity, subject and application.
	scopes      [3]string
	columns     []column
	key         []string
	foreignKeys []foreignKey
	// where is the rows that it holds, by items, and rows the same as its seller wrote it.
	where                []mql.Condition[string]
	rows                 string
	undisclosed, selects bool
}

type column struct {
	name, item string
	kind       *value.Type
	// target is what the column refers to by itself, if anything.
	target         *mql.Name
	notNull, whole bool
}

// A foreignKey pairs items of its view with those of an entity.
type foreignKey struct {
	entity string
	on     [][2]string
}

func (s *shape) isOffer() bool { return s.views != nil }

// isLabel reports whether a name stands for whose a row is, which no table holds.
func (s *shape) isLabel(name mql.Name) bool { return s.allSellers && name.IsSeller() }

func (s *shape) holds(name mql.Name) bool {
	return slices.ContainsFunc(s.views, func(v *view) bool { return v.column(name) != nil })
}

// A signature is equal for equal shapes, and only for them.
type signature []byte

func (s *signature) add(mark byte, words ...string) {
	*s = append(*s, mark)
	for _, word := range words {
		*s = append(append(strconv.AppendInt(*s, int64(len(word)), 10), ':'), word...)
	}
}

func (s *signature) flag(mark byte, set bool) {
	if set {
		s.add(mark)
	}
}

func signWhere[C comparable](s *signature, where []mql.Condition[C], column func(C)) {
	for _, c := range where {
		s.add('(', c.Op)
		s.add('=', c.Values...)
		s.flag('q', c.Quoted)
		column(c.Column)
		if c.Other != nil {
			column(*c.Other)
		}
		signWhere(s, c.Terms, column)
		s.add(')')
	}
}

func (s *shape) signature() string {
	text := make(signature, 0, 128)
	if q := s.query; q != nil {
		text.flag('p', s.partial)
		text.flag('a', s.allSellers)
		for _, o := range q.Outputs {
			text.add('o', o.Column.Scope, o.Column.Item)
		}
		signWhere(&text, q.Where, func(name mql.Name) { text.add('n', name.Scope, name.Item) })
		if !q.Plain() {
			rest := *q
			rest.Where = nil
			text.add('r', rest.String())
		}
	}
	for _, v := range s.views {
		v.sign(&text)
	}
	return string(text)
}

func (v *view) sign(text *signature) {
	text.add('v', v.name, v.scopes[0], v.scopes[1], v.scopes[2])
	text.add('k', v.key...)
	text.flag('u', v.undisclosed)
	text.flag('s', v.selects)
	for _, c := range v.columns {
		text.add('c', c.name, c.item, c.kind.Kind, c.kind.Collation)
		text.add('l', c.kind.Labels...)
		text.flag('!', c.notNull)
		text.flag('w', c.whole)
		if c.target != nil {
			text.add('t', c.target.Scope, c.target.Item)
		}
	}
	for _, key := range v.foreignKeys {
		text.add('f', key.entity)
		for _, pair := range key.on {
			text.add('>', pair[:]...)
		}
	}
	signWhere(text, v.where, func(item string) { text.add('n', item) })
}

func (b *Board) shapeOf(t *Task) (*shape, error) {
	if t.Offer {
		return b.offerShape(t.views())
	}
	return b.requestShape(t.queries()[t.Step], t.Carried)
}

func (b *Board) requestShape(query mql.Query, carried map[string][]string) (*shape, error) {
	s := &shape{partial: query.Terms.Partial, allSellers: query.Terms.AllSellers}
	written := query.Columns()
	var failure error
	resolved := mql.Rename(query.Select, func(name mql.Name) mql.Name {
		if s.isLabel(name) {
			return mql.Name{Item: mql.Seller}
		}
		name, err := b.catalogue.Resolve(name, written)
		failure = cmp.Or(failure, err)
		return name
	})
	if failure != nil {
		return nil, failure
	}
	mql.EachTest(resolved.Where, func(c *mql.Condition[mql.Name]) {
		if c.Previous != "" {
			c.Values, c.Quoted, c.Previous = carried[mql.Fold(c.Previous)], true, ""
		}
	})
	err := resolved.Check(func(x, y mql.Name) bool {
		return x.Item == y.Item && (x.Scope == y.Scope || x.Scope == "" || y.Scope == "")
	})
	if err != nil {
		return nil, invalid("%v", err)
	}
	return s.asking(resolved), nil
}

// asking returns a request like s, with the given query.
func (s *shape) asking(query mql.Select[mql.Name]) *shape {
	changed := &shape{query: &query, partial: s.partial, allSellers: s.allSellers}
	columns := query.Columns()
	changed.needs = columns[:0]
	for _, name := range columns {
		if name != (mql.Name{Item: mql.Star}) && !s.isLabel(name) && !slices.Contains(changed.needs, name) {
			changed.needs = append(changed.needs, name)
		}
	}
	return changed
}

func (b *Board) offerShape(published []client.MarketView) (*shape, error) {
	s, columns := &shape{}, 0
	for _, p := range published {
		columns += len(p.Columns)
		if len(published) > maxViews || columns > maxColumns {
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
	v := &view{
		name: p.Name, scopes: [3]string{names.Scope(p.Name), names.Scope(p.Subject), names.Scope(p.Application)},
		columns: make([]column, len(p.Columns)), rows: p.Where, undisclosed: p.Undisclosed, selects: p.Selects,
	}
	items := map[string]string{}
	for i, c := range p.Columns {
		v.columns[i] = column{
			name: c.Name, item: names.Item(cmp.Or(c.Item, c.Name)), kind: value.Of(c.Type, c.Collation, c.Labels), notNull: c.NotNull, whole: c.Whole,
		}
		if c.References != nil {
			v.columns[i].target = &mql.Name{Scope: names.Scope(c.References.View), Item: names.Item(c.References.Column)}
		}
		items[mql.Fold(c.Name)] = v.columns[i].item
	}
	if _, unnamed := items[""]; unnamed || len(items) == 0 || len(items) < len(p.Columns) {
		return nil, invalid("view %q needs columns, each with a name of its own", p.Name)
	}
	for _, name := range p.Key {
		v.key = append(v.key, items[mql.Fold(name)])
		if items[mql.Fold(name)] == "" {
			return nil, invalid("the key of view %q names %q, which is not among its columns", p.Name, name)
		}
	}
	for _, declared := range p.ForeignKeys {
		if len(declared.Columns) == 0 || len(declared.Columns) != len(declared.To) ||
			slices.ContainsFunc(declared.Columns, func(name string) bool { return items[mql.Fold(name)] == "" }) {
			return nil, invalid("a foreign key of view %q must pair some of its columns with as many of %q", p.Name, declared.View)
		}
		key := foreignKey{entity: names.Scope(declared.View)}
		for i, name := range declared.Columns {
			key.on = append(key.on, [2]string{items[mql.Fold(name)], names.Item(declared.To[i])})
		}
		v.foreignKeys = append(v.foreignKeys, key)
	}
	if p.Where == "" {
		return v, nil
	}
	where, err := mql.ParseWhere(p.Where)
	v.where = mql.RenameWhere(where, func(name mql.Name) string { return items[mql.Fold(name.Item)] })
	if slices.Contains(mql.Columns(v.where...), "") {
		v.where, v.undisclosed = nil, true
	}
	return v, err
}

// column returns the column that holds an item, or nil. Any column will do for counting rows.
func (v *view) column(name mql.Name) *column {
	if name.Scope != "" && !slices.Contains(v.scopes[:], name.Scope) {
		return nil
	}
	return v.item(name.Item)
}

func (v *view) item(item string) *column {
	for i := range v.columns {
		if v.columns[i].item == item || item == mql.Star {
			return &v.columns[i]
		}
	}
	return nil
}

func (v *view) isPart() bool { return v.undisclosed || len(v.where) > 0 }
