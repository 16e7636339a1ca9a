package hierarchy

import (
	"math/bits"
	"slices"

	"github.com/coppice-mq/coppice/internal/region"
)

// A run is a stretch of the children of a node that leave a filter in the same state.
type run struct {
	from, to int
	state    region.State
}

// runsOf divides the children of n by what they say of the open atoms. It searches rather than scans, so a split with
// a thousand branches costs little more than one with ten.
func runsOf(n *node, r *region.Region, state region.State, open uint64) []run {
	runs := []run{{0, len(n.children), state}}
	for ; open != 0; open &= open - 1 {
		if i := bits.TrailingZeros64(open); r.Atoms[i].Axis == n.Axis {
			runs = overlay(runs, atomRuns(n, r.Atoms[i].Set, 1<<i))
		}
	}
	return runs
}

// atomRuns says of each child of n whether set holds all of its values, none or some.
func atomRuns(n *node, set region.Set, atom uint64) []run {
	yes, no, maybe := region.State{Yes: atom}, region.State{No: atom}, region.State{}
	var runs []run
	done := 0
	extend := func(to int, state region.State) {
		if last := len(runs) - 1; to > done && last >= 0 && runs[last].state == state {
			runs[last].to = to
		} else if to > done {
			runs = append(runs, run{done, to, state})
		}
		done = max(done, to)
	}
	for _, span := range set {
		from, to := n.spans.Overlapping(span)
		if from == to {
			continue
		}
		extend(from, no)
		if !span.Holds(n.spans[from]) {
			extend(from+1, maybe)
		}
		if !span.Holds(n.spans[to-1]) {
			extend(to-1, yes)
			extend(to, maybe)
		}
		extend(to, yes)
	}
	extend(len(n.spans), no)
	switch {
	case !slices.ContainsFunc(set, n.rest.Overlaps):
		extend(n.none(), no)
	case !slices.ContainsFunc(set.Complement(n.Kind), n.rest.Overlaps):
		extend(n.none(), yes)
	default:
		extend(n.none(), maybe)
	}
	extend(len(n.children), no)
	return runs
}

// overlay joins two divisions of the same children.
func overlay(a, b []run) []run {
	var both []run
	for from := 0; len(a) > 0; {
		to := min(a[0].to, b[0].to)
		both = append(both, run{from, to, region.State{Yes: a[0].state.Yes | b[0].state.Yes, No: a[0].state.No | b[0].state.No}})
		from = to
		if a[0].to == to {
			a = a[1:]
		}
		if b[0].to == to {
			b = b[1:]
		}
	}
	return both
}
