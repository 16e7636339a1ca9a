package board

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/auction"
)

// mostPooled bounds the views among which a request is split.
const mostPooled = 128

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

// A purchase is a plan, with the prices that are to be paid, and how they came about.
type purchase struct {
	plan *plan
	step int
	// auctioned is the name of the auction that set the price, if one did.
	auctioned string
}

func (p *purchase) how() string {
	how := cmp.Or(p.auctioned, "at the ask")
	if p.step > 0 {
		how = fmt.Sprintf("negotiated to step %d, %s", p.step, how)
	}
	return how
}

// fix sets the price of a purchase from one offer.
func (p *purchase) fix(price client.Credits, regime int8) {
	p.auctioned, p.plan.cost = auction.Name(regime), price
	for i := range p.plan.tables {
		p.plan.tables[i].price = price
	}
}

// match assigns a request if it can. If not, it reports whether some offer has the right items but other terms.
func (b *Board) match(r *Task) (apart bool) {
	if r.group == nil || !b.available(r) {
		return false
	}
	request := r.group.shape
	groups := b.suitable(request)
	found := b.bargain(r, request, groups)
	if found == nil && r.lastCall && b.config.Book.Account(r.Owner).Loans == 0 {
		found = b.borrow(r, request, groups)
	}
	if found != nil {
		b.assign(r, request, found)
	}
	return len(groups) > 0
}

// suitable returns the groups of offers that pass the semantic match, or for a partial request could help to.
func (b *Board) suitable(request *shape) []*group {
	return slices.DeleteFunc(b.index.offersFor(request), func(s *group) bool {
		if request.partial {
			return len(sourcesOf(candidate{}, s.shape, request)) == 0
		}
		return solo(request, candidate{shape: s.shape}) == nil
	})
}

// solo plans a request on one offer alone.
func solo(request *shape, offer candidate) *plan {
	return makePlan(request, sourcesOf(offer, offer.shape, request), anyPrice)
}

// bargain finds the first step of negotiation at which a request can buy.
func (b *Board) bargain(r *Task, request *shape, groups []*group) *purchase {
	for step := 0; step <= Steps && len(groups) > 0; step++ {
		if found := choose(r, request, step, b.offersAt(r, groups, step)); found != nil {
			return found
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
// Where a function decides, price says nothing, and it adds them all.
func (b *Board) best(found []candidate, t *Task, s *group, step int, upTo client.Credits, accept func(*Task) (candidate, bool)) []candidate {
	for _, order := range slices.Compact([]int{0, step, unranked}) {
		wanted, reach := 2, upTo
		if order == unranked || t.Terms.Evaluate != "" {
			wanted, reach = s.tasks, anyPrice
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

// choose picks what a request buys from candidates in order, or returns nil.
func choose(r *Task, request *shape, step int, offers []candidate) *purchase {
	var winner *plan
	var second *candidate
	for i, offer := range offers {
		switch p := solo(request, offer); {
		case p == nil:
		case winner == nil || p.covered > winner.covered:
			winner, second = p, nil
		case second == nil && p.covered == winner.covered && offer.score == winner.tables[0].score:
			second = &offers[i]
		}
		if second != nil && winner.complete() {
			break
		}
	}
	if request.partial && (winner == nil || !winner.complete()) {
		if shared := pooled(request, offers, r.ceilingAt(step)); shared != nil && (winner == nil || shared.covered > winner.covered) {
			return &purchase{plan: shared, step: step}
		}
	}
	if winner == nil {
		return nil
	}
	found := &purchase{plan: winner, step: step}
	if second != nil {
		// The buyer's own function may have accepted asks above the ceiling.
		reserve := max(r.ceilingAt(step), second.price)
		found.fix(auction.Buying(r.Terms.Auction, reserve, winner.cost, second.price), r.Terms.Auction)
	}
	return found
}

// pooled plans a request over several offers.
func pooled(request *shape, offers []candidate, budget client.Credits) *plan {
	var pool []source
	seen := map[*shape]bool{}
	for _, offer := range offers {
		if !seen[offer.shape] && len(pool) < mostPooled {
			seen[offer.shape] = true
			pool = append(pool, sourcesOf(offer, offer.shape, request)...)
		}
	}
	return makePlan(request, pool, budget)
}

// wake gives the sleeping requests their turn at an offer that is new or has changed.
func (b *Board) wake(o *Task) (apart bool) {
	if o.group == nil || !b.available(o) {
		return false
	}
	offer := candidate{task: o, shape: o.group.shape}
	var served, others []*group
	for _, s := range b.index.requestsFor(offer.shape) {
		if p := solo(s.shape, offer); p != nil && p.complete() {
			served = append(served, s)
		} else if s.partial {
			others = append(others, s)
		}
	}
	if !o.standing() && b.sell(o, served) {
		return true
	}
	for _, r := range b.within(o, append(served, others...)) {
		if o.State != wire.TaskOpen {
			break
		}
		b.match(r)
	}
	return len(served) > 0
}

// within returns the requests that an offer's price might suit, highest bid first.
func (b *Board) within(o *Task, groups []*group) []*Task {
	var found []*Task
	for _, s := range groups {
		for _, order := range []int{0, Steps, unranked} {
			reach := -o.priceAt(Steps)
			if order == unranked || o.Terms.Evaluate != "" {
				reach = anyPrice
			}
			found = slices.AppendSeq(found, b.index.ranked(s, order, reach))
		}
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
		found := &purchase{plan: solo(bids[0].shape, candidate{task: o, shape: o.group.shape, price: fit.price}), step: step}
		if len(bids) > 1 && bids[1].score == bids[0].score {
			found.fix(auction.Selling(o.Terms.Auction, min(fit.price, bids[1].price), bids[0].price, bids[1].price), o.Terms.Auction)
		}
		b.assign(r, bids[0].shape, found)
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
