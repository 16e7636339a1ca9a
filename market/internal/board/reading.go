package board

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/market/internal/mql"
	"github.com/coppice-mq/coppice/market/internal/value"
)

const (
	mostJoined = 10
	// mostSets bounds the sets of tables that are tried for one request.
	mostSets = 5000
)

// A source is a view, as one offer sells it.
type source struct {
	candidate
	view *view
}

// A table is an entity, and the sources that have some of its rows or columns.
type table struct{ sources []source }

// A slot is an item of one of a reading's tables.
type slot struct {
	table int
	item  string
}

// A reading is what a request means: its tables, how they are joined, and which holds each item. It is settled before
// prices and rows are looked at, so that neither can change the question.
type reading struct {
	request *shape
	tables  []*table
	joins   []join
	// homes has the table of each of the request's needs.
	homes []int
}

var errNoKey = errors.New("no declared key joins the tables that hold these items; " +
	"if a column refers to another table's key, say so with a condition such as A.x = B.x")

func tablesOf(offers ...candidate) (tables []*table) {
	for _, offer := range offers {
		for _, v := range offer.shape.views {
			at := slices.IndexFunc(tables, func(t *table) bool { return t.entity() == v.scopes[0] && t.application() == v.scopes[2] })
			if at < 0 {
				at, tables = len(tables), append(tables, &table{})
			}
			tables[at].sources = append(tables[at].sources, source{offer, v})
		}
	}
	// In one order, the same tables have the same slots at every seller.
	slices.SortStableFunc(tables, func(x, y *table) int { return strings.Compare(x.entity(), y.entity()) })
	return tables
}

func (t *table) name() string        { return t.sources[0].view.name }
func (t *table) entity() string      { return t.sources[0].view.scopes[0] }
func (t *table) application() string { return t.sources[0].view.scopes[2] }

func (t *table) holds(name mql.Name) bool {
	return slices.ContainsFunc(t.sources, func(s source) bool { return s.view.column(name) != nil })
}

func (t *table) has(item string) bool { return t.holds(mql.Name{Item: item}) }

func (t *table) kind(item string) *value.Type {
	kind := value.Unknown
	for _, s := range t.sources {
		if c := s.view.item(item); c != nil {
			kind = value.Common(kind, c.kind)
		}
	}
	return kind
}

// spell writes an item as a seller does.
func (t *table) spell(item string) mql.Name {
	for _, s := range t.sources {
		if c := s.view.item(item); c != nil && item != mql.Star {
			return mql.Name{Scope: s.view.name, Item: c.name}
		}
	}
	return mql.Name{Scope: t.name(), Item: item}
}

// home returns the slot of a name in the request. What no table holds has the rows of the first.
func (rd *reading) home(name mql.Name) slot {
	if at := slices.Index(rd.request.needs, name); at >= 0 {
		return slot{rd.homes[at], name.Item}
	}
	return slot{0, mql.Star}
}

func (rd *reading) spell(s slot) mql.Name { return rd.tables[s.table].spell(s.item) }

// signature is equal for the readings of two sellers that have the same tables, joined in the same way.
func (rd *reading) signature() string {
	var text signature
	for _, t := range rd.tables {
		text.add('t', t.entity())
	}
	return fmt.Sprintf("%s %v %#v", text, rd.homes, rd.joins)
}

// read returns the readings with the fewest tables. More than one are rivals only if no offer has a part in two;
// otherwise the buyer must choose.
func read(request *shape, tables []*table) (found []*reading, err error) {
	for _, t := range tables {
		if !slices.ContainsFunc(request.needs, func(name mql.Name) bool { return !t.holds(name) }) {
			found = append(found, &reading{request: request, tables: []*table{t}, homes: make([]int, len(request.needs))})
		}
	}
	if len(found) > 1 {
		found = withoutReferrers(found)
	}
	if len(found) == 0 {
		if found, err = readJoined(request, tables); err != nil {
			return nil, err
		}
	}
	for i, x := range found {
		for _, y := range found[:i] {
			if shareAnOffer(x, y) {
				return nil, chooseBetween(y, x)
			}
		}
	}
	return found, nil
}

// withoutReferrers drops each table that has the items only as its reference to another that has them.
func withoutReferrers(found []*reading) []*reading {
	kept := slices.DeleteFunc(slices.Clone(found), func(x *reading) bool {
		return slices.ContainsFunc(found, func(y *reading) bool {
			return slices.ContainsFunc(references(x.tables[0], y.tables[0]), func(on [][2]string) bool {
				return !slices.ContainsFunc(x.request.needs, func(name mql.Name) bool { return !slices.Contains(on, [2]string{name.Item, name.Item}) })
			})
		})
	})
	if len(kept) == 0 || found[0].request.query.Aggregates() {
		return found
	}
	return kept
}

func shareAnOffer(x, y *reading) bool {
	offers := map[*shape]bool{}
	for _, t := range x.tables {
		for _, s := range t.sources {
			offers[s.shape] = true
		}
	}
	return slices.ContainsFunc(y.tables, func(t *table) bool {
		return slices.ContainsFunc(t.sources, func(s source) bool { return offers[s.shape] })
	})
}

func chooseBetween(x, y *reading) error {
	for _, name := range x.request.needs {
		if a, b := x.home(name), y.home(name); x.tables[a.table] != y.tables[b.table] {
			return ambiguous(x.spell(a), y.spell(b))
		}
	}
	return chooseJoin(strings.Join(x.spellJoins(), " and "), strings.Join(y.spellJoins(), " and "))
}

func ambiguous(x, y mql.Name) error {
	return fmt.Errorf("%s could be %v or %v; write the one that you mean", x.Item, x, y)
}

func chooseJoin(x, y string) error {
	return fmt.Errorf("the tables can be joined in more than one way; add the condition that you mean: either %s, or %s", x, y)
}

// A search finds the smallest connected sets of tables that hold all that a request needs.
type search struct {
	request    *shape
	tables     []*table
	neighbours [][]int
	// distance has, for each need and table, the joins from that table to one that holds the need.
	distance [][]int
	tried    map[string]bool
	sets     [][]int
}

func readJoined(request *shape, tables []*table) (found []*reading, err error) {
	s := &search{request: request, tables: tables, neighbours: make([][]int, len(tables))}
	for i, x := range tables {
		for j, y := range tables[:i] {
			if linked(request, x, y) {
				s.neighbours[i], s.neighbours[j] = append(s.neighbours[i], j), append(s.neighbours[j], i)
			}
		}
	}
	for _, name := range request.needs {
		s.distance = append(s.distance, s.distances(name))
	}
	for size := 2; size <= min(mostJoined, len(tables)) && len(s.sets) == 0; size++ {
		s.tried = map[string]bool{}
		for i, t := range tables {
			if t.holds(request.needs[0]) {
				s.grow([]int{i}, size)
			}
		}
		if len(s.tried) > mostSets {
			return nil, errors.New("the tables can be joined in too many ways; write each item as TABLE.ITEM, and add the joins as conditions")
		}
	}
	for _, set := range s.sets {
		rd := &reading{request: request}
		for _, i := range set {
			rd.tables = append(rd.tables, tables[i])
		}
		switch err := rd.connect(); {
		case err == nil:
			found = append(found, rd)
		case !errors.Is(err, errNoKey):
			return nil, err
		}
	}
	if len(found) == 0 {
		return nil, errNoKey
	}
	return found, nil
}

func (s *search) distances(need mql.Name) []int {
	distance := slices.Repeat([]int{mostJoined}, len(s.tables))
	var reached []int
	for i, t := range s.tables {
		if t.holds(need) {
			distance[i], reached = 0, append(reached, i)
		}
	}
	for ; len(reached) > 0; reached = reached[1:] {
		for _, next := range s.neighbours[reached[0]] {
			if distance[next] > distance[reached[0]]+1 {
				distance[next], reached = distance[reached[0]]+1, append(reached, next)
			}
		}
	}
	return distance
}

func (s *search) grow(set []int, size int) {
	farthest := 0
	for _, distance := range s.distance {
		farthest = max(farthest, distance[slices.MinFunc(set, func(x, y int) int { return cmp.Compare(distance[x], distance[y]) })])
	}
	if len(set)+farthest > size || len(s.tried) > mostSets {
		return
	}
	name := fmt.Sprint(set)
	if s.tried[name] {
		return
	}
	s.tried[name] = true
	if farthest == 0 {
		s.sets = append(s.sets, set)
		return
	}
	for _, member := range set {
		for _, next := range s.neighbours[member] {
			if at, has := slices.BinarySearch(set, next); !has {
				s.grow(slices.Insert(slices.Clone(set), at, next), size)
			}
		}
	}
}
