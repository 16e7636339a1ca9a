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

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/region"
)

// A monitor is the filter-monitoring policy. Each round it works out the tree that present demand calls for. Most of
// its care goes into when to move to that tree: at once if settled interests lack branches, soon if the levels are in
// the wrong order, and otherwise only after PruneAfter.
type monitor struct {
	monitorSettings

	askers    map[string]*asker // by the ID of the interest
	turnovers map[region.Axis]turnover
	census    census
	// parted says that fields have proved to be apart since the last plan.
	parted bool

	// The last answer stands until the revision or the version changes, or the time is due.
	revision, version uint64
	due               time.Time

	// When the tree last began to differ from what is wanted, and to have its levels in another order.
	differs, misordered time.Time
}

type monitorSettings struct {
	// Subscribers is how many must filter on a field for it to become a level.
	Subscribers int `yaml:"subscribers"`
	// Settle is how long an interest must last before it counts.
	Settle time.Duration `yaml:"settle"`
	// PruneAfter is how long a branch outlives the need for it.
	PruneAfter time.Duration `yaml:"prune_after"`
	// Values and Cuts bound the branches of one split.
	Values int `yaml:"values"`
	Cuts   int `yaml:"cuts"`
}

func newMonitor() *monitor {
	return &monitor{
		monitorSettings: monitorSettings{Subscribers: 3, Settle: 3 * time.Second, PruneAfter: time.Minute, Values: 1024, Cuts: 32},
		turnovers:       map[region.Axis]turnover{},
	}
}

const monitorName = "filters"

func (*monitor) Name() string { return monitorName }

func (m *monitor) Tune(decode func(any) error) error {
	if err := decode(&m.monitorSettings); err != nil {
		return fmt.Errorf("%w; its keys are off, subscribers, settle, prune_after, values and cuts", err)
	}
	if m.Subscribers < 1 || m.Values < 1 || m.Cuts < 1 || m.Settle < 0 || m.PruneAfter < 0 {
		return errors.New("subscribers, values and cuts must be at least 1, and no time may be negative")
	}
	return nil
}

func (m *monitor) Plan(_ context.Context, v *View) (*hierarchy.Plan, error) {
	if m.census.count(v) {
		m.parted, m.due = true, time.Time{}
	}
	if v.Revision == m.revision && v.Tree.Version() == m.version && v.Now.Before(m.due) {
		return nil, nil
	}
	m.revision, m.version, m.due = v.Revision, v.Tree.Version(), v.Now.Add(10*time.Second)
	own := outlineOf(v.Own())
	waits := m.observe(v)
	askers := m.admit(v, own, waits)
	root, next, err := m.fit(v, askers, own)
	if err != nil || next.Shape() == v.Tree.Shape() {
		m.differs, m.misordered, m.parted = time.Time{}, time.Time{}, false
		return nil, err
	}

	wanted, restless := outlineOf(root), len(waits) > 0
	wait := m.PruneAfter
	if restless {
		wait *= 2
	}
	overdue := m.lasted(v, &m.differs, true, wait)
	misordered := m.lasted(v, &m.misordered, reordered(own.axes, wanted.axes, restless), 2*m.Settle)
	var why string
	switch lacking := lacking(askers, own, wanted); {
	case lacking > 0:
		why = fmt.Sprintf("%s lacked branches", count(lacking, "subscriber"))
	case m.parted:
		why = "kinds of message share no fields"
	case misordered:
		why = "demand shifted"
	case overdue && len(wanted.marks) < len(own.marks):
		why = "nobody needs some branches any more"
	case overdue:
		why = "demand drifted"
	default:
		gain := coverGain(askers, v.Tree, next)
		if gain <= 0 {
			return nil, nil
		}
		why = fmt.Sprintf("%s lacked a cover", count(gain, "subscriber"))
	}
	m.differs, m.misordered, m.due, m.parted = time.Time{}, time.Time{}, time.Time{}, false
	return &hierarchy.Plan{Root: root, Reason: why + ": " + describe(wanted.axes)}, nil
}

// lasted reports whether a condition has held for long enough. since keeps the time when it began to.
func (m *monitor) lasted(v *View, since *time.Time, holds bool, long time.Duration) bool {
	if !holds {
		*since = time.Time{}
		return false
	}
	if since.IsZero() {
		*since = v.Now
	}
	return m.reached(v, since.Add(long))
}

// reached reports whether a time has come, and otherwise arranges to look again when it does.
func (m *monitor) reached(v *View, at time.Time) bool {
	if v.DryRun || !v.Now.Before(at) {
		return true
	}
	if at.Before(m.due) {
		m.due = at
	}
	return false
}

// observe brings the askers up to date, and returns how long an interest must last to count on each axis where
// interests keep coming and going: well beyond the life of those that went.
func (m *monitor) observe(v *View) map[region.Axis]time.Duration {
	gone := m.askers
	m.askers = make(map[string]*asker, len(v.Interests))
	for _, in := range v.Interests {
		c := gone[in.ID]
		if c != nil && c.Since.Equal(in.Since) {
			delete(gone, in.ID)
		} else {
			c = &asker{needs: slices.DeleteFunc(needsOf(in.Filter), func(n need) bool { return v.fields.guardsValue(n.Field, n.values) })}
		}
		c.Interest, m.askers[in.ID] = in, c
	}
	for _, c := range gone {
		for i := range c.needs {
			// One that never settled did no harm, and says nothing of those that do.
			if axis, lifetime := c.needs[i].Axis, v.Now.Sub(c.Since); lifetime >= m.Settle {
				m.turnovers[axis] = m.turnovers[axis].add(v.Now, lifetime)
			}
		}
	}
	waits := map[region.Axis]time.Duration{}
	for axis, t := range m.turnovers {
		t = slices.DeleteFunc(t, func(d departures) bool { return v.Now.Sub(d.at) > 30*time.Second })
		m.turnovers[axis] = t
		if len(t) == 0 {
			delete(m.turnovers, axis)
		} else if lifetime, restless := t.restless(); restless {
			waits[axis] = min(3*lifetime, 5*m.PruneAfter)
		}
	}
	return waits
}

// admit returns the askers that shape the tree. An interest that has not settled is among them if it asks for nothing
// new, so that it keeps its branches alive; or, on a restless axis, for nothing but what enough others share.
func (m *monitor) admit(v *View, own outline, waits map[region.Axis]time.Duration) []*asker {
	shared := map[mark]int{}
	for _, c := range m.askers {
		wait := m.Settle
		for i := range c.needs {
			if longer, restless := waits[c.needs[i].Axis]; restless {
				wait = max(wait, longer)
				for mark := range c.needs[i].marks {
					shared[mark] += c.Subscribers
				}
			}
		}
		c.settled = len(c.needs) > 0 && m.reached(v, c.Since.Add(wait))
	}
	var askers []*asker
	for _, in := range v.Interests {
		c := m.askers[in.ID]
		if c.settled || len(c.needs) > 0 && !c.asksFor(func(mark mark) bool { return !own.marks[mark] && shared[mark] < m.Subscribers }) {
			askers = append(askers, c)
		}
	}
	return askers
}

func (c *asker) asksFor(which func(mark) bool) bool {
	for i := range c.needs {
		for mark := range c.needs[i].marks {
			if which(mark) {
				return true
			}
		}
	}
	return false
}

// fit grows the best tree for the askers that the limits allow: with subtrees of their own for siblings if it can, and
// then with fewer and fewer levels.
func (m *monitor) fit(v *View, askers []*asker, own outline) (root *hierarchy.Split, next *hierarchy.Tree, err error) {
	axes := m.levels(v, askers, own)
	m.census.follow(separable(askers, axes))
	m.census.count(v)
	g := grower{monitorSettings: m.monitorSettings, own: own, apart: m.census.apart, effort: growEffort}
	for depth := min(len(axes), v.admin.Limits.Depth); ; {
		root = g.grow(askers, axes, depth)
		if next, err = v.Try(root); !errors.Is(err, hierarchy.ErrLimit) || depth == 0 {
			return root, next, err
		}
		if g.effort == 0 {
			depth--
		}
		g.effort = 0
	}
}

// levels returns the axes that enough subscribers filter on. One is enough to keep a level that is already there.
func (m *monitor) levels(v *View, askers []*asker, own outline) []region.Axis {
	var axes []region.Axis
	for axis, u := range usesOf(askers, nil) {
		if (u.subscribers >= m.Subscribers || slices.Contains(own.axes, axis)) && v.Allows(axis.Field) && !v.fields.guards(axis.Field) {
			axes = append(axes, axis)
		}
	}
	return axes
}

// separable returns the fields of the axes, but for those of a filter with alternatives: that has a cover only if every
// message is split on its fields.
func separable(askers []*asker, axes []region.Axis) (fields []filter.Field) {
	everywhere := map[filter.Field]bool{}
	for _, c := range askers {
		if slices.ContainsFunc(c.needs, func(n need) bool { return !n.Required }) {
			for i := range c.needs {
				everywhere[c.needs[i].Field] = true
			}
		}
	}
	for _, axis := range slices.SortedFunc(slices.Values(axes), compareAxes) {
		if !everywhere[axis.Field] {
			fields = append(fields, axis.Field)
		}
	}
	return slices.Compact(fields)
}

// lacking counts the settled subscribers that the wanted tree would give a branch that they do not have.
func lacking(askers []*asker, own, wanted outline) (subscribers int) {
	for _, c := range askers {
		if c.settled && c.asksFor(func(mark mark) bool { return !own.marks[mark] && wanted.marks[mark] }) {
			subscribers += c.Subscribers
		}
	}
	return subscribers
}

// coverGain counts the settled subscribers that would gain a cover or a fuller one, less those that would lose.
func coverGain(askers []*asker, present, next *hierarchy.Tree) (subscribers int) {
	fullness := func(tree *hierarchy.Tree, f *filter.Filter) int {
		switch offer, ok := tree.Offer(f); {
		case !ok:
			return 0
		case offer.Needs != 0:
			return 1
		}
		return 2
	}
	present, next = present.Trunk(), next.Trunk()
	for _, c := range askers {
		if c.settled {
			subscribers += c.Subscribers * cmp.Compare(fullness(next, c.Filter), fullness(present, c.Filter))
		}
	}
	return subscribers
}

// reordered reports whether the levels that both trees reach differ. Among restless interests the lower levels never
// keep still, so then only the top one counts.
func reordered(own, wanted []region.Axis, restless bool) bool {
	both := min(len(own), len(wanted))
	if restless {
		both = min(both, 1)
	}
	return !slices.Equal(own[:both], wanted[:both])
}

func describe(axes []region.Axis) string {
	if len(axes) == 0 {
		return "no splits are left"
	}
	var names []string
	for _, axis := range axes[:min(len(axes), 8)] {
		names = append(names, fmt.Sprintf("%.60s", axis.Field))
	}
	return "split on " + strings.Join(names, ", ")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (m *monitor) clone() Policy {
	c := newMonitor()
	c.monitorSettings, c.census = m.monitorSettings, m.census
	c.census.together = maps.Clone(m.census.together)
	return c
}
