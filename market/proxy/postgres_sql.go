package proxy

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

type postgres struct {
	// unicode is true if the database can hold any character.
	unicode bool
}

// prepare has the server enforce the time limit too, in case the proxy dies, and fixes how values are written.
func (postgres) prepare(ctx context.Context, tx *sql.Tx, limit time.Duration) error {
	_, err := tx.ExecContext(ctx, `select set_config('statement_timeout', $1, true), set_config('TimeZone', 'UTC', true),
		set_config('DateStyle', 'ISO', true), set_config('IntervalStyle', 'postgres', true), set_config('extra_float_digits', '1', true)`,
		strconv.FormatInt(limit.Milliseconds()+1, 10))
	return err
}

// postgresValue is a field as its type beneath any domains, with money as a number.
func postgresValue(f field) string {
	switch {
	case f.native == "money":
		return f.sql() + "::money::numeric"
	case f.domain:
		return f.sql() + "::" + f.cast
	}
	return f.sql()
}

// postgresExact is postgresValue, with a float as the decimal that spells it.
func postgresExact(f field) string {
	if f.native == "float4" || f.native == "float8" {
		return f.sql() + "::text::numeric"
	}
	return postgresValue(f)
}

func (postgres) output(f field) string { return postgresValue(f) + "::text" }

func (postgres) from(q *query) (tables, joins []string) {
	for i, t := range q.tables {
		tables = append(tables, t.sql+" "+alias(i))
	}
	for _, pair := range q.joins {
		kind, sides := value.Joining(pair[0].kind, pair[1].kind), [2]string{}
		for i, f := range pair {
			sides[i] = postgresValue(f)
			if other := pair[1-i]; f.kind != kind && (f.kind.Kind != kind.Kind || f.native != other.native && kind.Kind == wire.ColumnText) {
				sides[i] += "::text::" + other.cast
			}
		}
		joins = append(joins, sides[0]+" = "+sides[1])
	}
	return tables, joins
}

func (d postgres) test(s *statement, q *query, c mql.Condition[int]) (test string, exact bool) {
	before := len(s.parameters)
	test, exact = d.condition(s, q, c)
	if !exact {
		s.parameters = s.parameters[:before]
		return "", false
	}
	return test, true
}

func (s *statement) parameter(value any, cast string) string {
	s.parameters = append(s.parameters, value)
	return fmt.Sprintf("$%d::%s", len(s.parameters), cast)
}

func (d postgres) condition(s *statement, q *query, c mql.Condition[int]) (test string, exact bool) {
	if c.Joins() {
		terms := make([]string, len(c.Terms))
		for i, term := range c.Terms {
			terms[i], exact = d.condition(s, q, term)
			if !exact {
				return "", false
			}
		}
		return "(" + strings.Join(terms, " "+c.Op+" ") + ")", len(terms) > 0
	}
	f := q.fields[c.Column]
	left, cast := postgresExact(f), f.cast
	switch isText, contains := f.kind.Kind == wire.ColumnText, c.Op == mql.Contains || c.Op == mql.NotContains; {
	case c.Op == mql.IsNull || c.Op == mql.IsNotNull:
		return f.sql() + " " + c.Op, f.kind.Kind != wire.ColumnOther // A row of nulls "is null" too.
	case isText && (!d.unicode || c.Other != nil || value.Orders(c.Op)), contains && !isText:
		return "", false
	case c.Other != nil:
		other := q.fields[*c.Other]
		return left + " " + c.Op + " " + postgresExact(other), f.kind.Kind != wire.ColumnEnum || f.cast == other.cast
	case contains:
		found := "strpos(" + postgresFolded(s, f, c.Values) + ", " + s.parameter(value.Fold(c.Values[0]), "text") + ") > 0"
		return "(" + found + ") = " + strconv.FormatBool(c.Op == mql.Contains), true
	case len(c.Values) == 0:
		return "", false
	case isText:
		left, cast = postgresFolded(s, f, c.Values), "text"
	case f.kind.Kind == wire.ColumnTime:
		cast = "timestamptz"
	case f.kind.Kind == wire.ColumnNumber && f.whole && !slices.ContainsFunc(c.Values, notInteger):
		cast = "int8" // This leaves the column's index usable.
	case f.kind.Kind == wire.ColumnNumber:
		cast = "numeric"
	}
	literals := make([]string, len(c.Values))
	for i, literal := range c.Values {
		literals[i], exact = f.kind.Standard(literal)
		if !exact {
			return "", false
		}
	}
	switch {
	case len(literals) == 1:
		return left + " " + c.Op + " " + s.parameter(literals[0], "text::"+cast), true
	case c.Op == "!=":
		return left + " != all(" + s.parameter(literals, "text[]::"+cast+"[]") + ")", true
	}
	return left + " " + c.Op + " any(" + s.parameter(literals, "text[]::"+cast+"[]") + ")", true
}

func notInteger(literal string) bool {
	_, err := strconv.ParseInt(literal, 10, 64)
	return err != nil
}

// postgresFolded folds text as far as matters for finding the literals in it. PostgreSQL's own lower() goes by the
// database's locale, so it is left only A to Z, and the other capitals of the literals' letters are listed.
func postgresFolded(s *statement, f field, literals []string) string {
	var capitals, small []rune
	letters := []rune(value.Fold(strings.Join(literals, "")))
	slices.Sort(letters)
	for _, letter := range slices.Compact(letters) {
		kin := []rune{'İ'} // It folds to i, though nothing folds to it.
		for other := unicode.SimpleFold(letter); other != letter; other = unicode.SimpleFold(other) {
			kin = append(kin, other)
		}
		for _, other := range kin {
			if other >= utf8.RuneSelf && value.Fold(string(other)) == string(letter) {
				capitals, small = append(capitals, other), append(small, letter)
			}
		}
	}
	folded := "lower(" + f.sql() + `::text collate "C")`
	if len(capitals) == 0 {
		return folded
	}
	return "translate(" + folded + ", " + s.parameter(string(capitals), "text") + ", " + s.parameter(string(small), "text") + ")"
}

func (postgres) reduce(s *statement, q *query, source string) bool {
	var computed, outputs, groups, order []string
	var returns []*value.Type
	for i, o := range q.Computed() {
		expression, kind := postgresOutput(o, q.fields[o.Column])
		if expression == "" {
			return false
		}
		name := "c" + strconv.Itoa(i)
		computed = append(computed, expression+" as "+name)
		switch key := i - len(q.Outputs); {
		case key < 0:
			outputs, returns = append(outputs, "q."+name+"::text"), append(returns, kind)
		case q.Order[key].Desc:
			order = append(order, "q."+name+" desc nulls last")
		default:
			order = append(order, "q."+name)
		}
	}
	inner := "select "
	if q.Distinct {
		inner += "distinct "
	}
	inner += strings.Join(computed, ", ") + source
	for _, column := range q.Group {
		groups = append(groups, postgresValue(q.fields[column]))
	}
	if len(groups) > 0 {
		inner += " group by " + strings.Join(groups, ", ")
	}
	s.text, s.returns = "select "+strings.Join(outputs, ", ")+" from ("+inner+") q", returns
	if len(order) > 0 {
		s.text += " order by " + strings.Join(order, ", ")
	}
	return true
}

// postgresOutput returns nothing for an aggregate that PostgreSQL lacks, or works out by other rules.
func postgresOutput(o mql.Output[int], f field) (expression string, kind *value.Type) {
	switch {
	case o.Weight != nil:
	case o.Func == "":
		return postgresValue(f), f.kind
	case o.Func == mql.CountRows:
		return "count(*)", value.Number
	case o.Func == mql.Count:
		return "count(" + f.sql() + ")", value.Number
	case (o.Func == mql.Sum || o.Func == mql.Avg) && f.kind == value.Number:
		return o.Func + "(" + postgresExact(f) + ")", value.Number
	case (o.Func == mql.Min || o.Func == mql.Max) && !slices.Contains([]string{wire.ColumnBoolean, wire.ColumnUUID, wire.ColumnOther}, f.kind.Kind):
		return o.Func + "(" + postgresValue(f) + ")", f.kind
	}
	return "", nil
}
