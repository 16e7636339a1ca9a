package negotiation

import (
	"cmp"
	"slices"
)

// A Mode is how a middleman treats its commitments.
type Mode int

// The modes.
const (
	// Upgrading shares commitments, and improves one in place rather than taking a second.
	Upgrading Mode = iota
	// Chained shares commitments, and takes another when none will do.
	Chained
	// Forwarding shares nothing.
	Forwarding
)

// A Commitment is an agreement that a middleman holds with the party above it.
type Commitment struct {
	// ID is the caller's name for it, and is not 0.
	ID    uint64
	Terms Proposal
	// Upgradable says that it is for the very item being negotiated, not one that includes it.
	Upgradable bool
}

// Holdings are what a middleman has at the moment of a step.
type Holdings struct {
	// Commitments could each serve the item. The oldest comes first.
	Commitments []Commitment
	// Full says that there is no room for another commitment downstream.
	Full bool
}

// An Action is what a middleman does next.
type Action struct {
	// Message goes upstream if Up is set, and otherwise downstream.
	Message Message
	Up      bool
	// Commitment is, going up, the one to upgrade, or 0 to seek a new one. With
	// an Accept going down it is the one that matched, or 0 if the Accept from
	// above serves, whose terms the caller then keeps.
	Commitment uint64
}

// A Middleman is one party's part in one negotiation along the chain.
type Middleman struct {
	Mode Mode
	// Profit is the rate by which it marks prices up: 0.25 is a quarter.
	Profit float64
	Scale  Scale

	asked    Proposal // the latest from below
	refusal  Outcome  // why upstream refused, if it has
	upgraded Proposal // the terms that the proposal sent up would replace
	declined bool
}

// FromBelow takes a proposal from the client's side.
func (d *Middleman) FromBelow(m Message, held Holdings) Action {
	d.asked = m.Terms
	if held.Full {
		return Action{Message: m.down(Refuse, nil, Full)}
	}
	return d.act(m, held, true)
}

// FromAbove takes the answer to a proposal that it sent up.
func (d *Middleman) FromAbove(m Message, held Holdings) Action {
	switch {
	case m.Kind == Accept && d.Mode == Forwarding:
		return Action{Message: m.down(Accept, d.asked, Forwarded)}
	case m.Kind == Accept:
		return Action{Message: m.down(Accept, d.asked, m.Outcome)}
	case m.Kind == Refuse && m.Outcome == Declined && !d.declined:
		d.declined = true
		return d.act(m, held, true)
	case m.Kind == Refuse:
		d.refusal = m.Outcome
	case d.upgraded != nil && !m.Terms.Satisfies(d.upgraded):
		d.declined = true // further up, the upgrade has become a second commitment
	}
	return d.act(m, held, false)
}

// act takes the first action that applies. It accepts only what a commitment
// already satisfies (rule 2), and asks upstream only while an answer could
// still reach the client (rule 1).
func (d *Middleman) act(m Message, held Holdings, mayAsk bool) Action {
	if d.Mode == Forwarding {
		held.Commitments = nil
	}
	want := d.asked.priced(d.asked[0] / (1 + d.Profit))
	for _, c := range held.Commitments {
		if c.Terms.Satisfies(want) {
			return Action{Message: m.down(Accept, d.asked, Matched), Commitment: c.ID}
		}
	}
	toClient, toSupplier := m.Position, m.Hops-m.Position
	switch {
	case mayAsk && d.refusal == "" && m.remaining() >= toClient+2*toSupplier:
		return d.ask(m, want, held)
	case !mayAsk && m.Kind == Propose:
		return d.offer(m, m.Terms)
	case len(held.Commitments) > 0:
		nearest := slices.MinFunc(held.Commitments, func(a, b Commitment) int {
			return cmp.Compare(d.Scale.gap(want, a.Terms), d.Scale.gap(want, b.Terms))
		})
		return d.offer(m, nearest.Terms)
	case d.refusal == Full:
		return Action{Message: m.down(Refuse, nil, Full)}
	}
	return Action{Message: m.down(Refuse, nil, Expired)}
}

func (d *Middleman) ask(m Message, want Proposal, held Holdings) Action {
	d.upgraded = nil
	if d.Mode == Upgrading && !d.declined {
		for _, c := range held.Commitments {
			if c.Upgradable {
				d.upgraded = c.Terms
				return Action{Message: m.up(want.Best(c.Terms)), Up: true, Commitment: c.ID}
			}
		}
	}
	return Action{Message: m.up(want), Up: true}
}

func (d *Middleman) offer(m Message, terms Proposal) Action {
	return Action{Message: m.down(Propose, terms.priced(terms[0]*(1+d.Profit)), "")}
}
