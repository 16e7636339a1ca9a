package routing

import (
	"math"
	"slices"
)

const consumes = Objects | Meta

// distance is a symmetric cost, infinite where there is no way.
type distance func(a, b string) float64

func symmetric(cost Cost) distance {
	return func(a, b string) float64 {
		there, up := cost(a, b)
		back, down := cost(b, a)
		if !up || !down {
			return math.Inf(1)
		}
		return max(there, back)
	}
}

func tagsOf(members []Member) Tags {
	var all Tags
	for _, m := range members {
		all |= m.Tags
	}
	return all
}

func where(members []Member, keep func(Member) bool) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !keep(m) })
}

// partitions splits members into the sets that finite links join. Order is kept, here and
// throughout: members are sorted by id, which is what breaks ties.
func partitions(members []Member, cost distance) [][]Member {
	var parts [][]Member
	for len(members) > 0 {
		joined := map[string]bool{members[0].ID: true}
		for queue := []string{members[0].ID}; len(queue) > 0; queue = queue[1:] {
			for _, m := range members {
				if !joined[m.ID] && !math.IsInf(cost(queue[0], m.ID), 1) {
					joined[m.ID] = true
					queue = append(queue, m.ID)
				}
			}
		}
		parts = append(parts, where(members, func(m Member) bool { return joined[m.ID] }))
		members = where(members, func(m Member) bool { return !joined[m.ID] })
	}
	return parts
}

// coreOf picks the members that both produce and consume objects, or else promotes one consumer.
func coreOf(members []Member) []Member {
	if core := where(members, func(m Member) bool { return m.Tags&Produces != 0 && m.Tags&Objects != 0 }); len(core) > 0 {
		return core
	}
	for _, tag := range []Tags{Objects, Meta} {
		if consumers := where(members, func(m Member) bool { return m.Tags&tag != 0 }); len(consumers) > 0 {
			return consumers[:1]
		}
	}
	return nil
}

// layered builds the core tree, attaches the pure producers, and grows the two consumer trees.
// It reports false if any of them needs a link that is down.
func layered(members []Member, cost distance) ([]Edge, bool) {
	core := coreOf(members)
	if len(core) == 0 {
		return nil, true
	}
	rest := where(members, func(m Member) bool { return !slices.Contains(core, m) })
	edges, ok := grow(core[:1], core[1:], BothWays, cost)

	inward := OneWay
	if tagsOf(core)&Objects == 0 {
		inward = MetaOnly
	}
	for _, p := range where(rest, func(m Member) bool { return m.Tags&Produces != 0 }) {
		client, c := nearest(core, p.ID, cost)
		edges = append(edges, Edge{p.ID, client, inward})
		ok = ok && !math.IsInf(c, 1)
	}

	consumers := where(rest, func(m Member) bool { return m.Tags&Objects != 0 })
	objectEdges, objectsOK := grow(core, consumers, OneWay, cost)
	watchers := where(rest, func(m Member) bool { return m.Tags&consumes == Meta })
	metaEdges, metaOK := grow(slices.Concat(core, consumers), watchers, MetaOnly, cost)
	return slices.Concat(edges, objectEdges, metaEdges), ok && objectsOK && metaOK
}

// nearest finds the member with the least (cost, id) from id.
func nearest(members []Member, id string, cost distance) (string, float64) {
	best, least := members[0].ID, cost(members[0].ID, id)
	for _, m := range members[1:] {
		if c := cost(m.ID, id); c < least || c == least && m.ID < best {
			best, least = m.ID, c
		}
	}
	return best, least
}

// grow is Prim's algorithm from a tree that already holds some members. Each step takes the least
// (cost, newcomer, supplier).
func grow(tree, rest []Member, flow Flow, cost distance) ([]Edge, bool) {
	type offer struct {
		Edge
		cost float64
	}
	offers := make([]offer, len(rest))
	for i, m := range rest {
		from, c := nearest(tree, m.ID, cost)
		offers[i] = offer{Edge{from, m.ID, flow}, c}
	}
	var edges []Edge
	for len(offers) > 0 {
		pick := 0
		for i, o := range offers {
			if o.cost < offers[pick].cost {
				pick = i
			}
		}
		taken := offers[pick]
		if math.IsInf(taken.cost, 1) {
			return nil, false
		}
		edges = append(edges, taken.Edge)
		offers = slices.Delete(offers, pick, pick+1)
		for i, o := range offers {
			if c := cost(taken.To, o.To); c < o.cost || c == o.cost && taken.To < o.From {
				offers[i].From, offers[i].cost = taken.To, c
			}
		}
	}
	return edges, true
}
