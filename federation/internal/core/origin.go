package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/wider"
	"github.com/coppice-mq/coppice/filter"
)

// An origin is a site whose messages this one takes or passes on. The site itself is one too, with no supply.
type origin struct {
	name    string
	advert  Advert
	session string
	away    time.Time // since when it has been out of reach

	// closedBy, if set, is the site whose boundary leaves this one's interests no path to it.
	closedBy string
	// route is the best path to it, if routed is set. shunned holds the neighbours to keep away from, and until when.
	route   []string
	routed  bool
	shunned map[string]time.Time

	supply *supply
	move   *move
	// stuckUntil is set by a move that was refused.
	nextMove, stuckUntil time.Time
	// waiting holds the claims that are to be negotiated, and seeking counts those that are.
	waiting []*claim
	seeking int
	// remembered holds the thinned grants by their item's key, for consumers that resume.
	remembered map[string][]*grant
	puller     puller
	pulls      map[string]relayedPull // by Pull.Key
	replays    map[uint64]*claim
}

func newOrigin(name string) *origin {
	return &origin{
		name: name, shunned: map[string]time.Time{}, remembered: map[string][]*grant{}, pulls: map[string]relayedPull{}, replays: map[uint64]*claim{},
	}
}

func (o *origin) offers() bool { return o.away.IsZero() && o.advert.Offers != "" && o.closedBy == "" }

// A Kind is how a feed carries its messages.
type Kind string

const (
	// Complete carries every match as it happens, and serves any narrower filter.
	Complete Kind = "complete"
	// Thinned may have dropped what a narrower filter wants, so it serves only its own.
	Thinned Kind = "thinned"
	// Retained is read in pages from the origin's stream, for durable interests.
	Retained Kind = "retained"
)

// An Item is what a feed carries, whatever its terms. It never changes.
type Item struct {
	Kind   Kind
	Filter *filter.Filter
	Per    []filter.Field
	// key is equal for items that are the same.
	key string
}

func newItem(kind Kind, f *filter.Filter, per []filter.Field) *Item {
	if kind != Thinned {
		per = nil
	}
	return &Item{kind, f, per, fmt.Sprintf("%s %q %s", kind, per, f.Canonical())}
}

func (it *Item) within(other *Item) bool {
	return it.Kind == other.Kind && it.Filter.Implies(other.Filter)
}

// mayBePieceOf reports whether the item's feed may serve another item together with others. Only shorter filters may, which
// the other does not include, so that of those that cover each other it is always the same that is left out.
func (it *Item) mayBePieceOf(whole *Item) bool {
	return len(it.Filter.Canonical()) < len(whole.Filter.Canonical()) && !it.Filter.Implies(whole.Filter)
}

// A supply is the feeds of one origin on one link.
type supply struct {
	origin *origin
	peer   *peer
	// path runs from the origin to the peer.
	path []string
	// bounds are the filters that cut its messages down on that path.
	bounds []string
	feeds  map[uint64]*feed
	byKey  map[string][]*feed
	// wide holds the feeds that can serve narrower filters, by kind.
	wide map[Kind]*wider.Index[*feed]
	all  wider.Narrower[*feed]
	// turns holds, for each item with a proposal out, the talks that wait for its answer.
	// Only one is out at a time, so that interests which arrive together still share.
	turns map[string][]*talk
}

// supplyFor returns the way for a talk to go: its own, the origin's, or else the best. It is nil if there is none.
func (s *Site) supplyFor(t *talk) *supply {
	if t.via != nil {
		return t.via
	}
	if t.origin.supply == nil {
		s.resupply(t.origin, s.supplyOn(t.origin, s.route(t.origin, t.below)))
	}
	return t.origin.supply
}

// supplyOn returns a supply with no feeds, for a path from this site to an origin, or nil.
func (s *Site) supplyOn(o *origin, path []string) *supply {
	if len(path) < 2 {
		return nil
	}
	p := s.neighbour(path[1])
	if p == nil {
		return nil
	}
	path = slices.Clone(path)
	slices.Reverse(path)
	return &supply{
		origin: o, peer: p, path: path[:len(path)-1],
		feeds: map[uint64]*feed{}, byKey: map[string][]*feed{}, turns: map[string][]*talk{},
		wide: map[Kind]*wider.Index[*feed]{Complete: {}, Retained: {}},
	}
}

func (s *Site) resupply(o *origin, next *supply) {
	s.abandonMove(o)
	if next != o.supply {
		o.supply = next
		s.do(Take{Origin: o.name, From: next.link()})
	}
}

func (from *supply) link() Link {
	if from == nil {
		return 0
	}
	return from.peer.link
}

// suppliedBy returns the named origin, if its messages come through this peer.
func (s *Site) suppliedBy(p *peer, name string) *origin {
	if o := s.origins[name]; o != nil && o.supply.link() == p.link {
		return o
	}
	return nil
}

func (s *Site) forget(o *origin) {
	for _, w := range inOrderIf(s.wants, func(w *want) bool { return w.claims[o.name] != nil }) {
		s.unclaim(w.claims[o.name])
	}
	delete(s.origins, o.name)
	s.do(Forget{o.name})
}
