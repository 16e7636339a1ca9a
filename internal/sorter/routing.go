package sorter

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// maxChannels bounds the channels whose subjects and counts are kept. Others work too, more slowly and uncounted.
const maxChannels = 1 << 16

// With over behindMessages waiting, or over placedEachSecond a second, the counts of channels come from one message in
// PlaceOneIn.
const (
	behindMessages   = 2 * pageMessages
	placedEachSecond = 2000
)

// PlaceOneIn is how few a busy sorter places of the messages that no channel will carry.
const PlaceOneIn = 16

// routing is the tree in force, and what the sorter has worked out from it.
type routing struct {
	tree     *hierarchy.Tree
	pinned   bool
	slots    []filter.Slot
	channels map[int]*channel // by leaf, for those that have had traffic

	// breakEven is how many covered interests a message must match for one publish on its channel to cost less than one
	// for each.
	breakEven int
	// sampling says that a message which will not go out on its channel is placed only now and then, for the count.
	sampling bool
	// second is when the count of messages was last taken, and sortedBefore what it was.
	second       time.Time
	sortedBefore uint64
}

type channel struct {
	subject  string
	levels   hierarchy.Levels
	messages uint64
	// watched says that it is pinned or has a plain subscriber, so that every message goes out on it.
	watched bool
	// dotted, if set, is its subject as a subscriber over MQTT spells it. dottedOnly says that this serves all who watch it.
	dotted     string
	dottedOnly bool
	// asOf is the count of changes to the plain subscribers when these were worked out.
	asOf uint64
}

func (s *Sorter) setTree(tree *hierarchy.Tree) {
	old := s.slots
	s.routing = routing{tree: tree, pinned: len(tree.Pins()) > 0, channels: map[int]*channel{}}
	for _, field := range tree.Fields() {
		s.slots = append(s.slots, s.index.Watch(field))
	}
	for _, slot := range old {
		s.index.Unwatch(slot)
	}
}

// setPlacing fixes for one batch which messages are placed on the tree, and which go out on their channels.
//
// The server remembers the subscribers of 512 subjects for each connection. With more channels in use than that, it
// searches through the wildcards anew for most messages, so a channel must serve more interests to pay.
func (s *Sorter) setPlacing(behind bool) {
	if s.scratch.now.Sub(s.second) > time.Second {
		s.second, s.sortedBefore = s.scratch.now, s.counts.Sorted
	}
	s.sampling = (behind || s.counts.Sorted-s.sortedBefore > placedEachSecond) && !s.pinned && s.plain.onTree == 0
	switch {
	case s.scratch.now.Before(s.bypassed):
		s.breakEven = math.MaxInt
	case len(s.channels) >= 500:
		s.breakEven = 6
	default:
		s.breakEven = 2
	}
}

// Bypass serves covered interests on their own subjects for a time, as if there were no tree. That is how its saving is measured.
func (s *Sorter) Bypass(long time.Duration) {
	s.later(func() { s.bypassed = time.Now().Add(long) })
}

// A placement is a message's leaf, and how many messages it counts for there: 0 if it was not placed.
type placement struct {
	leaf   int
	weight uint64
}

// place finds the leaf of the message that a worker has just matched.
func (s *Sorter) place(w *worker, matched []*entry) placement {
	weight := uint64(1)
	if s.sampling && !coveredAtLeast(matched, s.breakEven) {
		if weight = PlaceOneIn; rand.Uint32N(PlaceOneIn) != 0 {
			return placement{}
		}
	}
	w.values = w.values[:0]
	for _, slot := range s.slots {
		w.values = append(w.values, w.matcher.Value(slot))
	}
	return placement{s.tree.Place(w.values), weight}
}

func coveredAtLeast(entries []*entry, n int) bool {
	for i := 0; n > 0 && n <= len(entries)-i; i++ {
		if entries[i].sender.Covered() {
			n--
		}
	}
	return n == 0
}

// count counts a message on its channel, and returns that, or nil if it was not placed.
func (s *Sorter) count(p placement) *channel {
	if p.weight == 0 {
		return nil
	}
	c := s.channels[p.leaf]
	if c == nil {
		c = &channel{levels: s.tree.Levels(p.leaf)}
		s.address(p.leaf, c)
		if len(s.channels) < maxChannels {
			s.channels[p.leaf] = c
		}
	}
	if c.asOf != s.plain.changes {
		s.findWatchers(p.leaf, c)
	}
	c.messages += p.weight
	return c
}

func (s *Sorter) address(leaf int, c *channel) {
	c.subject = wire.ChannelSubject(s.config.Space, s.tree.Spoken(leaf), s.token)
	s.findWatchers(leaf, c)
}

func (s *Sorter) findWatchers(leaf int, c *channel) {
	l := &s.plain
	c.watched, c.dotted, c.dottedOnly, c.asOf = s.tree.Pinned(leaf), "", false, l.changes
	if l.onTree == 0 {
		return
	}
	// Its end token is no sorter's, so a cover that happens to match it takes nothing from it.
	if dotted := hierarchy.Dotted(c.subject); dotted != c.subject && l.dotted.Matches(dotted+"~") {
		c.dotted, c.dottedOnly = dotted+"~", !l.narrow.Matches(c.subject)
	}
	c.watched = c.watched || c.dotted != "" || l.all.Matches(c.subject)
}

// Tree returns the tree in force.
func (s *Sorter) Tree() *hierarchy.Tree {
	s.lock()
	defer s.unlock()
	return s.tree
}

// Rewrite puts a tree in force between two messages, and offers each migrating subscriber its new cover. Sorting goes
// on while the covers are worked out.
//
// It reports false, and changes nothing, if a plain subscriber would lose its channel. That one came too late for the
// tree to know of it, and the next tree will hold its channel or refuse it.
func (s *Sorter) Rewrite(tree *hierarchy.Tree) bool {
	s.rewriting.Lock()
	defer s.rewriting.Unlock()
	covers, held := map[*filter.Filter]cover{}, map[string]bool{}
	for _, in := range s.config.Interests.All() {
		if in.Space == s.config.Space && migrating(in) {
			covers[in.Filter] = s.cover(tree, in)
		}
	}
	for _, path := range tree.Holds() {
		held[path] = true
	}

	s.lock()
	defer s.unlock()
	if s.strands(tree, held) {
		return false
	}
	s.setTree(tree)
	for subject := range s.plain.awaited {
		s.stopAwaiting(subject)
	}
	for _, e := range s.entries {
		if !migrating(e.Interest) {
			continue
		}
		cover, known := covers[e.Filter]
		if !known {
			cover = s.cover(tree, e.Interest)
		}
		s.offer(e, cover)
	}
	return true
}

func migrating(in *interest.Interest) bool { return in.Started && in.CanMigrate() }

// A cover is the subjects to offer an interest, and the levels that a message's channel must have to be among them.
type cover struct {
	subjects []string
	needs    hierarchy.Levels
}

func (s *Sorter) cover(tree *hierarchy.Tree, in *interest.Interest) (c cover) {
	if !migrating(in) {
		return c
	}
	offer, covered := tree.Offer(in.Filter)
	if !covered {
		return c
	}
	for _, path := range offer.Leaves {
		c.subjects = append(c.subjects, wire.CoverSubject(s.config.Space, path, true))
	}
	for _, path := range offer.Inner {
		c.subjects = append(c.subjects, wire.CoverSubject(s.config.Space, path, false))
	}
	c.needs = offer.Needs
	return c
}

// servedOn reports whether a publish on a channel reaches the entry, given that the message matches it.
func (e *entry) servedOn(c *channel) bool { return e.sender.Covered() && c.levels.Has(e.needs) }

func (s *Sorter) offer(e *entry, c cover) {
	if e.lagging != nil { // a channel's messages would overtake it
		return
	}
	e.needs = c.needs
	if notice, changed := e.sender.Offer(s.token, c.subjects); changed {
		e.Counters.Covered.Store(false)
		s.notify(e, notice)
	}
}

// Disown ends every cover, even for a subscriber that has missed an offer and will miss this one. The sorter takes
// another token, which nobody has had a marker for, and offers the covers again under that.
func (s *Sorter) Disown() {
	s.later(func() {
		covers := map[*entry]cover{}
		for _, e := range s.entries {
			if subjects := e.sender.Cover(); len(subjects) > 0 {
				covers[e] = cover{subjects, e.needs}
				s.offer(e, cover{})
			}
		}
		s.disowned++
		s.token = fmt.Sprint(s.config.Name, "-", s.disowned)
		for leaf, c := range s.channels {
			s.address(leaf, c)
		}
		for e, cover := range covers {
			s.offer(e, cover)
		}
	})
}

// A Reach reports whether what is published on a cover gets to the subscriber of a private subject.
type Reach func(private string, cover []string) bool

// Confirm takes a client's word that it is subscribed to the cover that this sorter offered. If reach is set and denies
// it, the confirmation counts as lost.
func (s *Sorter) Confirm(confirm wire.Confirm, reach Reach) {
	s.later(func() {
		e := s.entries[confirm.ID]
		if e == nil || reach != nil && !reach(e.Subject, e.sender.Cover()) {
			return
		}
		if marker, current := e.sender.Confirm(s.token, confirm.Offer); current {
			e.Counters.Covered.Store(true)
			s.counts.Migrations++
			s.notify(e, marker)
		}
	})
}

// Traffic returns the tree in force and, by leaf, the messages that it has placed: an estimate, if the sorter has
// been behind. Leaves with none are left out.
func (s *Sorter) Traffic() (*hierarchy.Tree, map[int]uint64) {
	s.lock()
	defer s.unlock()
	messages := make(map[int]uint64, len(s.channels))
	for leaf, c := range s.channels {
		messages[leaf] = c.messages
	}
	return s.tree, messages
}
