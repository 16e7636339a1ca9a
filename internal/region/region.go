package region

import (
	"slices"

	"github.com/coppice-mq/coppice/filter"
)

// MaxAtoms is the most atoms that a Region tells apart. Those beyond are treated as opaque terms.
const MaxAtoms = 64

// An Axis is a field read as one kind of value.
type Axis struct {
	Field filter.Field
	Kind  filter.Kind
}

// An Atom is true of a message whose value on the axis lies in the set.
type Atom struct {
	Axis
	Set Set
	// Required says that the filter cannot be true unless the atom is.
	Required bool
}

// A Region is a filter reduced to atoms, in the order in which the filter mentions them.
type Region struct {
	Atoms []Atom
	// Opaque says that some term is not an atom.
	Opaque bool
	root   formula
}

// A State holds, by their bits, the atoms that are known to be true and those known not to be.
type State struct{ Yes, No uint64 }

// A Verdict is what is known of a filter for all the messages in some state.
type Verdict int8

// The verdicts. No means "not true": false and unknown are alike, as neither delivers.
const (
	Maybe Verdict = iota
	Yes
	No
)

// A formula joins atoms and smaller formulas, all by and or all by or.
type formula struct {
	or     bool
	atoms  uint64
	opaque bool
	parts  []formula
}

// Of reduces a filter.
func Of(f *filter.Filter) *Region {
	r := &Region{}
	r.root = r.join(false, true, []filter.Term{f.Terms()})
	return r
}

// join builds the formula for terms. Terms on one axis become one atom, so that `n < 1 || n > 5` is seen as a whole.
func (r *Region) join(or, required bool, terms []filter.Term) formula {
	joined := formula{or: or}
	for _, term := range flatten(or, terms) {
		axis, set, single := setOf(term)
		switch {
		case single:
			r.add(&joined, Atom{Axis: axis, Set: set, Required: required})
		case term.Op == filter.OpAnd || term.Op == filter.OpOr:
			joined.parts = append(joined.parts, r.join(term.Op == filter.OpOr, false, term.Terms))
		default:
			joined.opaque, r.Opaque = true, true
		}
	}
	return joined
}

func (r *Region) add(to *formula, atom Atom) {
	for i := range r.Atoms {
		if known := &r.Atoms[i]; to.atoms&(1<<i) != 0 && known.Axis == atom.Axis {
			known.Set = combine(to.or, known.Set, atom.Set)
			return
		}
	}
	if len(r.Atoms) == MaxAtoms {
		to.opaque, r.Opaque = true, true
		return
	}
	to.atoms |= 1 << len(r.Atoms)
	r.Atoms = append(r.Atoms, atom)
}

func flatten(or bool, terms []filter.Term) []filter.Term {
	var flat []filter.Term
	for _, term := range terms {
		if or && term.Op == filter.OpOr || !or && term.Op == filter.OpAnd {
			flat = append(flat, flatten(or, term.Terms)...)
		} else {
			flat = append(flat, term)
		}
	}
	return flat
}

// setOf returns the values for which a term is true, if it speaks of one axis only.
func setOf(term filter.Term) (axis Axis, set Set, single bool) {
	if term.Op == filter.OpIn {
		for _, r := range term.Ranges {
			set = append(set, SpanOf(r))
		}
		return Axis{term.Field, term.Kind}, Union(set...), true
	}
	if term.Op != filter.OpAnd && term.Op != filter.OpOr {
		return Axis{}, nil, false
	}
	for i, part := range term.Terms {
		partAxis, partSet, single := setOf(part)
		switch {
		case !single || i > 0 && partAxis != axis:
			return Axis{}, nil, false
		case i == 0 || term.Op == filter.OpOr:
			axis, set = partAxis, append(set, partSet...)
		default:
			set = set.Intersect(partSet)
		}
	}
	return axis, Union(set...), len(term.Terms) > 0
}

func combine(or bool, a, b Set) Set {
	if or {
		return Union(slices.Concat(a, b)...)
	}
	return a.Intersect(b)
}

// Judge returns what is known of the filter in a state. With Maybe come the atoms that could still settle it.
func (r *Region) Judge(s State) (verdict Verdict, open uint64) { return r.root.judge(s) }

func (f *formula) judge(s State) (Verdict, uint64) {
	decisive, neutral, deciding := No, Yes, s.No
	if f.or {
		decisive, neutral, deciding = Yes, No, s.Yes
	}
	if f.atoms&deciding != 0 {
		return decisive, 0
	}
	open := f.atoms &^ (s.Yes | s.No)
	settled := open == 0 && !f.opaque
	for i := range f.parts {
		switch verdict, partOpen := f.parts[i].judge(s); verdict {
		case decisive:
			return decisive, 0
		case Maybe:
			settled, open = false, open|partOpen
		}
	}
	if settled {
		return neutral, 0
	}
	return Maybe, open
}
