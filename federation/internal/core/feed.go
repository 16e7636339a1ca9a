package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/negotiation"
)

// A feed is a commitment that this site holds.
type feed struct {
	// serial is higher for one that began later.
	id, serial uint64
	supply     *supply
	item       *Item
	// terms are nil once it has ended.
	terms   negotiation.Proposal
	since   time.Time
	sharers map[string]sharer
	// offer is what it is priced under, and cheapestIn the origin's offers if none of them is as cheap for what it can serve.
	offer, cheapestIn string
	tariff            *tariff
	// below lists the sites whose filter it carried upstream, and resumed says that it began with the latest of each key.
	below   []string
	resumed bool

	// keeps is the terms that it will go on having, or nil if it has no owner. pillar is an owner that needs all of them.
	keeps  negotiation.Proposal
	pillar *share
	// fresh says that it may be able to take over from other feeds, and challenged that another may from it.
	fresh, challenged bool
	reviewAt          time.Time
	// These tell whether a thinned feed keeps to its rate.
	received, excess uint64
	topRate          float64
	topKeys          int
}

// Filter implements wider.Entry.
func (f *feed) Filter() *filter.Filter { return f.item.Filter }

func (f *feed) price() float64 { return priceOf(f.terms) }

// A share is the use that a claim or a grant makes of an origin's feeds.
type share struct {
	// name is the ID of its interest.
	name   string
	origin *origin
	item   *Item
	// terms are those agreed with the consumer, and need those that the feeds must meet for that.
	terms, need negotiation.Proposal
	offer       string
	feeds       []*feed
	seek        *seek
	// below lists the sites downstream that its filter came from.
	below []string
	// user is how tariff, that of its feed, counts it.
	user   user
	tariff *tariff
	// piecings counts its moves to several feeds together, and staysUntil is set when it could not be given its own.
	piecings   int
	staysUntil time.Time
}

// A sharer is a claim or a grant.
type sharer interface {
	use() *share
	label() string
}

func (use *share) use() *share { return use }

func (use *share) cancelSeek() {
	if use.seek != nil {
		use.seek.reply, use.seek = nil, nil
	}
}

// grants returns those of a feed's sharers that are grants.
func (f *feed) grants() (grants []*grant) {
	for _, who := range f.sharers {
		if g, is := who.(*grant); is {
			grants = append(grants, g)
		}
	}
	slices.SortFunc(grants, func(a, b *grant) int { return cmp.Compare(a.serial, b.serial) })
	return grants
}

// hold records a feed that the peer has agreed to.
func (s *Site) hold(t *talk, terms negotiation.Proposal) *feed {
	from, id, it := t.supply, t.id, t.item
	s.held++
	f := &feed{
		id: id, serial: s.held, supply: from, item: it, since: s.now, sharers: map[string]sharer{},
		offer: t.offer, below: t.below, resumed: t.resume,
	}
	from.all.Add(f)
	from.feeds[id], from.peer.feeds[id], from.byKey[it.key] = f, f, append(from.byKey[it.key], f)
	if wide := from.wide[it.Kind]; wide != nil {
		wide.Add(f)
	}
	s.setTerms(f, terms)
	return f
}

func (s *Site) setTerms(f *feed, terms negotiation.Proposal) {
	f.terms, f.keeps = terms, terms
	if f.tariff != nil {
		s.unshared[f.tariff] = struct{}{}
	}
	f.tariff.leave(s.now, f.id)
	f.tariff = nil
	if terms == nil {
		return
	}
	f.tariff = f.supply.peer.spent.join(s.now, f.id, member{f.item, f.price()}, f.supply.origin.name, f.offer)
	f.topRate, f.fresh, f.challenged, s.unreviewed[f.id] = max(f.topRate, rateOf(terms)), true, true, f
	for _, who := range f.sharers {
		s.enrol(who.use())
	}
}

// unhold forgets a feed. Its sharers are the caller's concern.
func (s *Site) unhold(f *feed) {
	from := f.supply
	delete(from.feeds, f.id)
	delete(from.peer.feeds, f.id)
	delete(s.waiting, f.id)
	remove(from.byKey, f.item.key, f)
	from.all.Remove(f)
	if wide := from.wide[f.item.Kind]; wide != nil {
		wide.Remove(f)
	}
	s.setTerms(f, nil)
}

func (s *Site) release(f *feed) {
	s.unhold(f)
	s.send(f.supply.peer, Note{Release: f.id})
}

// back puts a sharer on other feeds, or on none.
func (s *Site) back(who sharer, feeds []*feed) {
	use := who.use()
	for _, f := range use.feeds {
		delete(f.sharers, use.name)
		s.unreviewed[f.id] = f
	}
	use.feeds = feeds
	for _, f := range feeds {
		f.sharers[use.name], s.unreviewed[f.id] = who, f
	}
	s.enrol(use)
	switch who := who.(type) {
	case *grant:
		s.serve(who)
	case *claim:
		s.changed(who)
	}
}

// abandon releases a feed that is in use, and tells its sharers why.
func (s *Site) abandon(f *feed, loss gap) {
	loss.Ended = true
	s.send(f.supply.peer, Note{Release: f.id})
	s.lose(f, loss)
}

// lose tells a feed's sharers of a gap, and takes them off it if it has ended.
func (s *Site) lose(f *feed, loss gap) {
	if m := f.supply.origin.move; m != nil && m.to == f.supply {
		m.spoiled = true
	}
	if loss.Ended {
		s.unhold(f)
	}
	for _, who := range inOrder(f.sharers) {
		loss := loss
		loss.Barred = loss.Barred && who.use().item.key == f.item.key
		s.tell(who, loss)
	}
}

func (s *Site) tell(who sharer, loss gap) {
	switch who := who.(type) {
	case *claim:
		s.interrupt(who, loss)
	case *grant:
		s.passGap(who, loss)
	}
}

// wider returns the usable feeds of other items that each include an item, or else free ones that do so together.
func (from *supply) wider(it *Item, usable func(*feed) bool) (each, together []*feed) {
	return cmp.Or(from.wide[it.Kind], from.wide[Complete]).Covering(it.Filter,
		func(f *feed) bool { return f.item.key != it.key && usable(f) },
		func(f *feed) bool { return f.price() == 0 && f.item.mayBePieceOf(it) })
}

// hosts is wider for a sharer that has no feed yet. It leaves out those that only spell the item another way, and would
// give way to its own.
func (from *supply) hosts(it *Item, usable func(*feed) bool) (each, together []*feed) {
	each, together = from.wider(it, usable)
	return slices.DeleteFunc(each, func(f *feed) bool { return f.item.key > it.key && f.item.within(it) }), together
}

// holdings lists what could serve a talk, oldest first, and the feeds behind each entry.
func (from *supply) holdings(t *talk, onlySame bool) ([]negotiation.Commitment, map[uint64][]*feed) {
	var held []negotiation.Commitment
	behind, asked := map[uint64][]*feed{}, t.asked.Terms
	cost := priceOf(asked) / (1 + t.middleman.Profit)
	add := func(feeds ...*feed) {
		first := feeds[0]
		terms := first.terms
		for _, f := range feeds[1:] {
			terms = terms.Worst(f.terms)
		}
		upgradable := first.item.key == t.item.key && first.offer == t.offer && (t.offer == "" || samePrice(first.price(), cost))
		held, behind[first.id] = append(held, negotiation.Commitment{ID: first.id, Terms: terms, Upgradable: upgradable}), feeds
	}
	// Only the origin can say that a filter may be had under an offer, unless a feed under that offer includes it.
	under := func(f *feed) bool { return t.offer == "" || f.offer == t.offer }
	for _, f := range from.byKey[t.item.key] {
		if under(f) {
			add(f)
		}
	}
	if onlySame {
		return held, behind
	}
	each, together := from.hosts(t.item, func(f *feed) bool { return under(f) && f.keeps != nil && serves(f.keeps, asked) })
	for _, f := range each {
		add(f)
	}
	if len(together) > 0 {
		add(together...)
	}
	return held, behind
}

// Brought counts the messages that a thinned feed has brought beyond what its rate allows since it began. Bunching on
// the way cannot trip it. keys returns how many keys an interest or a grant has seen.
func (s *Site) Brought(link Link, id, messages uint64, keys func(origin, name string) int) {
	const slack = 2
	p := s.peers[link]
	if p == nil || p.feeds[id] == nil || p.feeds[id].item.Kind != Thinned {
		return
	}
	f := p.feeds[id]
	f.received += messages
	over := func() float64 {
		return float64(f.received-f.excess) - (f.topRate*s.now.Sub(f.since).Seconds()+slack)*float64(max(f.topKeys, 1))
	}
	if over() <= 0 || len(f.sharers) == 0 {
		return
	}
	for name := range f.sharers {
		f.topKeys = max(f.topKeys, keys(f.supply.origin.name, name))
	}
	excess := uint64(max(over(), 0))
	f.excess += excess
	p.meter.excess += excess
}
