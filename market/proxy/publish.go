package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// A publication is a source, and the only parts of it that a job can reach.
type publication struct {
	source   *source
	shown    []*shownTable
	views    []client.MarketView
	words    []client.MarketEntry
	outdated atomic.Bool
}

type shownTable struct {
	*table
	mapping TableMapping
	// common is the table's published name, and offered its published columns by their published names.
	common  string
	offered []shownColumn
	// where holds for every row that may be read.
	where []mql.Condition[*column]
	// empty is true if it had no rows when it was published. never is SQL that no row met then.
	empty bool
	never []string
}

type shownColumn struct {
	*column
	common string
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
	p.shown = append(p.shown, shown)
	if !some {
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

// shownName is what an error may call a column.
func (t *shownTable) shownName(c *column) string {
	return cmp.Or(t.commonOf(c), "a column that chooses the rows of "+t.common)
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
			t.foreignKeys = slices.DeleteFunc(t.foreignKeys, func(key foreignKey) bool { return slices.Equal(key.columns, []string{c.name}) })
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
	t.where = append(t.where, mql.RenameWhere(where, func(name mql.Name) *column {
		c, missing := t.column(name.Item)
		err = cmp.Or(err, missing)
		return c
	})...)
	return err
}

// tryRows refuses conditions on a table's rows that cannot be applied exactly. Where a column can hold values of any
// type, that takes a look at every row.
func (p *publication) tryRows(ctx context.Context, config Config, t *shownTable) error {
	q := countRows(t)
	for i, f := range q.fields {
		q.fields[i].shown = f.name
	}
	err := q.check()
	if _, loose := p.source.dialect.(sqliteDialect); err == nil && loose {
		_, err = gather(p.run(ctx, q, config.Timeout, 1))
	}
	if err != nil && !errors.Is(err, errTimeout) { // Each job applies them again, and fails if it cannot.
		return fmt.Errorf("the rows of %s cannot be chosen exactly: %w", t.name, err)
	}
	return nil
}
