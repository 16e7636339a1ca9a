package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/negotiation"
)

const endedInUpgrade = "the feed ended while it was being upgraded"

// A talk is this site's part, as a middleman, in one negotiation.
type talk struct {
	origin    *origin
	item      *Item
	middleman negotiation.Middleman
	below     []string
	// resume asks for the latest of each key, which only a feed of the very same item has.
	resume bool
	// offer, last and hasty are as in a proposal.
	offer       string
	last, hasty bool
	// via, if set, is a supply to use instead of the origin's own.
	via *supply
	// full reports whether accepting would take a slot that the site does not have. It may be nil.
	full func() bool
	// reply takes each answer on its way down. It is nil once nobody waits for one.
	reply func(answer)

	id    uint64
	asked negotiation.Message
	// reason is why this site or one upstream is full, and detour says that it is not the origin.
	reason string
	detour bool
	// While a proposal is out, these are what it was, where it went and what it would upgrade.
	sent      negotiation.Message
	supply    *supply
	upgrading *feed
}

func (t *talk) answer(a answer) {
	if t.reply != nil {
		t.reply(a)
	}
}

func (t *talk) isFull() bool { return t.full != nil && t.full() }

// fromBelow takes a proposal from the consumer's side.
func (s *Site) fromBelow(t *talk, m negotiation.Message) {
	from := s.supplyFor(t)
	if from == nil || from.peer.gone || slices.ContainsFunc(t.below, func(site string) bool { return slices.Contains(from.path, site) }) {
		t.answer(unsettled(fmt.Sprintf("site %s has no path to it just now", s.config.Name)))
		return
	}
	if by := s.closer(append(slices.Clone(t.below), s.config.Name), from.path); by != "" {
		t.answer(detour(fmt.Sprintf("its path passes a site that site %s keeps its interests from", by)))
		return
	}
	t.asked = m
	held, behind := from.holdings(t, t.resume)
	full := t.isFull()
	if full {
		t.reason, t.detour = s.fullReason(), true
	}
	action := t.middleman.FromBelow(m, negotiation.Holdings{Commitments: held, Full: full})
	if action.Up && !t.hasty && priceOf(m.Terms) == 0 {
		for _, c := range held {
			if f := behind[c.ID][0]; f.quotes(t) {
				terms := withPrice(m.Terms, f.price())
				t.answer(answer{Message: m.Counter(withPrice(terms, f.price()*(1+t.middleman.Profit))), Menu: []quote{{f.offer, terms, true}}})
				return
			}
		}
	}
	s.act(t, from, action, behind, answer{})
}

// quotes reports whether the feed's price is what the origin would come down to in a talk, so that it need not be asked.
func (f *feed) quotes(t *talk) bool {
	sameOffers := f.cheapestIn != "" && f.cheapestIn == t.origin.advert.Offers
	return sameOffers && f.offer != "" && f.item.Kind == t.item.Kind && serves(f.terms, t.asked.Terms)
}

// act does what the middleman has decided. above is the answer that led to that, if one did.
func (s *Site) act(t *talk, from *supply, action negotiation.Action, behind map[uint64][]*feed, above answer) {
	feeds := behind[action.Commitment]
	if !action.Up {
		a := answer{Message: action.Message, feeds: feeds}
		if a.Kind == negotiation.Accept && t.isFull() { // others took the last slots meanwhile
			a.Kind, a.Outcome, t.reason, t.detour = negotiation.Refuse, negotiation.Full, s.fullReason(), true
		}
		if a.Kind != negotiation.Accept {
			a.Reason, a.Detour, a.Menu, a.Hint = t.reason, t.detour, above.Menu, above.Hint
		}
		if a.Kind == negotiation.Propose && above.Kind != negotiation.Propose { // there is only what is held
			for _, feeds := range inOrder(behind) {
				if f := feeds[0]; f != nil && len(feeds) == 1 {
					a.Menu = append(a.Menu, quote{f.offer, f.terms, true})
				}
			}
		}
		t.answer(a)
		return
	}
	if len(t.item.key) > MaxNote/8 {
		t.answer(refusal("the filter is too long to send to another site"))
		return
	}
	if waiting, busy := from.turns[t.item.key]; busy {
		from.turns[t.item.key] = append(waiting, t)
		return
	}
	if t.id == 0 {
		t.id = s.newID()
	}
	from.turns[t.item.key], from.peer.asked[t.id] = nil, t
	action.Message.Terms = withPrice(action.Message.Terms, tidy(priceOf(action.Message.Terms)))
	t.sent, t.supply, t.upgrading = action.Message, from, nil
	if action.Commitment != 0 {
		t.upgrading = feeds[0]
	}
	from.peer.meter.proposals++
	s.send(from.peer, Note{Propose: &proposal{
		ID: t.id, Origin: t.origin.name, Carry: t.item.Kind, Filter: t.item.Filter.Canonical(), Per: t.item.Per,
		Upgrade: action.Commitment, Resume: t.resume, Below: append(slices.Clone(t.below), s.config.Name), Message: action.Message,
		Offer: t.offer, Last: t.last, Hasty: t.hasty,
	}})
}

// fromAbove takes a peer's answer.
func (s *Site) fromAbove(p *peer, a answer) error {
	t := p.asked[a.ID]
	if t == nil {
		return errors.New("an answer to no proposal")
	}
	// The peer is trusted with the tick only to move it on, so that every negotiation ends.
	a.Tick = min(max(a.Tick, t.sent.Tick+1), t.sent.Deadline+t.sent.Hops)
	a.Deadline, a.Hops, a.Position = t.sent.Deadline, t.sent.Hops, t.sent.Position-1
	switch {
	case !slices.Contains(outcomes, a.Outcome):
		return fmt.Errorf("an answer with the outcome %.20q", a.Outcome)
	case len(a.Menu) > MaxOffers || slices.ContainsFunc(a.Menu, func(q quote) bool { return !sound(q.Terms) || len(q.Offer) > maxName }):
		return errors.New("an answer with offers that make no sense")
	case a.Kind == negotiation.Refuse:
		a.Terms, a.Menu = nil, nil
	case a.Kind != negotiation.Accept && a.Kind != negotiation.Propose || !sound(a.Terms):
		return fmt.Errorf("an answer of kind %.20q with the terms %.3v", a.Kind, a.Terms)
	case a.Kind == negotiation.Accept && (!slices.Equal(a.Terms, t.sent.Terms) || !soundPath(a.Path) || len(a.Bounds) > maxPath):
		return errors.New("an acceptance of what was not proposed")
	}
	s.conclude(t, a)
	return nil
}

// conclude ends the turn of the proposal that a talk has out.
func (s *Site) conclude(t *talk, a answer) {
	from, key := t.supply, t.item.key
	waiting := from.turns[key]
	delete(from.turns, key)
	delete(from.peer.asked, t.id)
	for _, f := range from.byKey[key] {
		s.unreviewed[f.id] = f
	}
	served := t.upgrading
	switch {
	case a.Kind != negotiation.Accept:
	case served == nil:
		s.takePath(from, a.Path, a.Bounds)
		served, t.id = s.hold(t, a.Terms), 0
		if a.Cheapest {
			served.cheapestIn = t.origin.advert.Offers
		}
	case served.terms == nil:
		a = unsettled(endedInUpgrade)
	default:
		s.setTerms(served, a.Terms)
	}
	if a.Detour && t.via == nil && s.shun(t.origin, from.peer.site) {
		a = unsettled(a.Reason)
	}

	if a.Retry || a.Kind == negotiation.Refuse && a.Outcome == "" {
		t.answer(a)
	} else if t.reply != nil {
		if a.Reason != "" {
			t.reason, t.detour = a.Reason, a.Detour
		}
		held, behind := from.holdings(t, t.resume || a.Kind == negotiation.Accept)
		behind[0] = []*feed{served}
		s.act(t, from, t.middleman.FromAbove(a.Message, negotiation.Holdings{Commitments: held}), behind, a)
	}
	for _, next := range waiting {
		if next.reply != nil {
			s.fromBelow(next, next.asked)
		}
	}
}
