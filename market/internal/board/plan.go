package board

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// mostPooled bounds the offers among which a request is divided.
const mostPooled = 128

// A plan is blocks that the broker joins. The shares of a block are of the same tables, and their rows are united.
type plan struct {
	request *shape
	blocks  [][]*share
	cost    client.Credits
	// leftOut counts the sellers that "using all sellers" could not afford.
	leftOut int
}

var (
	errPart          = errors.New("the parts on offer do not add up to all the rows that the question needs")
	errContradiction = errors.New("no row can meet all the conditions")
)

// plan refuses blocks whose rows the broker could not put together exactly.
func (p planner) plan(blocks ...[]*share) (*plan, error) {
	made := &plan{request: p.request, blocks: blocks}
	var bought []*Task
	for _, block := range blocks {
		for _, s := range block {
			if !slices.Contains(bought, s.task) {
				bought, made.cost = append(bought, s.task), made.cost+s.price
			}
		}
	}
	if made.direct() {
		return made, nil
	}
	return made, made.split().check()
}

// needed returns the items that are needed of a table, in groups that one view must hold together.
func (rd *reading) needed(table int) (groups [][]string) {
	for i, name := range rd.request.needs {
		if rd.homes[i] == table {
			groups = append(groups, []string{name.Item})
		}
	}
	for _, j := range rd.joins {
		if side := slices.Index([]int{j.from, j.to}, table); side >= 0 {
			groups = append(groups, j.items(side))
		}
	}
	return groups
}

func (j join) items(side int) (items []string) {
	for _, pair := range j.on {
		items = append(items, pair[side])
	}
	return items
}

func (v *view) hasAll(items []string) bool {
	return !slices.ContainsFunc(items, func(item string) bool { return v.item(item) == nil })
}

func (v *view) count(groups [][]string) (held int) {
	for _, items := range groups {
		if v.hasAll(items) {
			held++
		}
	}
	return held
}

// share returns what one offer has of all the tables that the request means there.
func (p planner) share(offer candidate) (*share, error) {
	found, err := read(p.request, tablesOf(offer))
	if err != nil {
		return nil, err
	}
	s := &share{candidate: offer, reading: found[0]}
	for i, t := range s.reading.tables {
		at := 0
		if len(t.sources) > 1 {
			needed := s.reading.needed(i)
			at = slices.IndexFunc(t.sources, func(s source) bool { return s.view.count(needed) == len(needed) })
		}
		if at < 0 {
			return nil, errNoKey
		}
		s.views = append(s.views, t.sources[at].view)
	}
	return s, nil
}

// alone plans the request on one offer.
func (p planner) alone(offer candidate) (*plan, error) {
	s, err := p.share(offer)
	if err != nil {
		return nil, err
	}
	if !p.covers(s) {
		return nil, errPart
	}
	return p.plan([]*share{s})
}

// united plans the request on parts that each have all of its tables. They come cheapest first.
func (p planner) united(parts []*share) (best *plan, err error) {
	var order []string
	kinds := map[string][]*share{}
	for _, s := range parts[:min(len(parts), mostPooled)] {
		kind := s.reading.signature()
		if kinds[kind] == nil {
			order = append(order, kind)
		}
		kinds[kind] = append(kinds[kind], s)
	}
	err = errPart
	for _, kind := range order {
		if block := p.addUp(kinds[kind]); block != nil {
			var found *plan
			found, err = p.plan(block)
			best = cheapest(best, found, err)
		}
	}
	if best != nil {
		return best, nil
	}
	return nil, err
}

func cheapest(best, found *plan, err error) *plan {
	if err != nil || best != nil && best.cost <= found.cost {
		return best
	}
	return found
}

// everyone plans the request on each offer that may have rows for it, cheapest first, as far as the budget goes.
func (p planner) everyone(offers []candidate, budget client.Credits) (*plan, error) {
	var block []*share
	leftOut := 0
	for _, offer := range offers {
		s, err := p.share(offer)
		switch {
		case err != nil || !p.helps(s):
		case offer.price > budget || len(block) == mostPooled:
			leftOut++
		default:
			block, budget = append(block, s), budget-offer.price
		}
	}
	if block == nil {
		return nil, errors.New("no seller has rows for it")
	}
	found, err := p.plan(block)
	found.leftOut = leftOut
	return found, err
}

// divided plans the request table by table, over several offers.
func (p planner) divided(offers []candidate) (best *plan, err error) {
	offers = firstOfEachShape(offers)
	readings, err := read(p.request, tablesOf(offers[:min(len(offers), mostPooled)]...))
	for _, rd := range readings {
		var found *plan
		found, err = p.divide(rd)
		best = cheapest(best, found, err)
	}
	if best != nil {
		return best, nil
	}
	return nil, err
}

func firstOfEachShape(offers []candidate) []candidate {
	seen := map[*shape]bool{}
	return slices.DeleteFunc(slices.Clone(offers), func(offer candidate) bool {
		repeat := seen[offer.shape]
		seen[offer.shape] = true
		return repeat
	})
}

func (p planner) divide(rd *reading) (*plan, error) {
	for table := 0; table < len(rd.tables); table++ {
		if !rd.fragment(table) {
			return nil, fmt.Errorf("no seller has all these items of %s, and no declared key joins those that have some", rd.tables[table].name())
		}
	}
	rivals := make([][]*share, len(rd.tables))
	for table, t := range rd.tables {
		needed := rd.needed(table)
		for _, s := range t.sources {
			if s.view.count(needed) == len(needed) {
				views := make([]*view, len(rd.tables))
				views[table] = s.view
				rivals[table] = append(rivals[table], &share{candidate: s.candidate, reading: rd, views: views})
			}
		}
	}
	// The tables with least choice go first, since an offer that is bought already costs nothing more.
	slices.SortStableFunc(rivals, func(x, y []*share) int { return cmp.Compare(len(x), len(y)) })
	var blocks [][]*share
	bought := map[*Task]bool{}
	for _, shares := range rivals {
		block := p.cheapestBlock(shares, bought)
		if block == nil && !p.possible(shares[:1]) {
			return nil, errContradiction
		}
		if block == nil {
			return nil, errPart
		}
		for _, s := range block {
			bought[s.task] = true
		}
		blocks = append(blocks, block)
	}
	return p.plan(rd.merge(blocks)...)
}

func (p planner) cheapestBlock(shares []*share, bought map[*Task]bool) []*share {
	cost := func(block ...*share) (total client.Credits) {
		for _, s := range block {
			if !bought[s.task] {
				total += s.price
			}
		}
		return total
	}
	slices.SortStableFunc(shares, func(x, y *share) int { return cmp.Compare(cost(x), cost(y)) })
	whole := slices.IndexFunc(shares, func(s *share) bool { return p.covers(s) })
	if whole < 0 {
		return p.addUp(shares)
	}
	if parts := p.addUp(shares[:whole]); parts != nil && cost(parts...) < cost(shares[whole]) {
		return parts
	}
	return shares[whole : whole+1]
}

// fragment sees that some view has all that is needed of a table. If none does, what the best of them lacks becomes a
// further table, joined on the key that both declare. It reports whether that could be done.
func (rd *reading) fragment(table int) bool {
	t, needed := rd.tables[table], rd.needed(table)
	if slices.ContainsFunc(t.sources, func(s source) bool { return s.view.count(needed) == len(needed) }) {
		return true
	}
	best := slices.MaxFunc(t.sources, func(x, y source) int {
		return cmp.Or(cmp.Compare(min(len(x.view.key), 1), min(len(y.view.key), 1)), cmp.Compare(x.view.count(needed), y.view.count(needed)))
	}).view
	keyed := func(s source) bool {
		return len(s.view.key) == len(best.key) && !slices.ContainsFunc(best.key, func(item string) bool { return !slices.Contains(s.view.key, item) })
	}
	same := slices.DeleteFunc(slices.Clone(t.sources), func(s source) bool { return !keyed(s) })
	others := slices.DeleteFunc(slices.Clone(same), func(s source) bool { return s.view == best })
	if len(best.key) == 0 || len(others) == 0 || len(rd.tables) >= 2*mostJoined {
		return false
	}
	rest := len(rd.tables)
	rd.tables[table], rd.tables = tableOf(same), append(rd.tables, tableOf(others))
	for i, name := range rd.request.needs {
		if rd.homes[i] == table && best.item(name.Item) == nil {
			rd.homes[i] = rest
		}
	}
	for i := range rd.joins {
		j := &rd.joins[i]
		for side, end := range []*int{&j.from, &j.to} {
			if *end == table && !best.hasAll(j.items(side)) {
				*end = rest
			}
		}
	}
	onKey := join{from: rest, to: table}
	for _, item := range best.key {
		onKey.on = append(onKey.on, [2]string{item, item})
	}
	rd.joins = append(rd.joins, onKey)
	return true
}

func tableOf(sources []source) *table { return &table{sources} }

// merge makes one block of tables that one seller has and can join by itself, and puts each block after one that it joins.
func (rd *reading) merge(blocks [][]*share) [][]*share {
	holding := func(table int) int {
		return slices.IndexFunc(blocks, func(block []*share) bool { return block[0].views[table] != nil })
	}
	for _, j := range rd.joins {
		x, y := holding(j.from), holding(j.to)
		if len(blocks[x]) == 1 && len(blocks[y]) == 1 && blocks[x][0].task == blocks[y][0].task {
			for table, v := range blocks[y][0].views {
				blocks[x][0].views[table] = cmp.Or(blocks[x][0].views[table], v)
			}
			blocks = slices.Delete(blocks, y, y+1)
		}
	}
	var ordered [][]*share
	placed := map[int]bool{}
	for _, step := range rd.walk(func(int) bool { return true }) {
		if at := holding(step.table); !placed[at] {
			placed[at], ordered = true, append(ordered, blocks[at])
		}
	}
	return ordered
}

// A step of a walk reaches a table, by a join to one that was reached before. The first has none.
type step struct {
	table int
	by    join
}

// walk goes through the tables that are wanted, which must be joined to each other. It starts from one that refers to
// the others, as that has most rows, and the broker holds all but the first in memory.
func (rd *reading) walk(wanted func(table int) bool) (steps []step) {
	for table := range rd.tables {
		referred := slices.ContainsFunc(rd.joins, func(j join) bool { return j.to == table && wanted(j.from) })
		if wanted(table) && !referred {
			steps = []step{{table: table}}
			break
		}
	}
	for i := 0; i < len(steps); i++ {
		for _, j := range rd.joins {
			ends := []int{j.from, j.to}
			at := slices.Index(ends, steps[i].table)
			if at >= 0 && wanted(ends[1-at]) && !slices.ContainsFunc(steps, func(s step) bool { return s.table == ends[1-at] }) {
				steps = append(steps, step{ends[1-at], j})
			}
		}
	}
	return steps
}

// without returns the request less the outputs at some places.
func (s *shape) without(dropped []int) *shape {
	query := *s.query
	query.Outputs = nil
	for i, o := range s.query.Outputs {
		if !slices.Contains(dropped, i) {
			query.Outputs = append(query.Outputs, o)
		}
	}
	if !slices.ContainsFunc(query.Outputs, func(o mql.Output[mql.Name]) bool { return !s.isLabel(o.Column) }) {
		return nil
	}
	return s.asking(query)
}
