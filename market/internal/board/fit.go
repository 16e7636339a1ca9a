package board

import (
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/catalogue"
)

// A fit is the price on which a request and an offer agree, and what their functions make of each other.
type fit struct {
	price                   client.Credits
	buyerScore, sellerScore float64
	// obstacle says why they do not agree.
	obstacle obstacle
}

type obstacle uint8

const (
	agreed obstacle = iota
	unavailable
	oneOwner
	notAllowed
	barred
	buyerRefuses
	sellerRefuses
	tooDear
)

// available does not rely on alarms, which ring a bounded number at a time.
func (b *Board) available(t *Task) bool {
	return t.State == wire.TaskOpen && (t.Expires == 0 || b.now < t.Expires) && !b.deserted(t)
}

func (b *Board) mayTrade(t *Task) bool { return t.Site != "" || b.config.MayTrade(t.Owner) }

func (b *Board) deserted(t *Task) bool { return t.Attended && b.now >= t.seen+int64(b.config.Lease) }

// fit tests the conditions of a pair at a step of negotiation. The default test is that the ask is within the ceiling.
// A side's own function replaces it: the buyer's may pay more than the ceiling, and the seller's take less than the ask.
func (b *Board) fit(r, o *Task, step int) (fit, bool) {
	ask, ceiling := o.priceAt(step), r.ceilingAt(step)
	f := fit{price: ask}
	switch {
	case !b.available(r) || !b.available(o):
		f.obstacle = unavailable
	case r.Owner == o.Owner && r.Site == o.Site:
		f.obstacle = oneOwner
	case !o.admits(r) || !r.admits(o) || !b.mayTrade(r) || !b.mayTrade(o):
		f.obstacle = notAllowed
	case b.catalogue.HasPolicies() && b.catalogue.Bars(pair(r, o, step, r.who(), o.who())) != "":
		f.obstacle = barred
		if r.group != nil {
			b.barred[r] = true
		}
	case !b.evaluate(r, &f.buyerScore, r, o, step):
		f.obstacle = buyerRefuses
	case !b.evaluate(o, &f.sellerScore, r, o, step):
		f.obstacle = sellerRefuses
	case ask <= ceiling || f.buyerScore > 0:
	case f.sellerScore > 0:
		f.price = ceiling
	default:
		f.obstacle = tooDear
	}
	return f, f.obstacle == agreed
}

// evaluate asks the function of judge, if it has one. A function that was removed accepts nothing.
func (b *Board) evaluate(judge *Task, score *float64, r, o *Task, step int) bool {
	if judge.Terms.Evaluate == "" {
		return true
	}
	if rule := b.catalogue.Function(judge.Owner, judge.Terms.Evaluate); rule != nil {
		*score = rule.Score(pair(r, o, step, r.shown(), o.shown()))
	}
	return *score > 0
}

func pair(r, o *Task, step int, buyer, seller string) catalogue.Pair {
	credits := func(c client.Credits) float64 { return float64(c) / 100 }
	return catalogue.Pair{
		Buyer: buyer, Seller: seller, Bid: credits(r.priceAt(step)), Ceiling: credits(r.ceilingAt(step)),
		Ask: credits(o.priceAt(step)), Loan: credits(r.loan), Backlog: int(o.backlog), Step: step, Items: r.items(),
	}
}
