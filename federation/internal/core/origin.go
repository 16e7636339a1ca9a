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

	supply   *supply
	move     *move
	nextMove time.Time
	// waiting holds the claims that are to be negotiated, and seeking counts those that are.
	waiting []*claim
	seeking int
	// remembered holds the thinned grants by their item's key, for consumers that resume.
	remembered map[string][]*grant
	puller     puller
	pulls      map[string]relayedPull // by reader
}

func newOrigin(name string) *origin {
	return &origin{name: name, remembered: map[string][]*grant{}, pulls: map[string]relayedPull{}}
}

func (o *origin) offers() bool { return o.away.IsZero() && o.advert.Offers != "" }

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

// A supply is the feeds of one origin on one link.
type supply struct {
	origin *origin
	peer   *peer
	// path runs from the origin to the peer.
	path  []string
	feeds map[uint64]*feed
	byKey map[string][]*feed
	// wide holds the feeds that can serve narrower filters, by kind.
	wide map[Kind]*wider.Index[*feed]
	// turns holds, for each item with a proposal out, the talks that wait for its answer.
	// Only one is out at a time, so that interests which arrive together still share.
	turns map[string][]*talk
}

// supplyFor returns the way for a talk to go: its own, the origin's, or else the cheapest. It is nil if there is none.
func (s *Site) supplyFor(t *talk) *supply {
	if t.via != nil {
		return t.via
	}
	if t.origin.supply == nil {
		s.resupply(t.origin, s.cheapest(t.origin))
	}
	return t.origin.supply
}

func (s *Site) cheapest(o *origin) *supply {
	path := s.view.Path(s.config.Name, o.name)
	if len(path) < 2 {
		return nil
	}
	p := s.neighbour(path[1])
	if p == nil {
		return nil
	}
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
