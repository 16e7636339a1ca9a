package view

import (
	"crypto/rand"
	"errors"

	"github.com/coppice-mq/coppice/internal/sorter/plain"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/watch"
)

// A subscription is a watch subject that has subscribers, or whose last watch has yet to finish. It has one watch at a
// time, so that no event of an earlier one can follow a reset.
type subscription struct {
	present plain.Watchers
	// watcher is nil if it was refused or has ended. With again, another is to begin when it ends.
	watcher *watcher
	again   bool
}

// followSubject runs under the lock of the tracker of subjects, in order with what is published at this node.
func (k *keeper) followSubject(subject string, present plain.Watchers) {
	k.subscribing.Lock()
	defer k.subscribing.Unlock()
	s := k.subjects[subject]
	if s == nil {
		s = new(subscription)
		k.subjects[subject] = s
	}
	before := s.present
	s.present = present
	switch {
	case s.watcher == nil:
		k.serveSubject(subject, s)
	case present.Count == 0 || before.Count == 0 || before.Queued != present.Queued || before.MQTT != present.MQTT:
		s.again = true
		s.watcher.End(nil)
	case before.Crowd != present.Crowd:
		s.watcher.interrupt("the subscribers of this subject have changed")
	}
}

// subjectEnded is called when the watch of a subject has sent its last.
func (k *keeper) subjectEnded(subject string) {
	k.subscribing.Lock()
	defer k.subscribing.Unlock()
	s := k.subjects[subject]
	if s.watcher = nil; s.again {
		k.serveSubject(subject, s)
	}
}

// retrySubjects serves the subjects of a view that has just been added, or is no longer suspended.
func (k *keeper) retrySubjects(name string) {
	k.subscribing.Lock()
	defer k.subscribing.Unlock()
	for subject, s := range k.subjects {
		if view, _, err := wire.ParseWatch(subject); err != nil || view != name {
			continue
		}
		if s.again = true; s.watcher == nil {
			k.serveSubject(subject, s)
		}
	}
}

// serveSubject starts a watch for a subject that has none, or tells the subscribers why not.
func (k *keeper) serveSubject(subject string, s *subscription) {
	if s.again = false; s.present.Count == 0 {
		delete(k.subjects, subject)
		return
	}
	var err error
	if s.watcher, err = k.enrolSubject(subject, s.present); err != nil {
		k.node.Log.Warn("refused a watch subject", "subject", wire.HeaderValue(subject), "reason", wire.HeaderValue(err.Error()))
		k.node.Sorters[wire.Events].Refuse(subject, err.Error())
		return
	}
	v := s.watcher.view
	v.mu.Lock()
	s.watcher.started = true
	v.mu.Unlock()
	v.arrive(s.watcher)
}

func (k *keeper) enrolSubject(subject string, present plain.Watchers) (*watcher, error) {
	name, source, err := wire.ParseWatch(subject)
	caller, _ := k.node.Policy().Caller(present.User)
	switch {
	case present.MQTT:
		err = errors.New("MQTT has no headers, which say what an event is; watch over NATS or WebSocket")
	case present.Queued:
		err = errors.New("a queue group would give each member only some of the events; subscribe without one")
	case caller.Bound != nil:
		err = errors.New("a user who is bounded by a filter watches through " + wire.WatchDeclareSubject)
	}
	if err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	v, err := k.find(name)
	if err != nil {
		return nil, err
	}
	w, _, err := k.enrol(caller, v, watch.Spec{ID: rand.Text()[:20], Subject: subject, Payer: present.Payer, Stock: true}, source, 0)
	return w, err
}
