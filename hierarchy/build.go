package hierarchy

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

const (
	// deepest keeps every subject within what NATS accepts, whatever the Limits.
	deepest = 24
	// manyLeaves is where the count of leaves stops growing, safely short of overflow. No Limits allow so many.
	manyLeaves = math.MaxInt32
)

// A builder makes nodes, and makes equal ones the same.
type builder struct {
	nodes    map[string]*node
	compiled map[*Split]*node
}

func newBuilder() *builder {
	return &builder{nodes: map[string]*node{}, compiled: map[*Split]*node{}}
}

// compile checks a description and makes its nodes. depth is the number of splits above it.
func (b *builder) compile(split *Split, depth int) (*node, error) {
	if split == nil || b.compiled[split] != nil {
		return b.compiled[split], nil
	}
	if depth >= deepest {
		return nil, fmt.Errorf("it is more than %d splits deep, or a split lies beneath itself", deepest)
	}
	branches := slices.Clone(split.Branches)
	if err := checkBranches(split.Kind, branches); err != nil {
		return nil, fmt.Errorf("the split on %s: %w", split.Field, err)
	}
	spans := make(region.Set, len(branches))
	owns := make([]*Split, len(branches), len(branches)+2)
	for i, branch := range branches {
		spans[i], owns[i] = cloneSpan(region.SpanOf(branch.Range)), branch.Own
	}
	children := make([]*node, len(owns)+2)
	for i, own := range append(owns, split.Other, split.None) {
		if own == nil {
			own = split.Next
		}
		var err error
		if children[i], err = b.compile(own, depth+1); err != nil {
			return nil, err
		}
	}
	if _, err := readField(spellField(split.Field)); err != nil {
		return nil, fmt.Errorf("a split has no valid field: %w", err)
	}
	b.compiled[split] = b.node(region.Axis{Field: split.Field, Kind: split.Kind}, spans, children)
	return b.compiled[split], nil
}

// checkBranches sorts the branches of a split, and makes sure that no value has two of them.
func checkBranches(kind filter.Kind, branches []Branch) error {
	if kind != filter.String && kind != filter.Number && kind != filter.Bool {
		return errors.New("its kind must be string, number or boolean")
	}
	for _, branch := range branches {
		span := region.SpanOf(branch.Range)
		for _, cut := range span.Ends() {
			if cut.Value.Kind() != kind {
				return fmt.Errorf("%s is not a %s; a split takes one kind of value", cut.Value.String(), kind)
			}
		}
		switch {
		case span.Empty(), len(span.Ends()) == 0:
			return errors.New("a branch must take some values and leave others")
		case kind != filter.Number && !span.IsPoint():
			return errors.New("only numbers split into ranges")
		}
	}
	slices.SortFunc(branches, func(a, b Branch) int { return region.SpanOf(a.Range).From.Compare(region.SpanOf(b.Range).From) })
	for i := 1; i < len(branches); i++ {
		if before, span := region.SpanOf(branches[i-1].Range), region.SpanOf(branches[i].Range); before.To.Compare(span.From) > 0 {
			return fmt.Errorf("the branches %s and %s overlap", spellBranch(before), spellBranch(span))
		}
	}
	return nil
}

// cloneSpan keeps a tree from holding on to the message that a value was read from.
func cloneSpan(span region.Span) region.Span {
	span.From.Value, span.To.Value = span.From.Value.Clone(), span.To.Value.Clone()
	return span
}

// node makes a node from sorted, disjoint spans. children has an entry for each, then for "other", then for "none".
func (b *builder) node(axis region.Axis, spans region.Set, children []*node) *node {
	n := &node{Axis: axis, spans: spans, rest: spans.Complement(axis.Kind), children: children}
	words := make([]string, len(spans), len(children))
	for i, span := range spans {
		words[i] = spellBranch(span)
	}
	if len(n.rest) > 0 {
		words = append(words, otherWord)
	} else {
		n.children = slices.Delete(slices.Clone(children), n.other(), n.other()+1)
	}
	words = append(words, noneWord)

	digest := sha256.New()
	fmt.Fprintf(digest, "%s %s", spellField(axis.Field), axis.Kind)
	for i, word := range words {
		fmt.Fprintf(digest, " %s %s", word, n.children[i].shape())
	}
	n.id = hex.EncodeToString(digest.Sum(nil)[:16])
	if known := b.nodes[n.id]; known != nil {
		return known
	}
	n.index(words)
	b.nodes[n.id] = n
	return n
}

// index works out what placing and covering need to be quick.
func (n *node) index(words []string) {
	n.shared, n.axes, n.offsets = true, []region.Axis{n.Axis}, []int{0}
	for i, child := range n.children {
		n.tokens = append(n.tokens, token(n.Field, words[i]))
		n.offsets = append(n.offsets, int(min(int64(n.offsets[i])+int64(child.leafCount()), manyLeaves)))
		n.shared = n.shared && child == n.children[0]
		n.depth = max(n.depth, child.height()+1)
		if child == nil || i > 0 && child == n.children[i-1] {
			continue
		}
		for _, axis := range child.axes {
			if !slices.Contains(n.axes, axis) {
				n.axes = append(n.axes, axis)
			}
		}
	}
	n.spoken = n.tokens
	if n.Kind == filter.String {
		n.texts = make(map[string]int, len(n.spans))
		for i, span := range n.spans {
			n.texts[span.From.Value.Text()] = i
		}
	}
}

// adopt copies a node of another tree, which must not see the slots of this one.
func (b *builder) adopt(n *node) *node {
	if n == nil {
		return nil
	}
	if known := b.nodes[n.id]; known != nil {
		return known
	}
	adopted := *n
	adopted.spoken = n.tokens
	adopted.children = make([]*node, len(n.children))
	for i, child := range n.children {
		adopted.children[i] = b.adopt(child)
	}
	b.nodes[n.id] = &adopted
	return &adopted
}
