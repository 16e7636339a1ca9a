package hierarchy

import (
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

// A Channel is one node of a tree, for browsing. The zero value is the root of a tree with no splits.
type Channel struct {
	parent *Channel
	child  int
	node   *node
	path   string
	first  int
}

// Channel finds the channel at a path. The root's path is empty.
func (t *Tree) Channel(path string) (Channel, bool) {
	c := Channel{node: t.root}
	if path == "" {
		return c, true
	}
	for text := range strings.SplitSeq(path, ".") {
		var found bool
		if c, found = c.Child(text); !found {
			return Channel{}, false
		}
	}
	return c, true
}

// Child finds the child with a token.
func (c Channel) Child(token string) (Channel, bool) {
	if c.node == nil {
		return Channel{}, false
	}
	child := findToken(c.node.tokens, token)
	if child < 0 {
		return Channel{}, false
	}
	return c.down(child), true
}

func (c Channel) down(child int) Channel {
	return Channel{&c, child, c.node.children[child], joinPath(c.path, c.node.tokens[child]), c.first + c.node.offsets[child]}
}

// Path spells the channel as the tokens of a subject.
func (c Channel) Path() string { return c.path }

// Leaves returns the first leaf at or beneath the channel, and the one after the last.
func (c Channel) Leaves() (from, to int) { return c.first, c.first + c.node.leafCount() }

// Shape identifies how the channel splits, all the way down. It is empty for a leaf.
func (c Channel) Shape() string { return c.node.shape() }

// Children lists the channels into which this one splits.
func (c Channel) Children() []Channel {
	if c.node == nil {
		return nil
	}
	children := make([]Channel, len(c.node.children))
	for i := range children {
		children[i] = c.down(i)
	}
	return children
}

// Branch returns the field on which the channel's parent splits, and the values that the channel takes. ok is false
// for "other" and "none", which have only a field, and for the root.
func (c Channel) Branch() (field filter.Field, values filter.Range, ok bool) {
	if c.parent == nil {
		return field, values, false
	}
	n := c.parent.node
	if c.child >= len(n.spans) {
		return n.Field, values, false
	}
	return n.Field, n.spans[c.child].Range(), true
}

// Filter spells what the channel holds as a filter. That is exact, but for one case that the language cannot express:
// "none" reads as `field == nil`, though it also takes values of another kind than its siblings.
func (c Channel) Filter() string {
	if c.parent == nil || c.parent.parent == nil {
		return c.Term()
	}
	return c.parent.Filter() + " && " + c.Term()
}

// Term is the last term of Filter: what tells the channel from its siblings.
func (c Channel) Term() string {
	if c.parent == nil {
		return "true"
	}
	n := c.parent.node
	if c.child == n.none() {
		return n.Field.String() + " == nil"
	}
	return region.Spell(n.Axis, n.holds(c.child))
}

// IsOther reports whether the channel takes the values that its siblings leave.
func (c Channel) IsOther() bool {
	return c.parent != nil && c.child == c.parent.node.other() && c.child != c.parent.node.none()
}

// Within reports whether f is sure to match every message on the channel.
func (c Channel) Within(f *filter.Filter) bool {
	r := region.Of(f)
	verdict, _ := r.Judge(c.state(r))
	return verdict == region.Yes
}

// state returns what the path to the channel says of the atoms of r.
func (c Channel) state(r *region.Region) region.State {
	if c.parent == nil {
		return region.State{}
	}
	state := c.parent.state(r)
	_, open := r.Judge(state)
	runs := runsOf(c.parent.node, r, state, open)
	return runs[slices.IndexFunc(runs, func(r run) bool { return c.child < r.to })].state
}
