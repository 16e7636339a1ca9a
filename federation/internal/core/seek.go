package core

import (
	"cmp"
	"slices"

	"github.com/coppice-mq/coppice/negotiation"
)

const offersChanged = "its offers have changed"

// A seek is a negotiation that this site begins: it is the client, and the first middleman too.
//
// It proposes its service at no price, so a free feed takes one round trip. Otherwise each answer quotes all of the
// origin's offers. It picks one, and proposes that by name.
type seek struct {
	talk
	strategy negotiation.Strategy
	// only, if set, is the one offer that will do.
	only string
	// dearest, if poor is set, is the highest price that the subscriber's account can bear, and poor says so.
	dearest float64
	poor    string
	// done takes the acceptance, or a refusal with its reason.
	done func(answer)
}

// A deal is the terms of one sharer, and the offer that they are under. That is empty if they are free, or the origin did
// not name it.
type deal struct {
	offer string
	terms negotiation.Proposal
}

// begin bargains for the best deal that the seek's strategy allows.
func (s *Site) begin(k *seek) {
	ideal := k.strategy.Plan(0)
	k.offer, k.last, k.hasty = "", false, priceOf(ideal) > 0 || s.policy.Strategy != nil
	s.lead(k, withPrice(ideal, 0), func(a answer) {
		menu := a.Menu
		if menu == nil {
			menu = []quote{{Terms: a.Terms}}
		}
		final := k.last || !a.Leaves(1) || !slices.ContainsFunc(menu, func(q quote) bool { return !q.Firm })
		plan := k.strategy.Plan(1)
		if !final {
			plan = k.strategy.Plan(a.Progress())
		}
		if best, found := k.choose(menu, ideal, plan, k.poor != ""); found {
			s.commit(k, best)
		} else if final {
			s.finish(k, k.explain(a, menu, ideal, plan))
		} else {
			k.last = !a.Leaves(3)
			s.fromBelow(&k.talk, a.Again(withPrice(plan, 0)))
		}
	})
}

// commit asks for one deal, and takes no other.
func (s *Site) commit(k *seek, d deal) {
	k.offer, k.last, k.hasty = d.offer, true, true
	s.lead(k, d.terms, func(a answer) {
		switch {
		case a.Reason != "":
			a.Kind = negotiation.Refuse
			s.finish(k, a)
		case a.Menu == nil && a.Leaves(1): // the origin names no offers, and comes down only with time
			s.fromBelow(&k.talk, a.Again(d.terms))
		default:
			s.finish(k, unsettled(offersChanged))
		}
	})
}

// lead makes a first proposal, and passes each counter-offer to countered.
func (s *Site) lead(k *seek, terms negotiation.Proposal, countered func(answer)) {
	supply := s.supplyFor(&k.talk)
	if supply == nil {
		s.finish(k, unsettled("no link leads to it"))
		return
	}
	k.middleman, k.reason = negotiation.Middleman{Scale: scale}, ""
	k.reply = func(a answer) {
		if a.Kind == negotiation.Propose {
			countered(a)
		} else {
			s.finish(k, a)
		}
	}
	client, hops := negotiation.Client{Strategy: firm(terms)}, len(supply.path)+1
	s.fromBelow(&k.talk, client.Open(hops, hops*ticksPerHop))
}

func (s *Site) finish(k *seek, a answer) {
	switch {
	case a.Kind == negotiation.Accept || a.Retry:
	case a.Reason == "":
		a = unsettled("the negotiation ran out of time")
	case k.reason != "":
		a.Outcome = negotiation.Full
	}
	k.reply = nil
	k.done(a)
}

// choose returns the best deal within a limit: that with the highest rate, then the least delay, then the lowest price.
// Nothing counts as better than the ideal.
func (k *seek) choose(menu []quote, ideal, limit negotiation.Proposal, withinFunds bool) (best deal, found bool) {
	var deals []deal
	for _, q := range menu {
		terms := q.Terms.Worst(withPrice(ideal, 0))
		if !terms.Satisfies(limit) || withinFunds && priceOf(terms) > k.dearest || k.only != "" && q.Offer != k.only {
			continue
		}
		if priceOf(terms) == 0 {
			q.Offer = ""
		}
		deals = append(deals, deal{q.Offer, terms})
	}
	if len(deals) == 0 {
		return deal{}, false
	}
	return slices.MinFunc(deals, func(a, b deal) int { return compareTerms(a.terms, b.terms) }), true
}

// explain returns the refusal for a last menu with nothing to choose.
func (k *seek) explain(a answer, menu []quote, ideal, limit negotiation.Proposal) answer {
	a.Kind, a.Outcome = negotiation.Refuse, negotiation.Expired
	if _, otherwise := k.choose(menu, ideal, limit, false); otherwise {
		a.Reason = k.poor
		return a
	}
	closest := a.Terms
	for _, q := range menu {
		terms := q.Terms.Worst(withPrice(ideal, 0))
		if serves(terms, limit) && (!serves(closest, limit) || priceOf(terms) < priceOf(closest)) {
			closest = terms
		}
	}
	if a.Reason == "" && !closest.Satisfies(limit) {
		a.Reason = shortfall(limit, closest)
		if a.Hint != "" {
			a.Reason += " (of another offer, " + a.Hint + ")"
		}
	}
	return a
}

// compareTerms puts the better first.
func compareTerms(a, b negotiation.Proposal) int {
	byPrice := cmp.Compare(priceOf(a), priceOf(b))
	if samePrice(priceOf(a), priceOf(b)) {
		byPrice = 0
	}
	return cmp.Or(cmp.Compare(a[issueRate], b[issueRate]), cmp.Compare(a[issueDelay], b[issueDelay]), byPrice)
}
