package negotiation

// A Supplier is the party that has the item.
type Supplier struct {
	// Offers are the levels of service, each with its own price.
	Offers []Strategy
	Scale  Scale
}

// A Grant is a commitment as its supplier keeps it.
type Grant struct {
	Terms Proposal
	// Offer is the index of the offer under which it was made.
	Offer int
}

// Answer replies to a proposal. full says that the supplier has no room for
// another commitment, and upgraded, if not nil, is the one that the proposal
// would replace. With an Accept comes the commitment to keep.
func (s Supplier) Answer(m Message, full bool, upgraded *Grant) (Message, Grant) {
	if upgraded != nil {
		return s.upgrade(m, *upgraded)
	}
	if full || len(s.Offers) == 0 {
		return m.down(Refuse, nil, Full), Grant{}
	}
	var counter Proposal
	for i, offer := range s.Offers {
		floor := offer.Plan(m.Progress())
		if floor.Satisfies(m.Terms) {
			return m.down(Accept, m.Terms, Unmatched), Grant{m.Terms, i}
		}
		if counter == nil || s.nearer(m.Terms, floor, counter) {
			counter = floor
		}
	}
	return m.down(Propose, counter.Worst(m.Terms), ""), Grant{}
}

// nearer reports whether a is a better answer to want than b. Service counts
// before price, as a client's first prices say little about what it will pay.
func (s Supplier) nearer(want, a, b Proposal) bool {
	gapA, gapB := s.Scale.gap(want, a.priced(want[0])), s.Scale.gap(want, b.priced(want[0]))
	return gapA < gapB || gapA == gapB && a[0] < b[0]
}

// upgrade never takes back what was granted. It stays within the offer that
// set the price: a supplier with others declines rather than haggles.
func (s Supplier) upgrade(m Message, held Grant) (Message, Grant) {
	floor := s.Offers[held.Offer].Plan(m.Progress()).Best(held.Terms)
	switch {
	case floor.Satisfies(m.Terms):
		return m.down(Accept, m.Terms, Unmatched), Grant{m.Terms, held.Offer}
	case len(s.Offers) > 1:
		return m.down(Refuse, nil, Declined), Grant{}
	}
	return m.down(Propose, floor.Worst(m.Terms), ""), Grant{}
}
