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

// An index finds open tasks in two moves. Tasks of one shape share a group, and groups are listed by item and by the
// value that they pin it to. Within a group, tasks stand in the order in which they would win.
type index struct {
	groups map[string]*group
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
	item, value string
	kind        listKind
	offers      bool
}

type listKind uint8

const (
	// naming lists the groups that name an item, and scoped those that name an entity, subject or application.
	naming listKind = iota
	scoped
	// An offer is listed as pinning or free for each of its items. A request need only be found by one, its anchor.
	pinning
	free
	anchored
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
	return &index{groups: map[string]*group{}, lists: map[listKey]*list{}, ranks: btree.NewG(treeDegree, func(x, y rank) bool {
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
	if t.group = ix.groups[signature]; t.group == nil {
		ix.made++
		t.group = &group{shape: s, signature: signature, id: ix.made}
		ix.groups[signature] = t.group
		ix.enlist(t.group)
	}
	t.group.tasks++
	ix.eachRank(t, ix.ranks.ReplaceOrInsert)
}

func (ix *index) remove(t *Task) {
	if t.group == nil {
		return
	}
	ix.eachRank(t, ix.ranks.Delete)
	if t.group.tasks--; t.group.tasks == 0 {
		delete(ix.groups, t.group.signature)
		ix.delist(t.group)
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

func (ix *index) enlist(s *group) {
	keys := offerKeys(s)
	if !s.isOffer() {
		keys = ix.requestKeys(s)
	}
	s.listed = make([]listing, 0, len(keys))
	for _, key := range keys {
		l := ix.lists[key]
		if l == nil {
			l = &list{key: key}
			ix.lists[key] = l
		}
		if n := len(l.groups); n == 0 || l.groups[n-1] != s {
			s.listed, l.groups = append(s.listed, listing{l, n}), append(l.groups, s)
		}
	}
}

func (ix *index) delist(s *group) {
	for _, own := range s.listed {
		l, end := own.list, len(own.list.groups)-1
		moved := l.groups[end]
		moved.listed[slices.Index(moved.listed, listing{l, end})].at = own.at
		l.groups[own.at], l.groups[end] = moved, nil
		if l.groups = l.groups[:end]; end == 0 {
			delete(ix.lists, l.key)
		}
	}
}

func valueList(where []condition, name mql.Name, offers bool) listKey {
	if value, ok := pinned(where, name); ok {
		return listKey{name.Item, value, pinning, offers}
	}
	return listKey{name.Item, "", free, offers}
}

func offerKeys(s *group) (keys []listKey) {
	for _, v := range s.views {
		for _, scope := range v.scopes {
			if scope != "" {
				keys = append(keys, listKey{scope, "", scoped, true})
			}
		}
		for _, c := range v.columns {
			keys = append(keys, listKey{c.item, "", naming, true}, valueList(v.where, mql.Name{Item: c.item}, true))
		}
	}
	return keys
}

func (ix *index) requestKeys(s *group) (keys []listKey) {
	needs := s.needs()
	for _, name := range needs {
		if keys = append(keys, listKey{name.Item, "", naming, false}); name.Scope != "" {
			keys = append(keys, listKey{name.Scope, "", scoped, false})
		}
	}
	anchors := needs // An offer of any item may complete a partial request.
	if !s.partial {
		// The best anchor is pinned, to a value that few others pin.
		anchors = []mql.Name{slices.MinFunc(needs, func(x, y mql.Name) int {
			a, b := valueList(s.where, x, false), valueList(s.where, y, false)
			return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(len(ix.listed(a)), len(ix.listed(b))))
		})}
	}
	for _, name := range anchors {
		keys = append(keys, listKey{name.Item, "", anchored, false}, valueList(s.where, name, false))
	}
	return keys
}

// reaching returns the lists of the other side that can agree with one side's conditions on an item.
func (ix *index) reaching(where []condition, name mql.Name, offers bool) [2][]*group {
	if key := valueList(where, name, offers); key.kind == pinning {
		return [2][]*group{ix.listed(key), ix.listed(listKey{name.Item, "", free, offers})}
	}
	if offers {
		return [2][]*group{ix.listed(listKey{name.Item, "", naming, true})}
	}
	return [2][]*group{ix.listed(listKey{name.Item, "", anchored, false})}
}

// offersFor returns the groups of offers that may serve a request. An exact one needs every item, so the shortest
// list for any of them will do.
func (ix *index) offersFor(request *shape) []*group {
	var found [][]*group
	for i, name := range request.needs() {
		lists := ix.reaching(request.where, name, true)
		switch {
		case request.partial:
			found = append(found, lists[:]...)
		case i == 0 || len(lists[0])+len(lists[1]) < len(found[0])+len(found[1]):
			found = lists[:]
		}
	}
	return distinct(found)
}

// requestsFor returns the groups of requests that an offer may serve.
func (ix *index) requestsFor(offer *shape) []*group {
	var found [][]*group
	for _, v := range offer.views {
		for _, c := range v.columns {
			lists := ix.reaching(v.where, mql.Name{Item: c.item}, false)
			found = append(found, lists[:]...)
		}
	}
	return distinct(found)
}

func distinct(lists [][]*group) []*group {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(x, y *group) int { return cmp.Compare(x.id, y.id) })
	return slices.Compact(all)
}

// Item implements catalogue.Offered.
func (ix *index) Item(folded string) (string, bool) {
	groups := ix.listed(listKey{folded, "", naming, true})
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
	groups := ix.listed(listKey{folded, "", scoped, true})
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
