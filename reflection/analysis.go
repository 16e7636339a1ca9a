package reflection

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/region"
)

const (
	analysisName = "traffic"
	// reviewEvery is how often the channels are checked against the traffic, when nothing else calls for it.
	reviewEvery = time.Minute
	// keepAbove is how good a split must still be, against the best, to stay.
	keepAbove = 0.7
)

// An analysis is the traffic-analysis policy. It grows shoots to browse by: at the root, or wherever a leaf of the other
// policies' parts has traffic enough to divide.
type analysis struct {
	analysisSettings
	kinds   kinds
	started time.Time
	looks   *rate.Limiter
	// last is how things stood at the last look.
	last struct {
		trunk   string
		scale   int
		sampled uint64
		at      time.Time
	}
	// trunk is that of the tree in force, which has this version.
	trunk   *hierarchy.Tree
	version uint64
}

type analysisSettings struct {
	// Samples is how many it takes to begin. A third as many are enough to split one channel.
	Samples int `yaml:"samples"`
	// Depth bounds the splits for one kind of message, and Values the branches of one.
	Depth  int `yaml:"depth"`
	Values int `yaml:"values"`
	// ForgetAfter is how long the channels outlive the traffic.
	ForgetAfter time.Duration `yaml:"forget_after"`
	// Ignore lists fields that this policy must not split on.
	Ignore []filter.Field `yaml:"ignore"`
}

func newAnalysis() *analysis {
	return &analysis{
		analysisSettings: analysisSettings{Samples: 100, Depth: 2, Values: 24, ForgetAfter: 10 * time.Minute},
		looks:            rate.NewLimiter(rate.Every(15*time.Second), 8),
	}
}

func (*analysis) Name() string { return analysisName }

func (a *analysis) Tune(decode func(any) error) error {
	if err := decode(&a.analysisSettings); err != nil {
		return fmt.Errorf("%w; its keys are off, samples, depth, values, forget_after and ignore", err)
	}
	if a.Samples < 1 || a.Samples > 1000 || a.Depth < 1 || a.Values < 2 || a.ForgetAfter <= 0 {
		return errors.New("samples must be from 1 to 1000, depth at least 1, values at least 2, and forget_after a positive time")
	}
	return nil
}

func (a *analysis) least() int { return max(min(a.Samples, kindSamples)/3, 1) }

func (a *analysis) Plan(_ context.Context, v *View) (*hierarchy.Plan, error) {
	if a.started.IsZero() {
		a.started = v.Now
	}
	a.kinds.take(v, a.ForgetAfter)
	samples, scale := a.kinds.size(a.least())
	if samples == 0 && v.Now.Sub(a.started) >= a.ForgetAfter && slices.Contains(v.Tree.Policies(), analysisName) {
		a.last.scale = 0
		return &hierarchy.Plan{Reason: fmt.Sprintf("there has been no traffic for %v", a.ForgetAfter)}, nil
	}
	if samples < min(a.Samples, kindSamples) && !slices.ContainsFunc(a.kinds.all, func(k *kind) bool { return k.full }) {
		return nil, nil
	}
	if a.trunk == nil || a.version != v.Tree.Version() {
		bare, err := v.Try(nil)
		if err != nil {
			return nil, err
		}
		a.trunk, a.version = bare.Trunk(), v.Tree.Version()
	}
	review := v.Sampled != a.last.sampled && v.Now.Sub(a.last.at) >= reviewEvery
	if !review && scale == a.last.scale && a.trunk.Shape() == a.last.trunk || !a.looks.AllowN(v.Now, 1) {
		return nil, nil
	}
	a.last.trunk, a.last.scale, a.last.sampled, a.last.at = a.trunk.Shape(), scale, v.Sampled, v.Now

	plan := &hierarchy.Plan{Shoots: a.shoots(v, readRows(v, a.kinds.all, a.Ignore))}
	var axes []region.Axis
	for _, path := range slices.Sorted(maps.Keys(plan.Shoots)) {
		for _, axis := range outlineOf(plan.Shoots[path]).axes {
			if !slices.Contains(axes, axis) {
				axes = append(axes, axis)
			}
		}
	}
	plan.Reason = fmt.Sprintf("what divides %s best: %s", count(samples, "sampled message"), describe(axes))
	if next, err := v.try(*plan); err == nil && coversLost(v.Tree, next, v.Interests, func() bool { return true }) > 0 {
		return nil, nil
	}
	return plan, nil
}

// shoots splits the busiest leaves of the trunk. Where subscribers are served through the trunk's channels, it stops
// before there are more than the server remembers.
func (a *analysis) shoots(v *View, rows []*row) map[string]*hierarchy.Split {
	byLeaf, hits, locate := map[int][]*row{}, map[int]int{}, a.trunk.Locator(v.messages)
	for _, r := range rows {
		if leaf, err := locate(r.Message); err == nil {
			byLeaf[leaf] = append(byLeaf[leaf], r)
			hits[leaf]++
		}
	}
	room := warmChannels*4/5 - busyChannels(hits, a.trunk.Leaves())
	serving := slices.ContainsFunc(v.Interests, func(in Interest) bool { return in.Migrates })
	shoots, own := map[string]*hierarchy.Split{}, v.Tree.Shoots(analysisName)
	for _, leaf := range slices.SortedFunc(maps.Keys(byLeaf), func(x, y int) int { return cmp.Or(hits[y]-hits[x], x-y) }) {
		path := a.trunk.Path(leaf)
		above, beside := a.above(path)
		depth := 1
		if beside {
			depth = max(a.Depth, len(v.fields.Split))
		}
		shoot := a.grow(place{v, above, depth, own[path]}, byLeaf[leaf], nil)
		if leaves := branchCount(shoot); shoot != nil && (!serving || leaves <= room || beside && room < 0) {
			shoots[path], room = shoot, room-leaves
		}
	}
	return shoots
}

// above returns the fields on the way to a leaf of the trunk, and whether it lies beside all of their branches.
func (a *analysis) above(path string) (fields []filter.Field, beside bool) {
	tokens, beside := strings.FieldsFunc(path, isDot), true
	for i := range tokens {
		channel, _ := a.trunk.Channel(strings.Join(tokens[:i+1], "."))
		field, _, isBranch := channel.Branch()
		fields, beside = append(fields, field), beside && !isBranch
	}
	return fields, beside
}

func branchCount(root *hierarchy.Split) (n int) {
	root.Walk(func(split *hierarchy.Split) { n += len(split.Branches) })
	return n
}

// A place is where a split may grow.
type place struct {
	view  *View
	above []filter.Field
	// depth is how many more splits there may be for the same kind of message.
	depth int
	// own is the split that is there now.
	own *hierarchy.Split
}

// grow splits rows, and then the rows of each child. usual, if set, is how the siblings split.
func (a *analysis) grow(at place, rows []*row, usual *division) *hierarchy.Split {
	least := a.least()
	if at.own != nil { // or a channel near the threshold would come and go
		least = max(least/3, 1)
	}
	if at.depth <= 0 || len(at.above) >= at.view.admin.Limits.Depth || len(rows) < least {
		return nil
	}
	d := a.choose(at, rows, usual)
	if d.merit == 0 {
		return nil
	}
	split, children := splitOf(d.Axis, d.spans), d.sort(rows)
	beneath := place{view: at.view, above: append(slices.Clip(at.above), d.Field), depth: at.depth - 1}
	branches, without := children[:len(d.spans)], children[len(d.spans)+1]
	having := slices.Concat(children[:len(d.spans)+1]...)
	var own hierarchy.Split
	if at.own != nil && at.own.Field == d.Field {
		own = *at.own
	}
	if next := a.commonNext(beneath, branches); next != nil && next.asked {
		beneath.own = own.Next
		split.Next = a.grow(beneath, having, nil)
	} else {
		for i, span := range d.spans {
			beneath.own = nil
			if j := slices.IndexFunc(own.Branches, func(b hierarchy.Branch) bool { return region.SpanOf(b.Range).Same(span) }); j >= 0 {
				beneath.own = cmp.Or(own.Branches[j].Own, own.Next)
			}
			split.Branches[i].Own = a.grow(beneath, branches[i], next)
		}
	}
	// Other kinds of message start afresh beneath "none".
	strangers := slices.DeleteFunc(slices.Clone(without), func(r *row) bool {
		return slices.ContainsFunc(having, func(h *row) bool { return h.kind == r.kind })
	})
	if beneath.own = own.None; len(strangers) >= a.least() {
		beneath.depth, without = at.depth, strangers
	}
	split.None = a.grow(beneath, without, nil)
	return split
}

// choose returns the split that is there, if it is still good; or else the usual one, if the rows have its field; or else the best.
func (a *analysis) choose(at place, rows []*row, usual *division) (chosen division) {
	all := a.divisions(at.view, rows, at.above, a.least())
	if len(all) > 0 {
		chosen = all[0]
	}
	if usual != nil {
		children := usual.sort(rows)
		if without := children[len(children)-1]; 2*len(without) < len(rows) {
			chosen = judge(usual.column, usual.spans, rows)
		}
	}
	if at.own == nil || slices.Contains(at.above, at.own.Field) {
		return chosen
	}
	var spans region.Set
	for _, branch := range at.own.Branches {
		spans = append(spans, region.SpanOf(branch.Range))
	}
	for _, r := range rows {
		i := slices.IndexFunc(r.cells, func(c cell) bool { return c.Axis == region.Axis{Field: at.own.Field, Kind: at.own.Kind} })
		if i < 0 || r.cells[i].spoiled {
			continue
		}
		if own := judge(r.cells[i].column, spans, rows); own.merit > 0 && own.score >= keepAbove*chosen.score {
			return own
		}
		break
	}
	return chosen
}

// commonNext returns the split that does most for all the branches together. One that only repeats what the branch says
// does little.
func (a *analysis) commonNext(at place, branches [][]*row) (best *division) {
	const finalists = 8
	if at.depth <= 0 {
		return nil
	}
	all, most := a.divisions(at.view, slices.Concat(branches...), at.above, a.least()), 0.0
	for i, d := range all[:min(len(all), finalists)] {
		total := 0.0
		for _, rows := range branches {
			total += judge(d.column, d.spans, rows).score * float64(len(rows))
		}
		if total > most {
			best, most = &all[i], total
		}
	}
	return best
}

func (a *analysis) clone() Policy {
	c := newAnalysis()
	c.analysisSettings, c.kinds.sampled = a.analysisSettings, a.kinds.sampled
	for _, k := range a.kinds.all {
		copied := *k
		copied.messages = slices.Clone(k.messages)
		c.kinds.all = append(c.kinds.all, &copied)
	}
	return c
}
