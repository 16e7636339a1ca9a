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
	// via, if set, is a supply to use instead of the origin's own.
	via *supply
	// full reports whether accepting would take a slot that the site does not have. It may be nil.
	full func() bool
	// reply takes each answer on its way down. It is nil once nobody waits for one.
	reply func(answer)

	id     uint64
	asked  negotiation.Message
	reason string // why upstream refused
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
	t.asked = m
	held, behind := from.holdings(t.item, m.Terms, t.resume)
	full := t.isFull()
	if full {
		t.reason = s.fullReason()
	}
	s.act(t, from, t.middleman.FromBelow(m, negotiation.Holdings{Commitments: held, Full: full}), behind)
}

func (s *Site) act(t *talk, from *supply, action negotiation.Action, behind map[uint64][]*feed) {
	feeds := behind[action.Commitment]
	if !action.Up {
		a := answer{Message: action.Message, feeds: feeds}
		if a.Kind == negotiation.Accept && t.isFull() { // others took the last slots meanwhile
			a.Kind, a.Outcome, t.reason = negotiation.Refuse, negotiation.Full, s.fullReason()
		}
		if a.Kind != negotiation.Accept {
			a.Reason = t.reason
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
	t.sent, t.supply, t.upgrading = action.Message, from, nil
	if action.Commitment != 0 {
		t.upgrading = feeds[0]
	}
	from.peer.meter.proposals++
	s.send(from.peer, Note{Propose: &proposal{
		ID: t.id, Origin: t.origin.name, Carry: t.item.Kind, Filter: t.item.Filter.Canonical(), Per: t.item.Per,
		Upgrade: action.Commitment, Resume: t.resume, Below: append(slices.Clone(t.below), s.config.Name), Message: action.Message,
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
	case a.Kind == negotiation.Refuse:
		a.Terms = nil
	case a.Kind != negotiation.Accept && a.Kind != negotiation.Propose || !sound(a.Terms):
		return fmt.Errorf("an answer of kind %.20q with the terms %.3v", a.Kind, a.Terms)
	case a.Kind == negotiation.Accept && (!slices.Equal(a.Terms, t.sent.Terms) || !soundPath(a.Path)):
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
		from.path, served, t.id = a.Path, s.hold(from, t.id, t.item, a.Terms), 0
	case served.terms == nil:
		a = unsettled(endedInUpgrade)
	default:
		s.setTerms(served, a.Terms)
	}

	if a.Retry || a.Kind == negotiation.Refuse && a.Outcome == "" {
		t.answer(a)
	} else if t.reply != nil {
		if a.Reason != "" {
			t.reason = a.Reason
		}
		held, behind := from.holdings(t.item, t.asked.Terms, t.resume || a.Kind == negotiation.Accept)
		behind[0] = []*feed{served}
		s.act(t, from, t.middleman.FromAbove(a.Message, negotiation.Holdings{Commitments: held}), behind)
	}
	for _, next := range waiting {
		if next.reply != nil {
			s.fromBelow(next, next.asked)
		}
	}
}

// A seek is a negotiation that this site begins: it is the client, and the first middleman too.
type seek struct {
	talk
	terms negotiation.Concession
	// done takes the acceptance, or a refusal with its reason.
	done func(answer)
}

func (s *Site) begin(k *seek) {
	supply := s.supplyFor(&k.talk)
	if supply == nil {
		k.done(unsettled("no link leads to it"))
		return
	}
	// Nothing is gained by haggling over a feed that is already paid for.
	opening := k.terms
	held, _ := supply.holdings(k.item, opening.Reservation, k.resume)
	if i := slices.IndexFunc(held, func(c negotiation.Commitment) bool {
		return c.Terms.Satisfies(withPrice(opening.Ideal, opening.Reservation[issuePrice]))
	}); i >= 0 {
		opening.Ideal = withPrice(opening.Ideal, held[i].Terms[issuePrice])
	}

	client := negotiation.Client{Strategy: inCents{opening}, Scale: scale}
	k.middleman, k.id, k.reason = negotiation.Middleman{Scale: scale}, 0, ""
	k.reply = func(a answer) {
		a.Message = client.Step(a.Message)
		if a.Kind == negotiation.Propose {
			s.fromBelow(&k.talk, a.Message)
		} else {
			s.finish(k, a, client.Closest())
		}
	}
	hops := len(supply.path) + 1
	s.fromBelow(&k.talk, client.Open(hops, hops*ticksPerHop))
}

func (s *Site) finish(k *seek, a answer, closest negotiation.Proposal) {
	limit := k.terms.Reservation
	switch {
	case a.Kind == negotiation.Accept || a.Retry:
	case a.Reason != "":
		if a.Outcome != "" {
			a.Outcome = negotiation.Full
		}
	case k.terms.Ideal[issueRate] != limit[issueRate]:
		// A client never goes back on a rate that it has been offered, though a lower one may come cheaper.
		k.terms.Ideal = withPrice(limit, 0)
		s.begin(k)
		return
	case closest == nil || closest.Satisfies(limit):
		a = unsettled("the negotiation ran out of time")
	default:
		a.Reason = shortfall(limit, closest)
	}
	k.reply = nil
	k.done(a)
}
