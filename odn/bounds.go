package odn

import (
	"maps"

	"github.com/coppice-mq/coppice/internal/mesh"
)

// The mesh keeps a bounded site from asking a home for its objects. What follows keeps it from getting the copies that
// other sites hold. All of it needs a.mu.

// closures says, for each site that a home has bounded, whether its objects are closed to that site.
type closures map[string]bool

func closuresOf(bounds mesh.Bounds) closures {
	closed := closures{}
	for site := range bounds {
		closed[site] = bounds.Closes(site, mesh.Objects)
	}
	return closed
}

// keeps reports whether a home keeps its objects from a site. One that is out of reach is held to its last word.
func (a *agent) keeps(home, site string) bool {
	if topology := a.mesh.Topology(); topology.Instance(home) != "" {
		return home != site && topology.Bounds(home).Closes(site, mesh.Objects)
	}
	closed, named := a.keyring.Closures[home][site]
	return home != site && (closed || !named && a.keyring.Closures[home][mesh.AnySite])
}

// learnClosures stores what the sites in reach have closed, since the copies outlast a restart.
func (a *agent) learnClosures() {
	topology := a.mesh.Topology()
	for _, site := range topology.Sites() {
		closed := closuresOf(topology.Bounds(site))
		if site == a.site || a.keyOf(site).Key == "" || maps.Equal(closed, a.keyring.Closures[site]) {
			continue
		}
		next := a.keyring
		next.Closures = map[string]closures{}
		maps.Copy(next.Closures, a.keyring.Closures)
		next.Closures[site] = closed
		if err := a.save(keyringKey, next); err != nil {
			a.complain("closures", "could not store whom site %s keeps its objects from: %v", site, err)
			return
		}
		a.keyring = next
		a.plan.generation++
	}
	delete(a.problems, "closures")
}
