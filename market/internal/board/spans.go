package board

import (
	"cmp"
	"slices"

	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// A span holds every value that some conditions allow a column, by keys, with both ends included. Its line is the type
// that the literals look like, as a request does not know the column's own. The zero span holds all values of any type.
type span struct {
	line      *value.Type
	low, high string
}

// top is above every key.
const top = "\xff"

var lines = []*value.Type{value.Number, value.Time, value.Text}

func spanOf[C comparable](c mql.Condition[C], column C) span {
	if c.Joins() {
		return spanOfTerms(c, column)
	}
	if c.Column != column || c.Other != nil || c.Op != "=" && !value.Orders(c.Op) {
		return span{}
	}
	var all span
	for i, literal := range c.Values {
		line := value.Guess(literal)
		key, _ := line.Literal(literal) // Guess read it.
		one := span{line, key, key}
		switch {
		case c.Op == "=":
		case c.Quoted && line == value.Number: // It may be in the order of text.
			return span{}
		case c.Op[0] == '<':
			one.low = ""
		default:
			one.high = top
		}
		if i > 0 {
			one = all.widen(one)
		}
		all = one
	}
	return all
}

func spanOfTerms[C comparable](c mql.Condition[C], column C) (all span) {
	for i, term := range c.Terms {
		switch one := spanOf(term, column); {
		case i == 0, c.Op == mql.And && all.line == nil:
			all = one
		case c.Op == mql.Or:
			all = all.widen(one)
		case one.line == all.line:
			all.low, all.high = max(all.low, one.low), min(all.high, one.high)
		}
	}
	if all.low > all.high { // They are in some other order, such as an enum's.
		return span{}
	}
	return all
}

func (s span) widen(other span) span {
	if s.line != other.line {
		return span{}
	}
	return span{s.line, min(s.low, other.low), max(s.high, other.high)}
}

func (s *shape) span(name mql.Name) span {
	return spanOf(mql.Condition[mql.Name]{Op: mql.And, Terms: s.query.Where}, name)
}

// span keeps only what is sure to be in the order of the column's own type.
func (v *view) span(c column) span {
	found := spanOf(mql.Condition[string]{Op: mql.And, Terms: v.where}, c.item)
	if found.line == nil || c.kind.Kind == "" || c.kind.Kind == found.line.Kind || c.kind.Kind == value.Text.Kind && found.low == found.high {
		return found
	}
	return span{}
}

// A spanTree finds the groups whose spans on one line overlap another. It is a treap, ordered by where they start.
type spanTree struct {
	low, high string
	// reach is the highest end in the tree.
	reach       string
	group       *group
	left, right *spanTree
}

func (t *spanTree) compare(other *spanTree) int {
	return cmp.Or(cmp.Compare(t.low, other.low), cmp.Compare(t.group.id, other.group.id), cmp.Compare(t.high, other.high))
}

// priority scatters the groups, the same way in every run.
func (t *spanTree) priority() uint64 {
	mixed := t.group.id * 0x9e3779b97f4a7c15
	return (mixed ^ mixed>>32) * 0xd6e8feb86659fd93
}

func (t *spanTree) with(left, right *spanTree) *spanTree {
	t.left, t.right, t.reach = left, right, t.high
	for _, child := range [2]*spanTree{left, right} {
		if child != nil {
			t.reach = max(t.reach, child.reach)
		}
	}
	return t
}

func (t *spanTree) insert(node *spanTree) *spanTree {
	switch {
	case t == nil || node.priority() > t.priority():
		return node.with(t.cut(node))
	case node.compare(t) < 0:
		t.left = t.left.insert(node)
	default:
		t.right = t.right.insert(node)
	}
	t.reach = max(t.reach, node.high)
	return t
}

func (t *spanTree) cut(at *spanTree) (before, after *spanTree) {
	switch {
	case t == nil:
		return nil, nil
	case t.compare(at) < 0:
		before, after = t.right.cut(at)
		return t.with(t.left, before), after
	}
	before, after = t.left.cut(at)
	return before, t.with(after, t.right)
}

func (t *spanTree) remove(node *spanTree) *spanTree {
	switch {
	case t == node:
		return t.left.concat(t.right)
	case node.compare(t) < 0:
		return t.with(t.left.remove(node), t.right)
	}
	return t.with(t.left, t.right.remove(node))
}

func (t *spanTree) concat(after *spanTree) *spanTree {
	switch {
	case t == nil || after == nil:
		return cmp.Or(t, after)
	case t.priority() > after.priority():
		return t.with(t.left, t.right.concat(after))
	}
	return after.with(t.concat(after.left), after.right)
}

// overlapping adds the groups whose spans meet s, until there are more than most.
func (t *spanTree) overlapping(s span, found []*group, most int) []*group {
	if t == nil || t.reach < s.low || len(found) > most {
		return found
	}
	found = t.left.overlapping(s, found, most)
	if t.low > s.high {
		return found
	}
	if t.high >= s.low {
		found = append(found, t.group)
	}
	return t.right.overlapping(s, found, most)
}

// A spanKey names the tree of one side's spans on an item.
type spanKey struct {
	item   string
	line   *value.Type
	offers bool
}

type planting struct {
	key  spanKey
	node *spanTree
}

// plant files a group by the values that it allows an item.
func (ix *index) plant(g *group, item string, s span) {
	if s.line == nil {
		ix.enlist(g, listKey{item, free, g.isOffer()})
		return
	}
	p := planting{spanKey{item, s.line, g.isOffer()}, &spanTree{low: s.low, high: s.high, group: g}}
	if !slices.ContainsFunc(g.planted, func(other planting) bool { return other.key == p.key && other.node.compare(p.node) == 0 }) {
		ix.spans[p.key], g.planted = ix.spans[p.key].insert(p.node), append(g.planted, p)
	}
}

func (ix *index) uproot(g *group) {
	for _, p := range g.planted {
		ix.spans[p.key] = ix.spans[p.key].remove(p.node)
		if ix.spans[p.key] == nil {
			delete(ix.spans, p.key)
		}
	}
}

// reaching returns the groups of one side that may allow an item some value in a span. It may stop at more than most.
func (ix *index) reaching(item string, s span, offers bool, most int) []*group {
	found := slices.Clip(ix.listed(listKey{item, free, offers}))
	for _, line := range lines {
		wanted := s
		if line != s.line {
			wanted = span{line, "", top}
		}
		found = ix.spans[spanKey{item, line, offers}].overlapping(wanted, found, most)
	}
	return found
}
