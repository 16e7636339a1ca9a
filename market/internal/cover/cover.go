// Package cover reasons about conditions without seeing any rows: whether some can hold together, and so whether the
// parts of a table overlap, and whether they add up to what a question needs.
package cover

import (
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// mostSteps bounds the work of one answer.
const mostSteps = 300_000

// A Column is what is known of all the values in one.
type Column struct {
	Type *value.Type
	// Whole says that it holds only integers, or only days.
	NotNull, Whole bool
}

// Possible is false only if no row can meet all the conditions. Where it cannot tell, it is true.
func Possible[C comparable](where []mql.Condition[C], describe func(C) Column) bool {
	s := &solver[C]{lines: map[C]*line{}, opaque: map[string]*variable{}}
	mql.EachTest(where, func(c *mql.Condition[C]) {
		for _, column := range mql.Columns(*c) {
			if s.lines[column] == nil {
				s.lines[column] = &line{Column: describe(column)}
			}
		}
		if comparesWithValues(*c) {
			s.lines[c.Column].literals = append(s.lines[c.Column].literals, c.Values...)
		}
	})
	for _, l := range s.lines {
		l.divide()
	}
	return s.solve(s.formula(mql.Condition[C]{Op: mql.And, Terms: where}))
}

func comparesWithValues[C comparable](c mql.Condition[C]) bool {
	return c.Other == nil && mql.Operator(c.Op) != ""
}

// A variable is tried at each of its choices in turn.
type variable struct {
	choices []int
	chosen  int
	set     bool
}

// A formula is a test of one variable, or terms that must all hold or of which one must.
type formula struct {
	or       bool
	terms    []formula
	variable *variable
	holds    func(choice int) bool
}

type solver[C comparable] struct {
	lines map[C]*line
	// opaque has a truth for each test that is not understood, which its opposite shares.
	opaque map[string]*variable
	steps  int
}

func (s *solver[C]) formula(c mql.Condition[C]) formula {
	if c.Joins() {
		f := formula{or: c.Op == mql.Or}
		for _, term := range c.Terms {
			f.terms = append(f.terms, s.formula(term))
		}
		return f
	}
	l := s.lines[c.Column]
	if c.Op == mql.IsNull || c.Op == mql.IsNotNull {
		return formula{variable: &l.variable, holds: func(place int) bool { return (place == null) == (c.Op == mql.IsNull) }}
	}
	if comparesWithValues(c) && l.understands(c.Op, c.Quoted) {
		places := l.placesOf(c.Values)
		return formula{variable: &l.variable, holds: func(place int) bool { return place != null && value.HoldsAmong(c.Op, place, places) }}
	}
	var f formula
	for _, column := range mql.Columns(c) {
		f.terms = append(f.terms, s.formula(mql.Condition[C]{Op: mql.IsNotNull, Column: column}))
	}
	wanted := 1
	if opposite := mql.Opposite(c.Op); opposite < c.Op && (len(c.Values) <= 1 || !value.Orders(c.Op)) {
		c.Op, wanted = opposite, 0
	}
	name := fmt.Sprintf("%#v %s %q", mql.Columns(c), c.Op, c.Values)
	if s.opaque[name] == nil {
		s.opaque[name] = &variable{choices: []int{0, 1}}
	}
	f.terms = append(f.terms, formula{variable: s.opaque[name], holds: func(truth int) bool { return truth == wanted }})
	return f
}

// judge returns whether f holds, or else a variable that must be chosen first.
func (s *solver[C]) judge(f *formula) (holds bool, open *variable) {
	s.steps++
	if v := f.variable; v != nil {
		if !v.set {
			return false, v
		}
		return f.holds(v.chosen), nil
	}
	for i := range f.terms {
		switch holds, needed := s.judge(&f.terms[i]); {
		case needed == nil && holds == f.or:
			return holds, nil
		case open == nil:
			open = needed
		}
	}
	return !f.or, open
}

func (s *solver[C]) solve(f formula) bool {
	holds, open := s.judge(&f)
	if open == nil || s.steps > mostSteps {
		return holds || open != nil
	}
	open.set = true
	defer func() { open.set = false }()
	return slices.ContainsFunc(open.choices, func(choice int) bool {
		open.chosen = choice
		return s.solve(f)
	})
}
