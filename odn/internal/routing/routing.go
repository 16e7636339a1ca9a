// Package routing decides who supplies whom in a group of sites. It knows only what each member
// produces and consumes and what it costs to go from one to another: nothing of objects, sockets
// or clocks. The same members and costs always give the same chain, so sites that share one view
// of the links agree without talking.
//
// Members fall into layers: pure producers, the core (which produces and consumes), consumers of
// objects, and consumers of meta-information. A member supplies only its own layer or a later one.
package routing

import (
	"slices"
	"strings"
)

// Tags say what a member does in a group.
type Tags uint8

const (
	// Produces marks a member where objects of the group are written.
	Produces Tags = 1 << iota
	// Objects marks a member that wants whole objects, and so their meta-information too.
	Objects
	// Meta marks a member that wants meta-information only.
	Meta
)

// Member is a site that takes part in a group.
type Member struct {
	ID   string
	Tags Tags
	// Domain gathers members that are routed among themselves first, and reach the rest
	// through one representative. The empty name is a domain like any other.
	Domain string
}

// Cost gives the cost of going from one name to another, and false if there is no way.
type Cost func(from, to string) (float64, bool)

// Group is what Route works on.
type Group struct {
	Members []Member
	// Cost is between members. A pair costs the larger of its two directions.
	Cost Cost
	// DomainCost is the static cost between two domains. Where it is nil or gives none, the
	// cheapest pair of their members stands in.
	DomainCost Cost
}

// Flow is what an edge carries.
type Flow byte

const (
	// BothWays carries objects in both directions.
	BothWays Flow = '='
	// OneWay carries objects from From to To.
	OneWay Flow = '>'
	// MetaOnly carries meta-information from From to To.
	MetaOnly Flow = '~'
)

// Edge is one step of a chain.
type Edge struct {
	From, To string
	Flow     Flow
}

// String spells the edge as A=B, A>B or A~B.
func (e Edge) String() string { return e.From + string(rune(e.Flow)) + e.To }

// Chain is the edges along which a group's objects travel.
type Chain struct {
	Edges []Edge
	// Degraded is set when the layers could not be kept for want of a link, so that some members
	// carry what they did not ask for.
	Degraded bool
}

// String lists the edges in the order in which they were chosen.
func (c Chain) String() string {
	words := make([]string, len(c.Edges))
	for i, e := range c.Edges {
		words[i] = e.String()
	}
	return strings.Join(words, " ")
}

// Route computes the group's chain. Within each partition, every producer's objects reach every
// member tagged Objects, and their meta-information every member tagged Meta.
func Route(g Group) Chain {
	members := slices.DeleteFunc(slices.Clone(g.Members), func(m Member) bool { return m.Tags == 0 })
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.ID, b.ID) })
	cost := symmetric(g.Cost)

	var chain Chain
	for _, part := range partitions(members, cost) {
		if all := tagsOf(part); all&Produces == 0 || all&consumes == 0 {
			continue
		}
		edges, ok := acrossDomains(part, cost, g.DomainCost)
		if !ok {
			// Delivery comes before economy: everyone relays for everyone.
			edges, _ = grow(part[:1], part[1:], BothWays, cost)
			chain.Degraded = true
		}
		chain.Edges = append(chain.Edges, edges...)
	}
	return chain
}

// Suppliers lists the members through which the producer's objects reach the consumer, the
// consumer's own supplier first and the producer last. It is empty if they do not reach it.
func (c Chain) Suppliers(producer, consumer string) []string {
	next := map[string][]string{}
	for _, e := range c.Edges {
		if e.Flow != MetaOnly {
			next[e.From] = append(next[e.From], e.To)
		}
		if e.Flow == BothWays {
			next[e.To] = append(next[e.To], e.From)
		}
	}
	supplier := map[string]string{producer: producer}
	for queue := []string{producer}; len(queue) > 0; queue = queue[1:] {
		for _, client := range next[queue[0]] {
			if _, seen := supplier[client]; !seen {
				supplier[client] = queue[0]
				queue = append(queue, client)
			}
		}
	}
	if _, reached := supplier[consumer]; !reached {
		return nil
	}
	var path []string
	for at := consumer; at != producer; at = supplier[at] {
		path = append(path, supplier[at])
	}
	return path
}
