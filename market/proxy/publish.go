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

// A publication is a source, and the only parts of it that a job can reach.
type publication struct {
	source *source
	shown  []*shownTable
	views  []client.MarketView
	words  []client.MarketEntry
}

type shownTable struct {
	*table
	mapping TableMapping
	// common is the table's published name, and offered its published columns by their published names.
	common  string
	offered []shownColumn
	// where holds for every row that may be read.
	where []restriction
}

type shownColumn struct {
	*column
	common string
}

type restriction struct {
	column *column
	mql.Condition
}

func publish(ctx context.Context, config Config) (*publication, error) {
	s, err := openSource(ctx, config)
	if err != nil {
		return nil, err
	}
	p := &publication{source: s, words: slices.Clone(config.Mapping.Words)}
	if err = p.choose(config); err == nil {
		err = p.describe(ctx, config)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return p, nil
}

func (p *publication) choose(config Config) error {
	if len(config.Tables) == 0 && p.source.version == "" {
		return fmt.Errorf("only the tables named with --table are offered; %s has: %s", p.source.name, listNames(p.source.tables, tableName))
	}
	if len(config.Tables) == 0 {
		for _, t := range p.source.tables {
			p.shown = append(p.shown, &shownTable{table: t, offered: allColumns(t)})
		}
	}
	for _, chosen := range config.Tables {
		if err := p.chooseTable(chosen); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Mapping.Tables)) {
		t, err := p.source.table(name)
		if err != nil {
			return fmt.Errorf("in the mapping: %w", err)
		}
		if shown := p.find(t); shown != nil {
			if err := shown.apply(config.Mapping.Tables[name]); err != nil {
				return fmt.Errorf("in the mapping: %w", err)
			}
		}
	}
	for _, rows := range config.Rows {
		name, conditions, _ := strings.Cut(rows, ":")
		t, _ := p.source.table(strings.TrimSpace(name)) // find has nothing for an unknown one.
		if p.find(t) == nil {
			return fmt.Errorf("%q must be TABLE:CONDITIONS, for a table that is offered", rows)
		}
		if err := p.find(t).restrict(conditions); err != nil {
			return err
		}
	}
	return nil
}

func allColumns(t *table) (all []shownColumn) {
	for _, c := range t.columns {
		all = append(all, shownColumn{c, c.name})
	}
	return all
}

func (p *publication) find(t *table) *shownTable {
	if i := slices.IndexFunc(p.shown, func(shown *shownTable) bool { return shown.table == t }); i >= 0 {
		return p.shown[i]
	}
	return nil
}

func (p *publication) chooseTable(chosen string) error {
	name, columns, some := strings.Cut(chosen, ":")
	t, err := p.source.table(strings.TrimSpace(name))
	if err != nil {
		return err
	}
	if p.find(t) != nil {
		return fmt.Errorf("table %s is named twice; list its columns once, as %[1]s:A,B", t.name)
	}
	shown := &shownTable{table: t}
	if p.shown = append(p.shown, shown); !some {
		shown.offered = allColumns(t)
		return nil
	}
	for name := range strings.SplitSeq(columns, ",") {
		c, err := t.column(strings.TrimSpace(name))
		if err != nil {
			return err
		}
		if shown.commonOf(c) == "" {
			shown.offered = append(shown.offered, shownColumn{c, c.name})
		}
	}
	return nil
}

// commonOf returns the published name of a column, or "" if it is not published.
func (t *shownTable) commonOf(c *column) string {
	if i := slices.IndexFunc(t.offered, func(shown shownColumn) bool { return shown.column == c }); i >= 0 {
		return t.offered[i].common
	}
	return ""
}

func (t *shownTable) apply(mapping TableMapping) error {
	t.mapping = mapping
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(mapping.Columns)), slices.Sorted(maps.Keys(mapping.References)), mapping.Key) {
		c, err := t.column(name)
		if err != nil {
			return err
		}
		for i := range t.offered {
			if t.offered[i].column == c {
				t.offered[i].common = cmp.Or(mapping.Columns[name], t.offered[i].common)
			}
		}
		if target, given := mapping.References[name]; given {
			dot := strings.LastIndex(target, ".")
			if dot <= 0 {
				return fmt.Errorf("%s.%s must refer to TABLE.COLUMN, not %q", t.name, name, target)
			}
			c.target = [2]string{target[:dot], target[dot+1:]}
		}
	}
	if mapping.Key != nil {
		t.key = mapping.Key
	}
	if mapping.Where == "" {
		return nil
	}
	return t.restrict(mapping.Where)
}

func (t *shownTable) restrict(conditions string) error {
	where, err := mql.ParseWhere(conditions)
	if err != nil {
		return fmt.Errorf("the rows of %s, %q: %w", t.name, conditions, err)
	}
	for _, condition := range where {
		c, err := t.column(condition.Name.Item)
		if err == nil {
			err = checkValues(c, c.name, []string{condition.Value})
		}
		if err != nil {
			return err
		}
		t.where = append(t.where, restriction{c, condition})
	}
	return nil
}

// describe makes the views. They give away nothing of an unpublished column, even where a key or a restriction uses it.
func (p *publication) describe(ctx context.Context, config Config) error {
	for _, t := range p.shown {
		t.common = cmp.Or(t.mapping.Name, t.name)
		if slices.ContainsFunc(p.views, func(v client.MarketView) bool { return strings.EqualFold(v.Name, t.common) }) {
			return fmt.Errorf("two tables would both be offered as %s; give one another name in the mapping", t.common)
		}
		view := client.MarketView{Name: t.common, Subject: t.mapping.Subject, Application: config.Mapping.Application, Key: t.publicKey()}
		for _, c := range t.offered {
			view.Columns = append(view.Columns, client.MarketColumn{Name: c.common, Type: c.kind, References: p.reference(config.Mapping, c.target)})
		}
		var where []mql.Condition
		for _, r := range t.where {
			if r.Name = (mql.Name{Item: t.commonOf(r.column)}); r.Name.Item != "" {
				where = append(where, r.Condition)
			}
		}
		view.Where = mql.FormatWhere(where)
		p.views = append(p.views, view)
		for _, name := range t.mapping.Values {
			if err := p.addValueWords(ctx, config, t, name); err != nil {
				return fmt.Errorf("the values of %s.%s in the mapping: %w", t.name, name, err)
			}
		}
	}
	return nil
}

func (t *shownTable) publicKey() (key []string) {
	for _, name := range t.key {
		c, _ := t.column(name) // commonOf has nothing for an unknown one.
		if key = append(key, t.commonOf(c)); t.commonOf(c) == "" {
			return nil
		}
	}
	return key
}

// reference gives the target of a foreign key its common names, whether or not this proxy offers it.
func (p *publication) reference(mapping Mapping, target [2]string) *client.MarketReference {
	if target[0] == "" {
		return nil
	}
	mapped := mapping.table(target[0])
	column, _ := named(slices.Sorted(maps.Keys(mapped.Columns)), target[1], func(key string) string { return key })
	return &client.MarketReference{View: cmp.Or(mapped.Name, target[0]), Column: cmp.Or(mapped.Columns[column], target[1])}
}

func (p *publication) addValueWords(ctx context.Context, config Config, t *shownTable, name string) error {
	const most = 500
	c, err := t.column(name)
	if err != nil || t.commonOf(c) == "" {
		return err
	}
	job := client.MarketJob{Tables: []client.MarketTable{{View: t.common}}, Columns: []client.MarketField{{Column: t.commonOf(c)}}}
	q, err := p.translate(job)
	if err != nil {
		return err
	}
	q.distinct = true
	for row, err := range p.run(ctx, q, config.Timeout, most) {
		if err != nil {
			return err
		}
		if value, ok := row[0].(string); ok && strings.TrimSpace(value) != "" {
			where := mql.Condition{Name: mql.Name{Item: t.commonOf(c)}, Op: "=", Value: value}
			p.words = append(p.words, client.MarketEntry{Name: value, Class: "value", Value: where.String()})
		}
	}
	return nil
}
