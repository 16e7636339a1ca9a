package proxy

import (
	"database/sql/driver"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"modernc.org/sqlite"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// SQLite's lower() knows only ASCII, and it has no strpos().
func init() {
	sqlite.MustRegisterDeterministicScalarFunction("unicode_lower", 1, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		if text, ok := args[0].(string); ok {
			return strings.ToLower(text), nil
		}
		return nil, nil
	})
}

var toSQLite = strings.NewReplacer("lower(", "unicode_lower(", "strpos(", "instr(")

// A wording is one thing, said in MQL and in SQL.
type wording struct{ mql, sql string }

func both(text string) wording { return wording{text, text} }

func joinWordings(all []wording, separator string) (joined wording) {
	for i, one := range all {
		if i > 0 {
			joined.mql, joined.sql = joined.mql+separator, joined.sql+separator
		}
		joined.mql, joined.sql = joined.mql+one.mql, joined.sql+one.sql
	}
	return joined
}

func (x wording) within(format string) wording {
	return wording{fmt.Sprintf(format, x.mql), fmt.Sprintf(format, x.sql)}
}

type question struct {
	wording
	// rows is the SQL after "from", up to the last condition.
	rows    string
	tables  []*worldTable
	outputs []sort
	ordered bool
}

// folded has SQL ignore the case of text, as MQL's conditions do.
func (s sort) folded(text string) wording {
	if s.family == "text" {
		return wording{text, "lower(" + text + ")"}
	}
	return both(text)
}

func (w *world) test(c worldColumn, others []worldColumn) wording {
	column, op := c.folded(c.String()), both(pick(w, []string{"=", "!=", "<", "<=", ">", ">="}))
	value := func() wording { return c.folded(c.literal(pick(w, c.values))) }
	not := pick(w, []string{"", "", "not "})
	switch kind := w.IntN(9); {
	case kind == 0:
		return both(c.String() + " is " + not + "null")
	case kind == 1:
		return joinWordings([]wording{column, joinWordings([]wording{value(), value(), value()}, ", ").within(not + "in (%s)")}, " ")
	case kind == 2:
		return joinWordings([]wording{column, both(not + "between"), value(), both("and"), value()}, " ")
	case kind == 3 && c.family == "text":
		part := c.literal(pick(w, []string{"A", "ö", "%", "'", "o w"}))
		return wording{c.String() + " " + not + "contains " + part, not + "strpos(" + column.sql + ", lower(" + part + ")) > 0"}
	case kind == 4:
		others = slices.DeleteFunc(slices.Clone(others), func(other worldColumn) bool { return other.family != c.family || other.String() == c.String() })
		if len(others) > 0 && strings.HasPrefix(c.name, "c") {
			return joinWordings([]wording{column, op, c.folded(pick(w, others).String())}, " ")
		}
	}
	return joinWordings([]wording{column, op, value()}, " ")
}

func (w *world) condition(columns, data []worldColumn, depth int) wording {
	if depth == 0 || w.IntN(2) == 0 {
		return w.test(pick(w, columns), data)
	}
	terms := []wording{w.condition(columns, data, depth-1), w.condition(columns, data, depth-1)}
	return joinWordings(terms, pick(w, []string{" or ", " or ", " and "})).within(pick(w, []string{"(%s)", "(%s)", "not (%s)"}))
}

// joins picks connected tables. MQL names a join only where there are two, and SQL always.
func (w *world) joins() (tables []*worldTable, where []wording) {
	tables = []*worldTable{pick(w, w.tables)}
	for range w.IntN(6) {
		child := pick(w, w.tables)
		if child.parent == nil || slices.Contains(tables, child) == slices.Contains(tables, child.parent) {
			continue
		}
		tables = append(slices.DeleteFunc(tables, func(t *worldTable) bool { return t == child || t == child.parent }), child, child.parent)
		for i, c := range pick(w, child.refers) {
			pair := both(c.String() + " = " + child.parent.key[i].String())
			if len(child.refers) == 1 {
				pair.mql = ""
			}
			where = append(where, pair)
		}
	}
	return tables, where
}

func (w *world) aggregate(c worldColumn) (wording, sort) {
	functions := []string{"count"}
	if c.family != "boolean" && c.family != "uuid" {
		functions = append(functions, "min", "max")
	}
	if c.family == "number" {
		functions = append(functions, "sum", "avg", "sum", "avg")
	}
	function := pick(w, functions)
	if function == "min" || function == "max" {
		return both(function + "(" + c.String() + ")"), c.sort
	}
	return both(function + "(" + c.String() + ")"), integers
}

func (w *world) question() question {
	var q question
	var where, outputs, groups, order []wording
	var columns, data []worldColumn
	var from []string
	q.tables, where = w.joins()
	for _, table := range q.tables {
		columns, data, from = append(columns, table.columns...), append(data, table.data...), append(from, table.name)
	}
	for range w.IntN(3) {
		where = append(where, w.condition(columns, data, 2))
	}
	aggregates := w.IntN(3) == 0
	for _, table := range append(slices.Clone(q.tables), pick(w, q.tables)) {
		c := pick(w, table.columns)
		output, kind := both(c.String()), c.sort
		switch {
		case aggregates && w.IntN(3) == 0:
			groups = append(groups, output)
		case aggregates:
			output, kind = w.aggregate(c)
		}
		outputs, q.outputs = append(outputs, output), append(q.outputs, kind)
	}
	if aggregates && w.IntN(2) == 0 {
		outputs, q.outputs = append(outputs, both("count(*)")), append(q.outputs, integers)
	}
	// SQL's sums of floats are rounded, so they may neither tie nor differ as exact ones do.
	inexact := slices.ContainsFunc(outputs, func(o wording) bool { return strings.HasPrefix(o.sql, "sum") || strings.HasPrefix(o.sql, "avg") })
	q.wording = wording{"Get ", "select "}
	add := func(keyword string, all []wording, separator string) {
		spelt := slices.DeleteFunc(slices.Clone(all), func(one wording) bool { return one.mql == "" })
		if len(spelt) > 0 {
			q.mql += keyword + joinWordings(spelt, separator).mql
		}
		if len(all) > 0 {
			q.sql += keyword + joinWordings(all, separator).sql
		}
	}
	if w.IntN(4) == 0 && !inexact {
		add("", []wording{both("distinct ")}, "")
	}
	add("", outputs, ", ")
	q.sql += " from " + strings.Join(from, ", ")
	add(" where ", where, " and ")
	_, q.rows, _ = strings.Cut(q.sql, " from ")
	add(" group by ", groups, ", ")
	q.ordered = w.IntN(3) == 0 && !inexact
	if !q.ordered {
		return q
	}
	for _, i := range w.Perm(len(outputs)) { // Every output is a key, so that just one order is right.
		key := outputs[i].within(pick(w, []string{"%s", "%s desc"}))
		order = append(order, wording{key.mql, key.sql + " nulls last"})
	}
	add(" order by ", order, ", ")
	if first := fmt.Sprint(1 + w.IntN(6)); w.IntN(2) == 0 {
		add(" ", []wording{{"first " + first, "limit " + first}}, "")
	}
	return q
}

func (q question) spell(rows [][]any) (all []string) {
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = q.outputs[i].same(cell)
		}
		all = append(all, strings.Join(cells, "|"))
	}
	if !q.ordered {
		slices.Sort(all)
	}
	return all
}

// oracle reads each value as the database writes it, and not as its driver would.
func (q question) oracle(t *testing.T, engine string, d database) []string {
	var columns, outputs []string
	for i := range q.outputs {
		columns, outputs = append(columns, fmt.Sprint("o", i)), append(outputs, fmt.Sprintf("cast(o%d as text)", i))
	}
	text := fmt.Sprintf("with q(%s) as materialized (%s) select %s from q", strings.Join(columns, ", "), q.sql, strings.Join(outputs, ", "))
	if engine == "sqlite" {
		text = toSQLite.Replace(text)
	}
	return q.spell(d.cells(t, text))
}

// buy returns the rows, or else why there are none, once it has seen that nothing was paid.
func (v *venue) buy(text string) (rows [][]any, deal client.MarketDeal, refusal string) {
	v.t.Helper()
	before := v.balance("buyer")
	task, err := v.buyer.Post(v.ctx, client.MarketPost{MQL: text})
	if err == nil && task.State == wire.TaskOpen {
		_, err = v.buyer.Cancel(v.ctx, task.ID)
		testkit.Must(v.t, err)
	}
	if err == nil {
		task, err = v.buyer.Wait(v.ctx, task.ID)
	}
	if err != nil {
		if after := v.balance("buyer"); after != before {
			v.t.Errorf("%s\nwas refused, but the balance went from %s to %s: %v", text, before, after, err)
		}
		return nil, deal, err.Error()
	}
	deal = task.Deals[len(task.Deals)-1]
	for row, err := range v.buyer.Rows(v.ctx, deal) {
		testkit.Must(v.t, err)
		rows = append(rows, row)
	}
	return rows, deal, ""
}

// Each answer equals that of SQL on the whole of the data, or is not paid for. COPPICE_LONG=1 asks 10,000 questions.
func TestRandomQuestionsAreAnsweredAsSQLDoes(t *testing.T) {
	t.Parallel()
	worlds, each := uint64(6), 40
	if testkit.Long() {
		worlds = 250
	}
	postgres := newPostgres(t)
	postgres.SetMaxOpenConns(1)
	postgres.exec(t, "set timezone = 'UTC'")
	var asked, contradictory, answered, shared, withRows, covered, coveredAnswered int
	for seed := range worlds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, v := newWorld(t, seed, postgres), newVenue(t)
			w.sell(v)
			for range each {
				q := w.question()
				rows, deal, refusal := v.buy(q.mql + " using semantic partial with price = 100")
				asked++
				coverable := !slices.Contains(q.tables, w.holed)
				if strings.Contains(refusal, "no row can meet") {
					contradictory++
					if found := postgres.cells(t, "select 1 from "+q.rows); found != nil {
						t.Errorf("%s\nhas %d rows, and was refused: %s", q.mql, len(found), refusal)
					}
					continue
				}
				if coverable {
					covered++
				}
				if refusal != "" {
					if coverable {
						t.Logf("%s\nwas refused: %s", q.mql, refusal)
					}
					continue
				}
				answered, shared, withRows = answered+1, shared+min(len(deal.Sales)-1, 1), withRows+min(len(rows), 1)
				if coverable {
					coveredAnswered++
				}
				for _, engine := range slices.Sorted(maps.Keys(w.oracles)) {
					if got, want := q.spell(rows), q.oracle(t, engine, w.oracles[engine]); !slices.Equal(got, want) {
						t.Errorf("%s\n%s\ngot  %.600s\nwant %.600s, from %s\n%+v", q.mql, q.sql, fmt.Sprint(got), fmt.Sprint(want), engine, deal.MarketPlan)
					}
				}
			}
		})
	}
	t.Logf("%d questions, %d refused as contradictory, %d answered (%d by several sellers, %d with rows); of the %d that the sellers cover, %d answered",
		asked, contradictory, answered, shared, withRows, covered, coveredAnswered)
	if coveredAnswered*100 < covered*95 {
		t.Errorf("only %d were answered of the %d questions that the sellers cover", coveredAnswered, covered)
	}
}
