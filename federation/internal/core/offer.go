package core

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/negotiation"
)

// An Offer is one level of service for a site's own messages.
type Offer struct {
	// ID is the same for offers that are the same.
	ID     string
	within *filter.Filter
	// per holds the fields that its rate may apply to each value of.
	per  []filter.Field
	asks negotiation.Concession
}

// NewOffer returns an offer for the filters that lie within one, or for any if that is nil. A rate of 0 is every message.
func NewOffer(within *filter.Filter, per []filter.Field, rate float64, delay time.Duration, price, leastPrice float64) *Offer {
	o := &Offer{within: within, per: per, asks: negotiation.Concession{Ideal: propose(price, rate, delay), Reservation: propose(leastPrice, rate, delay)}}
	o.ID = fmt.Sprintf("%.6x", sha256.Sum256(fmt.Appendf(nil, "%v %q %v", within, per, o.asks)))
	return o
}

func (o *Offer) rate() float64 { return rateOf(o.asks.Reservation) }

func (o *Offer) hasFilter(it *Item) bool { return o.within == nil || it.Filter.Implies(o.within) }

// hasKeys reports whether the offer's rate can apply to each of an item's keys. A key that the consumer is free to
// choose could be a different one for every message.
func (o *Offer) hasKeys(it *Item) bool {
	return o.rate() == 0 || !slices.ContainsFunc(it.Per, func(field filter.Field) bool { return !slices.Contains(o.per, field) })
}

// A quote is what one offer asks at one moment of a negotiation.
type quote struct {
	Offer string               `json:"offer"`
	Terms negotiation.Proposal `json:"terms"`
	// Firm says that the price will come down no further.
	Firm bool `json:"firm,omitempty"`
}

// offersTo returns this site's offers, at the prices that one neighbour has.
func (s *Site) offersTo(consumer string) []*Offer {
	offers := slices.Clone(s.policy.Offers)
	for i, o := range offers {
		if special, set := s.specials[specialKey{consumer, s.config.Name, o.ID}]; set {
			repriced, terms := *o, withPrice(o.asks.Reservation, special.price)
			repriced.asks, offers[i] = negotiation.Concession{Ideal: terms, Reservation: terms}, &repriced
		}
	}
	return offers
}

// sell answers a proposal for this site's own messages. With an acceptance comes the offer that it is under.
func (s *Site) sell(h *hearing) (answer, *Offer) {
	all := s.offersTo(h.peer.site)
	offers := slices.DeleteFunc(slices.Clone(all), func(o *Offer) bool { return !o.hasFilter(h.item) })
	var hint string
	if i := slices.IndexFunc(offers, func(o *Offer) bool { return !o.hasKeys(h.item) }); i >= 0 {
		hint = fmt.Sprintf("its rate of %.6g is in all, so leave out per", offers[i].rate())
		if len(offers[i].per) > 0 {
			hint = fmt.Sprintf("its rate of %.6g is per %v, and for no other key", offers[i].rate(), offers[i].per)
		}
	}
	offers = slices.DeleteFunc(offers, func(o *Offer) bool { return !o.hasKeys(h.item) || h.offer != "" && h.offer != o.ID })
	switch {
	case len(offers) == 0 && h.offer != "":
		return unsettled(offersChanged), nil
	case len(offers) == 0 && hint != "":
		return refusal(hint), nil
	case len(offers) == 0:
		return refusal("it has no offer for that filter"), nil
	case h.item.Kind == Retained && !s.config.Retains:
		return unsettled("it retains nothing"), nil
	}

	supplier := negotiation.Supplier{Scale: scale}
	var menu []quote
	for _, o := range offers {
		strategy := s.policy.strategy(Party{Selling: true, Name: h.peer.site, Filter: h.item.Filter.String(), Concession: o.asks}, inCents{o.asks})
		least := strategy.Plan(1)
		if h.ask.Last {
			strategy = firm(least)
		}
		now := strategy.Plan(h.ask.Progress())
		supplier.Offers, menu = append(supplier.Offers, strategy), append(menu, quote{o.ID, now, slices.Equal(now, least)})
	}
	var held *negotiation.Grant
	if g := h.upgraded; g != nil {
		held = &negotiation.Grant{Terms: g.terms, Offer: slices.IndexFunc(offers, func(o *Offer) bool { return o.ID == g.under.ID })}
		if held.Offer < 0 { // the offer has been withdrawn
			return answer{Message: negotiation.Message{Kind: negotiation.Refuse, Outcome: negotiation.Declined}}, nil
		}
	}
	result, grant := supplier.Answer(h.ask.Message, s.full(), held)
	a, under := answer{Message: result}, offers[grant.Offer]
	switch {
	case a.Outcome == negotiation.Full:
		a.Reason = s.fullReason()
	case a.Kind == negotiation.Propose:
		a.Menu, a.Hint = menu, hint
	case a.Kind == negotiation.Accept:
		a.Cheapest = s.policy.Strategy == nil && isCheapest(under, h.item, priceOf(a.Terms), all)
	}
	return a, under
}

// isCheapest reports whether a price under an offer is the best to be had for all that the item's feed could serve.
func isCheapest(under *Offer, it *Item, price float64, all []*Offer) bool {
	return samePrice(price, priceOf(under.asks.Reservation)) && !slices.ContainsFunc(all, func(o *Offer) bool {
		rival := o.rate() == 0
		if it.Kind == Thinned {
			rival = o.hasFilter(it) && o.hasKeys(it)
		}
		return o.ID != under.ID && rival && priceOf(o.asks.Reservation) <= price+priceSlack
	})
}
