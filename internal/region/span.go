// Package region sees a filter as a region of the space of messages: sets of values of single fields, joined by and
// and or. The tree's covers and the policies that grow the tree both reason about filters in this form.
package region

import (
	"cmp"
	"slices"
	"sort"

	"github.com/coppice-mq/coppice/filter"
)

// A Side says where a Cut lies in relation to its value.
type Side int8

// The sides. First and Last are the ends of the line, and have no value.
const (
	First  Side = -2
	Before Side = -1
	At     Side = 0
	After  Side = 1
	Last   Side = 2
)

// A Cut is a place on the line of the values of one kind. Cuts spare the arithmetic of spans from telling open ends
// from closed ones.
type Cut struct {
	Value filter.Value
	Side  Side
}

// Finite reports whether the cut has a value.
func (c Cut) Finite() bool { return c.Side != First && c.Side != Last }

// Compare orders two cuts on the same line.
func (c Cut) Compare(d Cut) int {
	if c.Finite() && d.Finite() {
		if order := c.Value.Compare(d.Value); order != 0 {
			return order
		}
	}
	return cmp.Compare(c.Side, d.Side)
}

// A Span holds the values between two cuts.
type Span struct{ From, To Cut }

// Point is the span that holds v alone.
func Point(v filter.Value) Span { return Span{Cut{v, Before}, Cut{v, After}} }

// SpanOf converts a range.
func SpanOf(r filter.Range) Span {
	return Span{cutOf(r.Low, r.LowOpen, First, Before), cutOf(r.High, r.HighOpen, Last, After)}
}

func cutOf(v filter.Value, open bool, unbounded, closed Side) Cut {
	switch {
	case v.Kind() == filter.Missing:
		return Cut{Side: unbounded}
	case open:
		return Cut{v, -closed}
	}
	return Cut{v, closed}
}

// Range converts the span back.
func (s Span) Range() filter.Range {
	return filter.Range{Low: s.From.Value, LowOpen: s.From.Side == After, High: s.To.Value, HighOpen: s.To.Side == Before}
}

// IsPoint reports whether the span holds exactly one value.
func (s Span) IsPoint() bool {
	return s.From.Side == Before && s.To.Side == After && s.From.Value == s.To.Value
}

// Ends returns the cuts of the span that have a value.
func (s Span) Ends() []Cut {
	return slices.DeleteFunc([]Cut{s.From, s.To}, func(c Cut) bool { return !c.Finite() })
}

// Kind returns the kind of the span's values, if it has an end.
func (s Span) Kind() filter.Kind {
	if s.From.Finite() {
		return s.From.Value.Kind()
	}
	return s.To.Value.Kind()
}

// Same reports whether two spans, of any kinds, hold the same values.
func (s Span) Same(t Span) bool { return s.Kind() == t.Kind() && s.Holds(t) && t.Holds(s) }

// Empty reports whether the span holds nothing.
func (s Span) Empty() bool { return s.From.Compare(s.To) >= 0 }

// Holds reports whether all of t lies in s.
func (s Span) Holds(t Span) bool { return s.From.Compare(t.From) <= 0 && t.To.Compare(s.To) <= 0 }

// A Set is a sorted list of disjoint spans.
type Set []Span

// Union returns the set of all that the spans hold, with neighbours joined.
func Union(spans ...Span) Set {
	sorted := slices.DeleteFunc(slices.Clone(spans), Span.Empty)
	slices.SortFunc(sorted, func(a, b Span) int { return a.From.Compare(b.From) })
	set := Set(sorted[:0])
	for _, span := range sorted {
		last := len(set) - 1
		switch {
		case last < 0 || set[last].To.Compare(span.From) < 0:
			set = append(set, span)
		case set[last].To.Compare(span.To) < 0:
			set[last].To = span.To
		}
	}
	return set
}

// Complement returns what the set lacks, among the values of a kind.
func (s Set) Complement(kind filter.Kind) Set {
	var gaps Set
	if kind == filter.Bool {
		for _, b := range []bool{false, true} {
			if point := Point(filter.BoolValue(b)); !s.Holds(point) {
				gaps = append(gaps, point)
			}
		}
		return gaps
	}
	from := Cut{Side: First}
	for _, span := range s {
		gaps = append(gaps, Span{from, span.From})
		from = span.To
	}
	return slices.DeleteFunc(append(gaps, Span{from, Cut{Side: Last}}), Span.Empty)
}

// Intersect returns what both sets hold.
func (s Set) Intersect(t Set) Set {
	var both Set
	for _, span := range s {
		from, to := t.Overlapping(span)
		for _, other := range t[from:to] {
			if other.From.Compare(span.From) < 0 {
				other.From = span.From
			}
			if other.To.Compare(span.To) > 0 {
				other.To = span.To
			}
			both = append(both, other)
		}
	}
	return both
}

// Overlapping returns the bounds of the run of spans that share a value with span.
func (s Set) Overlapping(span Span) (from, to int) {
	from = sort.Search(len(s), func(i int) bool { return s[i].To.Compare(span.From) > 0 })
	return from, from + sort.Search(len(s)-from, func(i int) bool { return s[from+i].From.Compare(span.To) >= 0 })
}

// Overlaps reports whether the set holds any of span.
func (s Set) Overlaps(span Span) bool {
	from, to := s.Overlapping(span)
	return from < to
}

// Find returns the index of the span that holds v, or -1.
func (s Set) Find(v filter.Value) int {
	at := Cut{v, At}
	low, high := 0, len(s)
	for low < high {
		if middle := (low + high) / 2; s[middle].To.Compare(at) < 0 {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if low < len(s) && s[low].From.Compare(at) < 0 {
		return low
	}
	return -1
}

// Holds reports whether one span of the set holds all of span.
func (s Set) Holds(span Span) bool {
	from, to := s.Overlapping(span)
	return from < to && s[from].Holds(span)
}

// HoldsAll reports whether the set holds every span of t.
func (s Set) HoldsAll(t Set) bool {
	return !slices.ContainsFunc(t, func(span Span) bool { return !s.Holds(span) })
}

// Points reports whether the set is a list of single values.
func (s Set) Points() bool {
	return !slices.ContainsFunc(s, func(span Span) bool { return !span.IsPoint() })
}

// Divide returns the spans into which cuts divide the whole line.
func Divide(cuts []Cut) Set {
	var set Set
	from := Cut{Side: First}
	for _, to := range append(slices.SortedFunc(slices.Values(cuts), Cut.Compare), Cut{Side: Last}) {
		if span := (Span{from, to}); !span.Empty() {
			set = append(set, span)
		}
		from = to
	}
	return set
}
