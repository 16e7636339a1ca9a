package mql

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The aggregates. The column of CountRows only says which table is meant: it is Star, perhaps with a scope.
const (
	CountRows = "count(*)"
	Count     = "count"
	Sum       = "sum"
	Min       = "min"
	Max       = "max"
	Avg       = "avg"

	Star = "*"
)

// A Select is a question, without its terms. It is the one form in which the parser, the planner, the sellers and the
// broker have it: only C differs, which is whatever each names a column by.
type Select[C comparable] struct {
	Distinct bool        `json:"distinct,omitempty"`
	Outputs  []Output[C] `json:"outputs"`
	// Where must all hold.
	Where []Condition[C] `json:"where,omitempty"`
	Group []C            `json:"group,omitempty"`
	Order []Order[C]     `json:"order,omitempty"`
	// First is 0 for all rows.
	First int `json:"first,omitempty"`
}

// An Output is a column, or an aggregate of one.
type Output[C comparable] struct {
	Func   string `json:"func,omitempty"`
	Column C      `json:"column"`
	// Weight is set where each row is itself the aggregate of some rows. It is the column that counts them.
	Weight *C `json:"weight,omitempty"`
}

// An Order is one key by which rows are sorted. Nulls come last either way.
type Order[C comparable] struct {
	Output[C]
	Desc bool `json:"desc,omitempty"`
}

// Computed returns the outputs, and then what the order needs.
func (s Select[C]) Computed() []Output[C] {
	all := slices.Clip(s.Outputs)
	for _, key := range s.Order {
		all = append(all, key.Output)
	}
	return all
}

// Aggregates reports whether its rows are groups.
func (s Select[C]) Aggregates() bool {
	return len(s.Group) > 0 || slices.ContainsFunc(s.Computed(), func(o Output[C]) bool { return o.Func != "" })
}

// Plain reports whether it only picks rows and columns.
func (s Select[C]) Plain() bool {
	return !s.Distinct && len(s.Order) == 0 && s.First == 0 && !s.Aggregates()
}

// Columns returns every column that it names, outputs first and with repeats, in the order in which Rename meets them.
func (s Select[C]) Columns() []C {
	columns := make([]C, 0, len(s.Outputs)+len(s.Where))
	add := func(o Output[C]) {
		columns = append(columns, o.Column)
		if o.Weight != nil {
			columns = append(columns, *o.Weight)
		}
	}
	for _, o := range s.Outputs {
		add(o)
	}
	columns = append(append(columns, Columns(s.Where...)...), s.Group...)
	for _, key := range s.Order {
		add(key.Output)
	}
	return columns
}

// Rename copies a Select, with other names for its columns.
func Rename[C, D comparable](s Select[C], rename func(C) D) Select[D] {
	output := func(o Output[C]) Output[D] {
		renamed := Output[D]{Func: o.Func, Column: rename(o.Column)}
		if o.Weight != nil {
			renamed.Weight = new(rename(*o.Weight))
		}
		return renamed
	}
	renamed := Select[D]{Distinct: s.Distinct, First: s.First}
	for _, o := range s.Outputs {
		renamed.Outputs = append(renamed.Outputs, output(o))
	}
	renamed.Where = RenameWhere(s.Where, rename)
	for _, column := range s.Group {
		renamed.Group = append(renamed.Group, rename(column))
	}
	for _, key := range s.Order {
		renamed.Order = append(renamed.Order, Order[D]{output(key.Output), key.Desc})
	}
	return renamed
}

// Check refuses what has no one meaning in SQL. same reports whether two names are for one column.
func (s Select[C]) Check(same func(x, y C) bool) error {
	aggregates := s.Aggregates()
	for _, o := range s.Computed() {
		if aggregates && o.Func == "" && !slices.ContainsFunc(s.Group, func(c C) bool { return same(c, o.Column) }) {
			return fmt.Errorf("%v has many values in a group; add it to \"group by\", or get an aggregate of it", o)
		}
	}
	for _, key := range s.Order {
		if s.Distinct && !slices.ContainsFunc(s.Outputs, func(o Output[C]) bool { return o.Func == key.Func && same(o.Column, key.Column) }) {
			return fmt.Errorf("distinct rows can be ordered only by what they hold; get %v too", key.Output)
		}
	}
	return nil
}

func (o Output[C]) String() string {
	switch name, _ := any(o.Column).(Name); {
	case o.Func == "":
		return fmt.Sprint(o.Column)
	case o.Func != CountRows:
		return fmt.Sprint(o.Func, "(", o.Column, ")")
	case name.Scope != "":
		return "count(" + quoteName(name.Scope) + ".*)"
	}
	return CountRows
}

func (o Order[C]) String() string {
	if o.Desc {
		return o.Output.String() + " desc"
	}
	return o.Output.String()
}

// String writes what follows "Get".
func (s Select[C]) String() string {
	var text strings.Builder
	if s.Distinct {
		text.WriteString("distinct ")
	}
	text.WriteString(join(s.Outputs, ", "))
	if len(s.Where) > 0 {
		text.WriteString(" where " + Join(And, s.Where...).String())
	}
	if len(s.Group) > 0 {
		text.WriteString(" group by " + join(s.Group, ", "))
	}
	if len(s.Order) > 0 {
		text.WriteString(" order by " + join(s.Order, ", "))
	}
	if s.First > 0 {
		text.WriteString(" first " + strconv.Itoa(s.First))
	}
	return text.String()
}
