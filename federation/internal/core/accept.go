package core

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/negotiation"
)

const maxHearings = 1 << 18

// A hearing is a consumer's negotiation with this site.
type hearing struct {
	talk
	peer  *peer
	heard time.Time
	// ask is the latest proposal, and open says that it awaits its answer.
	ask  *proposal
	open bool
	// upgraded is the grant whose terms it would replace, and under the offer that meets it, if this site is the origin.
	upgraded *grant
	under    *Offer
	// bounds are those that have cut its item down.
	bounds []string
}

// An acceptance is the answer to a proposal whose grant is in effect.
type acceptance struct {
	answer
	grant  *grant
	peer   *peer
	resume bool
	// earlier are the thinned grants of the same item.
	earlier []*grant
}

// hear takes a consumer's proposal.
func (s *Site) hear(p *peer, ask *proposal) error {
	if err := ask.check(); err != nil {
		return err
	}
	if h := p.hearings[ask.ID]; h != nil && h.open || p.grants[ask.ID] != nil {
		return errors.New("a proposal under a number that is in use")
	}
	if !slices.Contains(ask.Below, p.site) {
		ask.Below = append(ask.Below, p.site)
	}
	s.consider(p, ask)
	return nil
}

// consider answers a proposal, or passes it on.
func (s *Site) consider(p *peer, ask *proposal) {
	h, upgraded, o := p.hearings[ask.ID], p.grants[ask.Upgrade], s.origin(ask.Origin)
	bounds, known := s.boundsFor(p, o, ask.Below)
	if !known || h == nil && len(p.hearings) >= maxHearings {
		s.reply(p, ask.ID, unsettled(fmt.Sprintf("site %s cannot ask it just now", s.config.Name)))
		return
	}
	it, err := s.permitted(ask, bounds)
	if err != nil {
		s.reply(p, ask.ID, refusal(fmt.Sprintf("site %s cannot use the filter: %v", s.config.Name, err)))
		return
	}
	if ask.Upgrade != 0 && (upgraded == nil || upgraded.item.key != it.key || upgraded.origin != o) {
		s.reply(p, ask.ID, unsettled(endedInUpgrade))
		return
	}
	if a, over := s.overCredit(p.meter, priceOf(ask.Terms)); over {
		s.reply(p, ask.ID, a)
		return
	}

	if h == nil || h.origin != o || h.item.key != it.key || h.offer != ask.Offer || ask.Tick <= h.ask.Tick {
		h = s.newHearing(p, h, talk{origin: o, item: it, offer: ask.Offer})
	}
	p.hearings[ask.ID], h.heard, h.ask, h.open, h.upgraded, h.bounds = h, s.now, ask, true, upgraded, bounds
	// A grant of the same item has the latest of each key already.
	h.below, h.resume = ask.Below, ask.Resume && it.Kind == Thinned && len(o.remembered[it.key]) == 0
	h.last, h.hasty = ask.Last, ask.Hasty
	if o != s.self {
		s.fromBelow(&h.talk, ask.Message)
		return
	}
	var a answer
	a, h.under = s.sell(h)
	s.rule(h, a)
}

// boundsFor returns the bounds on a neighbour's feeds of an origin, by the path that they would take, and whether the
// boundary of each site that a proposal concerns is known.
func (s *Site) boundsFor(p *peer, o *origin, below []string) ([]string, bool) {
	path := []string{s.config.Name}
	if o == nil || o != s.self && slices.ContainsFunc(below, func(site string) bool { return s.view.Instance(site) == "" }) {
		return nil, false
	}
	if o != s.self {
		from := s.supplyFor(&talk{origin: o, below: below})
		if from == nil {
			return nil, false
		}
		path = append(path, from.path...)
	}
	return s.boundsOn(path, p.site)
}

// newHearing begins one. It takes over the number that an earlier one, if there is one, has upstream.
func (s *Site) newHearing(p *peer, earlier *hearing, t talk) *hearing {
	h := &hearing{peer: p, talk: t}
	if earlier != nil {
		h.id = earlier.id
	}
	h.middleman = negotiation.Middleman{Profit: s.margin(p.site, t.origin.name, t.offer), Scale: scale}
	h.full = func() bool { return h.upgraded == nil && s.full() }
	h.reply = func(a answer) {
		a.Menu = slices.Clone(a.Menu)
		for i, q := range a.Menu {
			a.Menu[i].Terms = withPrice(q.Terms, min(tidy(priceOf(q.Terms)*(1+s.margin(p.site, t.origin.name, q.Offer))), MostPrice))
		}
		s.rule(h, a)
	}
	return h
}

func (s *Site) reply(p *peer, id uint64, a answer) {
	a.ID = id
	if a.Terms != nil { // margins must not carry a price out of range
		a.Terms = withPrice(a.Terms, min(a.Terms[issuePrice], MostPrice))
	}
	s.send(p, Note{Answer: &a})
}

// rule passes a hearing's answer down. To accept, it first puts the new or upgraded grant in effect.
func (s *Site) rule(h *hearing, a answer) {
	p, g := h.peer, h.upgraded
	h.open, a.ID = false, h.ask.ID
	if a.Kind != negotiation.Propose {
		delete(p.hearings, a.ID)
	}
	if a.Kind == negotiation.Accept && g != nil && g.peer == nil {
		a = unsettled(endedInUpgrade)
	}
	if a.Kind != negotiation.Accept {
		s.reply(p, h.ask.ID, a)
		return
	}
	if h.origin != s.self {
		// The feed may have come by another path than was expected, or a boundary may have changed meanwhile.
		if bounds, known := s.boundsFor(p, h.origin, h.below); !known || !slices.Equal(bounds, h.bounds) {
			s.consider(p, h.ask)
			return
		}
		first := a.feeds[0]
		a.Cheapest = first.cheapestIn != "" && samePrice(first.price(), priceOf(a.Terms)/(1+h.middleman.Profit))
	}
	earlier := slices.Clone(h.origin.remembered[h.item.key])
	if g == nil {
		g = s.open(h)
	}
	g.offer, g.need = h.offer, withPrice(a.Terms, tidy(priceOf(a.Terms)/(1+h.middleman.Profit)))
	s.setGrantTerms(g, a.Terms)
	g.cancelSeek()
	s.back(g, a.feeds)
	accepted := acceptance{a, g, p, h.ask.Resume, earlier}
	if h.upgraded != nil || g.item.Kind == Retained {
		s.accept(accepted)
		return
	}
	// The consumer takes whatever follows the acceptance. Of what was sorted without the grant, it would get only what
	// other feeds carry.
	s.accepting = append(s.accepting, accepted)
	s.do(Settle{g.serial})
}

// Settled accepts the grants that were waiting for a Settle.
func (s *Site) Settled(through uint64) {
	for len(s.accepting) > 0 && s.accepting[0].grant.serial <= through {
		s.accept(s.accepting[0])
		s.accepting[0], s.accepting = acceptance{}, s.accepting[1:]
	}
}

// accept answers the consumer. If it is resuming, it then gets the latest of each key: what an earlier grant of its
// item kept, and what went ahead of the acceptance.
func (s *Site) accept(a acceptance) {
	g := a.grant
	if g.peer == nil {
		s.reply(a.peer, a.ID, unsettled("the feed ended before it began"))
		return
	}
	a.Path, a.Bounds, g.accepted = s.pathOf(g), g.allBounds(), true
	s.reply(a.peer, a.ID, a.answer)
	if a.resume && g.item.Kind == Thinned {
		resume := Resume{Grant: g.name}
		if i := slices.IndexFunc(a.earlier, func(other *grant) bool { return s.grants[other.name] != nil }); i >= 0 {
			resume.From = a.earlier[i].name
		}
		s.do(resume)
	}
	for _, other := range a.earlier {
		if s.orphans[other.name] != nil && other.consumer == g.consumer {
			s.end(other)
		}
	}
}
