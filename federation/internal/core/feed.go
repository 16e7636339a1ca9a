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
	id     uint64
	supply *supply
	item   *Item
	// terms are nil once it has ended.
	terms   negotiation.Proposal
	since   time.Time
	sharers map[string]sharer
	// draining says that only narrower items use it, and that they are getting feeds of their own.
	draining bool
	// These tell whether a thinned feed keeps to its rate.
	received, excess uint64
	topRate          float64
	topKeys          int
}

// Filter implements wider.Entry.
func (f *feed) Filter() *filter.Filter { return f.item.Filter }

// A share is the use that a claim or a grant makes of an origin's feeds.
type share struct {
	// name is the ID of its interest.
	name   string
	origin *origin
	item   *Item
	// terms are those agreed with the consumer, and need those that the feeds must meet for that.
	terms, need negotiation.Proposal
	feeds       []*feed
	seek        *seek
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
func (s *Site) hold(from *supply, id uint64, it *Item, terms negotiation.Proposal) *feed {
	f := &feed{id: id, supply: from, item: it, since: s.now, sharers: map[string]sharer{}}
	from.feeds[id], from.peer.feeds[id], from.byKey[it.key] = f, f, append(from.byKey[it.key], f)
	if wide := from.wide[it.Kind]; wide != nil {
		wide.Add(f)
	}
	s.setTerms(f, terms)
	return f
}

func (s *Site) setTerms(f *feed, terms negotiation.Proposal) {
	f.supply.peer.meter.spent.change(s.now, f.terms, terms)
	f.terms = terms
	if terms != nil {
		f.topRate, s.unreviewed[f.id] = max(f.topRate, rateOf(terms)), f
	}
}

// unhold forgets a feed. Its sharers are the caller's concern.
func (s *Site) unhold(f *feed) {
	from := f.supply
	delete(from.feeds, f.id)
	delete(from.peer.feeds, f.id)
	remove(from.byKey, f.item.key, f)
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
		f.sharers[use.name] = who
		f.draining = f.draining && f.item.key != use.item.key
	}
	if g, is := who.(*grant); is {
		s.serve(g)
	}
}

// review releases a feed that nobody uses, lowers one that is better than its sharers need, and replaces one that is wider.
func (s *Site) review(f *feed) {
	from := f.supply
	if _, busy := from.turns[f.item.key]; busy || f.terms == nil || from.origin.move != nil && from == from.origin.move.to {
		return // it is reviewed again when the answer comes, or the move ends
	}
	if len(f.sharers) == 0 {
		s.release(f)
		return
	}
	var need negotiation.Proposal
	owned := false
	for _, who := range f.sharers { // the best of their needs is the same in any order
		use := who.use()
		owned = owned || use.item.key == f.item.key
		if need == nil {
			need = use.need
		} else if !need.Satisfies(use.need) {
			need = need.Best(use.need)
		}
		if owned && need[issueRate:].Satisfies(f.terms[issueRate:]) {
			return
		}
	}
	if owned {
		s.lower(f, need)
	} else if !f.draining {
		f.draining = true
		for _, who := range inOrder(f.sharers) {
			s.narrow(who)
		}
	}
}

func (s *Site) lower(f *feed, need negotiation.Proposal) {
	terms := withPrice(need.Worst(f.terms), f.terms[issuePrice])
	if f.item.Kind != Thinned {
		terms[issueRate] = f.terms[issueRate]
	}
	if slices.Equal(terms, f.terms) {
		return
	}
	f.terms = terms
	for _, g := range f.grants() {
		s.serve(g)
	}
	s.send(f.supply.peer, Note{Lower: &lowering{f.id, terms}})
}

// narrow seeks a sharer a feed of its own, on the terms that it has. If that fails, it stays where it is. The new feed
// is on the same link, so nothing is missed.
func (s *Site) narrow(who sharer) {
	use := who.use()
	if use.seek != nil {
		return
	}
	use.seek = &seek{talk: talk{origin: use.origin, item: use.item}, terms: upTo(use.need), done: func(a answer) {
		use.seek = nil
		if a.Kind == negotiation.Accept {
			s.back(who, a.feeds)
		}
		if c, is := who.(*claim); is {
			s.enqueue(c)
		}
	}}
	s.begin(use.seek)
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
		switch who := who.(type) {
		case *claim:
			s.interrupt(who, loss)
		case *grant:
			s.passGap(who, loss)
		}
	}
}

// holdings lists what could serve an item, oldest first, and the feeds behind each entry.
func (from *supply) holdings(it *Item, asked negotiation.Proposal, onlySame bool) ([]negotiation.Commitment, map[uint64][]*feed) {
	var held []negotiation.Commitment
	behind := map[uint64][]*feed{}
	add := func(feeds ...*feed) {
		terms := feeds[0].terms
		for _, f := range feeds[1:] {
			terms = terms.Worst(f.terms)
		}
		held = append(held, negotiation.Commitment{ID: feeds[0].id, Terms: terms, Upgradable: feeds[0].item.key == it.key})
		behind[feeds[0].id] = feeds
	}
	for _, f := range from.byKey[it.key] {
		add(f)
	}
	if onlySame {
		return held, behind
	}
	each, together := cmp.Or(from.wide[it.Kind], from.wide[Complete]).Covering(it.Filter, func(f *feed) bool {
		return !f.draining && f.item.key != it.key && f.terms[issueDelay] <= asked[issueDelay]
	})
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
