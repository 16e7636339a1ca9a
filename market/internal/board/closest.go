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
	suitable := b.index.offersFor(request)
	p, all := plannerOf(request, suitable), float64(len(request.needs))
	var best candidate
	hidden := false
	for _, s := range b.nearGroups(request, suitable) {
		score, looked := all, 0
		for _, name := range request.needs {
			if !s.holds(name) {
				score--
			}
		}
		for o := range b.index.all(s) {
			if looked == 0 && score == all && slices.Contains(suitable, s) {
				score += 0.25
				if _, err := p.alone(candidate{task: o, shape: s.shape}); err == nil {
					score += 0.25
				}
			}
			if !o.admits(r) || o.Private && o.Owner != r.Owner {
				hidden = hidden || score > all+0.25
			} else if c := (candidate{o, s.shape, o.price, score}); best.task == nil || cheaper(c, best) < 0 {
				best = c
			}
			looked++
			if looked == tasksExplained {
				break
			}
		}
	}
	switch {
	case hidden && best.score < all:
		return "an offer has these items, but it is private, or does not allow " + r.who(), true
	case best.task == nil && b.counts.offers == 0:
		return "nothing is on offer; `coppice market serve` offers a database", false
	case best.task == nil:
		return "nobody offers " + b.spell(r, request.needs) + "; `coppice market catalogue` lists what is on offer", false
	}
	return fmt.Sprintf("the closest offer is %sat %s, but %s", b.from(best.task), best.price, b.whyNot(r, p, best)), true
}

// from names a party to someone who is not yet dealing with it.
func (b *Board) from(t *Task) string {
	if b.config.Logins() {
		return ""
	}
	return "from " + t.shown() + " "
}

func (b *Board) nearGroups(request *shape, suitable []*group) []*group {
	lists := [][]*group{suitable[:min(len(suitable), groupsExplained)]}
	for _, name := range request.needs {
		listed := b.index.listed(listKey{name.Item, naming, true})
		lists = append(lists, listed[:min(len(listed), groupsExplained)])
	}
	return distinct(lists)
}

func lacking(request, offer *shape) []mql.Name {
	return slices.DeleteFunc(slices.Clone(request.needs), offer.holds)
}

// spell lists a request's items as its owner wrote them.
func (b *Board) spell(r *Task, names []mql.Name) string {
	resolved, written := r.passing.query.Columns(), r.passing.query.Columns()
	compared := map[mql.Name]bool{}
	mql.EachTest(r.passing.query.Where, func(c *mql.Condition[mql.Name]) {
		if c.Other != nil && c.Other.Scope == "" {
			compared[*c.Other] = true
		}
	})
	if steps := r.queries(); steps != nil {
		written = steps[r.Step].Columns()
	}
	var spelt []string
	for _, name := range names {
		text := written[slices.Index(resolved, name)].String()
		if compared[name] {
			text += " (if that is a value, put it in 'quotes')"
		}
		spelt = append(spelt, text)
	}
	return strings.Join(spelt, ", ")
}

func (b *Board) whyNot(r *Task, p planner, offer candidate) string {
	if lacks := lacking(p.request, offer.shape); len(lacks) > 0 {
		return "it lacks " + b.spell(r, lacks) + b.adviseSplit(r, p, nil)
	}
	s, err := p.share(offer)
	if err != nil {
		return err.Error() + b.adviseSplit(r, p, err)
	}
	if s.isPart() && !slices.Contains(p.known, offer.shape) { // The index found that its rows lie elsewhere.
		return b.whichRows(s)
	}
	if p.covers(s) || p.request.allSellers && p.helps(s) {
		if _, err := p.plan([]*share{s}); err != nil {
			return err.Error()
		}
		if p.request.allSellers {
			return b.whyApart(r, offer.task) + b.adviseSplit(r, p, errPart)
		}
		return b.whyApart(r, offer.task)
	}
	if !s.isPart() || !p.possible([]*share{s}) {
		return errContradiction.Error()
	}
	advice := b.adviseSplit(r, p, errPart)
	if advice == "" && p.helps(s) {
		advice = ", and no other parts make up the rest, nulls included; ask for fewer rows, or add \"using all sellers\" to buy parts as they are"
	}
	return b.whichRows(s) + advice
}

func (b *Board) whichRows(s *share) string {
	switch {
	case !s.disclosed():
		return "it has no rows, or only some that it does not declare"
	case b.config.Logins():
		return "it has only some of the rows"
	}
	return "it has only rows where " + s.spellRows()
}

// adviseSplit says whether several sellers together could answer, or why not, unless that is what was said already.
func (b *Board) adviseSplit(r *Task, p planner, said error) string {
	request, rich := p.request, *r
	p.request = request.asking(*request.query)
	p.request.partial, rich.price, rich.Terms = true, client.MostCredits, mql.Terms{AllSellers: request.allSellers}
	offers := b.offersAt(&rich, b.suitable(p.request), 0)
	found, err := p.choose(&rich, 0, offers)
	offered := func(name mql.Name) bool {
		return slices.ContainsFunc(offers, func(offer candidate) bool { return offer.shape.holds(name) })
	}
	switch {
	case err != nil && (said != nil && err.Error() == said.Error() || slices.ContainsFunc(request.needs, func(name mql.Name) bool { return !offered(name) })):
		return ""
	case err != nil && request.allSellers:
		return "; " + err.Error()
	case err != nil:
		return "; with other sellers, " + err.Error()
	case len(found.dropped) > 0 && !request.partial:
		return "; add \"using semantic partial\" to buy what there is"
	case len(found.plan.blocks) > 1 && !request.partial:
		return fmt.Sprintf("; add \"using semantic partial\" to buy from several sellers, for %s in all", found.plan.cost)
	case found.plan.direct() || request.allSellers || found.plan.cost <= r.ceilingAt(Steps):
		return ""
	}
	return fmt.Sprintf("; several sellers together ask %s, and the request pays at most %s", found.plan.cost, r.ceilingAt(Steps))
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
			if !r.discreet() && (best == nil || r.price > best.price) && s.suits(offer) {
				if _, err := (planner{request: s.shape}).alone(candidate{task: o, shape: offer}); err == nil {
					best = r
				}
			}
			break // The first in a group bids most.
		}
	}
	if best == nil {
		return "no request waits for its items"
	}
	return fmt.Sprintf("the closest request is %sat %s, but %s", b.from(best), best.price, b.whyApart(best, o))
}
