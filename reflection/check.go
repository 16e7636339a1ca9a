package reflection

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
)

// tolerance is how much dearer a rewrite may make sorting and still stand. Branches are also there to be browsed, pinned
// and subscribed to, and each level costs a little.
const tolerance = 0.15

// A measurement is the share of the site's CPU time for each message that the tree saved, against using no channels.
type measurement struct {
	// From and To are the versions of the tree as it began and ended.
	From, To uint64
	Saved    float64
}

// A watch follows the rewrites since a tree, until a measurement judges them. One that follows quickly on another is
// judged with it, so no pace of rewrites escapes.
type watch struct {
	before *hierarchy.Tree
	slots  []*slot
}

// check judges the rewrites by a new measurement, and undoes those of one policy if they made sorting dearer.
//
// What was measured is set against what the old tree saved: by its own measurement if the demand is the same, and
// otherwise by the model.
func (e *engine) check(view View) (*decision, *review) {
	m, last, steady := view.measured, e.judged, e.judgedRevision == view.Revision
	if m == nil || m == last {
		return nil, nil
	}
	e.judged, e.judgedRevision = m, view.Revision
	w, check := e.watching, &review{measurement: *m}
	if w == nil || m.To <= w.before.Version() {
		return nil, check
	}
	e.watching = nil
	if m.To < view.Tree.Version() { // the latest rewrites are still to be judged
		e.watching = w
	}

	var undos []*decision
	for _, s := range w.slots {
		if undo := e.apply(e.viewFor(s.name, view), planOf(w.before, s.name)); undo.Refused == nil && e.slot(s.name) == s {
			undos = append(undos, undo)
		}
	}
	if len(undos) == 0 {
		return nil, check
	}
	undo := slices.MaxFunc(undos, func(a, b *decision) int { return cmp.Compare(a.Saving, b.Saving) })
	t := newTrial(e.viewFor(undo.Policy, view), undo.Tree, view.Tree)
	before, after := t.forecast(e.config.Cost, 0), t.forecast(e.config.Cost, 1)
	was, s := before.relative, e.slot(undo.Policy)
	if last != nil && steady && last.To == w.before.Version() {
		was = 1 - last.Saved
	}
	allowed := 1 + tolerance
	if s.builtIn { // their branches are promised, whatever it costs to place a message on them
		allowed += max(after.placing-before.placing, 0) / before.relative
	}
	// The model must lean the same way, or a busy moment or a slow subscriber could take a good rewrite from the rest.
	dearer := (1 - m.Saved) / was
	if dearer <= allowed || after.relative/before.relative <= allowed-tolerance/2 {
		return nil, check
	}
	undo.Reason = fmt.Sprintf("undo its rewrites since version %d, which made sorting %.0f%% dearer", w.before.Version(), 100*(dearer-1))
	added := slices.DeleteFunc(fieldsOf(planOf(view.Tree, s.name)), func(f filter.Field) bool { return slices.Contains(undo.Tree.Fields(), f) })
	s.bars = append(s.bars, bar{view.Tree.Shape(), slices.Compact(added), s.penalise(view.Now)})
	e.watching, check.Undone = nil, true
	return undo, check
}
