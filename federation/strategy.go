package federation

import (
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/negotiation"
)

// The issues of a negotiation.Proposal between sites, by their index. Lower is better for the subscriber.
const (
	// Price is in credits an hour.
	Price = iota
	// Rate is minus the messages a second. Every message is -1e9.
	Rate
	// Delay is in milliseconds.
	Delay
)

// A Party is this site's side of one negotiation.
type Party struct {
	// Selling is true for one of this site's offers, and false for one of its subscribers.
	Selling bool
	// Name is the neighbour that would buy, or the subscriber's login, if it has one.
	Name   string
	Filter string
	// Ideal and Reservation are the best and the worst terms that the offer or the subscriber names.
	Ideal, Reservation negotiation.Proposal
}

// strategy returns Config.Strategy as the core takes it.
func (c Config) strategy() func(core.Party) negotiation.Strategy {
	if c.Strategy == nil {
		return nil
	}
	return func(p core.Party) negotiation.Strategy {
		return c.Strategy(Party{Selling: p.Selling, Name: p.Name, Filter: p.Filter, Ideal: p.Ideal, Reservation: p.Reservation})
	}
}
