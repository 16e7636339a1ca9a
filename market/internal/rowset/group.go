package rowset

import (
	"encoding/json"
	"errors"
	"strconv"

	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// A grouping holds an aggregate for each computed cell of each group.
type grouping struct {
	*Query
	all   [][]aggregate
	index map[string]int
	size  Budget
	key   []byte
}

type aggregate struct {
	count int64
	sum   *value.Sum
	// cell is the group's own value, or the least or greatest so far, whose key is key.
	cell any
	key  string
}

// With nothing to group by there is one group, even of no rows.
func newGrouping(q *Query) *grouping {
	g := &grouping{Query: q, index: map[string]int{}}
	if len(q.Group) == 0 {
		g.all, g.index[""] = [][]aggregate{make([]aggregate, len(q.computed))}, 0
	}
	return g
}

func (g *grouping) add(row Row) (err error) {
	g.key = g.key[:0]
	for _, column := range g.Group {
		if g.key, err = appendKey(g.key, g.columns[column], row[column]); err != nil {
			return err
		}
	}
	at, found := g.index[string(g.key)]
	if !found {
		at = len(g.all)
		g.all, g.index[string(g.key)] = append(g.all, make([]aggregate, len(g.computed))), at
		g.size += Budget(64 * len(g.computed))
		if err := g.size.Hold(row); err != nil {
			return err
		}
	}
	for i, o := range g.computed {
		if err := g.all[at][i].add(o, g.columns[o.Column].Type, row); err != nil {
			return g.columns[o.Column].Refuse(err)
		}
	}
	return nil
}

func (a *aggregate) add(o mql.Output[int], t *value.Type, row Row) error {
	cell := row[o.Column]
	if cell == nil && o.Func != mql.CountRows {
		return nil
	}
	weight := int64(1)
	if o.Weight != nil {
		var err error
		if weight, err = strconv.ParseInt(value.Spell(row[*o.Weight]), 10, 64); err != nil || weight < 0 {
			return errors.New("was counted by a seller, and its answer is no count")
		}
	}
	a.count += weight
	switch o.Func {
	case mql.Sum, mql.Avg:
		if a.sum == nil {
			a.sum = new(value.Sum)
		}
		return a.sum.Add(cell)
	case mql.Min, mql.Max:
		key, err := t.Key(cell)
		if a.cell == nil || key != a.key && (key < a.key) == (o.Func == mql.Min) {
			a.cell, a.key = cell, key
		}
		return err
	}
	if a.cell == nil {
		a.cell = cell
	}
	return nil
}

func (g *grouping) result(group int) Row {
	row := make(Row, len(g.computed))
	for i, o := range g.computed {
		switch a := g.all[group][i]; {
		case o.Func == mql.Count || o.Func == mql.CountRows:
			row[i] = json.Number(strconv.FormatInt(a.count, 10))
		case a.count == 0:
		case o.Func == mql.Sum:
			row[i] = a.sum.Total()
		case o.Func == mql.Avg:
			row[i] = a.sum.Over(a.count)
		default:
			row[i] = a.cell
		}
	}
	return row
}
