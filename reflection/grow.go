package reflection

import (
	"cmp"
	"maps"
	"slices"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/region"
)

const (
	// growEffort bounds the work of giving siblings subtrees of their own. Once it is spent, they share one.
	growEffort = 1 << 18
	// loyalty is how much better a level must be to take the place of one above it.
	loyalty = 1.25
	// maxValueBytes bounds the strings of one split.
	maxValueBytes = 64 << 10
)

// A grower makes the tree for a set of askers, from the top down.
type grower struct {
	monitorSettings
	// own is the present tree, which wins every close call so that rewrites come to an end.
	own outline
	// apart reports whether two fields belong to different kinds of message.
	apart  func(a, b filter.Field) bool
	effort int
}

// grow returns a subtree for askers that splits only on the given axes, and at most depth times.
func (g *grower) grow(askers []*asker, axes []region.Axis, depth int) *hierarchy.Split {
	if depth <= 0 || len(askers) == 0 || len(axes) == 0 {
		return nil
	}
	for axes = g.rank(askers, axes); len(axes) > 0; axes = axes[1:] {
		if spans := g.branches(askers, axes[0]); len(spans) > 0 {
			split := splitOf(axes[0], spans)
			g.growBeneath(split, spans, askers, axes[1:], depth-1)
			return split
		}
	}
	return nil
}

func splitOf(axis region.Axis, spans region.Set) *hierarchy.Split {
	split := &hierarchy.Split{Field: axis.Field, Kind: axis.Kind}
	for _, span := range spans {
		split.Branches = append(split.Branches, hierarchy.Branch{Range: span.Range()})
	}
	return split
}

// growBeneath gives the children of a split their subtrees.
//
// A rider is an asker that ignores the split. Its cover needs a "*" here, so the levels that it uses must be the same
// under every child. The other levels go only beneath the branches that use them, which is how different kinds of
// message come to have different subtrees.
func (g *grower) growBeneath(split *hierarchy.Split, spans region.Set, askers []*asker, axes []region.Axis, depth int) {
	if depth == 0 || len(axes) == 0 {
		return
	}
	axes = g.growApart(split, askers, axes, depth)
	riders, confined := g.distribute(region.Axis{Field: split.Field, Kind: split.Kind}, spans, askers)
	if g.effort <= 0 {
		split.Next = g.grow(askers, axes, depth)
		return
	}
	shared, local := partition(axes, riders, confined)
	split.Next = g.grow(askers, shared, depth)
	depth -= height(split.Next, map[*hierarchy.Split]int{})
	for i := range split.Branches {
		if tail := g.grow(confined[i], local, depth); tail != nil {
			split.Branches[i].Own = g.extend(split.Next, tail, map[*hierarchy.Split]*hierarchy.Split{})
		}
	}
	if tail := g.grow(confined[len(spans)], local, depth); tail != nil {
		split.Other = g.extend(split.Next, tail, map[*hierarchy.Split]*hierarchy.Split{})
	}
}

// growApart puts beneath "none" the axes that never come with the split's field, along with those that come with them.
// It returns the axes that are left for the other children.
func (g *grower) growApart(split *hierarchy.Split, askers []*asker, axes []region.Axis, depth int) []region.Axis {
	var native, foreign []region.Axis
	for _, axis := range axes {
		if g.apart(split.Field, axis.Field) {
			foreign = append(foreign, axis)
		} else {
			native = append(native, axis)
		}
	}
	beyond := slices.DeleteFunc(slices.Clone(axes), func(axis region.Axis) bool {
		return !slices.ContainsFunc(foreign, func(f region.Axis) bool { return !g.apart(f.Field, axis.Field) })
	})
	split.None = g.grow(slices.DeleteFunc(slices.Clone(askers), func(c *asker) bool {
		_, confined := c.within(region.Axis{Field: split.Field, Kind: split.Kind})
		return confined
	}), beyond, depth)
	return native
}

// distribute sorts askers into riders, and those confined to each branch or, last, to "other".
func (g *grower) distribute(axis region.Axis, spans region.Set, askers []*asker) (riders []*asker, confined [][]*asker) {
	confined = make([][]*asker, len(spans)+1)
	rest := spans.Complement(axis.Kind)
	for _, c := range askers {
		set, isConfined := c.within(axis)
		if g.effort <= 0 {
			break
		}
		if !isConfined {
			riders = append(riders, c)
		}
		for _, span := range set {
			from, to := spans.Overlapping(span)
			for i := from; i < to; i++ {
				confined[i] = append(confined[i], c)
			}
			g.effort -= to - from
		}
		if slices.ContainsFunc(set, rest.Overlaps) {
			confined[len(spans)] = append(confined[len(spans)], c)
		}
	}
	return riders, confined
}

// partition says which axes all children share. Where riders make some shared, so are those that most children use, as
// otherwise a few riders would decide the order of the levels.
func partition(axes []region.Axis, riders []*asker, confined [][]*asker) (shared, local []region.Axis) {
	ridden := usesOf(riders, axes)
	if len(ridden) == 0 {
		return nil, axes
	}
	spread := map[region.Axis]int{}
	for _, askers := range confined {
		for axis := range usesOf(askers, axes) {
			spread[axis]++
		}
	}
	for _, axis := range axes {
		if ridden[axis] != nil || 2*spread[axis] > len(confined) {
			shared = append(shared, axis)
		} else {
			local = append(local, axis)
		}
	}
	return shared, local
}

// extend returns a copy of split with tail beneath each of its leaves.
func (g *grower) extend(split, tail *hierarchy.Split, done map[*hierarchy.Split]*hierarchy.Split) *hierarchy.Split {
	if split == nil {
		return tail
	}
	if done[split] == nil {
		extended := *split
		extended.Next, extended.Branches = g.extend(split.Next, tail, done), slices.Clone(split.Branches)
		if split.Other != nil {
			extended.Other = g.extend(split.Other, tail, done)
		}
		if split.None != nil {
			extended.None = g.extend(split.None, tail, done)
		}
		for i, branch := range split.Branches {
			if branch.Own != nil {
				extended.Branches[i].Own = g.extend(branch.Own, tail, done)
			}
		}
		g.effort -= len(split.Branches)
		done[split] = &extended
	}
	return done[split]
}

func height(split *hierarchy.Split, known map[*hierarchy.Split]int) int {
	if split != nil && known[split] == 0 {
		beneath := max(height(split.Next, known), height(split.Other, known), height(split.None, known))
		for _, branch := range split.Branches {
			beneath = max(beneath, height(branch.Own, known))
		}
		known[split] = beneath + 1
	}
	return known[split]
}

// A use sums up the askers on one axis.
type use struct {
	subscribers, positions int
	weight                 float64
	last                   *asker
}

// usesOf sums up the askers on the given axes, or on all if axes is nil.
func usesOf(askers []*asker, axes []region.Axis) map[region.Axis]*use {
	uses := map[region.Axis]*use{}
	for _, c := range askers {
		for i := range c.needs {
			n := &c.needs[i]
			u := uses[n.Axis]
			if u == nil && axes != nil && !slices.Contains(axes, n.Axis) {
				continue
			}
			if u == nil {
				u = &use{}
				uses[n.Axis] = u
			}
			if u.last != c {
				*u = use{u.subscribers + c.Subscribers, u.positions + n.position*c.Subscribers, u.weight + c.weight(), c}
			}
		}
	}
	return uses
}

// rank orders the axes that the askers use by what they save, but leaves the highest present level first unless
// another is clearly better.
func (g *grower) rank(askers []*asker, axes []region.Axis) []region.Axis {
	uses := usesOf(askers, axes)
	ranked := slices.SortedFunc(maps.Keys(uses), func(a, b region.Axis) int {
		x, y := uses[a], uses[b]
		return cmp.Or(cmp.Compare(y.weight, x.weight), cmp.Compare(x.positions*y.subscribers, y.positions*x.subscribers), compareAxes(a, b))
	})
	for _, present := range g.own.axes {
		if i := slices.Index(ranked, present); i >= 0 && uses[present].weight*loyalty >= uses[ranked[0]].weight {
			return slices.Insert(slices.Delete(ranked, i, i+1), 0, present)
		}
	}
	return ranked
}

// branches returns the branches of a split for the askers. If any asks for a range, they divide the whole line.
func (g *grower) branches(askers []*asker, axis region.Axis) region.Set {
	values, cuts := map[region.Cut]int{}, map[region.Cut]int{}
	for _, c := range askers {
		for i := range c.needs {
			if n := &c.needs[i]; n.Axis == axis {
				for _, value := range n.values {
					values[region.Point(value).From] += c.Subscribers
				}
				for _, cut := range n.cuts {
					cuts[cut] += c.Subscribers
				}
			}
		}
	}
	var points region.Set
	bytes := 0
	for _, cut := range g.choose(axis, values, g.Values) {
		if axis.Kind == filter.String && bytes+len(cut.Value.Text()) > maxValueBytes {
			continue
		}
		points, bytes = append(points, region.Point(cut.Value)), bytes+len(cut.Value.Text())
	}
	chosen := g.choose(axis, cuts, g.Cuts)
	if len(chosen) == 0 {
		return region.Union(points...)
	}
	for _, point := range points {
		chosen = append(chosen, point.From, point.To)
	}
	return region.Divide(chosen)
}

// choose returns the cuts that are asked for, best first. If there are too many, a few picked from a scatter would serve
// next to nobody, so only those that are shared or already there are kept.
func (g *grower) choose(axis region.Axis, subscribers map[region.Cut]int, most int) []region.Cut {
	type candidate struct {
		cut                region.Cut
		merit, subscribers int
	}
	var candidates []candidate
	for cut, n := range subscribers {
		c := candidate{cut: cut, subscribers: n}
		if n >= g.Subscribers {
			c.merit = 2
		}
		if g.own.marks[mark{axis, cut}] {
			c.merit, c.subscribers = max(c.merit, 1), 2*n
		}
		if c.merit > 0 || len(subscribers) <= most {
			candidates = append(candidates, c)
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		if order := cmp.Or(b.merit-a.merit, b.subscribers-a.subscribers); order != 0 {
			return order
		}
		return a.cut.Compare(b.cut)
	})
	chosen := make([]region.Cut, min(len(candidates), most))
	for i := range chosen {
		chosen[i] = candidates[i].cut
	}
	return chosen
}
