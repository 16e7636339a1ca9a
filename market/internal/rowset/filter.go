// Package rowset runs a question over rows: it filters, groups, sorts and cuts them. The broker does so with what
// sellers deliver, and a proxy with whatever its database cannot do by the market's own rules.
package rowset

import (
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// A Row has a cell for each Column: nil, a json.Number or a string.
type Row = []any

// A Column is what the rows hold at one index.
type Column struct {
	Name string      `json:"name"`
	Type *value.Type `json:"type"`
}

// Refuse makes an error of package value, or nil, into one that names the column, and that a buyer may read.
func (c Column) Refuse(err error) error {
	if err == nil {
		return nil
	}
	return wire.Errorf(wire.CodeBadRequest, "%s %v", c.Name, err)
}

// A Filter says whether a row meets conditions.
type Filter func(Row) (bool, error)

// NewFilter refuses conditions that do not suit the columns' types. It tests them in order, and no further than it must.
func NewFilter(where []mql.Condition[int], columns []Column) (Filter, error) {
	return compile(mql.Condition[int]{Op: mql.And, Terms: where}, columns)
}

func compile(c mql.Condition[int], columns []Column) (Filter, error) {
	switch {
	case c.Joins():
		return compileTerms(c, columns)
	case c.Op == mql.IsNull || c.Op == mql.IsNotNull:
		return func(row Row) (bool, error) { return (row[c.Column] == nil) == (c.Op == mql.IsNull), nil }, nil
	}
	column := columns[c.Column]
	var test value.Test
	var err error
	switch {
	case (c.Op == mql.Contains || c.Op == mql.NotContains) && len(c.Values) == 1:
		test, err = column.Type.Contains(c.Values[0])
	case c.Op == "" || mql.Operator(c.Op) != c.Op:
		return nil, wire.Errorf(wire.CodeBadRequest, "%.40q is no comparison", c.Op)
	case c.Other != nil:
		return compilePair(c, columns)
	default:
		test, err = column.Type.Test(c.Op, c.Values, c.Quoted)
	}
	return func(row Row) (bool, error) {
		if row[c.Column] == nil {
			return false, nil
		}
		holds, err := test(row[c.Column])
		return holds != (c.Op == mql.NotContains), column.Refuse(err)
	}, column.Refuse(err)
}

func compileTerms(c mql.Condition[int], columns []Column) (Filter, error) {
	terms := make([]Filter, len(c.Terms))
	for i, term := range c.Terms {
		var err error
		if terms[i], err = compile(term, columns); err != nil {
			return nil, err
		}
	}
	decisive := c.Op == mql.Or
	return func(row Row) (bool, error) {
		for _, term := range terms {
			if holds, err := term(row); err != nil || holds == decisive {
				return holds, err
			}
		}
		return !decisive, nil
	}, nil
}

func compilePair(c mql.Condition[int], columns []Column) (Filter, error) {
	column := columns[c.Column]
	compare, err := column.Type.Against(columns[*c.Other].Type)
	return func(row Row) (bool, error) {
		if row[c.Column] == nil || row[*c.Other] == nil {
			return false, nil
		}
		order, err := compare(row[c.Column], row[*c.Other])
		return value.Holds(c.Op, order), column.Refuse(err)
	}, column.Refuse(err)
}
