package sorter

import (
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

// send acts on a job's verdict. Other workers may be matching, so it leaves the index, the tree and the entries as they are.
func (s *Sorter) send(j *job) {
	if j.err != nil {
		s.reject(filter.Message{Header: j.header, Payload: j.payload}, j.err)
	} else {
		s.route(j)
	}
}

// route publishes a matched message on its channel, on its interests' own subjects, or both.
func (s *Sorter) route(j *job) {
	m := &j.message
	s.counts.Sorted++
	s.samples.offer(m.Message, j.unpacked)

	channel := s.count(j.placement)
	wanted, covered, exclusive := 0, 0, false
	for i, e := range j.matched {
		if m.Only != nil && !m.Only(e.Interest) || m.Only == nil && e.subject == "" && e.Relayed {
			j.matched[i], exclusive = nil, exclusive || e.sender.Covered()
			continue
		}
		if e.named && !s.plain.hears(e.subject) {
			j.matched[i] = nil
			e.counters.Matched.Add(1)
			continue
		}
		if wanted++; channel != nil && e.servedOn(channel) {
			covered++
		}
	}
	s.counts.Deliveries += uint64(wanted)
	if wanted == 0 {
		s.counts.Unmatched++
	}

	onChannel := channel != nil && (covered >= s.breakEven || channel.watched)
	if onChannel && m.Only != nil && (exclusive || channel.watched) {
		onChannel = false // the channel would carry it to someone that it is not for
	}
	if onChannel && channel.dotted != "" {
		s.out.publish(channel.dotted, s.headerOf(m), m.Payload)
		s.counts.ChannelPublishes++
		onChannel = !channel.dottedOnly
	}
	if onChannel {
		s.out.publish(channel.subject, s.headerOf(m), m.Payload)
		s.counts.ChannelPublishes++
	}
	for i, e := range j.matched {
		if e == nil || e.thinner != nil && s.passOn(e, m) {
			continue
		}
		if (!onChannel || !e.servedOn(channel)) && (e.thinner == nil || s.thin(e, m, s.key(j, i))) {
			s.deliver(e, m)
		}
		e.counters.Matched.Add(1)
	}
	s.feedSinks(m)
}

// deliver sends a message to one interest. For a sink, it takes a call of feedSinks to finish.
func (s *Sorter) deliver(e *entry, m *interest.Message) {
	if e.subject == "" {
		s.scratch.sunk = append(s.scratch.sunk, e.Interest)
		return
	}
	header, payload := s.headerOf(m), m.Payload
	if e.selection != nil {
		if header, payload = header.ForJSON(), e.selection.Append(nil, m.Message); !s.out.fits(header, payload) {
			s.lose(e, "the selected fields of a message were larger, as JSON, than the server's max_payload")
			return
		}
	}
	s.out.publish(e.subject, header, payload)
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
	s.beginBatch(false)
	m := new(interest.Message)
	for _, message := range messages {
		*m = interest.Message{Message: message}
		e.Counters.Matched.Add(1)
		if !s.out.fits(m.Header, m.Payload) {
			s.lose(e, "a message was larger than the server's max_payload")
			continue
		}
		if e.thinner != nil {
			_ = s.crew.own().Read(message) // for the key; an unreadable message has the empty one
			s.poke()
		}
		if e.thinner == nil || s.thin(e, m, s.ownKey(e)) {
			s.deliver(e, m)
			s.feedSinks(m)
		}
	}
	s.counts.Deliveries += uint64(len(messages))
	s.endBatch()
	return true
}
