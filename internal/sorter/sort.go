package sorter

import (
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// scratch is room that each message uses afresh.
type scratch struct {
	now time.Time
	// behind says that much is waiting behind this batch.
	behind  bool
	message interest.Message
	header  []byte
	key     []byte
	wanted  []*entry
	costly  []*entry
	sunk    []*interest.Interest
	ofSink  []*interest.Interest
}

// Sort sorts messages that did not come through the intake, in order, and returns when they have been sent on. It
// keeps nothing of them. Pass many at once: each call takes the lock and writes to the server.
//
// Published messages may first change the table, so their caller must hold no lock that a watcher of it takes.
func (s *Sorter) Sort(messages ...interest.Message) {
	if len(messages) > 0 && messages[0].Published {
		s.beforeBatch()
	}
	for batch := range slices.Chunk(messages, pageFrames) {
		s.lock()
		s.beginBatch()
		for i := range batch {
			s.scratch.message = batch[i]
			_ = s.sort(&s.scratch.message) // a rejection is published, counted and logged; there is no publisher to tell
		}
		s.endBatch()
		if len(s.thinned) > 0 || len(s.costly) > 0 || s.losses.rejected > 0 {
			s.poke()
		}
		s.unlock()
	}
}

func (s *Sorter) sortPage(p *page) {
	s.beginBatch()
	s.scratch.behind = s.queue.counts().bytes > behindBytes
	for i := range p.frames {
		switch f := &p.frames[i]; f.kind {
		case frameInbox, frameOnCredit, frameSource:
			s.sortFrame(f)
		case frameCredit:
			queued := s.queue.counts()
			s.out.answer(f.reply, wire.Granted{
				Sorter: s.config.Name, Retained: s.config.Retained, Patience: wire.Duration(s.config.Patience),
				Busy: queued.bytes > s.config.QueueBytes/4, Dropped: queued.droppedOnCredit,
			})
		case framePing:
			s.out.buffer = append(s.out.buffer, "PONG\r\n"...)
		case framePong:
			s.out.ponged()
		case frameError:
			s.config.Log.Error("the server refused something that the sorter sent", "error", string(f.payload))
		}
	}
	s.endBatch()
}

var notStored = wire.Failure{Error: wire.Errorf(wire.CodeUnavailable,
	"sorted, but not stored: start the broker with --retain for acknowledgements, or publish without a reply subject")}

func (s *Sorter) sortFrame(f *frame) {
	m := &s.scratch.message
	*m = interest.Message{Message: filter.Message{Subject: wire.Inbox, Header: f.header, Payload: f.payload}, Published: true}
	if f.kind == frameSource {
		m.Subject = string(f.subject)
	}
	err := s.sort(m)
	switch {
	case len(f.reply) == 0 || s.config.Retained:
	case err != nil:
		s.out.answer(f.reply, wire.Failure{Error: wire.Errorf(wire.CodeBadRequest, "rejected: %v", err)})
	case f.kind != frameOnCredit:
		s.out.answer(f.reply, notStored)
	}
}

// sort delivers one message, or rejects it and returns the reason.
func (s *Sorter) sort(m *interest.Message) error {
	original := m.Message
	matched, err := s.match(m, &original)
	if err != nil {
		s.reject(original, err)
		return err
	}
	s.counts.Sorted++
	s.samples.offer(m.Message)

	wanted, covered, exclusive := s.scratch.wanted[:0], 0, false
	for _, e := range matched {
		if m.Only != nil && !m.Only(e.Interest) {
			exclusive = exclusive || e.sender.Covered()
			continue
		}
		wanted = append(wanted, e)
		if e.sender.Covered() {
			covered++
		}
	}
	s.scratch.wanted = wanted
	s.counts.Deliveries += uint64(len(wanted))
	if len(wanted) == 0 {
		s.counts.Unmatched++
	}

	shared := covered >= s.breakEven()
	channel := s.place(shared)
	onChannel := channel != nil && (shared || channel.watched)
	if onChannel && m.Only != nil && (exclusive || channel.watched) {
		onChannel = false // the channel would carry it to someone that it is not for
	}
	if onChannel {
		s.out.publish(channel.subject, m.Header, m.Payload)
		s.counts.ChannelPublishes++
	}
	for _, e := range wanted {
		if (!onChannel || !e.sender.Covered()) && (e.thinner == nil || s.thin(e, m)) {
			s.deliver(e, m)
		}
		e.counters.Matched.Add(1)
	}
	s.feedSinks(m)
	for _, e := range s.scratch.costly {
		s.unindex(e) // at once, so that it costs this one message only
		s.costly = append(s.costly, e.ID)
		s.counts.Suspensions++
	}
	return nil
}

// match prepares a message and finds its interests. It leaves in original the message to reject if it fails.
func (s *Sorter) match(m *interest.Message, original *filter.Message) ([]*entry, error) {
	if m.Published {
		if len(m.Header) > 0 || m.Subject != wire.Inbox {
			header, err := CleanHeader(s.scratch.header, m.Message)
			if err != nil {
				original.Header = nil
				return nil, err
			}
			s.scratch.header, m.Header, original.Header = header, header, header
		}
		if err := s.config.Chain.Intercept(&m.Message); err != nil {
			return nil, err
		}
	}
	if !s.out.fits(m.Header, m.Payload) {
		return nil, fmt.Errorf("with its headers the message has %d bytes, over the server's max_payload of %d",
			len(m.Header)+len(m.Payload), s.out.maxPayload)
	}
	matched, err := s.matcher.Match(m.Message)
	if err == nil {
		s.scratch.costly = append(s.scratch.costly[:0], s.matcher.Costly()...)
	}
	return matched, err
}

// deliver sends a message to one interest. For a sink, it takes a call of feedSinks to finish.
func (s *Sorter) deliver(e *entry, m *interest.Message) {
	if e.subject == "" {
		s.scratch.sunk = append(s.scratch.sunk, e.Interest)
		return
	}
	s.out.publish(e.subject, m.Header, m.Payload)
	s.counts.PrivatePublishes++
}

// feedSinks gives a message once to each sink for which deliver has gathered interests.
func (s *Sorter) feedSinks(m *interest.Message) {
	for rest := s.scratch.sunk; len(rest) > 0; {
		sink, ofSink, others := rest[0].Sink, s.scratch.ofSink[:0], rest[:0]
		for _, in := range rest {
			if in.Sink == sink {
				ofSink = append(ofSink, in)
			} else {
				others = append(others, in)
			}
		}
		sink.Take(m, ofSink)
		s.scratch.ofSink, rest = ofSink, others
	}
	s.scratch.sunk = s.scratch.sunk[:0]
}

// Deliver sends messages to one interest whatever its filter, thinned as its terms ask, and returns when they have been
// sent. It reports false if there is no such interest.
func (s *Sorter) Deliver(id string, messages ...filter.Message) bool {
	s.lock()
	defer s.unlock()
	e := s.entries[id]
	if e == nil {
		return false
	}
	s.beginBatch()
	m := &s.scratch.message
	for _, message := range messages {
		*m = interest.Message{Message: message}
		e.Counters.Matched.Add(1)
		if !s.out.fits(m.Header, m.Payload) {
			s.lose(e, "a message was larger than the server's max_payload")
			continue
		}
		if e.thinner != nil {
			_, _ = s.matcher.Match(message) // only to read the key; an unreadable message has the empty one
			s.poke()
		}
		if e.thinner == nil || s.thin(e, m) {
			s.deliver(e, m)
			s.feedSinks(m)
		}
	}
	s.counts.Deliveries += uint64(len(messages))
	s.endBatch()
	return true
}
