package reflection

import (
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/region"
)

// A need is what one filter asks of one level of the tree: branches for some values, and cuts between ranges.
type need struct {
	region.Atom
	values []filter.Value
	cuts   []region.Cut
	// position is the place of the field in the filter. People tend to write the broad before the narrow.
	position int
}

// needsOf leaves out what no cover could use: long lists, and ranges of strings.
func needsOf(f *filter.Filter) []need {
	var needs []need
	for position, atom := range region.Of(f).Atoms {
		spans := atom.Set
		if lacking := spans.Complement(atom.Kind); atom.Kind == filter.Bool {
			spans = region.Set{}.Complement(filter.Bool)
		} else if !spans.Points() && lacking.Points() {
			spans = lacking
		}
		if len(spans) == 0 || len(spans) > hierarchy.MaxCover || atom.Kind == filter.String && !spans.Points() {
			continue
		}
		n := need{Atom: atom, position: position}
		for _, span := range spans {
			if span.IsPoint() {
				n.values = append(n.values, span.From.Value)
			} else {
				n.cuts = append(n.cuts, span.Ends()...)
			}
		}
		needs = append(needs, n)
	}
	return needs
}

// A mark is one boundary between the branches of a level. A single value has one on either side.
type mark struct {
	axis region.Axis
	cut  region.Cut
}

// marks calls yield with each boundary that the need asks for.
func (n *need) marks(yield func(mark) bool) {
	for _, value := range n.values {
		if point := region.Point(value); !yield(mark{n.Axis, point.From}) || !yield(mark{n.Axis, point.To}) {
			return
		}
	}
	for _, cut := range n.cuts {
		if !yield(mark{n.Axis, cut}) {
			return
		}
	}
}

// An outline sums up a part of the tree.
type outline struct {
	// axes are in order from the top.
	axes  []region.Axis
	marks map[mark]bool
}

func outlineOf(root *hierarchy.Split) outline {
	o := outline{marks: map[mark]bool{}}
	root.Walk(func(split *hierarchy.Split) {
		axis := region.Axis{Field: split.Field, Kind: split.Kind}
		if !slices.Contains(o.axes, axis) {
			o.axes = append(o.axes, axis)
		}
		for _, branch := range split.Branches {
			for _, cut := range region.SpanOf(branch.Range).Ends() {
				o.marks[mark{axis, cut}] = true
			}
		}
	})
	return o
}

// An asker is one interest's demand on the tree.
type asker struct {
	Interest
	needs []need
	// settled says that the interest has lasted long enough to be a reason for a rewrite.
	settled bool
}

// weight is in proportion to what a cover would save: a publish for each message that each subscriber gets. The first
// term orders the levels while there is no traffic to go by.
func (c *asker) weight() float64 { return float64(c.Subscribers) * (1 + 10*c.Share) }

// within returns the values of an axis to which the asker is confined, or false if it is not.
func (c *asker) within(axis region.Axis) (region.Set, bool) {
	for i := range c.needs {
		if n := &c.needs[i]; n.Axis == axis && n.Required {
			return n.Set, true
		}
	}
	return nil, false
}

// A turnover remembers the interests that lately gave up an axis, in a bucket for each round.
type turnover []departures

type departures struct {
	at        time.Time
	count     int
	lifetimes time.Duration
}

func (t turnover) add(now time.Time, lifetime time.Duration) turnover {
	if len(t) == 0 || now.Sub(t[len(t)-1].at) >= time.Second {
		t = append(t, departures{at: now})
	}
	t[len(t)-1].count++
	t[len(t)-1].lifetimes += min(lifetime, time.Hour)
	return t
}

// restless reports whether interests keep leaving, and how long those lasted. One crowd leaving at once does not count.
func (t turnover) restless() (lifetime time.Duration, restless bool) {
	const leastDepartures, leastSeconds = 20, 5
	count := 0
	for _, d := range t {
		count, lifetime = count+d.count, lifetime+d.lifetimes
	}
	return lifetime / time.Duration(max(count, 1)), count >= leastDepartures && len(t) >= leastSeconds
}
