package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/coppice-mq/coppice/internal/wire"
)

const listedSharers = 10

// Totals returns what the site knows of its status, without the commitments, and the times that feeds have moved.
func (s *Site) Totals() (status wire.SitesStatus, moves uint64) {
	status = wire.SitesStatus{Given: s.given(), Consumers: s.consumers, Negotiations: maps.Clone(s.outcomes)}
	for _, p := range s.peers {
		status.Held += len(p.feeds)
	}
	for _, m := range inOrder(s.meters) {
		status.Peers = append(status.Peers, wire.PeerStatus{
			Site: m.site, Proposals: m.proposals, Excess: m.excess, Earned: m.earned.credits(s.now), Spent: m.spent.credits(s.now),
		})
	}
	return status, s.moves
}

// A Commitment is a feed or a grant. Both ends give it the same ID.
type Commitment struct {
	// Grant is empty for a feed.
	ID, Grant string
	feed      *feed
	sharers   int
}

// Commitments lists them all, the most shared first. They are for Describe, until the next step.
func (s *Site) Commitments() (all []Commitment) {
	for _, p := range s.peers {
		for _, f := range p.feeds {
			all = append(all, Commitment{ID: fmt.Sprintf("%s-%d", s.config.Name, f.id), feed: f, sharers: len(f.sharers)})
		}
	}
	for _, g := range s.grants {
		all = append(all, Commitment{ID: fmt.Sprintf("%s-%d", g.consumer, g.id), Grant: g.name})
	}
	slices.SortFunc(all, func(a, b Commitment) int {
		return cmp.Or(cmp.Compare(b.sharers, a.sharers), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Grant, b.Grant))
	})
	return all
}

// Describe returns the status of a commitment, but for the breaches of a grant, which the caller counts.
func (s *Site) Describe(c Commitment) wire.CommitmentStatus {
	if g := s.grants[c.Grant]; g != nil {
		status := describe(c.ID, g.item, g.terms, s.pathOf(g), g.consumer)
		status.Since, status.Lapses = g.since, g.lapses
		g.earns.describe(&status, g.id)
		return status
	}
	f := c.feed
	status := describe(c.ID, f.item, f.terms, f.supply.path, s.config.Name)
	status.Provider, status.Since, status.Sharers, status.Breaches = f.supply.peer.site, f.since, len(f.sharers), f.excess
	f.tariff.describe(&status, f.id)
	for _, who := range f.sharers {
		status.SharedBy = append(status.SharedBy, who.label())
	}
	slices.Sort(status.SharedBy)
	status.SharedBy = status.SharedBy[:min(len(status.SharedBy), listedSharers)]
	return status
}

// describe shows the tariff's price on one of its commitments, so that the prices in status add up to the bill.
func (t *tariff) describe(status *wire.CommitmentStatus, id uint64) {
	if t == nil {
		return
	}
	if bearer := t.bearer(); bearer != id {
		status.Terms.Price, status.PaidWith = 0, fmt.Sprintf("%s-%d", status.Consumer, bearer)
	}
}

func describe(id string, it *Item, terms []float64, path []string, consumer string) wire.CommitmentStatus {
	status := wire.CommitmentStatus{
		ID: id, Provider: path[len(path)-1], Consumer: consumer, Path: append(slices.Clone(path), consumer),
		Kind: string(it.Kind), Filter: it.Filter.Canonical(), Terms: agreed(path[0], terms),
	}
	for _, field := range it.Per {
		status.Per = append(status.Per, field.String())
	}
	return status
}
