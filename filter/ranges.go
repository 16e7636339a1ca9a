package filter

import (
	"slices"
	"sort"
)

// A Range is the values of one kind from Low to High. An end that is Missing
// is unbounded, and one that is open is left out. A single value has Low == High.
type Range struct {
	Low, High         Value
	LowOpen, HighOpen bool
}

// Single returns the range's only value, if it is a single value.
func (r Range) Single() (Value, bool) { return r.Low, r.Low.kind != Missing && r.Low == r.High }

// Contains reports whether v, which must be of the range's kind, lies in it.
func (r Range) Contains(v Value) bool { return r.covers(point(v)) }

func point(v Value) Range { return Range{Low: v, High: v} }

// prefixRange returns the strings that start with prefix.
func prefixRange(prefix string) Range {
	r := Range{Low: StringValue(prefix)}
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			r.High, r.HighOpen = StringValue(prefix[:i]+string([]byte{prefix[i] + 1})), true
			break
		}
	}
	return r
}

// compareEnds orders two lower ends (outward is -1) or two upper ends (1).
func compareEnds(a Value, aOpen bool, b Value, bOpen bool, outward int) int {
	switch {
	case a.kind == Missing && b.kind == Missing:
		return 0
	case a.kind == Missing:
		return outward
	case b.kind == Missing:
		return -outward
	}
	if c := a.Compare(b); c != 0 || aOpen == bOpen {
		return c
	}
	return pick(aOpen, -outward, outward)
}

func compareLows(a, b Range) int { return compareEnds(a.Low, a.LowOpen, b.Low, b.LowOpen, -1) }

func compareHighs(a, b Range) int { return compareEnds(a.High, a.HighOpen, b.High, b.HighOpen, 1) }

func (r Range) covers(s Range) bool { return compareLows(r, s) <= 0 && compareHighs(r, s) >= 0 }

// reaches reports whether no value lies between r and next, which starts no earlier.
func (r Range) reaches(next Range) bool {
	if r.High.kind == Missing || next.Low.kind == Missing {
		return true
	}
	c := r.High.Compare(next.Low)
	return c > 0 || c == 0 && (!r.HighOpen || !next.LowOpen)
}

// union sorts ranges in place and joins those that overlap or touch.
func union(ranges []Range) []Range {
	slices.SortFunc(ranges, compareLows)
	joined := ranges[:0]
	for _, r := range ranges {
		if len(joined) == 0 || !joined[len(joined)-1].reaches(r) {
			joined = append(joined, r)
		} else if last := &joined[len(joined)-1]; compareHighs(r, *last) > 0 {
			last.High, last.HighOpen = r.High, r.HighOpen
		}
	}
	return joined
}

// complement returns the values of a kind that sorted, disjoint ranges leave out.
func complement(kind Kind, ranges []Range) []Range {
	var gaps []Range
	if kind == Bool {
		for _, b := range [...]bool{false, true} {
			if r := point(BoolValue(b)); !slices.Contains(ranges, r) {
				gaps = append(gaps, r)
			}
		}
		return gaps
	}
	var gap Range
	for _, r := range ranges {
		if r.Low.kind != Missing {
			gap.High, gap.HighOpen = r.Low, !r.LowOpen
			gaps = append(gaps, gap)
		}
		if r.High.kind == Missing {
			return gaps
		}
		gap = Range{Low: r.High, LowOpen: !r.HighOpen}
	}
	return append(gaps, gap)
}

// subset reports whether each of inner lies within one of outer.
func subset(inner, outer []Range) bool {
	for _, r := range inner {
		i := sort.Search(len(outer), func(i int) bool { return compareHighs(outer[i], r) >= 0 })
		if i == len(outer) || !outer[i].covers(r) {
			return false
		}
	}
	return true
}
