package core

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A link pays for each offer of an origin once, however many feeds it carries under it. One wide feed would cost no
// more, so any other rule would make the bill rise when the widest subscriber left.

type tariffKey struct {
	origin, offer string
	// alone is the ID of a commitment whose offer was not named.
	alone uint64
}

// A tariff is what one link pays for one offer: the highest price of the commitments under it.
type tariff struct {
	tariffKey
	of      *tariffs
	members map[uint64]member
	prices  map[float64]int
	price   float64
	// At the consumer's end, users counts the sharers of its feeds, and shares holds what each login pays of it now.
	users  map[user]int
	shares map[string]float64
}

type member struct {
	item  *Item
	price float64
}

// A user is sharers that have one payer and one deal.
type user struct {
	// payer is a login's account, if login is set. Otherwise it only tells apart those that the site itself pays for.
	payer, offer string
	login        bool
	price        float64
}

// tariffs are those of one direction of a link.
type tariffs struct {
	peer    *peer
	byKey   map[tariffKey]*tariff
	accrual *accrual
}

// join adds a commitment. It returns nil for one that is free.
func (all *tariffs) join(now time.Time, id uint64, use member, origin, offer string) *tariff {
	if use.price == 0 {
		return nil
	}
	key := tariffKey{origin: origin, offer: offer}
	if offer == "" {
		key.alone = id
	}
	t := all.byKey[key]
	if t == nil {
		t = &tariff{tariffKey: key, of: all, members: map[uint64]member{}, prices: map[float64]int{}, users: map[user]int{}}
		all.byKey[key] = t
	}
	t.members[id] = use
	t.prices[use.price]++
	t.charge(now)
	return t
}

// leave undoes join.
func (t *tariff) leave(now time.Time, id uint64) {
	if t == nil {
		return
	}
	uncount(t.prices, t.members[id].price)
	delete(t.members, id)
	if len(t.members) == 0 {
		delete(t.of.byKey, t.tariffKey)
	}
	t.charge(now)
}

func uncount[K comparable](counts map[K]int, key K) {
	if counts[key]--; counts[key] == 0 {
		delete(counts, key)
	}
}

func (t *tariff) charge(now time.Time) {
	price := 0.0
	for each := range t.prices {
		price = max(price, each)
	}
	t.of.accrual.change(now, t.price, price)
	t.price = price
}

// bearer returns the commitment that status shows the price on. Both ends choose the same, unless a bound has changed the filters.
func (t *tariff) bearer() uint64 {
	return slices.MinFunc(slices.Collect(maps.Keys(t.members)), func(a, b uint64) int {
		x, y := t.members[a], t.members[b]
		return cmp.Or(cmp.Compare(y.price, x.price), cmp.Compare(x.item.key, y.item.key), cmp.Compare(a, b))
	})
}

// wanted reports whether some sharer's own deal is under the tariff's offer.
func (t *tariff) wanted() bool {
	for u := range t.users {
		if u.offer == t.offer {
			return true
		}
	}
	return false
}

// worthKeeping reports whether the tariff is wanted, or costs less than its users' own offers would.
func (t *tariff) worthKeeping() bool {
	if t.wanted() {
		return true
	}
	own := map[string]float64{}
	for u := range t.users {
		extra := u.price
		if paid := t.of.byKey[tariffKey{origin: t.origin, offer: u.offer}]; paid != nil {
			extra -= paid.price
		}
		own[u.offer] = max(own[u.offer], extra)
	}
	return sum(own) > t.price+priceSlack
}

func sum(values map[string]float64) (total float64) {
	for _, value := range inOrder(values) {
		total += value
	}
	return total
}

// enrol counts a sharer among the users of its feed's tariff, and of no other.
func (s *Site) enrol(use *share) {
	if t := use.tariff; t != nil {
		uncount(t.users, use.user)
		s.unshared[t], use.tariff = struct{}{}, nil
	}
	if len(use.feeds) > 0 && use.feeds[0].tariff != nil {
		use.user.offer, use.user.price, use.tariff = use.offer, priceOf(use.need), use.feeds[0].tariff
		use.tariff.users[use.user]++
		s.unshared[use.tariff] = struct{}{}
	}
}

// apportion shares out each tariff that has changed among its payers, by the prices of their own deals. None pays more
// than it would alone.
func (s *Site) apportion() {
	changed := slices.SortedFunc(maps.Keys(s.unshared), func(a, b *tariff) int {
		return cmp.Or(cmp.Compare(a.origin, b.origin), cmp.Compare(a.offer, b.offer), cmp.Compare(a.alone, b.alone))
	})
	clear(s.unshared)
	for _, t := range changed {
		deals, logins := map[string]map[string]float64{}, map[string]bool{}
		for u := range t.users {
			if deals[u.payer] == nil {
				deals[u.payer] = map[string]float64{}
			}
			deals[u.payer][u.offer], logins[u.payer] = max(deals[u.payer][u.offer], u.price), u.login
		}
		alone := map[string]float64{}
		for payer, prices := range deals {
			alone[payer] = sum(prices)
		}
		part, shares := min(1, t.price/max(sum(alone), priceSlack)), map[string]float64{}
		for payer, price := range alone {
			if logins[payer] {
				shares[payer] = part * price
			}
		}
		for _, payer := range union(slices.Collect(maps.Keys(t.shares)), slices.Collect(maps.Keys(shares))) {
			s.account(payer).change(s.now, t.shares[payer], shares[payer])
		}
		t.shares = shares
		if !t.wanted() { // its guests may now do better on their own
			for id := range t.members {
				s.unreviewed[id] = t.of.peer.feeds[id]
			}
		}
	}
}
