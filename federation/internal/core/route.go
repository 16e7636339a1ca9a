package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/mesh/paths"
)

// A weight is what speaks against a path, the gravest first.
type weight struct {
	// shunned is 1 if its first site has lately refused, and bounds counts the filters that cut its messages down.
	shunned, bounds int
	// markup is what its relays add to a price.
	markup float64
	cost   time.Duration
}

func (w weight) compareTerms(other weight) int {
	return cmp.Or(cmp.Compare(w.shunned, other.shunned), cmp.Compare(w.bounds, other.bounds), cmp.Compare(w.markup, other.markup))
}

// weigh takes a path that leads from this site toward an origin, and reports false if it is broken, or closed to this
// site's interests.
func (s *Site) weigh(o *origin, path []string) (w weight, open bool) {
	w.cost, open = s.view.PathCost(path)
	if path[len(path)-1] != o.name {
		path = append(slices.Clone(path), o.name)
	}
	if _, shunned := o.shunned[path[1]]; shunned {
		w.shunned = 1
	}
	var bounds []string
	markup := 1.0
	for i, site := range path {
		open = open && s.closer([]string{site}, path[i+1:]) == ""
		for _, by := range path[i+1:] {
			if bound, bounded := s.view.Bound(by, site); bounded && bound.See != "true" {
				bounds = append(bounds, bound.See)
			}
		}
		if relay := s.origins[site]; relay != nil && relay != o && o.advert.Priced {
			markup *= 1 + relay.advert.Margin
		}
	}
	w.bounds, w.markup = len(union(bounds, nil)), tidy(markup-1)
	return w, open
}

// route returns the best path from this site to an origin that passes none of some sites, or nil. It must not be changed.
func (s *Site) route(o *origin, avoid []string) []string {
	avoided := func(site string) bool { return slices.Contains(avoid, site) }
	if !o.routed {
		o.route, o.routed = s.search(o, func(string) bool { return false }), true
	}
	if slices.ContainsFunc(o.route, avoided) {
		return s.search(o, avoided)
	}
	return o.route
}

func (s *Site) search(o *origin, avoided func(string) bool) []string {
	quickest := s.view.Path(s.config.Name, o.name)
	if len(quickest) < 2 {
		return nil
	}
	if w, open := s.weigh(o, quickest); open && w.compareTerms(weight{}) == 0 && !slices.ContainsFunc(quickest, avoided) {
		return quickest
	}
	return paths.Best(s.config.Name, o.name, s.view.Neighbours, func(path []string) (weight, bool) {
		w, open := s.weigh(o, path)
		return w, open && !avoided(path[len(path)-1])
	}, func(a, b weight) int { return cmp.Or(a.compareTerms(b), cmp.Compare(a.cost, b.cost)) })
}

// betterPath returns a path that an origin's feeds would gain by moving to, or nil.
func (s *Site) betterPath(o *origin) []string {
	path := s.route(o, nil)
	if path == nil || path[1] == o.supply.peer.site {
		return nil
	}
	inUse := append(slices.Clone(o.supply.path), s.config.Name)
	slices.Reverse(inUse)
	present, whole := s.weigh(o, inUse)
	best, _ := s.weigh(o, path)
	order := best.compareTerms(present)
	if !whole || best.bounds > present.bounds || order > 0 || order == 0 && float64(best.cost) > moveGain*float64(present.cost) {
		return nil
	}
	return path
}

// shun keeps an origin's feeds away from a neighbour that has refused for a reason of its own. It reports whether there
// is another path to try.
func (s *Site) shun(o *origin, neighbour string) bool {
	if _, shunned := o.shunned[neighbour]; !shunned {
		o.shunned[neighbour], o.routed = s.now.Add(refusedRetry), false
	}
	path := s.route(o, nil)
	if path == nil {
		return false
	}
	if _, shunned := o.shunned[path[1]]; shunned {
		return false
	}
	return o.supply == nil || len(o.supply.feeds) == 0 || o.move != nil || !s.now.Before(o.stuckUntil) && s.betterPath(o) != nil
}

func (o *origin) forgive(now time.Time) {
	before := len(o.shunned)
	maps.DeleteFunc(o.shunned, func(_ string, until time.Time) bool { return !now.Before(until) })
	o.routed = o.routed && len(o.shunned) == before
}
