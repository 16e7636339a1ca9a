package hierarchy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/internal/region"
)

// graftEffort bounds the children that grafting makes, as two intricate parts could multiply each other.
const graftEffort = 1 << 20

// A grafter puts one part of the tree beneath another, so that each keeps every distinction that it asked for.
type grafter struct {
	*builder
	grafted map[[2]*node]*node
	effort  int
}

func newGrafter() *grafter {
	return &grafter{builder: newBuilder(), grafted: map[[2]*node]*node{}}
}

// graft returns upper with lower beneath each of its leaves. Where both split on one axis, the upper split takes on the
// branches of the lower, which then need not split again.
func (g *grafter) graft(upper, lower *node) *node {
	switch {
	case upper == nil:
		return lower
	case lower == nil || g.effort > graftEffort:
		return upper
	}
	key := [2]*node{upper, lower}
	if g.grafted[key] == nil {
		g.grafted[key] = g.divide(upper.Axis, widen(upper.spans, upper.Axis, lower), lower, func(holds region.Set, beneath *node) *node {
			child, _ := upper.childHolding(holds)
			return g.graft(upper.children[child], beneath)
		})
	}
	return g.grafted[key]
}

// divide makes a node with the given branches. It hands child what is left of lower for the values that each holds.
func (g *grafter) divide(axis region.Axis, spans region.Set, lower *node, child func(holds region.Set, beneath *node) *node) *node {
	children := make([]*node, len(spans)+2)
	g.effort += len(children)
	for i := range children {
		var holds region.Set
		if i < len(spans) {
			holds = spans[i : i+1]
		} else if i == len(spans) {
			holds = spans.Complement(axis.Kind)
		}
		children[i] = child(holds, g.narrow(lower, axis, holds, map[*node]*node{}))
	}
	return g.node(axis, spans, children)
}

// widen adds to spans the branches that lower has on the axis, as far as they lie outside those already there.
func widen(spans region.Set, axis region.Axis, lower *node) region.Set {
	lower.walk(map[*node]bool{}, func(n *node) {
		if n.Axis == axis {
			spans = slices.Concat(spans, n.spans.Intersect(spans.Complement(axis.Kind)))
			slices.SortFunc(spans, func(a, b region.Span) int { return a.From.Compare(b.From) })
		}
	})
	return spans
}

// narrow drops the splits of n that could not divide messages whose value on the axis lies in holds.
func (g *grafter) narrow(n *node, axis region.Axis, holds region.Set, done map[*node]*node) *node {
	if n == nil || !slices.Contains(n.axes, axis) || g.effort > graftEffort {
		return n
	}
	if narrowed, found := done[n]; found {
		return narrowed
	}
	if n.Axis == axis {
		if child, whole := n.childHolding(holds); whole {
			done[n] = g.narrow(n.children[child], axis, holds, done)
			return done[n]
		}
	}
	children := make([]*node, len(n.spans)+2)
	g.effort += len(children)
	for i := range children {
		children[i] = g.narrow(n.children[min(i, n.none())], axis, holds, done)
	}
	done[n] = g.node(n.Axis, n.spans, children)
	return done[n]
}

// childHolding finds the child that takes all of the values in holds, if one does. With no values it is "none".
func (n *node) childHolding(holds region.Set) (child int, whole bool) {
	if len(holds) == 0 {
		return n.none(), true
	}
	if from, to := n.spans.Overlapping(holds[0]); from < to {
		return from, n.holds(from).HoldsAll(holds)
	}
	return n.other(), n.rest.HoldsAll(holds)
}

// beneathPins returns the splits that the pins need, with lower grafted beneath them. The pins begin at one channel.
func (g *grafter) beneathPins(pins []pin, lower *node) (*node, error) {
	var firsts []step
	byWord := map[string][]pin{}
	for _, p := range pins {
		if len(p) > 0 {
			firsts, byWord[p[0].word] = append(firsts, p[0]), append(byWord[p[0].word], p[1:])
		}
	}
	g.effort += len(pins)
	if len(firsts) == 0 || g.effort > graftEffort {
		return lower, nil
	}
	axis, spans, closed, err := pinnedBranches(firsts)
	if err != nil {
		return nil, err
	}
	if !closed {
		spans = widen(spans, axis, lower)
	}
	alike := map[*node]*node{} // the children that no pin names
	n := g.divide(axis, spans, lower, func(holds region.Set, beneath *node) *node {
		word := otherWord
		if len(holds) == 0 {
			word = noneWord
		} else if from, to := spans.Overlapping(holds[0]); from < to {
			word = spellBranch(holds[0])
		}
		if known, found := alike[beneath]; found && byWord[word] == nil {
			return known
		}
		child, childErr := g.beneathPins(slices.Concat(byWord[word], byWord[anyWord]), beneath)
		if err = cmp.Or(err, childErr); byWord[word] == nil {
			alike[beneath] = child
		}
		return child
	})
	return n, err
}

// pinnedBranches returns the split that the first steps of some pins need. A pinned "other" closes it: a new branch would
// take values from that. A "*" takes any split.
func pinnedBranches(steps []step) (axis region.Axis, spans region.Set, closed bool, err error) {
	axis = steps[0].Axis
	steps = slices.DeleteFunc(steps, func(s step) bool { return s.word == anyWord })
	for _, s := range steps {
		axis, closed = steps[0].Axis, closed || s.word == otherWord
		for _, span := range s.spans {
			if from, to := spans.Overlapping(span); from == to {
				spans = slices.Insert(spans, from, span)
			}
		}
		if s.Axis != axis || !s.amongBranches(spans) {
			return axis, nil, false, fmt.Errorf("the pinned %s clashes with another pin", s.token())
		}
	}
	return axis, spans, closed, nil
}
