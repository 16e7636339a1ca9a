package sorter

import (
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A thinner holds one interest to the rate in its terms.
type thinner struct {
	*thin.Thinner[*interest.Message]
	key []filter.Slot
	// warned says that the subscriber has been told of a message that lacked a field of the key.
	warned bool
}

func (s *Sorter) setThinner(e *entry) {
	if e.thinner != nil { // what it holds is still the latest of its keys
		e.thinner.Due(time.Unix(1<<40, 0), func(m *interest.Message) { s.release(e, m) })
	}
	s.dropThinner(e)
	if e.Terms.Rate == 0 {
		return
	}
	e.thinner = &thinner{Thinner: thin.New[*interest.Message](e.Terms.Rate)}
	for _, field := range e.Per {
		e.thinner.key = append(e.thinner.key, s.index.Watch(field))
	}
}

func (s *Sorter) dropThinner(e *entry) {
	if e.thinner == nil {
		return
	}
	for _, slot := range e.thinner.key {
		s.index.Unwatch(slot)
	}
	e.thinner = nil
	delete(s.thinned, e)
}

// appendKey appends the key of the message that a matcher holds.
func (t *thinner) appendKey(key []byte, matcher *filter.Matcher[*entry]) []byte {
	for _, slot := range t.key {
		key = thin.AppendKey(key, matcher.Value(slot))
	}
	return key
}

// ownKey returns a thinned interest's key for the message that the sorter's own matcher holds.
func (s *Sorter) ownKey(e *entry) []byte {
	s.scratch.key = e.thinner.appendKey(s.scratch.key[:0], s.crew.own())
	return s.scratch.key
}

// key returns the key for a job's match number i, which is thinned.
func (s *Sorter) key(j *job, i int) []byte {
	if j.keys != nil {
		return j.keys[i]
	}
	return s.ownKey(j.matched[i])
}

// passOn sends a message to the node that thins the interest, and reports false if this one does.
func (s *Sorter) passOn(e *entry, m *interest.Message) bool {
	if s.config.ThinnedAt == nil {
		return false
	}
	subject := s.config.ThinnedAt(e.Interest)
	if subject != "" {
		s.out.publish(subject, s.headerOf(m), m.Payload)
		s.counts.Deliveries-- // that node counts it
	}
	return subject != ""
}

// thin reports whether a message goes to the interest now. If not, it may go later.
func (s *Sorter) thin(e *entry, m *interest.Message, key []byte) bool {
	if field, keyless := thin.Lacks(key); field >= 0 {
		s.warnOfKey(e, field, keyless)
		if keyless { // it cannot be said to replace another, or to be replaced
			return true
		}
	}
	s.thinned[e] = struct{}{}
	verdict := e.thinner.Offer(s.scratch.now, key, len(m.Header)+len(m.Payload), func() *interest.Message {
		held := *m
		held.Message = m.Clone()
		return &held
	})
	switch verdict {
	case thin.Replaced:
		e.Counters.Thinned.Add(1)
	case thin.Full:
		s.lose(e, "it has more keys in play than thinning can hold; use a coarser key or a higher rate")
	}
	return verdict == thin.Send
}

// warnOfKey tells a subscriber, once, that a message lacks a field of its key. It goes ahead of that message.
func (s *Sorter) warnOfKey(e *entry, field int, keyless bool) {
	if e.thinner.warned || field >= len(e.Per) {
		return
	}
	e.thinner.warned = true
	reason := fmt.Sprintf("a message has no field %s, which per names; check the spelling. ", wire.Clip(e.Per[field].String(), 200))
	if keyless {
		reason += "Messages with no key are not thinned, except by another site, which holds them all to one rate"
	} else {
		reason += "Messages that lack it are thinned by the rest of their key"
	}
	s.config.Log.Warn("an interest is thinned by a field that a message lacks", "interest", e.ID, "owner", e.Owner, "field", wire.Clip(e.Per[field].String(), 200))
	if e.Notices && e.Sink == nil {
		s.tell(e, wire.Notice{Kind: wire.NoticeWarning, Reason: reason})
	}
}

// releaseThinned sends the held messages that are due, and returns when the next will be.
func (s *Sorter) releaseThinned(now time.Time) (next time.Time) {
	for e := range s.thinned {
		e.thinner.Due(now, func(m *interest.Message) { s.release(e, m) })
		if due, waiting := e.thinner.Next(); waiting {
			next = earlier(next, due)
		} else {
			delete(s.thinned, e)
		}
	}
	return next
}

func (s *Sorter) release(e *entry, m *interest.Message) {
	s.deliver(e, m)
	s.feedSinks(m)
}
