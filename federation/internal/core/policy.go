package core

import (
	"time"

	"github.com/coppice-mq/coppice/negotiation"
)

// A Policy is what a site's operator has decided. The package's Config describes the fields that share their names.
type Policy struct {
	Offers         []*Offer
	Margin         float64
	MaxCommitments int
	Lease          time.Duration
	// AnswerTimeout is how long a declaration waits for a site, beyond its round trips.
	AnswerTimeout time.Duration
	// Strategy may be nil, and may return nil.
	Strategy func(Party) negotiation.Strategy
}

// A Party is this site's side of one negotiation. The package's own Party describes it.
type Party struct {
	Selling      bool
	Name, Filter string
	negotiation.Concession
}

// Reconfigure takes a new policy. Commitments keep their terms.
func (s *Site) Reconfigure(next *Policy) { s.policy = next }

// strategy returns how a party bargains: as the program says, or else in the usual way.
func (p *Policy) strategy(party Party, usual negotiation.Strategy) negotiation.Strategy {
	if p.Strategy != nil {
		if custom := p.Strategy(party); custom != nil {
			return limited{custom, party}
		}
	}
	return usual
}

// limited is a program's strategy, held to the limits that its party has set.
type limited struct {
	custom negotiation.Strategy
	party  Party
}

// Plan implements negotiation.Strategy.
func (l limited) Plan(progress float64) negotiation.Proposal {
	switch plan := l.custom.Plan(progress); {
	case !sound(plan):
		return l.party.Reservation
	case l.party.Selling:
		return plan.Worst(l.party.Reservation)
	default:
		return plan.Best(l.party.Reservation).Worst(withPrice(l.party.Ideal, 0))
	}
}

// firm is a strategy that gives no ground.
type firm negotiation.Proposal

// Plan implements negotiation.Strategy.
func (f firm) Plan(float64) negotiation.Proposal { return negotiation.Proposal(f) }

// patient holds out for its ideal until the origin has named its last prices. What it pays then does not depend on its
// limit, and so not on which of several subscribers came first.
type patient negotiation.Concession

// Plan implements negotiation.Strategy.
func (p patient) Plan(progress float64) negotiation.Proposal {
	if progress < 1 {
		return p.Ideal
	}
	return p.Reservation
}
