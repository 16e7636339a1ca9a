package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/negotiation"
)

// A Policy is what a site's operator has decided. The package's Config describes the fields that share their names.
type Policy struct {
	Offers []*Offer
	// See holds the filter that bounds each neighbour, where "*" stands for the others.
	See            map[string]*filter.Filter
	Margin         float64
	MaxCommitments int
	Lease          time.Duration
	// AnswerTimeout is how long a declaration waits for a site, beyond its round trips.
	AnswerTimeout time.Duration
}

// An Offer is one level of service for a site's own messages.
type Offer struct {
	inCents
	within *filter.Filter
}

// NewOffer returns an offer for the filters that lie within one, or for any if that is nil. A rate of 0 is every message.
func NewOffer(within *filter.Filter, rate float64, delay time.Duration, price, leastPrice float64) *Offer {
	return &Offer{inCents{negotiation.Concession{Ideal: propose(price, rate, delay), Reservation: propose(leastPrice, rate, delay)}}, within}
}

// bound returns the filter on what a neighbour may see, or nil.
func (p *Policy) bound(site string) *filter.Filter { return cmp.Or(p.See[site], p.See["*"]) }

// Reconfigure takes a new policy. Commitments keep their terms, but end at once if their consumer may now see something else.
func (s *Site) Reconfigure(next *Policy) {
	for _, p := range inOrder(s.peers) {
		before, after := s.policy.bound(p.site), next.bound(p.site)
		if before != after && (before == nil || after == nil || before.Canonical() != after.Canonical()) {
			// Negotiations under way would end in grants of the old kind, so the whole link starts again.
			s.do(Close{p.link, fmt.Errorf("site %s has changed what site %s may see", s.config.Name, p.site)})
		}
	}
	s.policy = next
}

// permitted returns the item of a proposal, cut down to what the peer may see. That narrower item is what goes upstream,
// so the rest never leaves the origin.
func (s *Site) permitted(p *peer, ask *proposal) (*Item, error) {
	f, err := s.config.Limits.Parse(ask.Filter)
	if err != nil {
		return nil, err
	}
	if bound := s.policy.bound(p.site); bound != nil && !f.Implies(bound) {
		f = filter.And(f, bound)
	}
	return newItem(ask.Carry, f, ask.Per), nil
}

// sell answers a proposal for this site's own messages.
func (s *Site) sell(it *Item, m negotiation.Message, upgraded *grant) (answer, *Offer) {
	supplier := negotiation.Supplier{Scale: scale}
	var offers []*Offer
	for _, o := range s.policy.Offers {
		if o.within == nil || it.Filter.Implies(o.within) {
			offers, supplier.Offers = append(offers, o), append(supplier.Offers, o)
		}
	}
	if len(offers) == 0 {
		return refusal("it has no offer for that filter"), nil
	}
	if it.Kind == Retained && !s.config.Retains {
		return unsettled("it retains nothing"), nil
	}
	var held *negotiation.Grant
	if upgraded != nil {
		held = &negotiation.Grant{Terms: upgraded.terms, Offer: slices.Index(offers, upgraded.offer)}
		if held.Offer < 0 { // the offer has been withdrawn
			return answer{Message: negotiation.Message{Kind: negotiation.Refuse, Outcome: negotiation.Declined}}, nil
		}
	}
	result, grant := supplier.Answer(m, s.full(), held)
	a := answer{Message: result}
	if a.Outcome == negotiation.Full {
		a.Reason = s.fullReason()
	}
	return a, offers[grant.Offer]
}
