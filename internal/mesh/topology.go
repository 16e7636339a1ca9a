package mesh

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// Topology is an unchanging view of the sites that this one can reach. Sites
// with the same records compute the same paths.
type Topology struct {
	self    string
	records map[string]*record         // by site
	edges   map[string]map[string]edge // by both sites
	links   map[string]*Link
	changed chan struct{}
	// boundary is this site's, and bounds holds those of every site that has any.
	boundary Boundary
	bounds   map[string]Bounds

	// whole and topic are set in a view that For made.
	whole *Topology
	topic Topic

	narrowing sync.Mutex
	narrowed  map[Topic]*Topology

	mu    sync.Mutex
	trees map[string]map[string]step // cheapest paths, by where they start
	open  map[[2]string][]string     // paths that are open to topic, by their ends
}

// step is the last link of the cheapest path to a site.
type step struct {
	from string
	cost time.Duration
}

func newTopology(own *record, all map[string]*record, boundary Boundary) *Topology {
	// Where two sites have one name, the older keeps it, and the other, with
	// all that lies behind it, is left out.
	holders := map[string]*record{}
	for _, r := range reach(own, all, func(*record) bool { return true }) {
		rival := holders[r.Site]
		if rival == nil || rival != own && cmp.Or(cmp.Compare(r.Started, rival.Started), cmp.Compare(r.Instance, rival.Instance)) < 0 {
			holders[r.Site] = r
		}
	}
	t := &Topology{
		self:     own.Site,
		records:  map[string]*record{},
		edges:    map[string]map[string]edge{},
		links:    map[string]*Link{},
		changed:  make(chan struct{}),
		trees:    map[string]map[string]step{},
		boundary: boundary,
		bounds:   map[string]Bounds{},
		narrowed: map[Topic]*Topology{},
	}
	for _, r := range reach(own, all, func(r *record) bool { return holders[r.Site] == r }) {
		t.records[r.Site], t.edges[r.Site] = r, map[string]edge{}
		if len(r.Bounds) > 0 {
			t.bounds[r.Site] = r.Bounds
		}
		for instance := range r.Links {
			if other := all[instance]; linked(r, other) && holders[other.Site] == other {
				e := r.Links[instance]
				e.Cost = max(e.Cost, other.Links[r.Instance].Cost)
				if e.Cost == 0 {
					e.Cost = minCost
				}
				t.edges[r.Site][other.Site] = e
			}
		}
	}
	if len(boundary.Bounds) > 0 {
		t.bounds[own.Site] = boundary.Bounds
	}
	return t
}

// linked reports whether b lists the very link that a lists for it.
func linked(a, b *record) bool {
	if b == nil || a == b {
		return false
	}
	back, ok := b.Links[a.Instance]
	return ok && back.ID == a.Links[b.Instance].ID
}

// reach lists the admitted records that links lead to, own first.
func reach(own *record, all map[string]*record, admit func(*record) bool) []*record {
	found, seen := []*record{own}, map[*record]bool{own: true}
	for i := 0; i < len(found); i++ {
		for instance := range found[i].Links {
			if r := all[instance]; !seen[r] && linked(found[i], r) && admit(r) {
				found, seen[r] = append(found, r), true
			}
		}
	}
	return found
}

// Changed is closed once there is a newer view.
func (t *Topology) Changed() <-chan struct{} { return t.changed }

// Sites lists the reachable sites, this one included, in order.
func (t *Topology) Sites() []string { return slices.Sorted(maps.Keys(t.records)) }

// Neighbours lists the sites that a site has links to, in order.
func (t *Topology) Neighbours(site string) []string { return slices.Sorted(maps.Keys(t.edges[site])) }

// Attribute returns what a site set with SetAttribute, or nil. It must not be changed.
func (t *Topology) Attribute(site, key string) []byte {
	if r := t.records[site]; r != nil {
		return r.attribute(key)
	}
	return nil
}

// Instance names a site's present run: it changes when the site restarts or
// its links move to another node. It is empty for a site out of reach.
func (t *Topology) Instance(site string) string {
	if r := t.records[site]; r != nil {
		return r.Instance
	}
	return ""
}

// Cost returns the round trip along the cheapest path between two sites.
func (t *Topology) Cost(from, to string) (time.Duration, bool) {
	if t.whole != nil {
		path := t.openPath(from, to)
		cost, _ := t.PathCost(path)
		return cost, path != nil
	}
	s, ok := t.tree(from)[to]
	return s.cost, ok
}

// Path returns the cheapest path, both ends included, or nil if there is none.
func (t *Topology) Path(from, to string) []string {
	if t.whole != nil {
		return slices.Clone(t.openPath(from, to))
	}
	tree := t.tree(from)
	if _, ok := tree[to]; !ok {
		return nil
	}
	path := []string{to}
	for ; to != from; to = tree[to].from {
		path = append(path, tree[to].from)
	}
	slices.Reverse(path)
	return path
}

// PathCost returns the cost of one particular path, or false if it is broken.
func (t *Topology) PathCost(path []string) (cost time.Duration, whole bool) {
	for i := 1; i < len(path); i++ {
		e, ok := t.edges[path[i-1]][path[i]]
		if !ok {
			return 0, false
		}
		cost += e.Cost
	}
	return cost, true
}

// Session names the very links on the path from this site to another. While it
// stays the same, nothing sent there has been lost. It is empty with no path.
func (t *Topology) Session(site string) string { return t.session(t.Path(t.self, site)) }

func (t *Topology) session(path []string) string {
	var ids strings.Builder
	for i := 1; i < len(path); i++ {
		ids.WriteString(t.edges[path[i-1]][path[i]].ID + "/")
	}
	return ids.String()
}

// tree runs Dijkstra's algorithm from one site, once. Names break ties.
func (t *Topology) tree(from string) map[string]step {
	t.mu.Lock()
	defer t.mu.Unlock()
	if tree, ok := t.trees[from]; ok || t.records[from] == nil {
		return tree
	}
	tree, frontier := map[string]step{}, map[string]step{from: {}}
	for len(frontier) > 0 {
		site := slices.MinFunc(slices.Collect(maps.Keys(frontier)), func(a, b string) int {
			return cmp.Or(cmp.Compare(frontier[a].cost, frontier[b].cost), cmp.Compare(a, b))
		})
		tree[site] = frontier[site]
		delete(frontier, site)
		for next, e := range t.edges[site] {
			_, settled := tree[next]
			cost := tree[site].cost + e.Cost
			if known, ok := frontier[next]; !settled && (!ok || cost < known.cost) {
				frontier[next] = step{site, cost}
			}
		}
	}
	t.trees[from] = tree
	return tree
}
