package federation

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/tap"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
	"github.com/coppice-mq/coppice/negotiation"
)

// A grant is a commitment that this site has given.
type grant struct {
	share
	// id is the consumer's name for it, and name that of its interest here.
	id       uint64
	name     string
	consumer string
	since    time.Time
	// offer is what it was agreed under, if this site is the origin.
	offer    *offer
	handle   *sorter.Pattern[struct{}]
	ended    bool
	breaches atomic.Uint64

	// The engine's data lock guards the rest. peer is nil while the consumer is cut off.
	peer *peer
	// hold is how long this site may keep a message back.
	hold    time.Duration
	rate    float64
	thinner *thin.Thinner[turn]
	owedIn  uint64
	// lost counts the messages lost since the consumer was last told.
	lost     uint64
	reported time.Time
}

func (g *grant) label() string { return "site " + g.consumer }

// A hearing is a consumer's negotiation with this site.
type hearing struct {
	talk
	heard time.Time
	// open says that a proposal awaits its answer.
	open bool
}

// hear takes a consumer's proposal.
func (e *engine) hear(p *peer, ask *proposal) error {
	const maxTalks = 1 << 18
	if err := ask.check(); err != nil {
		return err
	}
	h, upgraded := p.talks[ask.ID], p.grants[ask.Upgrade]
	if h != nil && h.open || p.grants[ask.ID] != nil {
		return errors.New("a proposal under a number that is in use")
	}
	reply := func(a answer) {
		if a.ID = ask.ID; a.Terms != nil { // margins must not carry a price out of range
			a.Terms = withPrice(a.Terms, min(a.Terms[issuePrice], mostPrice))
		}
		e.send(p, downstream, note{Answer: &a})
	}
	it, err := e.permitted(p, ask)
	switch {
	case err != nil:
		reply(refusal(fmt.Sprintf("site %s cannot use the filter: %v", e.site, err)))
		return nil
	case ask.Origin != e.site && e.origins[ask.Origin] == nil, h == nil && len(p.talks) >= maxTalks:
		reply(unsettled(fmt.Sprintf("site %s cannot ask it just now", e.site)))
		return nil
	case ask.Upgrade != 0 && (upgraded == nil || upgraded.item.key != it.key || upgraded.origin.name != ask.Origin):
		reply(unsettled("the feed ended while it was being upgraded"))
		return nil
	}

	o, margin := e.origin(ask.Origin), e.policy.Load().Margin
	if h == nil || h.origin != o || h.item.key != it.key {
		h = &hearing{talk: talk{origin: o, item: it, middleman: negotiation.Middleman{Profit: margin, Scale: scale}}}
	}
	p.talks[ask.ID], h.heard, h.open = h, time.Now(), true
	// A grant of the same item has the latest of each key already.
	h.below, h.resume = ask.Below, ask.Resume && it.kind == thinned && len(o.remembered[it.key]) == 0
	h.full = func() bool { return upgraded == nil && e.full() }
	var under *offer
	h.reply = func(a answer) {
		if h.open = false; a.Kind != negotiation.Propose {
			delete(p.talks, ask.ID)
		}
		if a.Kind == negotiation.Accept && upgraded != nil && upgraded.ended {
			a = unsettled("the feed ended while it was being upgraded")
		}
		if a.Kind != negotiation.Accept {
			reply(a)
			return
		}
		g := upgraded
		if g == nil {
			g = &grant{share: share{origin: o, item: it}, id: ask.ID, consumer: p.site, offer: under}
		}
		e.commit(p, g, a, h.middleman.Profit, ask.Resume, reply)
	}
	if o != e.self {
		e.fromBelow(&h.talk, ask.Message)
		return nil
	}
	var a answer
	a, under = e.supply(it, ask.Message, upgraded)
	h.reply(a)
	return nil
}

// permitted returns the item of a proposal, cut down to what the peer may see.
// That narrower item is what goes upstream, so the rest never leaves the origin.
func (e *engine) permitted(p *peer, ask *proposal) (*item, error) {
	f, err := e.limits.Parse(ask.Filter)
	if err != nil {
		return nil, err
	}
	if bound := e.policy.Load().bound(p.site); bound != nil && !f.Implies(bound) {
		f = filter.And(f, bound)
	}
	return newItem(ask.Carry, f, ask.Per), nil
}

// supply answers a proposal for this site's own messages.
func (e *engine) supply(it *item, m negotiation.Message, upgraded *grant) (answer, *offer) {
	supplier := negotiation.Supplier{Scale: scale}
	var offers []*offer
	for _, o := range e.policy.Load().offers {
		if o.within == nil || it.filter.Implies(o.within) {
			offers, supplier.Offers = append(offers, o), append(supplier.Offers, o)
		}
	}
	if len(offers) == 0 {
		return refusal("it has no offer for that filter"), nil
	}
	if it.kind == fromStream && e.retained == nil {
		return unsettled("it retains nothing"), nil
	}
	var held *negotiation.Grant
	if upgraded != nil {
		held = &negotiation.Grant{Terms: upgraded.terms, Offer: slices.Index(offers, upgraded.offer)}
		if held.Offer < 0 { // the offer has been withdrawn
			return answer{Message: negotiation.Message{Kind: negotiation.Refuse, Outcome: negotiation.Declined}}, nil
		}
	}
	result, grant := supplier.Answer(m, e.full(), held)
	a := answer{Message: result}
	if a.Outcome == negotiation.Full {
		a.Reason = e.fullReason()
	}
	return a, offers[grant.Offer]
}

func (e *engine) open(p *peer, g *grant) {
	g.name, g.since, g.peer = fmt.Sprint("feed-", e.newID()), time.Now(), p
	p.grants[g.id] = g
	e.given++
	if g.item.kind == fromStream {
		e.shelve(p, g)
		return
	}
	if g.item.kind == thinned {
		g.origin.remembered[g.item.key] = append(g.origin.remembered[g.item.key], g)
	}
	e.pace(g)
	if e.hub != nil && g.origin == e.self {
		e.barrier = e.hub.Set(g.name, g.item.filter.Canonical())
	}
	e.data.Lock()
	e.grants[g.name] = g
	e.data.Unlock()
	in := tap.Interest(g.name, g.origin.name+" to "+g.consumer, g.item.filter, e)
	in.Relayed = g.origin != e.self
	e.table.Put(in)
}

// detach parts a grant from its consumer.
func (e *engine) detach(g *grant) {
	p := g.peer
	if p == nil {
		return
	}
	delete(p.grants, g.id)
	p.meter.earned.change(g.terms, nil)
	e.given--
	if g.item.kind == fromStream {
		e.unshelve(p, g)
	}
	e.data.Lock()
	defer e.data.Unlock()
	g.peer, g.thinner = nil, nil
	delete(e.thinning, g)
	delete(e.lossy, g)
}

// orphan deals with a grant whose link has died. A thinned one goes on keeping
// the latest of each key until its lease lapses, for the consumer's return.
func (e *engine) orphan(g *grant) {
	if g.item.kind != thinned || len(e.orphans) >= e.policy.Load().MaxCommitments {
		e.end(g)
		return
	}
	e.detach(g)
	e.orphans[g] = time.Now().Add(e.policy.Load().Lease)
}

func (e *engine) end(g *grant) {
	o, key := g.origin, g.item.key
	g.ended = true
	g.seek.cancel()
	e.detach(g)
	e.back(g, nil)
	delete(e.orphans, g)
	if o.remembered[key] = slices.DeleteFunc(o.remembered[key], func(other *grant) bool { return other == g }); len(o.remembered[key]) == 0 {
		delete(o.remembered, key)
	}
	if g.item.kind == fromStream {
		return
	}
	e.data.Lock()
	delete(e.grants, g.name)
	e.data.Unlock()
	e.table.Remove(g.name)
	if e.hub != nil && o == e.self {
		e.hub.Set(g.name, "")
	}
}

// passGap tells a grant's consumer of a gap, and ends the grant if the gap says so.
func (e *engine) passGap(g *grant, loss gap) {
	p := g.peer
	if loss.Feed = g.id; loss.Ended {
		e.end(g)
	}
	if p != nil {
		e.send(p, downstream, note{Gap: &loss})
	}
}

func (e *engine) lowerGrant(p *peer, l *lowering) error {
	g := p.grants[l.Feed]
	if !sound(l.Terms) || g != nil && g.item.kind != thinned && rateOf(l.Terms) != 0 {
		return fmt.Errorf("a feed lowered to the terms %.3v", l.Terms)
	}
	if g != nil {
		g.terms = withPrice(l.Terms.Worst(g.terms), g.terms[issuePrice])
		g.need = withPrice(g.terms, g.need[issuePrice])
		e.back(g, g.feeds)
	}
	return nil
}

// checkSuspended ends a grant whose filter the sorter has found too costly.
func (e *engine) checkSuspended(in *interest.Interest) {
	e.data.Lock()
	g := e.grants[in.ID]
	e.data.Unlock()
	if g != nil && in.Suspended != "" {
		e.passGap(g, gap{Reason: fmt.Sprintf("at site %s, %s", e.site, in.Suspended), Ended: true, Barred: true})
	}
}

// review drops the links of the peers that may now see something else.
func (e *engine) review(before, after *policy) {
	spell := func(f *filter.Filter) string {
		if f == nil {
			return ""
		}
		return f.Canonical()
	}
	e.mu.Lock()
	defer e.unlock()
	for _, p := range e.peers {
		if spell(before.bound(p.site)) != spell(after.bound(p.site)) {
			// Negotiations under way would end in grants of the old kind, so the whole link starts again.
			p.link.Close(fmt.Errorf("site %s has changed what site %s may see", e.site, p.site))
		}
	}
}
