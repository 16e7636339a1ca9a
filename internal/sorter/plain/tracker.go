// Package plain turns plain NATS subscriptions into work for the sorters: a where or answer subject into an interest, and a
// subscription to channels into the duty to publish on them. It also says who subscribes to each watch subject.
//
// The server tells the door when a subject gets its first subscriber anywhere in the site, and when it loses its last. That
// comes in order with the messages, so it alone decides whether a subject is served. Who the subscribers are is looked up
// then, and again in a review after a change that the server did not tell of. The other nodes report theirs.
package plain

import (
	"context"
	"hash/maphash"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// A review looks at reviewedPerBeat subjects in a beat, and lets go of the lock after each reviewedTogether.
	reviewedPerBeat  = 1024
	reviewedTogether = 64
)

// Config is what a Tracker needs.
type Config struct {
	Server       *natsd.Server
	Interests    *interest.Table
	Sorters      map[wire.Space]*sorter.Sorter
	MaxInterests int
	// Login, if set, says whose a connection is.
	Login  func(connection uint64) Login
	Limits filter.Limits
	Log    *slog.Logger
}

// A Login is what a Tracker needs to know of a user.
type Login struct {
	User string
	// Quota is 0 if the user has none of its own.
	Quota int
	// Confined says that the user may not listen in on the where subjects of others.
	Confined bool
}

// Subscribers are those that a subject has on one node. Its zero value is none.
type Subscribers struct {
	Count int `json:"count"`
	// User is one of them, against whose quota the other nodes count a where subject, and Payer is charged for its cost.
	User  string `json:"user,omitempty"`
	Payer string `json:"payer,omitempty"`
	// MQTT says that they read a where subject as a topic.
	MQTT bool `json:"mqtt,omitempty"`
	// Refused says that there are some, and none is to be served.
	Refused bool `json:"refused,omitempty"`
	// Crowd, for a watch subject, changes when one of them comes or goes.
	Crowd uint64 `json:"crowd,omitempty"`
}

// A Tracker follows the subjects that have subscribers.
type Tracker struct {
	config Config
	// explained counts the changes of subscriptions that the server has told of.
	explained atomic.Uint64
	// anyWatched says that watched is not empty, and checked is the server's version when it was last looked at.
	anyWatched atomic.Bool
	checked    atomic.Uint64

	mu       sync.Mutex
	subjects map[string]*subject
	// watched are the subjects for which a further subscriber cannot wait for a review.
	watched  map[string]*subject
	remote   map[string]map[string]Subscribers // by node, then subject
	onChange func(subject string, present Subscribers)
	onWatch  func(subject string, present Watchers)
}

// A subject is one that has subscribers.
type subject struct {
	name string
	// queues are the queue groups that the server has told of, with "" for the subscribers in none.
	queues map[string]struct{}
	// crowd changes when one subscriber takes the place of another, and local counts those of this node.
	crowd uint64
	local int
	// reported is what the other nodes know, and plain what the sorters do.
	reported Subscribers
	plain    int
	watchers Watchers
}

// New returns a Tracker that knows of no subject.
func New(config Config) *Tracker {
	return &Tracker{config: config, subjects: map[string]*subject{}, watched: map[string]*subject{}, remote: map[string]map[string]Subscribers{}}
}

// Ignores reports whether a subject that the server has told of is no business of the Tracker's. Otherwise call Heard.
func (t *Tracker) Ignores(name []byte) bool {
	if subject := string(name); spellsFilter(subject) || isWatch(subject) || reachesChannels(subject) {
		return false
	}
	t.explained.Add(1)
	return true
}

// Heard takes the server's word that a subject has subscribers in a queue group, or in none if that is empty, or that they
// have all left. When it returns, the sorters serve the subject accordingly.
func (t *Tracker) Heard(name, queue string, wanted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.subjects[name]
	if s == nil {
		s = &subject{name: name, queues: map[string]struct{}{}}
		t.subjects[name] = s
	}
	if _, known := s.queues[queue]; known && wanted && t.watched[name] == nil {
		return // a review counts a queue group's members, so that each does not cost a look at all the others
	}
	t.explained.Add(1)
	if delete(s.queues, queue); wanted {
		s.queues[queue] = struct{}{}
	}
	if len(s.queues) == 0 {
		t.forget(s)
	} else {
		t.review(s, false)
	}
}

// Reset forgets every subject, for the server to tell of them anew.
func (t *Tracker) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.subjects {
		t.forget(s)
	}
}

func (t *Tracker) forget(s *subject) {
	delete(t.subjects, s.name)
	if len(t.subjects) == 0 { // lets go of the room that a crowd left behind
		t.subjects = map[string]*subject{}
	}
	t.watch(s, false)
	t.report(s, Subscribers{})
	t.setPlain(s, 0)
	t.setWatchers(s, Watchers{})
	if spellsFilter(s.name) {
		t.config.Interests.Remove(whereID(s.name))
	}
}

var crowdSeed = maphash.MakeSeed()

// An identity tells a subscription from all others on this node.
type identity struct {
	connection uint64
	id         string
}

// review looks up a subject's subscribers, and acts if they have changed, or if anyway says so.
func (t *Tracker) review(s *subject, anyway bool) {
	local, routes, crowd := t.config.Server.Subscribers(s.name), map[uint64]bool{}, uint64(0)
	local = slices.DeleteFunc(local, func(sub natsd.Subscriber) bool {
		if crowd += maphash.Comparable(crowdSeed, identity{sub.Connection, sub.ID}); sub.Way == natsd.ByRoute {
			routes[sub.Connection] = true
		}
		return sub.Way == natsd.ByRoute
	})
	if crowd == 0 || crowd == s.crowd && !anyway { // with none left, the server is about to say so
		return
	}
	joined := crowd != s.crowd && len(local) >= max(s.local, 1)
	s.crowd, s.local = crowd, len(local)
	switch {
	case wire.IsWhere(s.name) || wire.IsAnswer(s.name):
		t.serveWhere(s, local, len(routes), joined)
	case isWatch(s.name) && !wire.HasWildcard(s.name):
		t.serveWatch(s, local)
	case spellsFilter(s.name) || isWatch(s.name):
		t.guardWildcard(s, local)
	default:
		t.serveChannels(s, local, len(routes))
	}
}

func (t *Tracker) watch(s *subject, watched bool) {
	if delete(t.watched, s.name); watched {
		t.watched[s.name] = s
	}
	t.anyWatched.Store(len(t.watched) > 0)
}

// Recheck reviews some watched subjects, if any subscription has changed. The door calls it before it passes messages on,
// so that a subject which one user was refused holds at once for the next.
func (t *Tracker) Recheck() {
	if !t.anyWatched.Load() {
		return
	}
	if version := t.config.Server.SubscriptionVersion(); t.checked.Swap(version) == version {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	left := reviewedTogether
	for _, s := range t.watched {
		t.review(s, false)
		if left--; left == 0 {
			return
		}
	}
}

// Run reviews all subjects, a part at a time, after any change of subscriptions. That is at once if the server has not
// told of it. Otherwise it can wait, but not for ever: changes that were told of can hide one that was not, since the
// server counts all of a closing connection's as one, and counts each a moment before it tells.
func (t *Tracker) Run(ctx context.Context) {
	var reviewed, unexplained uint64
	var due time.Time
	for rest := loop.Beat; loop.Rest(ctx, loop.UntilBeat(rest)); {
		version, explained, began := t.config.Server.SubscriptionVersion(), t.explained.Load(), time.Now()
		if rest = loop.IdleBeat; version == reviewed || version-explained == unexplained && began.Before(due) {
			continue
		}
		rest, reviewed, unexplained = loop.Beat, version, version-explained
		t.mu.Lock()
		all := slices.Collect(maps.Values(t.subjects))
		t.mu.Unlock()
		for first := 0; first < len(all); first += reviewedTogether {
			if first > 0 && first%reviewedPerBeat == 0 && !loop.Rest(ctx, loop.UntilBeat(loop.Beat)) {
				return
			}
			t.reviewAll(all[first:min(first+reviewedTogether, len(all))])
		}
		due = time.Now().Add(time.Second + 10*time.Since(began))
	}
}

func (t *Tracker) reviewAll(subjects []*subject) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range subjects {
		if t.subjects[s.name] == s {
			t.review(s, false)
		}
	}
}

// OnChange has tell called whenever this node's subscribers to a subject change. It must not call the Tracker. Call
// OnChange before Heard.
func (t *Tracker) OnChange(tell func(subject string, present Subscribers)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.onChange = tell
}

func (t *Tracker) report(s *subject, present Subscribers) {
	if t.onChange != nil && present != s.reported {
		s.reported = present
		t.onChange(s.name, present)
	}
}

// Remote takes what another node's OnChange reported.
func (t *Tracker) Remote(node string, bySubject map[string]Subscribers) {
	for name, present := range bySubject {
		t.mu.Lock()
		if t.remote[node] == nil {
			t.remote[node] = map[string]Subscribers{}
		}
		if t.remote[node][name] = present; present == (Subscribers{}) {
			delete(t.remote[node], name)
		}
		if s := t.subjects[name]; s != nil {
			t.review(s, true)
		}
		t.mu.Unlock()
	}
}

// reports returns what the other nodes have said of a subject.
func (t *Tracker) reports(name string) []Subscribers {
	var all []Subscribers
	for _, known := range t.remote {
		if present, found := known[name]; found {
			all = append(all, present)
		}
	}
	return all
}
