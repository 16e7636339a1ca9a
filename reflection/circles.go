package reflection

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/hierarchy"
)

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
	if s.name == analysisName { // it only ever follows the others, and paces itself
		return false
	}
	next = next.Trunk()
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
