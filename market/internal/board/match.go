package board

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/auction"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// A candidate is a task that passes the conditions of one on the other side.
type candidate struct {
	task  *Task
	shape *shape
	// price is what it asks or bids, and score what the other side's function makes of it.
	price client.Credits
	score float64
}

func cheaper(x, y candidate) int {
	return cmp.Or(cmp.Compare(y.score, x.score), cmp.Compare(x.price, y.price), breakTie(x.task, y.task))
}

// match assigns a request if it can. If not, it reports whether some offer has the right items but other terms.
func (b *Board) match(r *Task) (apart bool) {
	if r.group == nil || !b.available(r) {
		return false
	}
	if r.Terms.AllSellers && b.mayRoam(r) { // It buys nothing until it has heard from every site.
		b.roam(r)
		return false
	}
	request := r.group.shape
	groups := b.suitable(request)
	found := b.bargain(r, request, groups)
	if found == nil && r.lastCall && b.config.Book.Account(r.Owner).Loans == 0 {
		found = b.borrow(r, request, groups)
	}
	if found != nil {
		b.assign(r, found)
	}
	return len(groups) > 0
}

// suitable returns the groups of offers that have a request's items, or for a partial one could help.
func (b *Board) suitable(request *shape) []*group {
	return slices.DeleteFunc(b.index.offersFor(request), func(s *group) bool { return !request.suits(s.shape) })
}

func (s *shape) suits(offer *shape) bool {
	return s.partial || !slices.ContainsFunc(s.needs, func(name mql.Name) bool { return !offer.holds(name) })
}

func plannerOf(request *shape, groups []*group) planner {
	p := planner{request, make([]*shape, len(groups))}
	for i, s := range groups {
		p.known[i] = s.shape
	}
	return p
}

// bargain finds the first step of negotiation at which a request can buy.
func (b *Board) bargain(r *Task, request *shape, groups []*group) *purchase {
	for step := 0; step <= Steps && len(groups) > 0; step++ {
		if offers := b.offersAt(r, groups, step); len(offers) > 0 {
			if found, err := plannerOf(request, groups).choose(r, step, offers); err == nil {
				return found
			}
		}
		if step == 0 && b.monotonic() && len(b.offersAt(r, groups, Steps)) == 0 {
			break
		}
	}
	return nil
}

// monotonic reports whether a pair that fits at one step fits at the last. An expression need not agree.
func (b *Board) monotonic() bool { return len(b.evaluating) == 0 && !b.catalogue.HasPolicies() }

// borrow finds the least loan with which a request can buy, and leaves it in r.loan.
func (b *Board) borrow(r *Task, request *shape, groups []*group) *purchase {
	try := func(loan int) *purchase {
		r.edit().loan = client.Credits(loan)
		return b.bargain(r, request, groups)
	}
	most := int(r.price / 2)
	if try(most) == nil {
		r.loan = 0
		return nil
	}
	return try(sort.Search(most, func(loan int) bool { return try(loan) != nil }))
}

// offersAt returns the best offers in each group that pass a request's conditions at a step, cheapest first.
func (b *Board) offersAt(r *Task, groups []*group, step int) []candidate {
	var found []candidate
	for _, s := range groups {
		found = b.best(found, r, s, step, r.ceilingAt(step), func(o *Task) (candidate, bool) {
			fit, ok := b.fit(r, o, step)
			return candidate{o, s.shape, fit.price, fit.buyerScore}, ok
		})
	}
	slices.SortFunc(found, cheaper)
	return found
}

// best adds the first two tasks in each of a group's orders that t accepts, since no auction depends on a third.
// Where a function decides, price says nothing, and it adds them all. So it does for a request of all sellers.
func (b *Board) best(found []candidate, t *Task, s *group, step int, upTo client.Credits, accept func(*Task) (candidate, bool)) []candidate {
	for _, order := range slices.Compact([]int{0, step, unranked}) {
		wanted, reach := 2, upTo
		if order == unranked || t.Terms.Evaluate != "" {
			wanted, reach = s.tasks, anyPrice
		}
		if t.Terms.AllSellers {
			wanted = mostPooled + 1
		}
		for other := range b.index.ranked(s, order, reach) {
			if order == 0 && step > 0 && other.negotiable() {
				continue // It stands in the order of this step too.
			}
			if c, ok := accept(other); ok {
				found, wanted = append(found, c), wanted-1
			}
			if wanted == 0 {
				break
			}
		}
	}
	return found
}

// wake gives the sleeping requests their turn at an offer that is new or has changed.
func (b *Board) wake(o *Task) (apart bool) {
	if o.group == nil || !b.available(o) {
		return false
	}
	if !o.Local {
		b.news = b.nextStamp()
	}
	groups := slices.DeleteFunc(b.index.requestsFor(o.group.shape), func(s *group) bool { return !s.suits(o.group.shape) })
	if !o.standing() && b.sell(o, b.servedBy(o, groups)) {
		return true
	}
	for _, r := range b.within(o, groups) {
		if o.State != wire.TaskOpen {
			break
		}
		b.match(r)
	}
	return len(groups) > 0
}

// servedBy returns the groups that an offer can answer alone, and in which its price may suit someone.
func (b *Board) servedBy(o *Task, groups []*group) (served []*group) {
	for _, s := range groups {
		for range b.reached(o, s) {
			if _, err := (planner{request: s.shape}).alone(candidate{task: o, shape: o.group.shape}); err == nil && !s.allSellers {
				served = append(served, s)
			}
			break
		}
	}
	return served
}

// reached yields the requests of a group that an offer's price might suit, some of them twice.
func (b *Board) reached(o *Task, s *group) iter.Seq[*Task] {
	return func(yield func(*Task) bool) {
		for _, order := range []int{0, Steps, unranked} {
			reach := -o.priceAt(Steps)
			if order == unranked || o.Terms.Evaluate != "" {
				reach = anyPrice
			}
			for r := range b.index.ranked(s, order, reach) {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// within returns the requests that an offer's price might suit, highest bid first.
func (b *Board) within(o *Task, groups []*group) []*Task {
	var found []*Task
	for _, s := range groups {
		found = slices.AppendSeq(found, b.reached(o, s))
	}
	slices.SortFunc(found, func(x, y *Task) int { return cmp.Or(cmp.Compare(y.ceilingAt(0), x.ceilingAt(0)), earlier(x, y)) })
	return slices.Compact(found)
}

// sell auctions an offer that only one request can have, and reports whether it went.
func (b *Board) sell(o *Task, groups []*group) bool {
	for step := 0; step <= Steps && len(groups) > 0; step++ {
		bids := b.requestsAt(o, groups, step)
		if len(bids) == 0 {
			if step == 0 && b.monotonic() && len(b.requestsAt(o, groups, Steps)) == 0 {
				break
			}
			continue
		}
		r := bids[0].task
		fit, _ := b.fit(r, o, step) // requestsAt found that it fits.
		found := &purchase{step: step}
		found.plan, _ = planner{request: bids[0].shape}.alone(candidate{task: o, shape: o.group.shape, price: fit.price}) // It is served.
		if len(bids) > 1 && bids[1].score == bids[0].score {
			found.fix(auction.Selling(o.Terms.Auction, min(fit.price, bids[1].price), bids[0].price, bids[1].price), o.Terms.Auction)
		}
		b.assign(r, found)
		return true
	}
	return false
}

// requestsAt returns the best requests that can pay for an offer at a step, highest first. Nobody bids above its funds.
func (b *Board) requestsAt(o *Task, groups []*group, step int) []candidate {
	var found []candidate
	for _, s := range groups {
		found = b.best(found, o, s, step, -o.priceAt(step), func(r *Task) (candidate, bool) {
			fit, ok := b.fit(r, o, step)
			funds := client.Credits(b.config.Book.Account(r.Owner).Available)
			return candidate{r, s.shape, min(funds, max(fit.price, r.ceilingAt(step))), fit.sellerScore}, ok && funds >= fit.price
		})
	}
	slices.SortFunc(found, func(x, y candidate) int {
		return cmp.Or(cmp.Compare(y.score, x.score), cmp.Compare(y.price, x.price), earlier(x.task, y.task))
	})
	return found
}
