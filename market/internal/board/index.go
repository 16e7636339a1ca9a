package board

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/google/btree"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

const treeDegree = 16

// An index finds open tasks in two moves. Tasks of one shape share a group, and groups are filed by item and by the
// span of values that they allow it. Within a group, tasks stand in the order in which they would win.
type index struct {
	groups map[string]*group
	spans  map[spanKey]*spanTree
	lists  map[listKey]*list
	ranks  *btree.BTreeG[rank]
	made   uint64
}

type group struct {
	*shape
	signature string
	id        uint64
	tasks     int
	listed    []listing
	planted   []planting
}

type list struct {
	key    listKey
	groups []*group
}

type listing struct {
	list *list
	at   int
}

type listKey struct {
	item   string
	kind   listKind
	offers bool
}

type listKind uint8

const (
	// naming lists the groups that name an item, and scoped those that name an entity, subject or application.
	naming listKind = iota
	scoped
	// free lists those that allow an item any value. An offer is filed by each of its items. A request need only be
	// found by one, its anchor.
	free
	// referring lists the offers that refer to an entity, and dividing, under no item, the partial requests.
	referring
	dividing
)

// A rank is a task's place in one order of its group. There is an order for each step of negotiation, and all but the
// first hold only the tasks that bargain. A price is negated for a request, so that the least is always the best.
type rank struct {
	order uint64
	price client.Credits
	task  *Task
}

// unranked is the order of the tasks whose price does not tell whether they match.
const unranked = Steps + 1

const anyPrice = client.Credits(math.MaxInt64)

func (s *group) order(step int) uint64 { return s.id<<3 | uint64(step) }

func newIndex() *index {
	return &index{groups: map[string]*group{}, lists: map[listKey]*list{}, spans: map[spanKey]*spanTree{}, ranks: btree.NewG(treeDegree, func(x, y rank) bool {
		switch {
		case x.order != y.order:
			return x.order < y.order
		case x.price != y.price:
			return x.price < y.price
		}
		return breakTie(x.task, y.task) < 0
	})}
}

// breakTie orders tasks of one price: the lighter workload, and then the earlier.
func breakTie(x, y *Task) int {
	if x.backlog != y.backlog {
		return cmp.Compare(x.backlog, y.backlog)
	}
	return earlier(x, y)
}

func (ix *index) add(t *Task, s *shape) {
	signature := s.signature()
	t.group = ix.groups[signature]
	if t.group == nil {
		ix.made++
		t.group = &group{shape: s, signature: signature, id: ix.made}
		ix.groups[signature] = t.group
		ix.file(t.group)
	}
	t.group.tasks++
	ix.eachRank(t, ix.ranks.ReplaceOrInsert)
}

func (ix *index) remove(t *Task) {
	if t.group == nil {
		return
	}
	ix.eachRank(t, ix.ranks.Delete)
	t.group.tasks--
	if t.group.tasks == 0 {
		delete(ix.groups, t.group.signature)
		ix.delist(t.group)
		ix.uproot(t.group)
	}
	t.group = nil
}

// rerank makes a change to what a task's ranks depend on.
func (ix *index) rerank(t *Task, change func()) {
	ix.eachRank(t, ix.ranks.Delete)
	change()
	ix.eachRank(t, ix.ranks.ReplaceOrInsert)
}

func (ix *index) eachRank(t *Task, do func(rank) (rank, bool)) {
	if t.group == nil {
		return
	}
	if t.Terms.Evaluate != "" || t.lastCall {
		do(rank{t.group.order(unranked), rankPrice(t, 0), t})
		return
	}
	for step := 0; step == 0 || step <= Steps && t.negotiable(); step++ {
		do(rank{t.group.order(step), rankPrice(t, step), t})
	}
}

func rankPrice(t *Task, step int) client.Credits {
	if t.Offer {
		return t.priceAt(step)
	}
	return -t.ceilingAt(step)
}

// ranked yields one order of a group, best first, as far as a price. The index must not change meanwhile.
func (ix *index) ranked(s *group, step int, upTo client.Credits) iter.Seq[*Task] {
	return func(yield func(*Task) bool) {
		order := s.order(step)
		ix.ranks.AscendGreaterOrEqual(rank{order: order, price: -anyPrice}, func(r rank) bool {
			return r.order == order && r.price <= upTo && yield(r.task)
		})
	}
}

// all yields every task of a group.
func (ix *index) all(s *group) iter.Seq[*Task] {
	return func(yield func(*Task) bool) {
		for _, step := range []int{0, unranked} {
			for t := range ix.ranked(s, step, anyPrice) {
				if !yield(t) {
					return
				}
			}
		}
	}
}

func (ix *index) listed(key listKey) []*group {
	if l := ix.lists[key]; l != nil {
		return l.groups
	}
	return nil
}

func (ix *index) enlist(s *group, key listKey) {
	l := ix.lists[key]
	if l == nil {
		l = &list{key: key}
		ix.lists[key] = l
	}
	if n := len(l.groups); n == 0 || l.groups[n-1] != s {
		s.listed, l.groups = append(s.listed, listing{l, n}), append(l.groups, s)
	}
}

func (ix *index) delist(s *group) {
	for _, own := range s.listed {
		l, end := own.list, len(own.list.groups)-1
		moved := l.groups[end]
		moved.listed[slices.Index(moved.listed, listing{l, end})].at = own.at
		l.groups[own.at], l.groups[end] = moved, nil
		l.groups = l.groups[:end]
		if end == 0 {
			delete(ix.lists, l.key)
		}
	}
}

func (ix *index) file(s *group) {
	if !s.isOffer() {
		ix.fileRequest(s)
	}
	for _, v := range s.views {
		for _, scope := range v.scopes {
			if scope != "" {
				ix.enlist(s, listKey{scope, scoped, true})
			}
		}
		if v.name != "" {
			ix.enlist(s, listKey{mql.Star, free, true})
		}
		for _, entity := range v.referred() {
			ix.enlist(s, listKey{entity, referring, true})
		}
		for _, c := range v.columns {
			ix.enlist(s, listKey{c.item, naming, true})
			ix.plant(s, c.item, v.span(c))
		}
	}
}

// referred returns the entities that a view's foreign keys refer to.
func (v *view) referred() (entities []string) {
	for _, key := range v.foreignKeys {
		entities = append(entities, key.entity)
	}
	for _, c := range v.columns {
		if c.target != nil {
			entities = append(entities, c.target.Scope)
		}
	}
	return entities
}

func (ix *index) fileRequest(s *group) {
	for _, name := range s.needs {
		ix.enlist(s, listKey{name.Item, naming, false})
		if name.Scope != "" {
			ix.enlist(s, listKey{name.Scope, scoped, false})
		}
	}
	if s.partial { // An offer of any item may complete it.
		ix.enlist(s, listKey{"", dividing, false})
		for _, name := range s.needs {
			ix.plant(s, name.Item, s.span(name))
		}
		return
	}
	// The best anchor has a span, which few others overlap.
	const crowd = 32
	anchor, least := s.needs[0], math.MaxInt
	bounded := slices.DeleteFunc(slices.Clone(s.needs), func(name mql.Name) bool { return s.span(name).line == nil })
	for _, name := range bounded {
		others := 0
		if own := s.span(name); len(bounded) > 1 {
			others = len(ix.spans[spanKey{name.Item, own.line, false}].overlapping(own, nil, crowd))
		}
		if others < least {
			anchor, least = name, others
		}
	}
	ix.plant(s, anchor.Item, s.span(anchor))
}

// offersFor returns the groups of offers that may serve a request. An exact one needs every item, so the shortest
// list for any of them will do. That is found by looking ever further along each.
func (ix *index) offersFor(request *shape) []*group {
	spans := make([]span, len(request.needs))
	for i, name := range request.needs {
		spans[i] = request.span(name)
	}
	reaching := func(need, most int) []*group {
		if name := request.needs[need]; name.Item == mql.Star && name.Scope != "" {
			return ix.listed(listKey{name.Scope, scoped, true})
		}
		return ix.reaching(request.needs[need].Item, spans[need], true, most)
	}
	if request.partial {
		var found [][]*group
		for need := range request.needs {
			found = append(found, reaching(need, math.MaxInt))
		}
		return ix.withBridges(distinct(found))
	}
	for most := 8; ; most *= 8 {
		for need := range slices.Backward(request.needs) {
			if found := reaching(need, most); len(found) <= most {
				return distinct([][]*group{found})
			}
		}
	}
}

// withBridges adds the offers of tables that a join may have to pass through.
func (ix *index) withBridges(groups []*group) []*group {
	const mostBridges = 2
	for range mostBridges {
		found, keys := [][]*group{groups}, map[listKey]bool{}
		for _, s := range groups {
			for _, v := range s.views {
				keys[listKey{v.scopes[0], referring, true}] = true
				for _, entity := range v.referred() {
					keys[listKey{entity, scoped, true}] = true
				}
			}
		}
		for key := range keys {
			found = append(found, ix.listed(key))
		}
		groups = distinct(found)
	}
	return groups
}

// requestsFor returns the groups of requests that an offer may serve.
func (ix *index) requestsFor(offer *shape) []*group {
	found := [][]*group{ix.listed(listKey{mql.Star, free, false})}
	var dividers []*group
	for _, v := range offer.views {
		for _, c := range v.columns {
			found = append(found, ix.reaching(c.item, v.span(c), false, math.MaxInt))
		}
		if len(v.referred()) > 0 || ix.listed(listKey{v.scopes[0], referring, true}) != nil {
			dividers = ix.listed(listKey{"", dividing, false})
		}
	}
	return distinct(append(found, dividers))
}

// onlyEntity returns the name of the table on offer, if all offers of tables have just that one.
func (ix *index) onlyEntity() (name string, only bool) {
	for _, s := range ix.listed(listKey{mql.Star, free, true}) {
		for _, v := range s.views {
			if name != "" && mql.Fold(name) != mql.Fold(v.name) {
				return "", false
			}
			name = v.name
		}
	}
	return name, name != ""
}

func distinct(lists [][]*group) []*group {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(x, y *group) int { return cmp.Compare(x.id, y.id) })
	return slices.Compact(all)
}

// Item implements catalogue.Offered.
func (ix *index) Item(folded string) (string, bool) {
	groups := ix.listed(listKey{folded, naming, true})
	if len(groups) == 0 {
		return "", false
	}
	for _, v := range groups[0].views {
		if c := v.column(mql.Name{Item: folded}); c != nil && mql.Fold(c.name) == folded {
			return c.name, true
		}
	}
	return folded, true
}

// Scope implements catalogue.Offered.
func (ix *index) Scope(folded string) (string, bool) {
	groups := ix.listed(listKey{folded, scoped, true})
	if len(groups) == 0 {
		return "", false
	}
	for _, v := range groups[0].views {
		if mql.Fold(v.name) == folded {
			return v.name, true
		}
	}
	return folded, true
}

// Holds implements catalogue.Offered.
func (ix *index) Holds(name mql.Name) bool {
	return slices.ContainsFunc(ix.listed(listKey{name.Scope, scoped, true}), func(s *group) bool { return s.holds(name) })
}
