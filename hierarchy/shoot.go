package hierarchy

import (
	"slices"
	"strings"
)

// A shoot is a split that a policy grows beneath one leaf of the trunk. Unlike a part, it is not repeated beneath the
// other leaves, and it lasts only for as long as the trunk has that leaf.
type shoot struct {
	layer
	path string
}

// Trunk returns the tree that the policies' parts make by themselves, with no shoots and no pins.
func (t *Tree) Trunk() *Tree {
	trunk, _ := assemble(t.version, makings{layers: t.layers}) // they were joined when t was made
	return trunk
}

// Shoots returns a copy of what a policy has grown beneath single leaves of the trunk, by the path of the leaf.
func (t *Tree) Shoots(policy string) map[string]*Split {
	shoots := map[string]*Split{}
	for _, s := range t.shoots {
		if s.policy == policy {
			shoots[s.path] = s.root.describe(map[*node]*Split{})
		}
	}
	return shoots
}

// livingShoots returns those whose leaves the trunk has.
func livingShoots(trunk *node, shoots []shoot) []shoot {
	return slices.DeleteFunc(slices.Clone(shoots), func(s shoot) bool {
		channel, found := (&Tree{root: trunk}).Channel(s.path)
		return !found || channel.node != nil
	})
}

// sprout returns n with the shoots, whose paths start at n and end at its leaves. Of two on one leaf, the first grows.
func (g *grafter) sprout(n *node, shoots []shoot) *node {
	if len(shoots) == 0 {
		return n
	}
	if n == nil {
		return g.adopt(shoots[0].root)
	}
	byToken := map[string][]shoot{}
	for _, s := range shoots {
		first, rest, _ := strings.Cut(s.path, ".")
		byToken[first] = append(byToken[first], shoot{s.layer, rest})
	}
	children := make([]*node, len(n.spans)+2)
	g.effort += len(children)
	for i := range children {
		child := min(i, n.none())
		children[i] = g.sprout(n.children[child], byToken[n.tokens[child]])
	}
	return g.node(n.Axis, n.spans, children)
}
