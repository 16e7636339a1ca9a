package plain

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Watchers are those who subscribe to a watch subject, anywhere in the site. Its zero value is none.
type Watchers struct {
	// Subscribers names one of them, and counts them all. Its Crowd changes when they do.
	Subscribers
	// Queued says that some are in a queue group.
	Queued bool
}

func isWatch(subject string) bool { return strings.HasPrefix(subject, wire.WatchPrefix) }

// OnWatch has tell called for each watch subject that has subscribers, and then whenever they change, until stop is called.
// It must not call the Tracker.
func (t *Tracker) OnWatch(tell func(subject string, present Watchers)) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.onWatch = tell
	for _, s := range t.subjects {
		if s.watchers != (Watchers{}) {
			tell(s.name, s.watchers)
		}
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.onWatch = nil
	}
}

// serveWatch says who watches through a subject. Those of another node count once that has reported them.
func (t *Tracker) serveWatch(s *subject, local []natsd.Subscriber) {
	var here Subscribers
	for _, sub := range local {
		here.Count++
		here.MQTT = here.MQTT || sub.Way == natsd.ByMQTT
		login := t.login(sub)
		here.User, here.Payer = login.User, t.payerOf(sub, login)
		if sub.Way != natsd.ByLeaf { // each node of an attached cluster hears of the same one
			here.Crowd += maphash.Comparable(crowdSeed, identity{sub.Connection, sub.ID})
		}
	}
	t.report(s, here)
	_, plain := s.queues[""]
	all, reports := Watchers{Subscribers: here, Queued: !plain || len(s.queues) > 1}, t.reports(s.name)
	slices.SortFunc(reports, func(a, b Subscribers) int { return strings.Compare(a.Payer, b.Payer) })
	for _, there := range reports {
		if all.Count == 0 {
			all.User, all.Payer = there.User, there.Payer
		}
		all.Count, all.Crowd, all.MQTT = all.Count+there.Count, all.Crowd+there.Crowd, all.MQTT || there.MQTT
	}
	if all.Count == 0 {
		all = Watchers{}
	}
	t.setWatchers(s, all)
}

func (t *Tracker) setWatchers(s *subject, present Watchers) {
	if present != s.watchers {
		if s.watchers = present; t.onWatch != nil {
			t.onWatch(s.name, present)
		}
	}
}
