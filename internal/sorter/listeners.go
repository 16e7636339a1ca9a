package sorter

import (
	"maps"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Sorting waits for a channel to grow for at most longestWait at a stretch, and for one part in waitShare of the time.
const (
	longestWait = 400 * time.Millisecond
	waitShare   = 5
)

// Listeners are the plain subscribers of one subject: those that do not migrate.
type Listeners struct {
	Subscribers int
	// Joined changes whenever one more arrives.
	Joined uint64
}

// listeners holds the subjects, wildcards included, that have plain subscribers.
type listeners struct {
	bySubject map[string]Listeners
	// all has those that reach the tree's channels, and onTree counts them. dotted are the ones that spell a nested field
	// as MQTT must, with a dot for its slash, and narrow the ones that such a spelling can escape.
	all, dotted, narrow natsd.SubjectSet
	onTree              int
	named               natsd.SubjectSet
	// hearing remembers which named channels have a subscriber.
	hearing map[string]bool
	// changes counts the changes, and changed is rung for each.
	changes uint64
	changed chan struct{}

	// refused are the subjects that the tree need not serve.
	refused map[string]bool
	// awaited are those whose channels have yet to grow. grown is closed when the last has.
	awaited map[string]bool
	grown   chan struct{}
	// waits counts in microseconds.
	waits *rate.Limiter
}

func newListeners() listeners {
	return listeners{
		bySubject: map[string]Listeners{}, hearing: map[string]bool{}, awaited: map[string]bool{}, changes: 1, changed: make(chan struct{}, 1),
		all: natsd.NewSubjectSet(), dotted: natsd.NewSubjectSet(), narrow: natsd.NewSubjectSet(), named: natsd.NewSubjectSet(),
		waits: rate.NewLimiter(1e6/waitShare, int(2*longestWait.Microseconds())),
	}
}

// SetPlain says how many clients that do not migrate are subscribed to a subject, which may have wildcards. Each channel
// that such a subject matches gets all its messages.
func (s *Sorter) SetPlain(subject string, subscribers int) {
	onTree := natsd.Collide(subject, wire.Beneath(s.config.Space, ""))
	named := s.config.Space == wire.Events && natsd.Collide(subject, wire.NamedPrefix+">")
	if !onTree && !named {
		return
	}
	s.later(func() {
		l := &s.plain
		before := l.bySubject[subject]
		l.changes++
		loop.Ring(l.changed)
		if subscribers > before.Subscribers {
			before.Joined = l.changes
		}
		if l.bySubject[subject] = (Listeners{subscribers, before.Joined}); subscribers == 0 {
			delete(l.bySubject, subject)
		}
		if (subscribers > 0) == (before.Subscribers > 0) {
			return
		}
		change, step := natsd.SubjectSet.Add, 1
		if subscribers == 0 {
			change, step = natsd.SubjectSet.Remove, -1
		}
		if named {
			change(l.named, subject)
			clear(l.hearing)
		}
		if onTree {
			l.onTree += step
			s.enlist(subject, change)
		}
	})
}

// enlist adds a subject of the tree to the sets to which it belongs, or removes it.
func (s *Sorter) enlist(subject string, change func(natsd.SubjectSet, string)) {
	l := &s.plain
	change(l.all, subject)
	if strings.ContainsAny(subject, "/*") {
		change(l.narrow, subject)
	}
	path, ok := wire.ChannelPath(s.config.Space, subject)
	if !ok {
		return
	}
	if hierarchy.IsDotted(path) {
		change(l.dotted, subject)
	}
	if len(l.awaited) == 0 {
		l.grown = make(chan struct{})
	}
	l.awaited[subject] = true
	s.stopAwaiting(subject)
}

// stopAwaiting ends the wait for a subject that is served, refused or given up.
func (s *Sorter) stopAwaiting(subject string) {
	l := &s.plain
	path, _ := wire.ChannelPath(s.config.Space, subject)
	if l.bySubject[subject].Subscribers > 0 && !l.refused[subject] && !s.tree.Has(s.tree.Respell(path)) {
		return
	}
	if delete(l.awaited, subject); len(l.awaited) == 0 {
		close(l.grown)
	}
}

// awaitChannels holds sorting back, briefly, while the tree grows a channel that someone has just subscribed to. Like any
// NATS subscription, that one then misses nothing published after it. It lets go of the lock meanwhile.
func (s *Sorter) awaitChannels() {
	l := &s.plain
	if len(l.awaited) == 0 {
		return
	}
	began, grown := time.Now(), l.grown
	timer := time.NewTimer(min(time.Duration(l.waits.Tokens())*time.Microsecond, longestWait))
	defer timer.Stop()
	s.unlock()
	select {
	case <-grown:
	case <-timer.C:
	}
	s.lock()
	l.waits.ReserveN(time.Now(), int(min(time.Since(began), longestWait).Microseconds()))
	if l.grown == grown && len(l.awaited) > 0 {
		clear(l.awaited)
		close(grown)
	}
}

// Plain returns the subjects that have plain subscribers, and reach this sorter's channels or the named ones.
func (s *Sorter) Plain() map[string]Listeners {
	s.lock()
	defer s.unlock()
	return maps.Clone(s.plain.bySubject)
}

// PlainChanged is rung after each change to Plain. It is for one reader.
func (s *Sorter) PlainChanged() <-chan struct{} { return s.plain.changed }

// SetRefused replaces the subjects of Plain whose channels the tree cannot grow or keep. The sorter keeps the map.
func (s *Sorter) SetRefused(subjects map[string]bool) {
	s.later(func() {
		s.plain.refused = subjects
		for subject := range s.plain.awaited {
			s.stopAwaiting(subject)
		}
	})
}

// strands reports whether a tree would take a channel from a subscriber that it was made without knowing of.
func (s *Sorter) strands(tree *hierarchy.Tree, held map[string]bool) bool {
	for subject := range s.plain.bySubject {
		path, ok := wire.ChannelPath(s.config.Space, subject)
		if !ok || held[path] || s.plain.refused[subject] {
			continue
		}
		if path = s.tree.Respell(path); !held[path] && s.tree.Has(path) && !tree.Keeps(s.tree, path) {
			return true
		}
	}
	return false
}

// hears reports whether the subject of a named channel has a subscriber.
func (l *listeners) hears(subject string) bool {
	const mostRemembered = 1 << 14
	heard, known := l.hearing[subject]
	if !known {
		if len(l.hearing) >= mostRemembered {
			clear(l.hearing)
		}
		heard = l.named.Matches(subject)
		l.hearing[subject] = heard
	}
	return heard
}
