package routing

import (
	"maps"
	"slices"
	"time"
)

// Damper keeps chains still while a link flaps: a member that drops out keeps its place, at its
// last costs, until it has been gone for a while. The wait is bounded, so sites that saw different
// flaps still come to the same view.
type Damper struct {
	// Hold is how long a lost pair is remembered, beyond three of its own costs taken as
	// milliseconds: a far link needs that many round trips to come back.
	Hold time.Duration

	pairs map[[2]string]remembered
}

type remembered struct {
	cost  float64
	until time.Time // zero while the pair is up
}

// View is the members and costs to route from.
type View struct {
	Members []string // sorted
	Cost    Cost
	// Expires is when the view will change with no news. It is zero if nothing is held.
	Expires time.Time
}

// Observe takes the members and costs as they are now, and returns them with recent losses filled in.
func (d *Damper) Observe(now time.Time, members []string, cost Cost) View {
	pairs := map[[2]string]remembered{}
	present := map[string]bool{}
	for _, from := range members {
		present[from] = true
		for _, to := range members {
			if c, ok := cost(from, to); ok {
				pairs[[2]string{from, to}] = remembered{cost: c}
			}
		}
	}
	var expires time.Time
	for pair, old := range d.pairs {
		if _, up := pairs[pair]; up {
			continue
		}
		if old.until.IsZero() {
			old.until = now.Add(d.Hold + time.Duration(3*old.cost*float64(time.Millisecond)))
		}
		if !now.Before(old.until) {
			continue
		}
		pairs[pair] = old
		present[pair[0]], present[pair[1]] = true, true
		if expires.IsZero() || old.until.Before(expires) {
			expires = old.until
		}
	}
	d.pairs = pairs
	return View{
		Members: slices.Sorted(maps.Keys(present)),
		Cost: func(from, to string) (float64, bool) {
			r, ok := pairs[[2]string{from, to}]
			return r.cost, ok
		},
		Expires: expires,
	}
}
