package board

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/auction"
)

// A purchase is a plan, with the prices that are to be paid, and how they came about.
type purchase struct {
	plan *plan
	step int
	// auctioned is the name of the auction that set the price, if one did.
	auctioned string
	// dropped has the places of the outputs that a partial request goes without.
	dropped []int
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
	for _, block := range p.plan.blocks {
		block[0].price = price
	}
}

var errTooDear = errors.New("the sellers together ask too much")

// choose picks what a request buys at a step from candidates in order, or says why it can buy nothing.
//
// A partial request may go without outputs that no candidate has, or that it cannot afford. It never goes without one
// because it cannot be joined or is not whole, nor where that would change the other outputs.
func (p planner) choose(r *Task, step int, offers []candidate) (*purchase, error) {
	found, err := p.buy(r, step, offers)
	whole := p.request
	if err == nil || len(offers) == 0 || !whole.partial || whole.query.Distinct || whole.query.Aggregates() {
		return found, err
	}
	buyWithout := func(dropped []int) (*purchase, error) {
		fewer := planner{whole.without(dropped), p.known}
		if fewer.request == nil {
			return nil, err
		}
		found, err := fewer.buy(r, step, offers)
		if err == nil {
			found.dropped = dropped
		}
		return found, err
	}
	var dropped, held []int
	for i, o := range whole.query.Outputs {
		switch {
		case whole.isLabel(o.Column):
		case slices.ContainsFunc(offers, func(offer candidate) bool { return offer.shape.holds(o.Column) }):
			held = append(held, i)
		default:
			dropped = append(dropped, i)
		}
	}
	if len(dropped) > 0 {
		found, err = buyWithout(dropped)
	}
	if !errors.Is(err, errTooDear) {
		return found, err
	}
	dropped = append(dropped, held...)
	for _, output := range held {
		fewer := slices.DeleteFunc(slices.Clone(dropped), func(i int) bool { return i == output })
		if more, err := buyWithout(fewer); err == nil {
			found, dropped = more, fewer
		}
	}
	if found == nil {
		return nil, err
	}
	return found, nil
}

// buy finds the cheapest way to all of a request: one seller, the parts of several, or for a partial one their tables.
func (p planner) buy(r *Task, step int, offers []candidate) (*purchase, error) {
	ceiling := r.ceilingAt(step)
	if p.request.allSellers {
		found, err := p.everyone(offers, ceiling)
		if err != nil {
			return nil, err
		}
		return &purchase{plan: found, step: step}, nil
	}
	winner, second, parts := p.compete(offers)
	shared, err := p.united(parts)
	if p.request.partial && winner == nil && len(offers) > 0 {
		divided, errDivided := p.divided(offers)
		shared, err = cheapest(shared, divided, errDivided), errDivided
	}
	if shared != nil && shared.cost <= ceiling && (winner == nil || r.Terms.Evaluate == "" && shared.cost < winner.cost) {
		return &purchase{plan: shared, step: step}, nil
	}
	switch {
	case winner == nil && shared != nil:
		return nil, errTooDear
	case winner == nil:
		return nil, err
	}
	found := &purchase{plan: winner, step: step}
	if second != nil {
		// The buyer's own function may have accepted asks above the ceiling.
		reserve := max(ceiling, second.price)
		found.fix(auction.Buying(r.Terms.Auction, reserve, winner.cost, second.price), r.Terms.Auction)
	}
	return found, nil
}

// compete returns the best offer that can answer alone, its rival in an auction, and the better ones that have a part.
func (p planner) compete(offers []candidate) (winner *plan, second *candidate, parts []*share) {
	for i, offer := range offers {
		if winner != nil {
			best := winner.blocks[0][0]
			if offer.score != best.score {
				break
			}
			if offer.shape == best.shape {
				return winner, &offers[i], parts
			}
			if _, err := p.alone(offer); err == nil {
				return winner, &offers[i], parts
			}
			continue
		}
		s, err := p.share(offer)
		if err != nil {
			continue
		}
		if !p.covers(s) {
			parts = append(parts, s)
		} else if found, err := p.plan([]*share{s}); err == nil {
			winner = found
		}
	}
	return winner, nil, parts
}
