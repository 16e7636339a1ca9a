package core

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/negotiation"
)

// providing is a Site's state as it serves its neighbours.
type providing struct {
	// grants holds them all by name, and orphans those whose consumer is cut off.
	grants, orphans map[string]*grant
	accepting       []acceptance
}

// given counts the grants with a consumer. Each takes a slot.
func (p *providing) given() int { return len(p.grants) - len(p.orphans) }

// A grant is a commitment that this site has given.
type grant struct {
	share
	// id is the consumer's number for it, and serial this site's.
	id, serial uint64
	consumer   string
	// peer is nil once it has ended or is an orphan, which lapses.
	peer          *peer
	since, lapses time.Time
	// under is the offer that it was agreed under, if this site is the origin, and earns its tariff, if it has a price.
	under *Offer
	earns *tariff
	// bounds are those that this site has cut its item down by.
	bounds   []string
	within   *filter.Filter
	accepted bool
	// served is what the caller was last told.
	served Serve
}

func (g *grant) label() string { return "site " + g.consumer }

// pathOf returns the path from a grant's origin to this site.
func (s *Site) pathOf(g *grant) []string {
	if len(g.feeds) == 0 {
		return []string{s.config.Name}
	}
	return append(slices.Clone(g.feeds[0].supply.path), s.config.Name)
}

// allBounds returns those that cut its messages down, here or on their way here.
func (g *grant) allBounds() []string {
	if len(g.feeds) == 0 {
		return g.bounds
	}
	return union(g.bounds, g.feeds[0].supply.bounds)
}

func (s *Site) setGrantTerms(g *grant, terms negotiation.Proposal) {
	g.earns.leave(s.now, g.id)
	g.terms, g.earns = terms, g.peer.earned.join(s.now, g.id, member{g.item, priceOf(terms)}, g.origin.name, g.offer)
}

func (s *Site) open(h *hearing) *grant {
	p, o, serial := h.peer, h.origin, s.newID()
	g := &grant{
		share: share{name: fmt.Sprintf("feed-%s-%d", s.config.Epoch, serial), origin: o, item: h.item, below: h.below},
		id:    h.ask.ID, serial: serial, consumer: p.site, peer: p, since: s.now, under: h.under, bounds: h.bounds,
	}
	g.user.payer = "@" + p.site
	if g.item.Kind == Retained {
		g.within = s.limitOf(g)
	}
	p.grants[g.id], s.grants[g.name] = g, g
	switch g.item.Kind {
	case Retained:
		p.retained[o]++
	case Thinned:
		o.remembered[g.item.key] = append(o.remembered[g.item.key], g)
	}
	return g
}

// serve tells the caller a grant's link and rate, and its share of the delay: what the feeds above have not used.
func (s *Site) serve(g *grant) {
	next := Serve{Grant: g.name, Origin: g.origin.name, Consumer: g.consumer, Item: g.item, Within: g.within, Feed: g.id, Hold: delayOf(g.terms)}
	for _, f := range g.feeds {
		next.Hold = max(0, min(next.Hold, delayOf(g.terms)-delayOf(f.terms)))
	}
	if g.peer != nil {
		next.Link, next.Rate, next.Places = g.peer.link, -g.terms[issueRate], s.knows(g.consumer)
	}
	if g.under != nil && g.under.rate() > 0 {
		next.Allowance = Allowance{g.consumer, g.under.ID, g.under.rate()}
	}
	if next != g.served && s.grants[g.name] != nil {
		g.served = next
		s.do(next)
	}
}

// detach parts a grant from its consumer.
func (s *Site) detach(g *grant) {
	p, o := g.peer, g.origin
	if p == nil {
		return
	}
	g.peer = nil
	delete(p.grants, g.id)
	g.earns.leave(s.now, g.id)
	g.earns = nil
	if g.item.Kind == Retained {
		p.retained[o]--
	}
	if g.item.Kind == Retained && p.retained[o] == 0 {
		delete(p.retained, o)
		maps.DeleteFunc(o.pulls, func(_ string, r relayedPull) bool { return r.from == p })
	}
}

// orphan deals with a grant whose link has died. A thinned one goes on keeping the latest of each key until its lease
// lapses, for the consumer's return.
func (s *Site) orphan(g *grant) {
	if g.item.Kind != Thinned || len(s.orphans) >= s.policy.MaxCommitments {
		s.end(g)
		return
	}
	s.detach(g)
	g.lapses, s.orphans[g.name] = s.now.Add(s.policy.Lease), g
	s.serve(g)
}

func (s *Site) end(g *grant) {
	delete(s.grants, g.name)
	delete(s.orphans, g.name)
	remove(g.origin.remembered, g.item.key, g)
	g.cancelSeek()
	s.detach(g)
	s.back(g, nil)
	s.do(Withdraw{g.name})
}

// passGap tells a grant's consumer of a gap, and ends the grant if the gap says so.
func (s *Site) passGap(g *grant, loss gap) {
	loss.Feed = g.id
	if g.peer != nil {
		s.send(g.peer, Note{Gap: &loss})
	}
	if loss.Ended {
		s.end(g)
	}
}

// Overflowed says that a grant's link had no room for some messages. Once that is over, a thinned one catches up.
func (s *Site) Overflowed(name string, count uint64, over bool) {
	g := s.grants[name]
	if g != nil && count > 0 {
		reason := fmt.Sprintf("the link from %s to %s could not carry them all", s.config.Name, g.consumer)
		s.log(slog.LevelWarn, "dropped messages for a feed", "origin", g.origin.name, "peer", g.consumer, "count", count, "reason", reason)
		s.passGap(g, gap{Reason: reason, Lost: count})
	}
	if g != nil && over && g.item.Kind == Thinned {
		s.do(Resume{Grant: name})
	}
}

// Missed says that some of this site's own messages were not sorted, and may have matched any live grant.
func (s *Site) Missed(reason string) {
	for _, g := range inOrderIf(s.grants, func(g *grant) bool { return g.origin == s.self && g.item.Kind != Retained }) {
		s.passGap(g, gap{Reason: reason})
	}
}

func (s *Site) lowerGrant(p *peer, l *lowering) error {
	g := p.grants[l.Feed]
	if !sound(l.Terms) || g != nil && g.item.Kind != Thinned && rateOf(l.Terms) != 0 {
		return fmt.Errorf("a feed lowered to the terms %.3v", l.Terms)
	}
	if g != nil {
		g.terms = withPrice(l.Terms.Worst(g.terms), g.terms[issuePrice])
		g.need = withPrice(g.terms, g.need[issuePrice])
		s.back(g, g.feeds)
	}
	return nil
}
