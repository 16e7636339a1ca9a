// Package paths finds the best path between two sites, where what a path is worth depends on all the sites that it has.
package paths

import (
	"cmp"
	"maps"
	"slices"
)

// Best returns the lightest path, both ends included, or nil. weigh is given paths that begin at from, and reports false
// for one that must not be taken. A path must weigh no less than its beginning.
//
// It is Dijkstra's search, which goes on from each site by one path only. So it can miss a path that is open only
// because of how it began.
func Best[Weight any](
	from, to string, neighbours func(site string) []string, weigh func(path []string) (Weight, bool), compare func(a, b Weight) int,
) []string {
	type weighed struct {
		path   []string
		weight Weight
	}
	frontier, settled := map[string]weighed{from: {path: []string{from}}}, map[string]bool{}
	for len(frontier) > 0 {
		site := slices.MinFunc(slices.Collect(maps.Keys(frontier)), func(a, b string) int {
			return cmp.Or(compare(frontier[a].weight, frontier[b].weight), cmp.Compare(a, b))
		})
		path := frontier[site].path
		if site == to {
			return path
		}
		settled[site] = true
		delete(frontier, site)
		for _, next := range neighbours(site) {
			if settled[next] {
				continue
			}
			longer := append(slices.Clone(path), next)
			weight, open := weigh(longer)
			if known, found := frontier[next]; open && (!found || compare(weight, known.weight) < 0) {
				frontier[next] = weighed{longer, weight}
			}
		}
	}
	return nil
}
