package board

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// An explanation looks at no more than so many groups for each item, and so many tasks on each.
const (
	groupsExplained = 64
	tasksExplained  = 8
)

// closest says what came closest to answering a task, and why it failed.
func (b *Board) closest(t *Task, s *shape) string {
	if t.Offer {
		return b.closestRequest(t, s)
	}
	near, named := b.closestOffer(t, s)
	switch {
	case t.far == "":
		return near
	case named:
		return near + "; " + t.far
	}
	return t.far
}

// revived is a copy of a task that is open, so that one that has ended can be explained.
func revived(t *Task, s *shape) *Task {
	copied, rare := *t, *t.Rare
	copied.State, copied.Expires, copied.Attended, copied.group, copied.Rare = wire.TaskOpen, 0, false, nil, &rare
	copied.passing = s
	return &copied
}

// closestOffer also reports whether it found any offer to name.
func (b *Board) closestOffer(t *Task, request *shape) (string, bool) {
	r := revived(t, request)
	var best candidate
	hidden := false
	for _, s := range b.nearGroups(request) {
		score := float64(len(request.needs()) - len(lacking(request, s.shape)))
		if solo(request, candidate{shape: s.shape}) != nil {
			score += 0.5
		}
		looked := 0
		for o := range b.index.all(s) {
			if !o.admits(r) || o.Private && o.Owner != r.Owner {
				hidden = hidden || score > float64(len(request.needs()))
			} else if c := (candidate{o, s.shape, o.price, score}); best.task == nil || cheaper(c, best) < 0 {
				best = c
			}
			if looked++; looked == tasksExplained {
				break
			}
		}
	}
	switch {
	case hidden && best.score < float64(len(request.needs())):
		return "an offer has these items, but it is private, or does not allow " + r.who(), true
	case best.task == nil && b.counts.offers == 0:
		return "nothing is on offer; `coppice market serve` offers a database", false
	case best.task == nil:
		return "nobody offers " + b.spell(r, request.needs()) + "; `coppice market catalogue` lists what is on offer", false
	}
	return fmt.Sprintf("the closest offer is from %s at %s, but %s", best.task.shown(), best.price, b.whyNot(r, request, best)), true
}

func (b *Board) nearGroups(request *shape) []*group {
	found := b.index.offersFor(request)
	lists := [][]*group{found[:min(len(found), groupsExplained)]}
	for _, name := range request.needs() {
		listed := b.index.listed(listKey{name.Item, "", naming, true})
		lists = append(lists, listed[:min(len(listed), groupsExplained)])
	}
	return distinct(lists)
}

func lacking(request, offer *shape) []mql.Name {
	return slices.DeleteFunc(slices.Clone(request.needs()), func(name mql.Name) bool {
		return slices.ContainsFunc(offer.views, func(v *view) bool { return v.column(name) != nil })
	})
}

// spell lists a request's items as its owner wrote them.
func (b *Board) spell(r *Task, names []mql.Name) string {
	needs, written := r.passing.needs(), r.passing.needs()
	if steps := r.queries(); steps != nil {
		written = namesOf(steps[r.Step])
	}
	var spelt []string
	for _, name := range names {
		if text := written[slices.Index(needs, name)].String(); !slices.Contains(spelt, text) {
			spelt = append(spelt, text)
		}
	}
	return strings.Join(spelt, ", ")
}

func (b *Board) whyNot(r *Task, request *shape, offer candidate) string {
	if solo(request, offer) != nil {
		return b.whyApart(r, offer.task)
	}
	if lacks := lacking(request, offer.shape); len(lacks) > 0 {
		return "it lacks " + b.spell(r, lacks) + b.adviseSplit(r, request)
	}
	for _, v := range offer.shape.views {
		if c := v.clash(request.where); c != nil {
			return "it has only rows where " + mql.Condition{Name: mql.Name{Item: v.column(c.Name).name}, Op: c.op, Value: c.values[0]}.String()
		}
	}
	return "no key joins its tables that hold these items"
}

// adviseSplit says whether several sellers together could answer.
func (b *Board) adviseSplit(r *Task, request *shape) string {
	partial, rich := *request, *r
	partial.partial, rich.price, rich.Terms = true, client.MostCredits, mql.Terms{}
	shared := pooled(&partial, b.offersAt(&rich, b.suitable(&partial), 0), anyPrice)
	switch {
	case shared == nil:
		return ""
	case !shared.complete() && !request.partial:
		return "; add \"using semantic partial\" to buy what there is"
	case !request.partial:
		return fmt.Sprintf("; add \"using semantic partial\" to buy from several sellers, for %s in all", shared.cost)
	}
	return fmt.Sprintf("; several sellers together ask %s, and the request pays at most %s", shared.cost, r.ceilingAt(Steps))
}

func (b *Board) whyApart(r, o *Task) string {
	switch fit, _ := b.fit(r, o, Steps); fit.obstacle {
	case oneOwner:
		return "nobody can buy from itself"
	case notAllowed:
		return "one of the two does not allow the other"
	case barred:
		return fmt.Sprintf("policy %q bars the pair", b.catalogue.Bars(pair(r, o, Steps, r.who(), o.who())))
	case buyerRefuses:
		return "the buyer's evaluation function refuses it"
	case sellerRefuses:
		return "the seller's evaluation function refuses it"
	case tooDear:
		return fmt.Sprintf("the price is too high: it asks %s, and the request bids %s", o.price, r.ceilingAt(0))
	}
	return "the two were not open at the same time, or the buyer could not pay"
}

func (b *Board) closestRequest(t *Task, offer *shape) string {
	o := revived(t, offer)
	var best *Task
	groups := b.index.requestsFor(offer)
	for _, s := range groups[:min(len(groups), groupsExplained)] {
		for r := range b.index.all(s) {
			if !r.discreet() && solo(s.shape, candidate{shape: offer}) != nil && (best == nil || r.price > best.price) {
				best = r
			}
			break // The first in a group bids most.
		}
	}
	if best == nil {
		return "no request waits for its items"
	}
	return fmt.Sprintf("the closest request is from %s at %s, but %s", best.shown(), best.price, b.whyApart(best, o))
}
