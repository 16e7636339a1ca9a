// Package chane runs the negotiation engine on the reference workload of the
// ChaNE paper's four experiments.
package chane

import (
	"math"

	"github.com/coppice-mq/coppice/negotiation"
)

// random is SplitMix64.
type random uint64

func (r *random) between(low, high float64) float64 {
	*r += 0x9e3779b97f4a7c15
	z := uint64(*r)
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return low + (high-low)*float64((z^z>>31)>>11)/(1<<53)
}

// Workload draws the parties of one run: the supplier first, then each client.
type Workload struct {
	random random
	issues int
}

// NewWorkload starts the run with this number, counting from 1.
func NewWorkload(run uint64, issues int) *Workload { return &Workload{random(run), issues} }

// Supplier draws a supplier.
func (w *Workload) Supplier() negotiation.Concession { return w.party(170, 220, 100, 120) }

// Client draws a client.
func (w *Workload) Client() negotiation.Concession { return w.party(50, 100, 120, 170) }

func (w *Workload) party(idealLow, idealHigh, limitLow, limitHigh float64) negotiation.Concession {
	party := negotiation.Concession{Beta: math.Exp2(w.random.between(-0.25, 0.25))}
	for range w.issues {
		party.Ideal = append(party.Ideal, w.random.between(idealLow, idealHigh))
		party.Reservation = append(party.Reservation, w.random.between(limitLow, limitHigh))
	}
	return party
}

// Chain is a supplier and a line of middlemen, with the commitments made so far.
type Chain struct {
	Supplier negotiation.Strategy
	Mode     negotiation.Mode
	Profit   float64
	// Slots is how many commitments each party can give; 0 is no limit.
	Slots int
	// Trace, if set, sees every message.
	Trace func(negotiation.Message)

	// parties holds the supplier, then the middlemen by their distance from it.
	parties []party
}

type party struct {
	held  []negotiation.Commitment
	given int
}

// Result is how one negotiation went.
type Result struct {
	negotiation.Message
	Messages int
	// SupplierPrice is set if the supplier took part in the agreement.
	SupplierPrice float64
}

// Granted returns the number of commitments that the supplier has given.
func (c *Chain) Granted() int { return c.parties[0].given }

func (c *Chain) full(at int) bool { return c.Slots > 0 && c.parties[at].given >= c.Slots }

// Negotiate runs one client, attached behind so many middlemen, to its end.
func (c *Chain) Negotiate(strategy negotiation.Strategy, middlemen, deadline int) Result {
	for len(c.parties) <= middlemen {
		c.parties = append(c.parties, party{})
	}
	s := session{Chain: c, middlemen: make([]negotiation.Middleman, middlemen+1)}
	for i := range s.middlemen {
		s.middlemen[i] = negotiation.Middleman{Mode: c.Mode, Profit: c.Profit}
	}
	client := negotiation.Client{Strategy: strategy}
	m := client.Open(middlemen+1, deadline)
	for m.Kind == negotiation.Propose {
		m = client.Step(s.ask(middlemen, m, nil))
	}
	s.result.Message = m
	return s.result
}

type session struct {
	*Chain
	middlemen []negotiation.Middleman
	result    Result
}

// ask carries a proposal one hop up, to the party at that distance from the
// supplier, and its answer back. upgraded is the commitment that it would replace.
func (s *session) ask(at int, m negotiation.Message, upgraded *negotiation.Commitment) negotiation.Message {
	s.count(m)
	if at == 0 {
		m = s.supply(m, upgraded)
	} else {
		m = s.mediate(at, m, upgraded == nil && s.full(at))
	}
	if m.Kind == negotiation.Accept && upgraded == nil {
		s.parties[at].given++
	}
	s.count(m)
	return m
}

func (s *session) count(m negotiation.Message) {
	if s.result.Messages++; s.Trace != nil {
		s.Trace(m)
	}
}

func (s *session) supply(m negotiation.Message, upgraded *negotiation.Commitment) negotiation.Message {
	var held *negotiation.Grant
	if upgraded != nil {
		held = &negotiation.Grant{Terms: upgraded.Terms}
	}
	m, grant := negotiation.Supplier{Offers: []negotiation.Strategy{s.Supplier}}.Answer(m, s.full(0), held)
	if m.Kind == negotiation.Accept {
		s.result.SupplierPrice = grant.Terms[0]
	}
	return m
}

func (s *session) mediate(at int, m negotiation.Message, full bool) negotiation.Message {
	self, middleman := &s.parties[at], &s.middlemen[at]
	action := middleman.FromBelow(m, negotiation.Holdings{Commitments: self.held, Full: full})
	for action.Up {
		var upgraded *negotiation.Commitment
		if action.Commitment != 0 {
			upgraded = &self.held[action.Commitment-1]
		}
		answer := s.ask(at-1, action.Message, upgraded)
		switch {
		case answer.Kind != negotiation.Accept || s.Mode == negotiation.Forwarding:
		case upgraded != nil:
			upgraded.Terms = answer.Terms
		default:
			self.held = append(self.held, negotiation.Commitment{ID: uint64(len(self.held) + 1), Terms: answer.Terms, Upgradable: true})
		}
		action = middleman.FromAbove(answer, negotiation.Holdings{Commitments: self.held})
	}
	return action.Message
}
