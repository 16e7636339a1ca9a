package sorter

import (
	"fmt"
	"math/rand/v2"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// maxChannels bounds the channels whose subjects and counts are kept. Others work too, more slowly and uncounted.
const maxChannels = 1 << 16

// With over behindMessages waiting, the counts of channels come from one message in placeOneIn.
const (
	behindMessages = 2 * pageMessages
	placeOneIn     = 16
)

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
}

type channel struct {
	subject  string
	messages uint64
	// watched says that it is pinned or has a plain subscriber, so that every message goes out on it.
	watched bool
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
	if s.plain.changed {
		s.plain.changed = false
		for leaf, c := range s.channels {
			c.watched = s.watched(leaf, c)
		}
	}
	s.sampling = behind && !s.pinned && len(s.plain.subscribers) == 0
	if s.breakEven = 2; len(s.channels) >= 500 {
		s.breakEven = 6
	}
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
		if weight = placeOneIn; rand.Uint32N(placeOneIn) != 0 {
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
		c = new(channel)
		s.address(p.leaf, c)
		if len(s.channels) < maxChannels {
			s.channels[p.leaf] = c
		}
	}
	c.messages += p.weight
	return c
}

func (s *Sorter) address(leaf int, c *channel) {
	c.subject = wire.ChannelSubject(s.config.Space, s.tree.Path(leaf), s.token)
	c.watched = s.watched(leaf, c)
}

func (s *Sorter) watched(leaf int, c *channel) bool {
	return s.tree.Pinned(leaf) || s.plain.set.Matches(c.subject)
}

// plainSubjects are those, wildcards included, to which clients that do not migrate are subscribed.
type plainSubjects struct {
	set         natsd.SubjectSet
	subscribers map[string]int
	// changed says that the channels do not know of it yet.
	changed bool
}

// SetPlain says how many clients that do not migrate are subscribed to a subject, which may have wildcards. Each channel
// that such a subject matches gets all its messages.
func (s *Sorter) SetPlain(subject string, subscribers int) {
	s.later(func() {
		switch had := s.plain.subscribers[subject] > 0; {
		case subscribers == 0:
			delete(s.plain.subscribers, subject)
			s.plain.set.Remove(subject)
			s.plain.changed = true
			return
		case !had:
			s.plain.set.Add(subject)
			s.plain.changed = true
		}
		s.plain.subscribers[subject] = subscribers
	})
}

// Tree returns the tree in force.
func (s *Sorter) Tree() *hierarchy.Tree {
	s.lock()
	defer s.unlock()
	return s.tree
}

// Rewrite puts a tree in force between two messages, and offers each migrating subscriber its new cover. Sorting goes
// on while the covers are worked out.
func (s *Sorter) Rewrite(tree *hierarchy.Tree) {
	s.rewriting.Lock()
	defer s.rewriting.Unlock()
	covers := map[*filter.Filter][]string{}
	for _, in := range s.config.Interests.All() {
		if in.Space == s.config.Space && migrating(in) {
			covers[in.Filter] = s.cover(tree, in)
		}
	}

	s.lock()
	defer s.unlock()
	s.setTree(tree)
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
}

func migrating(in *interest.Interest) bool { return in.Started && in.CanMigrate() }

// cover returns the subjects to offer an interest, if any.
func (s *Sorter) cover(tree *hierarchy.Tree, in *interest.Interest) []string {
	if !migrating(in) {
		return nil
	}
	paths, covered := tree.Cover(in.Filter)
	if !covered {
		return nil
	}
	subjects := make([]string, len(paths))
	for i, path := range paths {
		channel, _ := tree.Channel(path)
		subjects[i] = wire.CoverSubject(s.config.Space, path, len(channel.Children()) == 0)
	}
	return subjects
}

func (s *Sorter) offer(e *entry, cover []string) {
	if e.lagging != nil { // a channel's messages would overtake it
		return
	}
	if notice, changed := e.sender.Offer(s.token, cover); changed {
		e.Counters.Covered.Store(false)
		s.notify(e, notice)
	}
}

// Disown ends every cover, even for a subscriber that has missed an offer and will miss this one. The sorter takes
// another token, which nobody has had a marker for, and offers the covers again under that.
func (s *Sorter) Disown() {
	s.later(func() {
		covers := map[*entry][]string{}
		for _, e := range s.entries {
			if cover := e.sender.Cover(); len(cover) > 0 {
				covers[e] = cover
				s.offer(e, nil)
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
