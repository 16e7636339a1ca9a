package federation

import (
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/negotiation"
)

// A talk is this site's part, as a middleman, in one negotiation.
type talk struct {
	origin    *origin
	item      *item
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
func (e *engine) fromBelow(t *talk, m negotiation.Message) {
	s := t.via
	if s == nil {
		s = e.supplyFor(t.origin)
	}
	if s == nil || s.peer.gone || slices.ContainsFunc(t.below, func(site string) bool { return slices.Contains(s.path, site) }) {
		t.answer(unsettled(fmt.Sprintf("site %s has no path to it just now", e.site)))
		return
	}
	t.asked = m
	held, behind := s.holdings(t.item, m.Terms, t.resume)
	full := t.isFull()
	if full {
		t.reason = e.fullReason()
	}
	e.act(t, s, t.middleman.FromBelow(m, negotiation.Holdings{Commitments: held, Full: full}), behind)
}

func (e *engine) act(t *talk, s *supply, action negotiation.Action, behind map[uint64][]*feed) {
	feeds := behind[action.Commitment]
	if !action.Up {
		a := answer{Message: action.Message, feeds: feeds}
		if a.Kind == negotiation.Accept && t.isFull() { // others took the last slots meanwhile
			a.Kind, a.Outcome, t.reason = negotiation.Refuse, negotiation.Full, e.fullReason()
		}
		if a.Kind != negotiation.Accept {
			a.Reason = t.reason
		}
		t.answer(a)
		return
	}
	if len(t.item.key) > maxNote/8 {
		t.answer(refusal("the filter is too long to send to another site"))
		return
	}
	if waiting, busy := s.turns[t.item.key]; busy {
		s.turns[t.item.key] = append(waiting, t)
		return
	}
	if t.id == 0 {
		t.id = e.newID()
	}
	s.turns[t.item.key], s.peer.asked[t.id] = nil, t
	t.sent, t.supply, t.upgrading = action.Message, s, nil
	if action.Commitment != 0 {
		t.upgrading = feeds[0]
	}
	s.peer.meter.proposals.Add(1)
	e.send(s.peer, upstream, note{Propose: &proposal{
		ID: t.id, Origin: t.origin.name, Carry: t.item.kind, Filter: t.item.filter.Canonical(), Per: t.item.per,
		Upgrade: action.Commitment, Resume: t.resume, Below: append(slices.Clone(t.below), e.site), Message: action.Message,
	}})
}

// fromAbove takes a peer's answer.
func (e *engine) fromAbove(p *peer, a answer) error {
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
	e.conclude(t, a)
	return nil
}

// conclude ends the turn of the proposal that a talk has out.
func (e *engine) conclude(t *talk, a answer) {
	s, key := t.supply, t.item.key
	waiting := s.turns[key]
	delete(s.turns, key)
	delete(s.peer.asked, t.id)
	for _, f := range s.byKey[key] {
		e.unreviewed[f] = struct{}{}
	}
	served := t.upgrading
	switch {
	case a.Kind != negotiation.Accept:
	case served == nil:
		s.path, served, t.id = a.Path, e.hold(s, t.id, t.item, a.Terms), 0
	case served.terms == nil:
		a = unsettled("the feed ended while it was being upgraded")
	default:
		e.setFeedTerms(served, a.Terms)
	}

	if a.Retry || a.Kind == negotiation.Refuse && a.Outcome == "" {
		t.answer(a)
	} else if t.reply != nil {
		if a.Reason != "" {
			t.reason = a.Reason
		}
		held, behind := s.holdings(t.item, t.asked.Terms, t.resume || a.Kind == negotiation.Accept)
		behind[0] = []*feed{served}
		e.act(t, s, t.middleman.FromAbove(a.Message, negotiation.Holdings{Commitments: held}), behind)
	}
	for _, next := range waiting {
		if next.reply != nil {
			e.fromBelow(next, next.asked)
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

func (s *seek) cancel() {
	if s != nil {
		s.reply = nil
	}
}

func (e *engine) begin(s *seek) {
	supply := s.via
	if supply == nil {
		supply = e.supplyFor(s.origin)
	}
	if supply == nil {
		s.done(unsettled("no link leads to it"))
		return
	}
	// Nothing is gained by haggling over a feed that is already paid for.
	opening := s.terms
	held, _ := supply.holdings(s.item, opening.Reservation, s.resume)
	if i := slices.IndexFunc(held, func(c negotiation.Commitment) bool {
		return c.Terms.Satisfies(withPrice(opening.Ideal, opening.Reservation[issuePrice]))
	}); i >= 0 {
		opening.Ideal = withPrice(opening.Ideal, held[i].Terms[issuePrice])
	}

	client := negotiation.Client{Strategy: inCents{opening}, Scale: scale}
	s.middleman, s.id, s.reason = negotiation.Middleman{Scale: scale}, 0, ""
	s.reply = func(a answer) {
		if a.Message = client.Step(a.Message); a.Kind == negotiation.Propose {
			e.fromBelow(&s.talk, a.Message)
		} else {
			e.finish(s, a, client.Closest())
		}
	}
	hops := len(supply.path) + 1
	e.fromBelow(&s.talk, client.Open(hops, hops*ticksPerHop))
}

func (e *engine) finish(s *seek, a answer, closest negotiation.Proposal) {
	limit := s.terms.Reservation
	switch {
	case a.Kind == negotiation.Accept || a.Retry:
	case a.Reason != "":
		if a.Outcome != "" {
			a.Outcome = negotiation.Full
		}
	case s.terms.Ideal[issueRate] != limit[issueRate]:
		// A client never goes back on a rate that it has been offered, though a lower one may come cheaper.
		s.terms.Ideal = withPrice(limit, 0)
		e.begin(s)
		return
	case closest == nil || closest.Satisfies(limit):
		a = unsettled("the negotiation ran out of time")
	default:
		a.Reason = shortfall(limit, closest)
	}
	s.reply = nil
	s.done(a)
}
