package routing

import (
	"maps"
	"math"
	"slices"
)

// acrossDomains routes one partition: each domain by itself, then the domains as if each were one
// member. It reports false if that needs a link that is down.
func acrossDomains(members []Member, cost distance, static Cost) ([]Edge, bool) {
	domains := map[string][]Member{}
	for _, m := range members {
		domains[m.Domain] = append(domains[m.Domain], m)
	}

	var edges []Edge
	var summaries []Member
	for _, name := range slices.Sorted(maps.Keys(domains)) {
		inside, ok := layered(domains[name], cost)
		if !ok {
			return nil, false
		}
		edges = append(edges, inside...)
		summaries = append(summaries, Member{ID: name, Tags: tagsOf(domains[name])})
	}

	between, ok := layered(summaries, domainDistance(domains, cost, static))
	if !ok {
		return nil, false
	}
	core := coreOf(summaries)
	inCore := func(name string) bool {
		return slices.ContainsFunc(core, func(m Member) bool { return m.ID == name })
	}
	for _, e := range between {
		from, client := domains[e.From], coreOf(domains[e.To])[0].ID
		suppliers := where(from, func(m Member) bool { return m.Tags&Produces != 0 })
		// A domain that keeps no objects has nowhere to gather its own, so on the way into the
		// core its producers supply directly. Every other edge leaves from the representative.
		if tagsOf(from)&Objects != 0 || !inCore(e.To) {
			suppliers = coreOf(from)[:1]
		}
		for _, s := range suppliers {
			if math.IsInf(cost(s.ID, client), 1) {
				return nil, false
			}
			edges = append(edges, Edge{s.ID, client, e.Flow})
		}
	}
	return edges, true
}

func domainDistance(domains map[string][]Member, cost distance, static Cost) distance {
	return func(a, b string) float64 {
		if static != nil {
			if c := symmetric(static)(a, b); !math.IsInf(c, 1) {
				return c
			}
		}
		least := math.Inf(1)
		for _, m := range domains[a] {
			_, c := nearest(domains[b], m.ID, cost)
			least = min(least, c)
		}
		return least
	}
}
