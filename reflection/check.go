package reflection

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
)

const (
	// tolerance is how much dearer a rewrite may make sorting and still stand. Branches are also there to be browsed,
	// pinned and subscribed to, and each level costs a little.
	tolerance = 0.15
	// enoughSamples is the least traffic on which a rewrite is judged.
	enoughSamples = 100
)

// A watch follows a rewrite until there has been enough traffic to judge it.
type watch struct {
	slot    *slot
	before  *hierarchy.Tree
	version uint64
	since   time.Time
	// work is the sorter's count once the subscribers have had time to migrate, if started.
	work    Work
	started bool
}

// check measures the latest rewrite, and undoes it if it made sorting dearer.
//
// Demand and traffic drift, so the cost before a rewrite says little about the cost after. Instead the work that the
// sorter really did is set against what the old tree would have cost for the same traffic and the same interests.
func (e *engine) check(view View) (*decision, *review) {
	w := e.watching
	if w == nil || w.version != view.Tree.Version() {
		e.watching = nil
		return nil, nil
	}
	if !w.started {
		w.work, w.started = view.Work, true
	}
	samples, work := view.samplesSince(w.since), view.Work.since(w.work)
	if view.Now.Sub(w.since) < e.config.CheckAfter || len(samples) < enoughSamples {
		return nil, nil
	}
	e.watching = nil
	v := e.viewFor(w.slot.name, view)
	t := newTrial(v, samples, w.before, view.Tree)
	before, after := t.forecast(e.config.Cost, 0), t.forecast(e.config.Cost, 1)
	modelled := saving(before.relative, after.relative)
	check := &review{Version: w.version, Saved: modelled}
	if work.Messages >= enoughSamples { // in a cluster, the traffic may all be on other nodes
		check.Saved = saving(before.relative, e.config.Cost.measure(work, after))
	}
	allowed := tolerance
	if w.slot.builtIn { // their branches are promised, whatever it costs to place a message on them
		allowed += max(after.placing-before.placing, 0) / before.relative
	}
	// The model must agree, or a subscriber that is slow to migrate could take a good rewrite away from the rest.
	if check.Saved >= -allowed || modelled >= -allowed || v.Own() == nil {
		return nil, check
	}
	undo := e.apply(v, hierarchy.Plan{
		Root:   w.before.Part(w.slot.name),
		Reason: fmt.Sprintf("undo version %d, which made sorting %.0f%% dearer", w.version, -100*check.Saved),
	})
	if undo.Refused != nil {
		return nil, check
	}
	added := slices.DeleteFunc(slices.Clone(view.Tree.Fields()), func(f filter.Field) bool { return slices.Contains(undo.Tree.Fields(), f) })
	w.slot.bars = append(w.slot.bars, bar{view.Tree.Shape(), added, w.slot.penalise(view.Now)})
	check.Undone = true
	return undo, check
}

// A visit is one rewrite, as far as is needed to see the tree going round in circles.
type visit struct {
	shape    string
	slot     *slot
	revision uint64
	at       time.Time
}

const (
	maxVisits = 32
	// quickCircle is too short a time for two rounds of growth and pruning to be the subscribers' doing.
	quickCircle = 90 * time.Second
)

// circles reports whether a rewrite must be dropped because the tree keeps coming back to the same shape. Policies cannot
// touch each other's parts, but each can react to the other's. The lowest ranked of those involved is held.
func (e *engine) circles(s *slot, view View, next *hierarchy.Tree) bool {
	e.visits = append(e.visits[max(0, len(e.visits)-maxVisits):], visit{next.Shape(), s, view.Revision, view.Now})
	var same []int
	for i, v := range e.visits {
		if v.shape == next.Shape() {
			same = append(same, i)
		}
	}
	if len(same) < 3 {
		return false
	}
	circle := e.visits[same[len(same)-3]:]
	var names []string
	var lowest *slot
	for _, candidate := range e.slots {
		if slices.ContainsFunc(circle, func(v visit) bool { return v.slot == candidate }) {
			names, lowest = append(names, candidate.name), candidate
		}
	}
	took := view.Now.Sub(circle[0].at)
	steadyDemand := circle[0].revision == view.Revision && took < firstPenalty
	if !steadyDemand && (len(names) == 1 || took > quickCircle) {
		return false
	}
	lowest.heldUntil = lowest.penalise(view.Now)
	lowest.problem = fmt.Sprintf("held for %v, because the plans of %s kept bringing the tree back to the same shape",
		lowest.penalty, strings.Join(names, " and "))
	e.visits = nil
	return lowest == s
}
