package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/negotiation"
)

// The feeds that a site ends up with depend on its sharers, and not on the order in which they came:
//
//   - Each sharer has a deal of its own, which is what it would get if it were alone.
//   - A feed's owners are the sharers for whose item and deal it stands. The rest are guests. It has the terms that its
//     owners need, and goes when they have gone.
//   - A feed takes over the sharers that it can serve from any that it outranks.
//
// A sharer moves only to a feed that is flowing already, on the same link, so it misses nothing.

const (
	// mostPieced is how many feeds a supply may hold, for a new one to be tried as a piece of each of the others.
	mostPieced = 32
	// mostPiecings ends any circle in which feeds would take over from each other.
	mostPiecings = 4
	// flushSlack is for a thinned message's way to this site.
	flushSlack = time.Second
)

// unrelated is implied only by a filter that matches nothing.
var unrelated, _ = filter.Parse(`$header["Coppice-Unrelated"] == "1"`) // a constant

// review brings a feed into line with its sharers and with the other feeds.
func (s *Site) review(f *feed) {
	from := f.supply
	if _, busy := from.turns[f.item.key]; busy || f.terms == nil || from.origin.move != nil && from == from.origin.move.to {
		return // it is reviewed again when the answer comes, or the move ends
	}
	if f.challenged {
		f.challenged = false
		s.handOver(f)
	}
	if len(f.sharers) == 0 {
		s.release(f)
		return
	}
	if f.pillar == nil || f.sharers[f.pillar.name] == nil || !f.restsOn(f.pillar) {
		s.fit(f)
	}
	if f.fresh && f.keeps != nil {
		f.fresh = false
		s.challenge(f)
	}
}

// restsOn reports whether one sharer is reason enough for a feed to stay as it is.
func (f *feed) restsOn(use *share) bool {
	return use.item.key == f.item.key && use.offer == f.offer && priceOf(use.need) >= f.price()-priceSlack && serves(use.need, f.terms)
}

// fit finds other feeds for the guests that a feed's owners would not keep it for, and lowers it once they have gone.
func (s *Site) fit(f *feed) {
	lodges := f.tariff != nil && f.tariff.worthKeeping()
	var owners, all negotiation.Proposal
	f.pillar = nil
	for _, who := range f.sharers { // the best of their needs is the same in any order
		use := who.use()
		if f.restsOn(use) {
			f.pillar = use
			f.keep(f.terms)
			return
		}
		all = bestOf(all, use.need)
		if use.item.key != f.item.key {
			continue
		}
		if d := f.dealFor(use, lodges); d.offer == f.offer && samePrice(priceOf(d.terms), f.price()) {
			owners = bestOf(owners, use.need)
		}
	}
	f.keep(owners)
	for _, who := range inOrderIf(f.sharers, func(who sharer) bool { return owners == nil || !serves(owners, who.use().need) }) {
		if f.sharers[who.use().name] != nil {
			s.rehouse(who, f, f.dealFor(who.use(), lodges))
		}
	}
	if owners != nil {
		s.lower(f, all)
	}
}

func (f *feed) keep(terms negotiation.Proposal) {
	f.fresh = f.fresh || f.keeps == nil
	f.keeps = terms
}

func bestOf(sofar, need negotiation.Proposal) negotiation.Proposal {
	switch {
	case sofar == nil:
		return need
	case sofar.Satisfies(need):
		return sofar
	}
	return sofar.Best(need)
}

// dealFor returns the deal on which a sharer of the feed would have one of its own, so that the bill does not rise. That
// is the sharer's own deal, unless its offer would be one more to pay for while the feed's is worth keeping.
func (f *feed) dealFor(use *share, lodges bool) deal {
	own := priceOf(use.need)
	paid := f.supply.peer.spent.byKey[tariffKey{origin: f.supply.origin.name, offer: use.offer}]
	switch {
	case f.tariff == nil:
	case use.offer == f.offer:
		return deal{f.offer, withPrice(use.need, min(own, f.price()))}
	case lodges && (paid == nil || paid.price < own-priceSlack):
		return deal{f.offer, withPrice(use.need, f.price())}
	}
	return deal{use.offer, use.need}
}

func (s *Site) lower(f *feed, need negotiation.Proposal) {
	terms := withPrice(need.Worst(f.terms), f.price())
	if f.item.Kind != Thinned {
		terms[issueRate] = f.terms[issueRate]
	}
	if slices.Equal(terms, f.terms) {
		return
	}
	f.terms, f.challenged, s.unreviewed[f.id] = terms, true, f
	for _, g := range f.grants() {
		s.serve(g)
	}
	s.send(f.supply.peer, Note{Lower: &lowering{f.id, terms}})
}

// rehouse takes a guest off a feed: to others that can serve it, or else to a new one. If that fails, it stays for a while.
func (s *Site) rehouse(who sharer, f *feed, d deal) {
	use := who.use()
	switch {
	case use.seek != nil:
		return
	case s.now.Before(use.staysUntil):
		s.reviewAt(f, use.staysUntil)
		return
	}
	if f.item.Kind != Thinned {
		each, together := f.supply.hosts(use.item, func(other *feed) bool { return other.keepsFor(use) })
		if len(each) > 0 {
			together = each[:1]
		}
		if len(together) > 0 {
			s.back(who, together)
			return
		}
	}
	use.seek = &seek{talk: talk{origin: use.origin, item: use.item, below: use.below}, done: func(a answer) {
		use.seek = nil
		if a.Kind == negotiation.Accept && !slices.Contains(a.feeds, f) {
			s.back(who, a.feeds)
		} else {
			use.staysUntil = s.now.Add(refusedRetry)
			s.reviewAt(f, use.staysUntil)
		}
		if c, is := who.(*claim); is {
			s.enqueue(c)
		}
	}}
	s.commit(use.seek, d)
}

// keepsFor reports whether a feed will go on meeting a sharer's terms. Free deals stay on free feeds, so that they never
// hang on someone else's money.
func (f *feed) keepsFor(use *share) bool {
	return f.keeps != nil && serves(f.keeps, use.need) && (f.price() > 0) == (priceOf(use.need) > 0)
}

func (s *Site) reviewAt(f *feed, when time.Time) {
	if s.waiting[f.id] == nil || when.Before(f.reviewAt) {
		f.reviewAt, s.waiting[f.id] = when, f
	}
}

// challenge has the feeds that a new or better one may take over from reviewed.
func (s *Site) challenge(f *feed) {
	from := f.supply
	rivals := slices.Clone(from.byKey[f.item.key])
	if f.item.Kind != Thinned {
		rivals = append(rivals, from.all.Within(f.item.Filter)...)
	}
	if f.item.Kind != Thinned && f.price() == 0 && len(from.feeds) <= mostPieced {
		rivals = append(rivals, inOrderIf(from.feeds, func(other *feed) bool {
			return f.item.mayBePieceOf(other.item) && !filter.And(f.item.Filter, other.item.Filter).Implies(unrelated)
		})...)
	}
	for _, rival := range rivals {
		if rival != f {
			rival.challenged, s.unreviewed[rival.id] = true, rival
		}
	}
}

// handOver moves a feed's sharers to the feeds that outrank it, as far as those can serve them.
func (s *Site) handOver(f *feed) {
	from := f.supply
	usable := func(other *feed) bool {
		return other != f && other.keeps != nil && (other.price() > 0) == (f.price() > 0)
	}
	each, _ := from.wider(f.item, usable)
	each = slices.DeleteFunc(append(each, from.byKey[f.item.key]...), func(other *feed) bool { return !usable(other) || !other.outranks(f) })
	pieces := map[float64][]*feed{} // by the delay that they must keep
	for _, who := range inOrder(f.sharers) {
		use := who.use()
		if len(use.feeds) > 1 {
			continue
		}
		var to []*feed
		if i := slices.IndexFunc(each, func(other *feed) bool { return other.keepsFor(use) }); i >= 0 {
			to = each[i : i+1 : i+1]
		} else if f.price() == 0 && use.piecings < mostPiecings && len(from.feeds) <= mostPieced {
			delay := use.need[issueDelay]
			if _, sought := pieces[delay]; !sought {
				_, pieces[delay] = from.wider(f.item, func(other *feed) bool { return usable(other) && other.keepsFor(use) })
			}
			to = pieces[delay]
		}
		if flushed := f.flushedFor(to); s.now.Before(flushed) {
			s.reviewAt(f, flushed)
		} else if len(to) > 0 {
			use.piecings += min(len(to)-1, 1)
			s.back(who, to)
		}
	}
}

// flushedFor returns when a thinned feed will have brought all that it was holding back as others began.
func (f *feed) flushedFor(others []*feed) (flushed time.Time) {
	for _, other := range others {
		if f.item.Kind == Thinned && (other.serial > f.serial || f.resumed) {
			turn := time.Duration(min(float64(time.Second)/rateOf(f.terms), float64(MostDelay)))
			began := slices.MaxFunc([]time.Time{f.since, other.since}, time.Time.Compare)
			flushed = slices.MaxFunc([]time.Time{flushed, began.Add(time.Duration(len(f.supply.path))*turn + delayOf(f.terms) + flushSlack)}, time.Time.Compare)
		}
	}
	return flushed
}

// outranks reports whether a feed, which includes another's item, is the one of the two to keep.
func (f *feed) outranks(other *feed) bool {
	if f.item.key != other.item.key && !f.item.within(other.item) {
		return true
	}
	if other.keeps == nil {
		return true
	}
	own, others := f.price(), other.price()
	if f.offer != other.offer { // the dearer offer is paid for in any case, and the cheaper one may then be spared
		own, others = others, own
	}
	return cmp.Or(
		compareTerms(withPrice(f.keeps, own), withPrice(other.keeps, others)),
		cmp.Compare(f.offer, other.offer), cmp.Compare(f.item.key, other.item.key), cmp.Compare(f.serial, other.serial),
	) < 0
}
