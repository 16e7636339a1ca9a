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
	// upgraded is the grant whose terms it would replace, and offer what it is made under, if this site is the origin.
	upgraded *grant
	offer    *Offer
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
	h, upgraded, o := p.hearings[ask.ID], p.grants[ask.Upgrade], s.origin(ask.Origin)
	if h != nil && h.open || p.grants[ask.ID] != nil {
		return errors.New("a proposal under a number that is in use")
	}
	it, err := s.permitted(p, ask)
	switch {
	case err != nil:
		s.reply(p, ask.ID, refusal(fmt.Sprintf("site %s cannot use the filter: %v", s.config.Name, err)))
		return nil
	case o == nil, h == nil && len(p.hearings) >= maxHearings:
		s.reply(p, ask.ID, unsettled(fmt.Sprintf("site %s cannot ask it just now", s.config.Name)))
		return nil
	case ask.Upgrade != 0 && (upgraded == nil || upgraded.item.key != it.key || upgraded.origin != o):
		s.reply(p, ask.ID, unsettled(endedInUpgrade))
		return nil
	}

	if h == nil || h.origin != o || h.item.key != it.key {
		h = &hearing{peer: p, talk: talk{origin: o, item: it, middleman: negotiation.Middleman{Profit: s.policy.Margin, Scale: scale}}}
		h.full = func() bool { return h.upgraded == nil && s.full() }
		h.reply = func(a answer) { s.rule(h, a) }
	}
	p.hearings[ask.ID], h.heard, h.ask, h.open, h.upgraded = h, s.now, ask, true, upgraded
	// A grant of the same item has the latest of each key already.
	h.below, h.resume = ask.Below, ask.Resume && it.Kind == Thinned && len(o.remembered[it.key]) == 0
	if o != s.self {
		s.fromBelow(&h.talk, ask.Message)
		return nil
	}
	var a answer
	a, h.offer = s.sell(it, ask.Message, upgraded)
	s.rule(h, a)
	return nil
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
	earlier := slices.Clone(h.origin.remembered[h.item.key])
	if g == nil {
		g = s.open(h)
	}
	p.meter.earned.change(s.now, g.terms, a.Terms)
	g.terms, g.need = a.Terms, withPrice(a.Terms, a.Terms[issuePrice]/(1+h.middleman.Profit))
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
	a.Path = s.pathOf(g)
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
