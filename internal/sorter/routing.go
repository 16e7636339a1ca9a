package sorter

import (
	"math/rand/v2"

	"github.com/nats-io/nats-server/v2/server/gsl"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// maxChannels bounds the channels whose subjects and counts are kept. Others work too, more slowly and uncounted.
const maxChannels = 1 << 16

// With over behindBytes in the queue, the counts of channels come from one message in placeOneIn.
const (
	behindBytes = 2 * pageBytes
	placeOneIn  = 16
)

// routing is the tree in force, and what the sorter has worked out from it.
type routing struct {
	tree     *hierarchy.Tree
	pinned   bool
	slots    []filter.Slot
	values   []filter.Value
	channels map[int]*channel // by leaf, for those that have had traffic
}

type channel struct {
	subject  string
	messages uint64
	// watched says that it is pinned or has a plain subscriber, so that every message goes out on it.
	watched bool
}

func (s *Sorter) setTree(tree *hierarchy.Tree) {
	old := s.slots
	s.routing = routing{tree: tree, pinned: len(tree.Pins()) > 0, values: make([]filter.Value, len(tree.Fields())), channels: map[int]*channel{}}
	for _, field := range tree.Fields() {
		s.slots = append(s.slots, s.index.Watch(field))
	}
	for _, slot := range old {
		s.index.Unwatch(slot)
	}
}

// place returns the channel of the message that was last matched, and counts the message there.
//
// When the sorter is behind, a message that will not go out on its channel is placed only now and then, for the count,
// and the channel is otherwise nil.
func (s *Sorter) place(needed bool) *channel {
	weight := uint64(1)
	if !needed && s.scratch.behind && !s.pinned && !s.hasPlain {
		if weight = placeOneIn; rand.Uint32N(placeOneIn) != 0 {
			return nil
		}
	}
	for i, slot := range s.slots {
		s.values[i] = s.matcher.Value(slot)
	}
	leaf := s.tree.Place(s.values)
	c := s.channels[leaf]
	if c == nil {
		c = &channel{subject: s.config.Space.Channel(s.tree.Path(leaf), s.config.Name)}
		c.watched = s.watched(leaf, c)
		if len(s.channels) < maxChannels {
			s.channels[leaf] = c
		}
	}
	c.messages += weight
	return c
}

func (s *Sorter) watched(leaf int, c *channel) bool {
	return s.tree.Pinned(leaf) || s.plain.HasInterest(c.subject)
}

// breakEven is how many covered interests a message must match for one publish on its channel to cost less than one
// for each. The server remembers the subscribers of 512 subjects for each connection; with more channels in use than
// that, it searches through the wildcards anew for most messages.
func (s *Sorter) breakEven() int {
	if len(s.channels) < 500 {
		return 2
	}
	return 6
}

// SetPlain replaces the subjects, wildcards included, to which clients that do not migrate are subscribed. Each channel
// that one of them matches gets all its messages.
func (s *Sorter) SetPlain(subjects []string) {
	plain := gsl.NewSimpleSublist()
	for _, subject := range subjects {
		_ = plain.Insert(subject, struct{}{}) // an invalid subject matches nothing
	}
	s.later(func() {
		s.plain, s.hasPlain = plain, len(subjects) > 0
		for leaf, c := range s.channels {
			c.watched = s.watched(leaf, c)
		}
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
		subjects[i] = s.config.Space.Beneath(path)
	}
	return subjects
}

func (s *Sorter) offer(e *entry, cover []string) {
	if notice, changed := e.sender.Offer(s.config.Name, cover); changed {
		e.Counters.Covered.Store(false)
		s.notify(e, notice)
	}
}

// Confirm takes a client's word that it is subscribed to the cover that this sorter offered.
func (s *Sorter) Confirm(confirm wire.Confirm) {
	s.later(func() {
		e := s.entries[confirm.ID]
		if e == nil {
			return
		}
		if marker, current := e.sender.Confirm(s.config.Name, confirm.Offer); current {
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
