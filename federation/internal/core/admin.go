package core

import (
	"errors"
	"fmt"
	"log/slog"
)

// mostSpecials bounds the prices that admins have set.
const mostSpecials = 1 << 16

type specialKey struct{ consumer, origin, offer string }

// A special is a price that an admin has set for one neighbour. At a relay, margin is what brings its cost up to that.
type special struct{ price, margin float64 }

// margin returns the mark-up on an offer that this site passes on to a neighbour.
func (s *Site) margin(consumer, origin, offer string) float64 {
	if special, set := s.specials[specialKey{consumer, origin, offer}]; set {
		return special.margin
	}
	return s.policy.Margin
}

// End ends a commitment. Its subscribers are told, and do not ask again until the origin's offers or its path change.
func (s *Site) End(c Commitment) {
	loss := gap{Reason: fmt.Sprintf("an admin of site %s ended the feed", s.config.Name), Ended: true, Dismissed: true}
	s.log(slog.LevelInfo, "an admin ended a commitment", "commitment", c.ID)
	if c.feed != nil {
		s.abandon(c.feed, loss)
	} else {
		s.passGap(s.grants[c.Grant], loss)
	}
}

// Reprice sets what a commitment's consumer pays for the offer that it is under, for its later feeds too.
func (s *Site) Reprice(c Commitment, price float64) error {
	g := s.grants[c.Grant]
	switch {
	case g == nil:
		return fmt.Errorf("site %s gives that commitment, and only it can set the price; this site can end it", c.feed.supply.peer.site)
	case g.peer == nil:
		return errors.New("its consumer is cut off; try again when that is back")
	case g.origin != s.self && (g.offer == "" || price == 0):
		return errors.New("a relay sets only its margin, so it can neither put a price on a free feed nor take the price off")
	case len(s.specials) >= mostSpecials:
		return fmt.Errorf("%d prices have been set since the broker started, which is the limit", mostSpecials)
	}
	offer, set := g.offerID(), special{price: price}
	if g.origin != s.self {
		set.margin = price/priceOf(g.need) - 1
	}
	s.specials[specialKey{g.consumer, g.origin.name, offer}] = set
	s.log(slog.LevelInfo, "an admin repriced a commitment", "commitment", c.ID, "price", price)
	for _, other := range inOrderIf(g.peer.grants, func(other *grant) bool { return other.origin == g.origin && other.offerID() == offer }) {
		s.repriceGrant(other, offer, price)
	}
	return nil
}

func (g *grant) offerID() string {
	if g.under != nil {
		return g.under.ID
	}
	return g.offer
}

func (s *Site) repriceGrant(g *grant, offer string, price float64) {
	if g.peer == nil || !g.accepted || !s.knows(g.consumer) {
		s.passGap(g, gap{Reason: "its price has changed", Ended: true})
		return
	}
	if price == 0 {
		offer = ""
	}
	g.offer = offer
	s.setGrantTerms(g, withPrice(g.terms, price))
	s.send(g.peer, Note{Repriced: &repricing{g.id, offer, price}})
}

// takePrice follows a provider's new price. A higher one is paid only for the subscribers whose terms allow it. The other
// sharers have a gap, and negotiate again.
func (s *Site) takePrice(f *feed, r repricing) {
	before := f.price()
	var kept []sharer
	for _, who := range inOrder(f.sharers) {
		use := who.use()
		c, own := who.(*claim)
		if use.offer == f.offer && len(use.feeds) == 1 && (r.Price <= before || own && r.Price <= c.want.in.Terms.Price) {
			kept = append(kept, who)
		} else {
			s.tell(who, gap{Reason: fmt.Sprintf("site %s has changed its price to %.6g", f.supply.peer.site, r.Price), Ended: true})
		}
	}
	if len(kept) == 0 {
		s.release(f)
		return
	}
	f.offer, f.cheapestIn = r.Offer, ""
	s.setTerms(f, withPrice(f.terms, r.Price))
	for _, who := range kept {
		use := who.use()
		cost := priceOf(use.need)
		use.offer, use.need = r.Offer, withPrice(use.need, r.Price)
		if g, is := who.(*grant); !is {
			use.terms = use.need
		} else if r.Price < cost {
			s.repriceGrant(g, r.Offer, tidy(priceOf(g.terms)*r.Price/cost))
		}
		s.back(who, use.feeds)
	}
}
