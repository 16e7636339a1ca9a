package proxy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// describe makes the views, and the words for their values.
func (p *publication) describe(ctx context.Context, config Config) error {
	for _, t := range p.shown {
		t.common = cmp.Or(t.mapping.Name, t.name)
		if slices.ContainsFunc(p.views, func(v client.MarketView) bool { return strings.EqualFold(v.Name, t.common) }) {
			return fmt.Errorf("two tables would both be offered as %s; give one another name in the mapping", t.common)
		}
		if len(t.where) > 0 {
			if err := p.tryRows(ctx, config, t); err != nil {
				return err
			}
		}
		if err := p.examine(ctx, t, config.Timeout); err != nil {
			return err
		}
		p.views = append(p.views, t.view(config.Mapping))
		for _, name := range t.mapping.Values {
			if err := p.addValueWords(ctx, config, t, name); err != nil {
				return fmt.Errorf("the values of %s.%s in the mapping: %w", t.name, name, err)
			}
		}
	}
	return nil
}

// view gives away nothing of an unpublished column, even where a key or a condition on the rows uses it. A table with
// no rows does not claim to be the whole, or it would answer every question with none.
func (t *shownTable) view(mapping Mapping) client.MarketView {
	view := client.MarketView{
		Name: t.common, Subject: t.mapping.Subject, Application: mapping.Application, Key: t.commonNames(t.key), Undisclosed: t.empty, Selects: true,
	}
	for _, c := range t.offered {
		column := client.MarketColumn{
			Name: c.common, Type: c.kind.Kind, Collation: c.kind.Collation, Labels: c.kind.Labels, NotNull: c.notNull, Whole: c.whole,
		}
		if c.target[0] != "" {
			column.References = new(mapping.common(c.target[0], c.target[1]))
		}
		view.Columns = append(view.Columns, column)
	}
	for _, declared := range t.foreignKeys {
		key := client.MarketForeignKey{Columns: t.commonNames(declared.columns)}
		for _, to := range declared.to {
			target := mapping.common(declared.table, to)
			key.View, key.To = target.View, append(key.To, target.Column)
		}
		if key.Columns != nil && !slices.Contains(key.To, "") {
			view.ForeignKeys = append(view.ForeignKeys, key)
		}
	}
	public := slices.DeleteFunc(slices.Clone(t.where), func(c mql.Condition[*column]) bool {
		return slices.ContainsFunc(mql.Columns(c), func(c *column) bool { return t.commonOf(c) == "" })
	})
	view.Where = mql.FormatWhere(mql.RenameWhere(public, func(c *column) mql.Name { return mql.Name{Item: t.commonOf(c)} }))
	view.Undisclosed = view.Undisclosed || len(public) < len(t.where)
	return view
}

// commonNames returns the published names of columns, or nil unless all are published.
func (t *shownTable) commonNames(names []string) (common []string) {
	for _, name := range names {
		c, _ := t.column(name) // commonOf has nothing for an unknown one.
		if t.commonOf(c) == "" {
			return nil
		}
		common = append(common, t.commonOf(c))
	}
	return common
}

// common gives the target of a foreign key its common names, whether or not this proxy offers it.
func (m Mapping) common(table, column string) client.MarketReference {
	mapped := m.table(table)
	key, _ := named(slices.Sorted(maps.Keys(mapped.Columns)), column, func(key string) string { return key })
	return client.MarketReference{View: cmp.Or(mapped.Name, table), Column: cmp.Or(mapped.Columns[key], column)}
}

func (p *publication) addValueWords(ctx context.Context, config Config, t *shownTable, name string) error {
	const most = 500
	c, err := t.column(name)
	if err != nil || t.commonOf(c) == "" {
		return err
	}
	q := &query{}
	q.addTable(t)
	q.Distinct, q.Outputs = true, []mql.Output[int]{{Column: q.place(field{c, 0, t.commonOf(c)})}}
	for row, err := range p.run(ctx, q, config.Timeout, most) {
		if err != nil {
			return err
		}
		if text, ok := row[0].(string); ok && strings.TrimSpace(text) != "" {
			where := mql.Condition[mql.Name]{Column: mql.Name{Item: t.commonOf(c)}, Op: "=", Values: []string{text}}
			p.words = append(p.words, client.MarketEntry{Name: text, Class: "value", Value: where.String()})
		}
	}
	return nil
}
