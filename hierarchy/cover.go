package hierarchy

import (
	"math/bits"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

const (
	// MaxCover is the most paths that a cover has in a tree with no pins. Each of the first three pins allows as many
	// again, since the channels beneath a pin may lie at another depth than their cousins.
	MaxCover = 16
	// coverEffort bounds the children that one search looks at.
	coverEffort = 1 << 15
)

// Cover returns the channels that add up to exactly the messages that f matches: a few disjoint paths, in order. A path
// stands for its channel and everything beneath, and a token in it may be "*", which matches just the channels that the
// cover needs. There is no cover if some channel holds both messages that match and messages that do not, if it would
// take too many paths, or if f can match nothing.
func (t *Tree) Cover(f *filter.Filter) ([]string, bool) {
	paths := t.newCoverer(f).search(t.root)
	return paths, len(paths) > 0
}

// Levels is a set of the things that one tree splits on.
type Levels uint64

// Has reports whether l holds all of other.
func (l Levels) Has(other Levels) bool { return l&other == other }

// An Offer is a cover as a subscriber holds it. It may leave out the leaves that are not split on all of the filter's
// fields, which is what lets kinds of message grow apart: a flight that has a magnitude is possible, but not worth a channel.
type Offer struct {
	// Leaves and Inner are patterns, spelled as in subjects, that match leaves and channels that split. One may be in both.
	Leaves, Inner []string
	// Needs tells which matching messages the patterns carry: those whose leaf has these Levels.
	Needs Levels
}

// Offer returns the channels through which a subscriber to f can be served, if there are any.
func (t *Tree) Offer(f *filter.Filter) (offer Offer, ok bool) {
	c := t.newCoverer(f)
	c.spoken = true
	offer.Needs, c.mayOmit = t.levelsOf(c.region)
	paths := c.search(t.root)
	for _, path := range paths {
		ends := c.reach(t.root, path)
		if ends&endsAtLeaf != 0 {
			offer.Leaves = append(offer.Leaves, path)
		}
		if ends&endsAtInner != 0 {
			offer.Inner = append(offer.Inner, path)
		}
	}
	if !c.omitted {
		offer.Needs = 0
	}
	return offer, len(paths) > 0 && c.effort <= coverEffort
}

// OfferedPaths returns the patterns of Offer, spelled as paths.
func (t *Tree) OfferedPaths(f *filter.Filter) []string {
	c := t.newCoverer(f)
	_, c.mayOmit = t.levelsOf(c.region)
	return c.search(t.root)
}

// levelsOf returns the levels of a filter that is true only where the path has split on every one of them.
func (t *Tree) levelsOf(r *region.Region) (levels Levels, ok bool) {
	for _, atom := range r.Atoms {
		level := t.root.levelOf(atom.Axis)
		if !atom.Required || level == 0 {
			return 0, false
		}
		levels |= level
	}
	return levels, !r.Opaque
}

// levelOf numbers the axes of a root. It returns 0 for one that it lacks, or has no number for.
func (n *node) levelOf(axis region.Axis) Levels {
	if n == nil || !slices.Contains(n.axes, axis) {
		return 0
	}
	return 1 << slices.Index(n.axes, axis)
}

// Levels returns what the path to a leaf splits on.
func (t *Tree) Levels(leaf int) (levels Levels) {
	for n := t.root; n != nil; {
		child := n.childAt(leaf)
		levels, leaf, n = levels|n.level, leaf-n.offsets[child], n.children[child]
	}
	return levels
}

type coverer struct {
	region *region.Region
	most   int
	// spoken chooses the tokens of subjects over those of paths.
	spoken bool
	// mayOmit allows leaving out what is not split on every atom, and omitted says that something was.
	mayOmit, omitted bool

	effort int
	// known holds the covers worked out so far. A failure ends the search, so none is kept.
	known   map[coverKey][]string
	reached map[reachKey]ends
}

type coverKey struct {
	node  *node
	state region.State
	// passed holds the atoms on whose axes the path has split.
	passed uint64
}

func (t *Tree) newCoverer(f *filter.Filter) *coverer {
	return &coverer{region: region.Of(f), most: MaxCover * (1 + min(len(t.pins)+len(t.holds), 3))}
}

func (c *coverer) search(root *node) []string {
	paths, ok := c.cover(coverKey{node: root})
	if !ok || c.effort > coverEffort {
		return nil
	}
	return slices.Sorted(slices.Values(paths))
}

func (c *coverer) tokens(n *node) []string {
	if c.spoken {
		return n.spoken
	}
	return n.tokens
}

var wholeChannel = []string{""}

// cover returns the paths beneath a node for messages that reach it in the given state.
func (c *coverer) cover(at coverKey) ([]string, bool) {
	n := at.node
	verdict, open := c.region.Judge(at.state)
	if verdict == region.Yes {
		return wholeChannel, true
	}
	if verdict == region.No {
		return nil, true
	}
	var ahead uint64
	if n != nil {
		ahead = c.atomsOn(open, n.axes...)
	}
	if c.mayOmit && open&^(at.passed|ahead) != 0 {
		c.omitted = true
		return nil, true
	}
	if ahead == 0 {
		return nil, false
	}
	if paths, found := c.known[at]; found {
		return paths, true
	}
	var groups []coverGroup
	passed := at.passed | c.atomsOn(open, n.Axis)
	for _, run := range runsOf(n, c.region, at.state, open) {
		for from := run.from; from < run.to; {
			to := n.sameUntil(from, run.to)
			paths, ok := c.cover(coverKey{n.children[from], run.state, passed})
			c.effort++
			if !ok || c.effort > coverEffort {
				return nil, false
			}
			groups, from = append(groups, coverGroup{from, to, paths}), to
		}
	}
	paths, ok := c.join(n, groups)
	if c.known == nil {
		c.known = map[coverKey][]string{}
	}
	c.known[at] = paths
	return paths, ok
}

// atomsOn returns those of the atoms that lie on one of the axes.
func (c *coverer) atomsOn(atoms uint64, axes ...region.Axis) (on uint64) {
	for ; atoms != 0; atoms &= atoms - 1 {
		if i := bits.TrailingZeros64(atoms); slices.Contains(axes, c.region.Atoms[i].Axis) {
			on |= 1 << i
		}
	}
	return on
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

// A coverGroup is a stretch of children that are one node, and have the same cover.
type coverGroup struct {
	from, to int
	paths    []string
}

// join puts the children's tokens before their paths. A path that several children have takes "*", unless that would
// match something beneath another child.
func (c *coverer) join(n *node, groups []coverGroup) ([]string, bool) {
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
	starred := map[string]bool{}
	for _, group := range groups {
		for _, path := range group.paths {
			star, decided := starred[path]
			if star {
				continue
			}
			tokens := c.tokens(n)[group.from:group.to]
			if !decided {
				starred[path] = holders[path] > 1 && !slices.ContainsFunc(groups, func(other coverGroup) bool {
					return !slices.Contains(other.paths, path) && c.reach(n.children[other.from], path) != 0
				})
			}
			if starred[path] {
				tokens = []string{anyWord}
			}
			if len(joined)+len(tokens) > c.most {
				return nil, false
			}
			for _, token := range tokens {
				joined = append(joined, joinPath(token, path))
			}
		}
	}
	return joined, true
}

// ends says what kinds of channel a pattern matches.
type ends uint8

const (
	endsAtLeaf ends = 1 << iota
	endsAtInner
)

type reachKey struct {
	node    *node
	pattern string
}

// reach returns what a pattern matches beneath n.
func (c *coverer) reach(n *node, pattern string) (found ends) {
	switch {
	case pattern == "" && n == nil:
		return endsAtLeaf
	case pattern == "":
		return endsAtInner
	case n == nil:
		return 0
	}
	first, rest, _ := strings.Cut(pattern, ".")
	if first != anyWord {
		if child := findToken(c.tokens(n), first); child >= 0 {
			return c.reach(n.children[child], rest)
		}
		return 0
	}
	if found, known := c.reached[reachKey{n, pattern}]; known {
		return found
	}
	for from := 0; from < len(n.children) && c.effort <= coverEffort; from = n.sameUntil(from, len(n.children)) {
		found |= c.reach(n.children[from], rest)
		c.effort++
	}
	if c.reached == nil {
		c.reached = map[reachKey]ends{}
	}
	c.reached[reachKey{n, pattern}] = found
	return found
}

// findToken returns the place of a token among those of one split, or -1.
func findToken(tokens []string, token string) int {
	if field, _, _ := strings.Cut(tokens[0], "="); !strings.HasPrefix(token, field) {
		return -1
	}
	return slices.Index(tokens, token)
}

func joinPath(above, beneath string) string {
	if above == "" || beneath == "" {
		return above + beneath
	}
	return above + "." + beneath
}
