// Package core decides all that a site says to its neighbours about feeds, and which messages go where. It has no
// sockets, goroutines, locks or clock, and no randomness but what it is given, so any run of it can be replayed.
//
// An interest makes a claim on every origin. The claim is negotiated with the next site toward that origin, which is a
// ChaNE middleman like this one. What is agreed on a link is a commitment: a feed at its consumer's end, and a grant at
// its provider's. A site takes all of an origin's messages through one neighbour, so they keep their order and cross no
// link twice.
package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
)

// forgetAfter is how long an unreachable origin's claims are kept, so that they can resume.
const forgetAfter = time.Hour

// Config is what never changes in a Site's life.
type Config struct {
	// Epoch differs for each run of the site.
	Name, Epoch string
	// Limits apply to other sites' filters.
	Limits  filter.Limits
	Retains bool
	Random  *rand.Rand
	// Logins reports whether subscribers have accounts of their own in Books.
	Logins func() bool
	Books  Books
}

// A Topology is an unchanging view of the sites in reach. The mesh's is one, and describes the methods.
type Topology interface {
	Sites() []string
	Instance(site string) string
	Session(site string) string
	Attribute(site, key string) []byte
	Neighbours(site string) []string
	Boundary() mesh.Boundary
	Bound(by, site string) (mesh.Bound, bool)
	Path(from, to string) []string
	Cost(from, to string) (time.Duration, bool)
	PathCost(path []string) (time.Duration, bool)
}

// A Site is the state of one site's feeds. A step is a call of Advance, any number of events, and a call of Work. The
// first step must begin with Reconfigure and Survey.
type Site struct {
	config  Config
	policy  *Policy
	view    Topology
	now     time.Time
	work    []Work
	lastID  uint64
	stopped bool

	self    *origin
	origins map[string]*origin
	peers   map[Link]*peer
	meters  map[string]*meter
	// unreviewed holds the feeds whose sharers or terms have changed in this step.
	unreviewed map[uint64]*feed
	// waiting holds the feeds that are to be reviewed at a later time.
	waiting     map[uint64]*feed
	moves, held uint64
	// parsed holds the bounds that have been used, by their text.
	parsed map[string]*filter.Filter

	// accounts holds what logins owe, and unshared the tariffs whose price or users have changed in this step.
	accounts map[string]*accrual
	unshared map[*tariff]struct{}
	specials map[specialKey]special
	accruals uint64
	billsDue bool
	consuming
	providing
}

// New returns a Site that knows of no other.
func New(config Config) *Site {
	return &Site{
		config: config, self: newOrigin(config.Name),
		origins: map[string]*origin{}, peers: map[Link]*peer{}, meters: map[string]*meter{}, unreviewed: map[uint64]*feed{},
		waiting: map[uint64]*feed{}, parsed: map[string]*filter.Filter{},
		accounts: map[string]*accrual{}, unshared: map[*tariff]struct{}{}, specials: map[specialKey]special{},
		consuming: consuming{
			wants: map[string]*want{}, unreported: map[string]*want{}, retries: map[uint64]*claim{},
			awaited: map[string]time.Time{}, outcomes: map[string]uint64{},
		},
		providing: providing{grants: map[string]*grant{}, orphans: map[string]*grant{}},
	}
}

// Advance gives the time of the events that follow.
func (s *Site) Advance(now time.Time) { s.now = now }

// Work ends a step. It negotiates for what the events have left wanting, gives up what they have left unused, and
// returns what the caller must do, in order, before the next step.
func (s *Site) Work() []Work {
	if !s.stopped {
		s.followUp()
	}
	s.apportion()
	if s.billsDue {
		s.billsDue = false
		s.do(Post{})
	}
	work := s.work
	s.work = nil
	return work
}

func (s *Site) followUp() {
	origins := inOrder(s.origins)
	for busy := true; busy; {
		busy = len(s.unreviewed)+len(s.unshared) > 0
		for _, o := range origins {
			busy = s.seekWaiting(o) || busy
			busy = s.keepReplaying(o) || busy
		}
		s.apportion()
		for _, f := range drain(&s.unreviewed) {
			s.review(f)
		}
	}
	for _, o := range origins {
		if o.supply != nil && len(o.supply.feeds)+len(o.supply.turns) == 0 {
			s.resupply(o, nil)
		}
		s.keepPulling(o)
	}
	s.dropPositions(origins)
	for _, w := range drain(&s.unreported) {
		s.report(w)
	}
}

// Tick does what time brings. It is due several times a second, unless the site is Idle.
func (s *Site) Tick() {
	s.Audit()
	for _, c := range inOrderIf(s.retries, func(c *claim) bool { return !s.now.Before(c.retryAt) || s.funded(c) }) {
		s.enqueue(c)
	}
	for _, f := range inOrderIf(s.waiting, func(f *feed) bool { return !s.now.Before(f.reviewAt) }) {
		delete(s.waiting, f.id)
		f.challenged, s.unreviewed[f.id] = true, f
	}
	s.self.sweepReplays(s.now)
	for _, g := range inOrderIf(s.orphans, func(g *grant) bool { return !s.now.Before(g.lapses) }) {
		s.end(g)
	}
	for _, o := range inOrder(s.origins) {
		if !o.away.IsZero() && s.now.Sub(o.away) > forgetAfter && o.supply == nil && !o.puller.storing {
			s.forget(o)
		}
		o.forgive(s.now)
		o.sweepReplays(s.now)
		s.considerMove(o)
	}
	for _, p := range s.peers {
		p.sweepHearings(s.now)
	}
	s.answerAll()
}

// Idle reports whether time brings nothing.
func (s *Site) Idle() bool { return len(s.origins)+len(s.peers)+len(s.orphans) == 0 }

// An Advert is what a site tells all others of its own messages, as JSON under AdvertKey.
type Advert struct {
	// Offers changes with the offers, and is empty if there are none.
	Offers  string `json:"offers,omitempty"`
	Retains bool   `json:"retains,omitempty"`
	// Priced says that some offer has a price, and Margin is what the site adds to those that it passes on.
	Priced bool    `json:"priced,omitempty"`
	Margin float64 `json:"margin,omitempty"`
	// Revision says which notes and records the site can read.
	Revision int `json:"revision,omitempty"`
	// Types has PACKAGE=DIGEST for each of its Protobuf packages, with spaces between.
	Types string `json:"types,omitempty"`
}

// Revision is this release's. Sites before 1 take no replays, places or new prices.
const Revision = 1

// knows reports whether a site can read all that this one might send it.
func (s *Site) knows(site string) bool {
	return s.origins[site] != nil && s.origins[site].advert.Revision >= Revision
}

// AdvertKey names the attribute that holds a site's Advert.
const AdvertKey = "feeds"

// Survey takes a new topology, and reports whether any other site offers messages. Until one has, only durable
// interests need be declared.
func (s *Site) Survey(view Topology) (offered bool) {
	s.view = view
	for _, o := range s.origins {
		if o.away.IsZero() && view.Instance(o.name) == "" {
			o.away = s.now
		}
		o.routed = false
	}
	changed := map[string]*origin{}
	for _, site := range view.Sites() {
		var advert Advert
		if site == s.config.Name || json.Unmarshal(view.Attribute(site, AdvertKey), &advert) != nil || advert.Margin < 0 || advert.Margin > MostMargin {
			continue
		}
		offered = offered || advert.Offers != ""
		if s.origins[site] == nil {
			s.origins[site] = newOrigin(site)
		}
		o, session := s.origins[site], view.Session(site)
		if o.advert != advert || o.session != session || !o.away.IsZero() {
			o.advert, o.session, o.away, changed[site] = advert, session, time.Time{}, o
		}
	}
	for _, o := range inOrderIf(s.origins, func(o *origin) bool { return o.away.IsZero() }) {
		if closedBy := s.closedBy(o); closedBy != o.closedBy {
			o.closedBy, changed[o.name] = closedBy, o
		}
	}
	s.enforceBounds(func(*origin) bool { return true })
	for _, o := range inOrder(changed) {
		for _, w := range inOrder(s.wants) {
			if c := w.claims[o.name]; c != nil && o.closedBy != "" {
				s.unclaim(c)
			} else {
				s.claim(w, o)
			}
		}
	}
	return offered
}

// closedBy returns the site whose boundary leaves this one's interests no path to an origin, or "".
func (s *Site) closedBy(o *origin) string {
	path := s.view.Path(s.config.Name, o.name)
	for i := range path {
		if s.closer(path[i:i+1], path[i+1:]) != "" && s.route(o, nil) == nil {
			return path[i]
		}
	}
	return ""
}

// Stop ends every commitment. The step that it is in is the last.
func (s *Site) Stop() {
	s.stopped = true
	for _, p := range inOrder(s.peers) {
		s.drop(p, "this site's links are closing")
	}
	for _, g := range inOrder(s.orphans) {
		s.end(g)
	}
}

// origin returns this site or another, or nil for one that it has not heard of.
func (s *Site) origin(site string) *origin {
	if site == s.config.Name {
		return s.self
	}
	return s.origins[site]
}

func (s *Site) do(work Work) { s.work = append(s.work, work) }

func (s *Site) newID() uint64 {
	s.lastID++
	return s.lastID
}

func (s *Site) full() bool { return s.consumers+s.given() >= s.policy.MaxCommitments }

func (s *Site) fullReason() string {
	return fmt.Sprintf("site %s has given its most commitments, %d", s.config.Name, s.policy.MaxCommitments)
}

// inOrderIf returns the values that keep accepts, by their keys. Whatever shapes the work reads a map through it.
func inOrderIf[K cmp.Ordered, V any](m map[K]V, keep func(V) bool) (values []V) {
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(m)), func(key K) bool { return !keep(m[key]) })
	slices.Sort(keys)
	for _, key := range keys {
		values = append(values, m[key])
	}
	return values
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

func inOrder[K cmp.Ordered, V any](m map[K]V) []V { return inOrderIf(m, func(V) bool { return true }) }

// drain empties a map, and lets go of its room.
func drain[K cmp.Ordered, V any](m *map[K]V) []V {
	if len(*m) == 0 {
		return nil
	}
	values := inOrder(*m)
	*m = map[K]V{}
	return values
}

// remove takes a value out of one of a map's lists, and the list out of the map once it is empty.
func remove[V comparable](lists map[string][]V, key string, value V) {
	lists[key] = slices.DeleteFunc(lists[key], func(other V) bool { return other == value })
	if len(lists[key]) == 0 {
		delete(lists, key)
	}
}
