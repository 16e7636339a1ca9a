// Package hierarchy is the tree of channels: an immutable, numbered value that says on which subject a message
// travels, and which subjects add up to exactly a filter.
//
// A Tree changes only by applying a Plan, which yields the next Tree. Siblings usually share their next split, so a
// tree of a million channels may hold only a few hundred branches. The package does no I/O and reads no clock.
package hierarchy

import (
	"slices"
	"sort"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

// A Tree is one version of the channels of a space. It is safe for concurrent use.
type Tree struct {
	version uint64
	root    *node
	fields  []filter.Field
	makings
	shape string
	// free is the root as the policies have it, before the pins and holds.
	free *node
	// pinned holds, for each pin, the leaves beneath it.
	pinned []leafRun
}

// makings are what a tree is assembled from.
type makings struct {
	layers      []layer
	shoots      []shoot
	pins, holds []pin
	veil        Veil
}

// A layer is the part of the tree that one policy asked for.
type layer struct {
	policy string
	root   *node
}

type leafRun struct{ from, to int }

// New returns the first tree, which is one channel.
func New() *Tree { return &Tree{} }

// Version counts the rewrites that led to this tree.
func (t *Tree) Version() uint64 { return t.version }

// Numbered returns the same tree under another version, for several changes that make one rewrite or none.
func (t *Tree) Numbered(version uint64) *Tree {
	numbered := *t
	numbered.version = version
	return &numbered
}

// Fields lists the fields that the tree splits on. The caller must not change the list.
func (t *Tree) Fields() []filter.Field { return t.fields }

// Leaves is the number of channels that do not split. Most of them may never see a message.
func (t *Tree) Leaves() int { return t.root.leafCount() }

// Depth is the number of splits on the longest path.
func (t *Tree) Depth() int { return t.root.height() }

// Place returns the leaf, from 0 up to Leaves, of a message whose value of Fields()[i] is values[i]. It does not allocate.
func (t *Tree) Place(values []filter.Value) int {
	leaf := 0
	for n := t.root; n != nil; {
		child := n.childFor(values[n.slot])
		leaf += n.offsets[child]
		n = n.children[child]
	}
	return leaf
}

// Locator returns a function that reads a message and places it. The function is for one goroutine.
func (t *Tree) Locator(limits filter.Limits) func(filter.Message) (leaf int, err error) {
	index := filter.NewIndex[struct{}](limits)
	slots, values := make([]filter.Slot, len(t.fields)), make([]filter.Value, len(t.fields))
	for i, field := range t.fields {
		slots[i] = index.Watch(field)
	}
	matcher := index.NewMatcher()
	return func(m filter.Message) (int, error) {
		if _, err := matcher.Match(m); err != nil {
			return 0, err
		}
		for i, slot := range slots {
			values[i] = matcher.Value(slot)
		}
		return t.Place(values), nil
	}
}

// Path spells a leaf as tokens, such as "country=IE.city=Cork". The root's path is empty.
func (t *Tree) Path(leaf int) string {
	return t.spell(leaf, func(n *node) []string { return n.tokens })
}

// Spoken is Path as the leaf's subject has it, with private branches veiled.
func (t *Tree) Spoken(leaf int) string {
	return t.spell(leaf, func(n *node) []string { return n.spoken })
}

func (t *Tree) spell(leaf int, tokens func(*node) []string) string {
	var path strings.Builder
	for n := t.root; n != nil; {
		child := n.childAt(leaf)
		if path.Len() > 0 {
			path.WriteByte('.')
		}
		path.WriteString(tokens(n)[child])
		leaf -= n.offsets[child]
		n = n.children[child]
	}
	return path.String()
}

// Pinned reports whether a leaf is a pinned channel or lies beneath one.
func (t *Tree) Pinned(leaf int) bool {
	after := sort.Search(len(t.pinned), func(i int) bool { return t.pinned[i].to > leaf })
	return after < len(t.pinned) && t.pinned[after].from <= leaf
}

// Policies names the policies that have a part in the tree, from the top down.
func (t *Tree) Policies() []string {
	names := make([]string, len(t.layers))
	for i, l := range t.layers {
		names[i] = l.policy
	}
	for _, s := range t.shoots {
		if !slices.Contains(names, s.policy) {
			names = append(names, s.policy)
		}
	}
	return names
}

// Part returns a copy of what a policy's latest plan asked for, or nil if it has no part in the tree.
func (t *Tree) Part(policy string) *Split {
	for _, l := range t.layers {
		if l.policy == policy {
			return l.root.describe(map[*node]*Split{})
		}
	}
	return nil
}

// Root returns a copy of the splits of the whole tree: the pins, and beneath them the part of each policy.
func (t *Tree) Root() *Split { return t.root.describe(map[*node]*Split{}) }

// Shape identifies the channels of the tree. Two trees with the same shape route alike, whatever their versions.
func (t *Tree) Shape() string { return t.shape }

// A node is a Split made ready for use. A nil node is a leaf. Equal nodes of one tree are one node.
type node struct {
	region.Axis
	// spans are the branches, in order, and rest is what "other" holds.
	spans, rest region.Set
	// children and tokens have an entry for each branch, then one for "other" unless rest is empty, then one for "none".
	children []*node
	tokens   []string
	// spoken are the tokens as subjects have them: the same, but for those that are veiled.
	spoken []string
	// offsets holds the first leaf of each child, and last the number of leaves.
	offsets []int
	// texts finds a branch of a split on strings quicker than a search would.
	texts map[string]int
	// shared says that all the children are the same node.
	shared bool
	// axes lists what this node and those beneath it split on.
	axes  []region.Axis
	depth int
	slot  int
	level Levels
	id    string
}

func (n *node) other() int { return len(n.spans) }
func (n *node) none() int  { return len(n.children) - 1 }

func (n *node) childFor(v filter.Value) int {
	v, ok := v.As(n.Kind)
	if !ok {
		return n.none()
	}
	if n.texts != nil {
		if child, found := n.texts[v.Text()]; found {
			return child
		}
	} else if child := n.spans.Find(v); child >= 0 {
		return child
	}
	return n.other()
}

func (n *node) childAt(leaf int) int {
	child, exact := slices.BinarySearch(n.offsets, leaf)
	if !exact {
		child--
	}
	return child
}

// holds returns the values that a child takes. "none" takes no value of the kind.
func (n *node) holds(child int) region.Set {
	switch child {
	case n.none():
		return nil
	case n.other():
		return n.rest
	}
	return n.spans[child : child+1]
}

func (n *node) leafCount() int {
	if n == nil {
		return 1
	}
	return n.offsets[len(n.children)]
}

func (n *node) height() int {
	if n == nil {
		return 0
	}
	return n.depth
}

func (n *node) shape() string {
	if n == nil {
		return ""
	}
	return n.id
}

// walk visits each distinct node once, children first.
func (n *node) walk(seen map[*node]bool, visit func(*node)) {
	if n == nil || seen[n] {
		return
	}
	seen[n] = true
	for _, child := range n.children {
		child.walk(seen, visit)
	}
	visit(n)
}

func (n *node) describe(done map[*node]*Split) *Split {
	if n == nil || done[n] != nil {
		return done[n]
	}
	split := &Split{Field: n.Field, Kind: n.Kind, Branches: make([]Branch, len(n.spans))}
	done[n] = split
	own := func(child int) *Split { return n.children[child].describe(done) }
	if n.shared {
		split.Next = own(0)
		own = func(int) *Split { return nil }
	}
	for i, span := range n.spans {
		split.Branches[i] = Branch{Range: span.Range(), Own: own(i)}
	}
	if len(n.rest) > 0 {
		split.Other = own(n.other())
	}
	split.None = own(n.none())
	return split
}
