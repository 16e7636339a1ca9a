package mql

import (
	"fmt"
	"slices"
	"strings"
)

// The operators beside the six comparisons.
const (
	And         = "and"
	Or          = "or"
	IsNull      = "is null"
	IsNotNull   = "is not null"
	Contains    = "contains"
	NotContains = "not contains"
)

// A Condition is a test of a row, whose columns go by names of type C. There is no "not": it is worked into the
// operators, so a comparison with null is simply false, and the rows chosen are those that SQL chooses.
type Condition[C comparable] struct {
	Op string `json:"op"`
	// Terms are what And and Or join.
	Terms  []Condition[C] `json:"terms,omitempty"`
	Column C              `json:"column,omitzero"`
	// Other is the column that it is compared with, if not with Values.
	Other *C `json:"other,omitempty"`
	// A comparison holds if it does for any of the Values; "!=", for all. Quoted says that a number was in quotes.
	Values []string `json:"values,omitempty"`
	Quoted bool     `json:"quoted,omitempty"`
	// Previous names the column of the previous step that gives the Values.
	Previous string `json:"-"`
}

// Joins reports whether it is an And or an Or.
func (c Condition[C]) Joins() bool { return c.Op == And || c.Op == Or }

// Join makes an And or an Or, without needless nesting.
func Join[C comparable](op string, terms ...Condition[C]) Condition[C] {
	if len(terms) == 1 {
		return terms[0]
	}
	joined := Condition[C]{Op: op}
	for _, term := range terms {
		if term.Op == op {
			joined.Terms = append(joined.Terms, term.Terms...)
		} else {
			joined.Terms = append(joined.Terms, term)
		}
	}
	return joined
}

// Conjuncts returns the conditions that must all hold for it to.
func (c Condition[C]) Conjuncts() []Condition[C] {
	if c.Op == And {
		return c.Terms
	}
	return []Condition[C]{c}
}

var opposites = []string{And, Or, IsNull, IsNotNull, Contains, NotContains, "=", "!=", "<", ">=", ">", "<="}

// Opposite returns the operator that is true where op is false.
func Opposite(op string) string { return opposites[slices.Index(opposites, op)^1] }

// Not is SQL's: a comparison with null stays untrue.
func (c Condition[C]) Not() Condition[C] {
	c.Op, c.Terms = Opposite(c.Op), slices.Clone(c.Terms)
	for i, term := range c.Terms {
		c.Terms[i] = term.Not()
	}
	return c
}

// Complement is true of exactly the rows of which c is not, nulls among them.
func (c Condition[C]) Complement() Condition[C] {
	var terms []Condition[C]
	switch c.Op {
	case IsNull, IsNotNull:
		return c.Not()
	case And, Or:
		for _, term := range c.Terms {
			terms = append(terms, term.Complement())
		}
		return Join(Opposite(c.Op), terms...)
	}
	for _, column := range Columns(c) {
		terms = append(terms, Condition[C]{Op: IsNull, Column: column})
	}
	return Join(Or, append(terms, c.Not())...)
}

// Equal reports whether two conditions are written alike.
func (c Condition[C]) Equal(d Condition[C]) bool {
	return c.Op == d.Op && c.Column == d.Column && slices.Equal(c.Values, d.Values) && slices.EqualFunc(c.Terms, d.Terms, Condition[C].Equal) &&
		(c.Other == nil) == (d.Other == nil) && (c.Other == nil || *c.Other == *d.Other)
}

// EachTest visits every condition that is neither an And nor an Or, and may change it.
func EachTest[C comparable](where []Condition[C], visit func(*Condition[C])) {
	for i := range where {
		if where[i].Joins() {
			EachTest(where[i].Terms, visit)
		} else {
			visit(&where[i])
		}
	}
}

// Columns returns the columns that conditions read, in order and with repeats.
func Columns[C comparable](where ...Condition[C]) (columns []C) {
	EachTest(where, func(c *Condition[C]) {
		columns = append(columns, c.Column)
		if c.Other != nil {
			columns = append(columns, *c.Other)
		}
	})
	return columns
}

// RenameWhere copies conditions, with other names for their columns.
func RenameWhere[C, D comparable](where []Condition[C], rename func(C) D) []Condition[D] {
	if len(where) == 0 {
		return nil
	}
	renamed := make([]Condition[D], len(where))
	for i, c := range where {
		renamed[i] = Condition[D]{Op: c.Op, Terms: RenameWhere(c.Terms, rename), Values: c.Values, Quoted: c.Quoted, Previous: c.Previous}
		if !c.Joins() {
			renamed[i].Column = rename(c.Column)
		}
		if c.Other != nil {
			renamed[i].Other = new(rename(*c.Other))
		}
	}
	return renamed
}

// FormatWhere writes conditions so that ParseWhere reads them back.
func FormatWhere(where []Condition[Name]) string { return Join(And, where...).String() }

func (c Condition[C]) String() string {
	column := fmt.Sprint(c.Column)
	switch {
	case c.Joins():
		terms := make([]string, len(c.Terms))
		for i, term := range c.Terms {
			terms[i] = term.String()
			if term.Joins() {
				terms[i] = "(" + terms[i] + ")"
			}
		}
		return strings.Join(terms, " "+c.Op+" ")
	case c.Op == IsNull || c.Op == IsNotNull:
		return column + " " + c.Op
	case c.Other != nil:
		return fmt.Sprint(column, " ", c.Op, " ", *c.Other)
	case c.Previous != "":
		return column + " " + c.Op + " $" + quoteName(c.Previous)
	}
	values := make([]string, len(c.Values))
	for i, value := range c.Values {
		values[i] = quoteText(value)
		if !c.Quoted {
			values[i] = Literal(value)
		}
	}
	switch list := strings.Join(values, ", "); {
	case len(values) == 1:
		return column + " " + c.Op + " " + list
	case c.Op == "=":
		return column + " in (" + list + ")"
	case c.Op == "!=":
		return column + " not in (" + list + ")"
	default:
		return column + " " + c.Op + " any (" + list + ")"
	}
}
