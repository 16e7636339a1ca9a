package history

import (
	"slices"
	"time"
)

// inFlight is how long after its acknowledgement a message counts as on its way: the promised second, and one for a busy machine.
const inFlight = 2 * time.Second

// A Span is a time in which all that a publisher's connection sent on a plain subject arrived, in order, and no
// connection on the way broke.
type Span struct{ From, Until time.Time }

func (s *Subscriber) plainFlowed(publisher string, from, until time.Time) bool {
	return slices.ContainsFunc(s.Plain[publisher], func(span Span) bool { return !span.From.After(from) && !span.Until.Before(until) })
}

// checkControl finds plain NATS flowing again at the end of a round. A control that hears nothing would excuse anything.
func (s *Subscriber) checkControl(found *findings, p *Publisher) {
	if s.Plain == nil || len(p.Sent) == 0 {
		return
	}
	if spans := s.Plain[p.Name]; len(spans) == 0 || spans[len(spans)-1].Until.Before(p.Sent[len(p.Sent)-1].At) {
		found.owe(PlainNATS, "the plain subscription beside %s does not hear from %s", s.Name, p.Name)
	}
}

// plainHad returns the messages of a hole that plain NATS would have delivered, since it lost nothing while they were on their way.
func (r *Round) plainHad(s *Subscriber, p *Publisher, h hole) []int {
	return slices.DeleteFunc(slices.Clone(h.messages), func(i int) bool {
		m := p.Sent[i]
		if !p.Streamed {
			return !s.plainFlowed(p.Name, m.At, m.Acknowledged.Add(inFlight))
		}
		// A stream's message waits there until any one node of the site takes it in.
		return slices.ContainsFunc(r.Publishers, func(other *Publisher) bool {
			return other.Site == p.Site && !s.plainFlowed(other.Name, m.At, h.closed.Add(inFlight))
		})
	})
}

// checkAgainstPlain excuses a where subscriber within a site only where plain NATS broke too. Between sites it also
// excuses a break of the feeds, which the site must then have reported to those who can be told.
func (r *Round) checkAgainstPlain(found *findings, s *Subscriber, p *Publisher, h hole) {
	had := r.plainHad(s, p, h)
	if len(had) == 0 {
		return
	}
	first := slices.Min(had)
	const text = "%s missed %d messages of %s, from %d, sent at %s, while a plain subscriber beside it missed none"
	args := []any{s.Name, len(had), p.Name, p.Before + first + 1, clock(p.Sent[first].At)}
	switch {
	case s.Site == p.Site:
		found.add(PlainNATS, text, args...)
	case !slices.ContainsFunc(r.Subscribers, func(other *Subscriber) bool { return other.Site == s.Site && len(other.Gaps) > 0 }):
		found.owe(PlainNATS, text+", and its site reported no gap", args...)
	}
}
