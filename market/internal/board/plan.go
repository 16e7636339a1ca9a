package board

import (
	"cmp"
	"slices"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

const (
	// mostStarts is how many views a plan is grown from, and mostBridges how many it passes to reach one that it needs.
	mostStarts  = 8
	mostBridges = 3
)

// A source is a view, as one offer sells it.
type source struct {
	candidate
	view *view
}

// A plan is a tree of views, joined on keys, that covers some outputs of a request and all of its conditions.
type plan struct {
	tables []table
	// homes has, for each of the request's needs, the table that holds it, or -1.
	homes   []int
	covered int
	cost    client.Credits
}

// A table is joined to its parent on pairs of its own column and the parent's. The first has no parent.
type table struct {
	source
	parent int
	on     [][2]*column
}

func sourcesOf(c candidate, offer, request *shape) []source {
	var sources []source
	for _, v := range offer.views {
		if v.clash(request.where) == nil {
			sources = append(sources, source{c, v})
		}
	}
	return sources
}

// makePlan returns the plan that covers most of a request with fewest tables, or nil if none will do. The pool is in
// order of preference.
func makePlan(request *shape, pool []source, budget client.Credits) *plan {
	needs := request.needs()
	empty := plan{homes: slices.Repeat([]int{-1}, len(needs))}
	starts := slices.DeleteFunc(slices.Clone(pool), func(s source) bool { return empty.gain(needs, s.view) == 0 || s.price > budget })
	slices.SortStableFunc(starts, func(x, y source) int { return cmp.Compare(empty.gain(needs, y.view), empty.gain(needs, x.view)) })
	var best *plan
	for _, start := range starts[:min(len(starts), mostStarts)] {
		p := &plan{homes: slices.Clone(empty.homes)}
		for path := []table{{source: start, parent: -1}}; path != nil; path = p.nextPath(needs, pool, budget) {
			p.extend(needs, path)
		}
		if p.serves(request) && (best == nil || cmp.Or(p.covered-best.covered, len(best.tables)-len(p.tables)) > 0) {
			best = p
		}
		if best != nil && best.complete() && len(best.tables) == 1 {
			break
		}
	}
	return best
}

func (p *plan) complete() bool { return p.covered == len(p.homes) }

// serves is the semantic match. Even a partial one needs every condition, as rows that were not filtered are no answer.
func (p *plan) serves(request *shape) bool {
	outputs := len(request.outputs)
	return p.complete() || request.partial && !slices.Contains(p.homes[outputs:], -1) && slices.Max(p.homes[:outputs]) >= 0
}

func (p *plan) gain(needs []mql.Name, v *view) (gained int) {
	for i, name := range needs {
		if p.homes[i] < 0 && v.column(name) != nil {
			gained++
		}
	}
	return gained
}

// extend adds a path, in which each table after the first is joined to the one before.
func (p *plan) extend(needs []mql.Name, path []table) {
	p.cost += p.extraCost(path)
	for i, t := range path {
		if i > 0 {
			t.parent = len(p.tables) - 1
		}
		for n, name := range needs {
			if p.homes[n] < 0 && t.view.column(name) != nil {
				p.homes[n] = len(p.tables)
				p.covered++
			}
		}
		p.tables = append(p.tables, t)
	}
}

// extraCost is the price of the offers in a path that the plan does not buy already.
func (p *plan) extraCost(path []table) (cost client.Credits) {
	for i, t := range path {
		same := func(other table) bool { return other.task == t.task }
		if !slices.ContainsFunc(p.tables, same) && !slices.ContainsFunc(path[:i], same) {
			cost += t.price
		}
	}
	return cost
}

// nextPath returns the shortest way to the view with most of the missing items, or nil.
func (p *plan) nextPath(needs []mql.Name, pool []source, budget client.Credits) (best []table) {
	if !slices.ContainsFunc(pool, func(s source) bool { return p.gain(needs, s.view) > 0 }) {
		return nil
	}
	reached := map[*view]bool{}
	for _, t := range p.tables {
		reached[t.view] = true
	}
	most := 0
	for paths := [][]table{nil}; len(paths) > 0; paths = paths[1:] {
		for _, s := range pool {
			if reached[s.view] {
				continue
			}
			path := p.lengthen(paths[0], s)
			if path == nil || p.cost+p.extraCost(path) > budget {
				continue
			}
			reached[s.view] = true
			if gained := p.gain(needs, s.view); gained > most {
				best, most = path, gained
			}
			if len(path) <= mostBridges {
				paths = append(paths, path)
			}
		}
	}
	return best
}

// lengthen joins s to the end of a path, or if that is empty to the plan. It returns nil if they share no key.
func (p *plan) lengthen(path []table, s source) []table {
	ends := p.tables
	if len(path) > 0 {
		ends = path[len(path)-1:]
	}
	for _, link := range links {
		for i, end := range ends {
			if on := link(s, end.source); len(on) > 0 && sameApplication(s.view, end.view) {
				return append(slices.Clip(path), table{s, i, on})
			}
		}
	}
	return nil
}

// Keys mean nothing across two applications, even where their columns have one name.
func sameApplication(x, y *view) bool {
	return x.scopes[2] == "" || y.scopes[2] == "" || x.scopes[2] == y.scopes[2]
}

// links are the ways to join two views, surest first. Each returns pairs of a column of x and one of y.
var links = []func(x, y source) [][2]*column{
	func(x, y source) [][2]*column {
		if x.view.scopes[0] != y.view.scopes[0] {
			return nil
		}
		return onKey(x.view, y.view, x.view.key)
	},
	func(x, y source) [][2]*column { return onReferences(x.view, y.view) },
	func(x, y source) [][2]*column {
		on := onReferences(y.view, x.view)
		for i := range on {
			on[i][0], on[i][1] = on[i][1], on[i][0]
		}
		return on
	},
	func(x, y source) [][2]*column { return onSharedKey(x, y, x.view.key) },
	func(x, y source) [][2]*column { return onSharedKey(x, y, y.view.key) },
}

// onSharedKey leaves out a key called "id" within one database, where each table's id counts something else.
func onSharedKey(x, y source, key []string) [][2]*column {
	if x.task == y.task && slices.Equal(key, []string{"id"}) {
		return nil
	}
	return onKey(x.view, y.view, key)
}

func onKey(x, y *view, key []string) (on [][2]*column) {
	for _, item := range key {
		pair := [2]*column{x.column(mql.Name{Item: item}), y.column(mql.Name{Item: item})}
		if pair[0] == nil || pair[1] == nil {
			return nil
		}
		on = append(on, pair)
	}
	return on
}

// onReferences follows x's foreign key to y. Of two columns that refer to the same one, the first is taken.
func onReferences(x, y *view) (on [][2]*column) {
	for i, c := range x.columns {
		if c.target.Scope == "" || c.target.Scope == x.scopes[0] {
			continue
		}
		if target := y.column(c.target); target != nil && !slices.ContainsFunc(on, func(pair [2]*column) bool { return pair[1] == target }) {
			on = append(on, [2]*column{&x.columns[i], target})
		}
	}
	if len(on) < len(y.key) {
		return nil // Part of a key would pair each row with many that it does not refer to.
	}
	return on
}
