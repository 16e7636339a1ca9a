package mesh

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/mesh/paths"
)

// Boundary returns this site's own.
func (t *Topology) Boundary() Boundary { return t.boundary }

// Bounds returns those that a site has set, or nil. They must not be changed.
func (t *Topology) Bounds(site string) Bounds { return t.bounds[site] }

// Bound returns what one site lets another have, or false if that is everything.
func (t *Topology) Bound(by, site string) (Bound, bool) {
	if by == site {
		return Bound{}, false
	}
	return t.bounds[by].Of(site)
}

func (t *Topology) closes(by, site string, topic Topic) bool {
	return by != site && t.bounds[by].Closes(site, topic)
}

// opens reports whether no site on a path has closed a topic to another that is on it.
func (t *Topology) opens(path []string, topic Topic) bool {
	for _, by := range path {
		if t.bounds[by] != nil && slices.ContainsFunc(path, func(site string) bool { return t.closes(by, site, topic) }) {
			return false
		}
	}
	return true
}

// lets reports whether a service's messages may take a path. Every site on it asks this, so one that has bounded another
// needs nobody's help to keep that one from its own services.
func (t *Topology) lets(service string, path []string) bool {
	if ofFeeds(service) {
		return len(path) == 2
	}
	return !slices.ContainsFunc(topicsOf(service), func(topic Topic) bool { return !t.opens(path, topic) })
}

// routeFor returns the path that a service's messages take to a site.
func (t *Topology) routeFor(service, site string) ([]string, error) {
	path := t.Path(t.self, site)
	switch {
	case ofFeeds(service) && t.links[site] != nil:
		return []string{t.self, site}, nil
	case ofFeeds(service) || len(path) < 2:
		return nil, fmt.Errorf("site %s: %w", site, ErrNoRoute)
	}
	if path = t.For(topicsOf(service)[0]).Path(t.self, site); path == nil || !t.lets(service, path) {
		return nil, fmt.Errorf("site %s: %w: %w", site, ErrNoRoute, ErrClosed)
	}
	return path, nil
}

// For returns the view for one topic. It has only the sites and the paths that are open to that.
func (t *Topology) For(topic Topic) *Topology {
	if len(t.bounds) == 0 {
		return t
	}
	t.narrowing.Lock()
	defer t.narrowing.Unlock()
	if view := t.narrowed[topic]; view != nil {
		return view
	}
	view := &Topology{
		self: t.self, boundary: t.boundary, bounds: t.bounds, edges: t.edges, links: t.links, changed: t.changed,
		records: map[string]*record{}, whole: t, topic: topic, open: map[[2]string][]string{},
	}
	for site, r := range t.records {
		// A site counts only once its attribute has come, which may have rules for what passes through it.
		unheard := slices.Contains(r.Withheld, string(topic)) && r.attribute(string(topic)) == nil
		if !unheard && view.openPath(t.self, site) != nil {
			view.records[site] = r
		}
	}
	t.narrowed[topic] = view
	return view
}

// openPath returns the cheapest path that is open to the view's topic, or nil. It must not be changed.
func (t *Topology) openPath(from, to string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	path, known := t.open[[2]string{from, to}]
	if known {
		return path
	}
	if path = t.whole.Path(from, to); !t.opens(path, t.topic) {
		path = paths.Best(from, to, t.whole.Neighbours, func(begun []string) (time.Duration, bool) {
			cost, _ := t.PathCost(begun)
			return cost, t.opens(append(slices.Clone(begun), to), t.topic)
		}, cmp.Compare)
	}
	t.open[[2]string{from, to}] = path
	return path
}
