package hierarchy

import (
	"math/bits"
	"slices"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

const (
	// MaxCover is the most paths that a cover has.
	MaxCover = 16
	// coverEffort bounds the children that one call of Cover looks at.
	coverEffort = 1 << 15
)

// Cover returns the channels that add up to exactly the messages that f matches: at most MaxCover disjoint paths, in
// order. A path stands for its channel and everything beneath, and a token in it may be "*", which matches just the
// children that the cover needs. There is no cover if some channel holds both messages that match and messages that
// do not, if it would take too many paths, or if f can match nothing.
func (t *Tree) Cover(f *filter.Filter) ([]string, bool) {
	c := coverer{region: region.Of(f)}
	paths, ok := c.cover(t.root, region.State{})
	if !ok || len(paths) == 0 {
		return nil, false
	}
	return slices.Sorted(slices.Values(paths)), true
}

type coverer struct {
	region *region.Region
	effort int
	// known holds the covers worked out so far. A failure ends the search, so none is kept.
	known map[coverKey][]string
}

type coverKey struct {
	node  *node
	state region.State
}

var wholeChannel = []string{""}

// cover returns the paths beneath n for messages that reach it in the given state.
func (c *coverer) cover(n *node, state region.State) ([]string, bool) {
	verdict, open := c.region.Judge(state)
	switch {
	case verdict == region.Yes:
		return wholeChannel, true
	case verdict == region.No:
		return nil, true
	case n == nil || !c.anyOn(open, n.axes):
		return nil, false
	}
	if paths, found := c.known[coverKey{n, state}]; found {
		return paths, true
	}
	var groups []coverGroup
	for _, run := range runsOf(n, c.region, state, open) {
		for from := run.from; from < run.to; {
			to := n.sameUntil(from, run.to)
			paths, ok := c.cover(n.children[from], run.state)
			c.effort++
			if !ok || c.effort > coverEffort {
				return nil, false
			}
			if len(paths) > 0 {
				groups = append(groups, coverGroup{from, to, paths})
			}
			from = to
		}
	}
	paths, ok := joinCovers(n, groups)
	if c.known == nil {
		c.known = map[coverKey][]string{}
	}
	c.known[coverKey{n, state}] = paths
	return paths, ok
}

func (c *coverer) anyOn(atoms uint64, axes []region.Axis) bool {
	for ; atoms != 0; atoms &= atoms - 1 {
		if slices.Contains(axes, c.region.Atoms[bits.TrailingZeros64(atoms)].Axis) {
			return true
		}
	}
	return false
}

// sameUntil returns the end of the stretch of children, from from and short of limit, that are one node.
func (n *node) sameUntil(from, limit int) int {
	if n.shared {
		return limit
	}
	to := from + 1
	for to < limit && n.children[to] == n.children[from] {
		to++
	}
	return to
}

// A coverGroup is a stretch of children that have the same cover.
type coverGroup struct {
	from, to int
	paths    []string
}

// joinCovers puts the children's tokens before their paths. A path that every child has takes "*".
func joinCovers(n *node, groups []coverGroup) ([]string, bool) {
	holders := map[string]int{}
	for _, group := range groups {
		for _, path := range group.paths {
			holders[path] += group.to - group.from
		}
	}
	if holders[""] == len(n.children) {
		return wholeChannel, true
	}
	var joined []string
	for i, group := range groups {
		for _, path := range group.paths {
			tokens := n.tokens[group.from:group.to]
			if holders[path] == len(n.children) {
				if i > 0 {
					continue
				}
				tokens = []string{"*"}
			}
			if len(joined)+len(tokens) > MaxCover {
				return nil, false
			}
			for _, token := range tokens {
				joined = append(joined, joinPath(token, path))
			}
		}
	}
	return joined, true
}

func joinPath(above, beneath string) string {
	if above == "" || beneath == "" {
		return above + beneath
	}
	return above + "." + beneath
}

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
