package federation

import (
	"cmp"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/negotiation"
)

// supplyFor returns the way to an origin: the one in use, or else the cheapest. It is nil if there is none.
func (e *engine) supplyFor(o *origin) *supply {
	if o.supply == nil {
		e.resupply(o, e.cheapest(o))
	}
	return o.supply
}

func (e *engine) cheapest(o *origin) *supply {
	path := e.node.Mesh.Topology().Path(e.site, o.name)
	if len(path) < 2 {
		return nil
	}
	p := e.peer(e.node.Mesh.Link(path[1]))
	if p == nil {
		return nil
	}
	slices.Reverse(path)
	return newSupply(o, p, path[:len(path)-1])
}

func (e *engine) resupply(o *origin, s *supply) {
	e.abandonMove(o)
	o.sorting.Lock()
	defer o.sorting.Unlock()
	o.supply = s
}

// hold records a feed that the peer has agreed to.
func (e *engine) hold(s *supply, id uint64, it *item, terms negotiation.Proposal) *feed {
	f := &feed{id: id, supply: s, item: it, since: time.Now(), sharers: map[sharer]struct{}{}}
	s.feeds[f], s.byKey[it.key], s.peer.feeds[id] = struct{}{}, append(s.byKey[it.key], f), f
	if wide := s.wide[it.kind]; wide != nil {
		wide.Add(f)
	}
	e.setFeedTerms(f, terms)
	return f
}

func (e *engine) setFeedTerms(f *feed, terms negotiation.Proposal) {
	f.supply.peer.meter.spent.change(f.terms, terms)
	if f.terms = terms; terms != nil {
		f.topRate = max(f.topRate, rateOf(terms))
		e.unreviewed[f] = struct{}{}
	}
}

// unhold forgets a feed. Its sharers are the caller's concern.
func (e *engine) unhold(f *feed) {
	s, key := f.supply, f.item.key
	delete(s.feeds, f)
	delete(s.peer.feeds, f.id)
	if s.byKey[key] = slices.DeleteFunc(s.byKey[key], func(other *feed) bool { return other == f }); len(s.byKey[key]) == 0 {
		delete(s.byKey, key)
	}
	if wide := s.wide[f.item.kind]; wide != nil {
		wide.Remove(f)
	}
	e.setFeedTerms(f, nil)
}

func (e *engine) release(f *feed) {
	e.unhold(f)
	e.send(f.supply.peer, upstream, note{Release: f.id})
}

// back puts a sharer on other feeds, or on none.
func (e *engine) back(who sharer, feeds []*feed) {
	for _, f := range who.use().feeds {
		delete(f.sharers, who)
		e.unreviewed[f] = struct{}{}
	}
	who.use().feeds = feeds
	for _, f := range feeds {
		f.sharers[who] = struct{}{}
		f.draining = f.draining && f.item.key != who.use().item.key
	}
	if g, ok := who.(*grant); ok {
		e.pace(g)
	}
}

// reviewFeed releases a feed that nobody uses, lowers one that is better than
// its sharers need, and replaces one that is wider.
func (e *engine) reviewFeed(f *feed) {
	s := f.supply
	if _, busy := s.turns[f.item.key]; busy || f.terms == nil || s.origin.move != nil && s == s.origin.move.to {
		return // it is reviewed again when the answer comes, or the move ends
	}
	if len(f.sharers) == 0 {
		e.release(f)
		return
	}
	var need negotiation.Proposal
	owned := false
	for who := range f.sharers {
		use := who.use()
		if owned = owned || use.item.key == f.item.key; need == nil {
			need = use.need
		} else if !need.Satisfies(use.need) {
			need = need.Best(use.need)
		}
		if owned && need[issueRate:].Satisfies(f.terms[issueRate:]) {
			return
		}
	}
	if owned {
		e.lower(f, need)
	} else if !f.draining {
		f.draining = true
		for who := range f.sharers {
			e.narrow(who)
		}
	}
}

func (e *engine) lower(f *feed, need negotiation.Proposal) {
	terms := withPrice(need.Worst(f.terms), f.terms[issuePrice])
	if f.item.kind != thinned {
		terms[issueRate] = f.terms[issueRate]
	}
	if slices.Equal(terms, f.terms) {
		return
	}
	f.terms = terms
	for who := range f.sharers {
		if g, ok := who.(*grant); ok {
			e.pace(g)
		}
	}
	e.send(f.supply.peer, upstream, note{Lower: &lowering{f.id, terms}})
}

// narrow seeks a sharer a feed of its own, on the terms that it has. If that
// fails, it stays where it is. The new feed is on the same link, so nothing is missed.
func (e *engine) narrow(who sharer) {
	use := who.use()
	if use.seek != nil {
		return
	}
	use.seek = &seek{
		talk:  talk{origin: use.origin, item: use.item},
		terms: negotiation.Concession{Ideal: withPrice(use.need, 0), Reservation: use.need},
		done: func(a answer) {
			if use.seek = nil; a.Kind == negotiation.Accept {
				e.back(who, a.feeds)
			}
			if c, ok := who.(*claim); ok {
				e.enqueue(c)
			}
		},
	}
	e.begin(use.seek)
}

// lose tells a feed's sharers of a gap, and takes them off it if it has ended.
func (e *engine) lose(f *feed, loss gap) {
	if m := f.supply.origin.move; m != nil && m.to == f.supply {
		m.spoiled.Store(true)
	}
	if loss.Ended {
		e.unhold(f)
	}
	for who := range f.sharers {
		loss := loss
		loss.Barred = loss.Barred && who.use().item.key == f.item.key
		switch who := who.(type) {
		case *claim:
			e.interrupt(who, loss)
		case *grant:
			e.passGap(who, loss)
		}
	}
}

// holdings lists what could serve an item, oldest first, and the feeds behind each entry.
func (s *supply) holdings(it *item, asked negotiation.Proposal, onlySame bool) ([]negotiation.Commitment, map[uint64][]*feed) {
	var held []negotiation.Commitment
	behind := map[uint64][]*feed{}
	add := func(terms negotiation.Proposal, feeds ...*feed) {
		held = append(held, negotiation.Commitment{ID: feeds[0].id, Terms: terms, Upgradable: feeds[0].item.key == it.key})
		behind[feeds[0].id] = feeds
	}
	for _, f := range s.byKey[it.key] {
		add(f.terms, f)
	}
	if onlySame {
		return held, behind
	}
	each, together := cmp.Or(s.wide[it.kind], s.wide[complete]).Covering(it.filter, func(f *feed) bool {
		return !f.draining && f.item.key != it.key && f.terms[issueDelay] <= asked[issueDelay]
	})
	for _, f := range each {
		add(f.terms, f)
	}
	if len(together) > 0 {
		terms := together[0].terms
		for _, f := range together {
			terms = terms.Worst(f.terms)
		}
		add(terms, together...)
	}
	return held, behind
}

// checkRate counts the messages that a thinned feed has brought beyond what
// its rate allows since it began. Bunching on the way cannot trip it.
func (e *engine) checkRate(f *feed, messages uint64) {
	const slack = 2
	e.data.Lock()
	for who := range f.sharers {
		f.topKeys = max(f.topKeys, len(who.use().latest.byKey))
	}
	e.data.Unlock()
	allowed := (f.topRate*time.Since(f.since).Seconds() + slack) * float64(max(f.topKeys, 1))
	if f.received += messages; len(f.sharers) > 0 && float64(f.received-f.excess) > allowed {
		excess := f.received - f.excess - uint64(allowed)
		f.excess += excess
		f.supply.peer.meter.excess.Add(excess)
	}
}
