package history

import (
	"slices"
	"time"
)

// MostLag is how long a message may take within a site whose brokers are all running. It is less than the time for
// which a site waits on a silent link, and more than a busy machine adds.
const MostLag = 5 * time.Second

// A Publisher numbers its messages from 1, through all rounds.
type Publisher struct {
	Name, Site string
	// Before counts the messages of earlier rounds.
	Before int
	Sent   []Message
	// Earlier are the messages of earlier rounds that may still be a view's records.
	Earlier []Record
	// Streamed says that it publishes to a stream of the user's own, which its site sorts.
	Streamed bool
}

// A Message is one that a publisher tried to send.
type Message struct {
	Kind, Value, Zone, Size int
	// Sum is a checksum of the payload and headers.
	Sum uint32
	At  time.Time
	// Acknowledged is when the broker said that it had stored it. A message with no such time may or may not arrive.
	Acknowledged time.Time `json:",omitzero"`
}

// Stored reports whether the message was acknowledged.
func (m Message) Stored() bool { return !m.Acknowledged.IsZero() }

func (m Message) storedBy(t time.Time) bool { return m.Stored() && m.Acknowledged.Before(t) }

// A Want is a filter, in a form that needs none of the broker's code to evaluate.
type Want struct {
	Kinds []int
	Least int
}

// Matches reports whether the message is wanted.
func (w Want) Matches(m Message) bool { return slices.Contains(w.Kinds, m.Kind) && m.Value >= w.Least }

// A Subscriber is an interest and what arrived for it.
type Subscriber struct {
	Name, Site string
	Want       Want
	// Stock says that it uses no Coppice library, and so hears of no gap.
	Stock   bool
	Durable bool
	// Bounded says that it asks for more than its Want, which is all that its login may see.
	Bounded bool
	// Visitor says that it came and went within the round. It is owed what lies between its first and last messages.
	Visitor bool
	// Floor is the highest Place of earlier rounds.
	Floor uint64
	Got   []Delivery
	Gaps  []Gap
	// Plain is what a plain subscription on the connection of a where subscriber heard of each publisher.
	Plain map[string][]Span `json:",omitempty"`
}

// A Delivery is a message as it arrived.
type Delivery struct {
	Publisher string
	N         int
	Sum       uint32
	At        time.Time
	// Place is where a durable interest's message is stored. A worker may be given the same place again.
	Place uint64 `json:",omitempty"`
}

// A Gap is the report of a loss.
type Gap struct {
	// After counts the deliveries that came before it.
	After  int
	At     time.Time
	Reason string
}

// blame returns the promise that a subscriber's trouble breaks.
func (s *Subscriber) blame(p Promise) Promise {
	if s.Stock {
		return PlainNATS
	}
	return p
}

func (r *Round) checkSubscriber(found *findings, s *Subscriber) {
	known := 0
	for _, p := range r.Publishers {
		arrivals, count := s.arrivals(found, p)
		if known += count; s.Durable {
			s.checkStored(found, p, arrivals)
		} else {
			r.checkLive(found, s, p, arrivals)
			s.checkControl(found, p)
		}
	}
	if known < len(s.Got) {
		found.add(s.blame(Exact), "%s got %d messages of no known publisher", s.Name, len(s.Got)-known)
	}
	if len(s.Gaps) > 0 && (s.Durable || !r.disturbed("", s.Site, roundEnd)) {
		found.add(Exact, "%s was told of a gap at %s that no fault excuses: %s", s.Name, clock(s.Gaps[0].At), s.Gaps[0].Reason)
	}
}

// arrivals returns where in Got each of a publisher's messages first arrived, or -1, and how many deliveries were that
// publisher's. No fault excuses what it finds.
func (s *Subscriber) arrivals(found *findings, p *Publisher) (arrivals []int, count int) {
	arrivals = slices.Repeat([]int{-1}, len(p.Sent))
	wrong := map[string]bool{}
	for at, d := range s.Got {
		if d.Publisher != p.Name {
			continue
		}
		count++
		what, promise := "", s.blame(Exact)
		switch i := d.N - p.Before - 1; {
		case i < 0 && s.Durable && d.Place <= s.Floor:
		case i < 0:
			what = "belongs to an earlier round"
		case i >= len(p.Sent):
			what = "was never sent"
		case d.Sum != p.Sent[i].Sum:
			what = "was changed on its way"
		case !s.Want.Matches(p.Sent[i]) && s.Bounded:
			what, promise = "its login may not see", RightOrRefused
		case !s.Want.Matches(p.Sent[i]):
			what = "does not match"
		case arrivals[i] < 0:
			arrivals[i] = at
		case !s.Durable:
			what = "it had had already"
		case d.Place != s.Got[arrivals[i]].Place:
			what = "is stored twice"
		}
		if what != "" && !wrong[what] {
			wrong[what] = true
			found.add(promise, "at %s %s got message %d of %s, which %s", clock(d.At), s.Name, d.N, p.Name, what)
		}
	}
	return arrivals, count
}

// due returns the indexes of a publisher's messages that the subscriber should have.
func (s *Subscriber) due(p *Publisher, arrivals []int) []int {
	var due []int
	for i, m := range p.Sent {
		if m.Stored() && s.Want.Matches(m) && (!s.Visitor || len(due) > 0 || arrivals[i] >= 0) {
			due = append(due, i)
		}
	}
	for s.Visitor && len(due) > 0 && arrivals[due[len(due)-1]] < 0 {
		due = due[:len(due)-1]
	}
	return due
}

// checkStored finds each acknowledged message stored, in its publisher's order, whatever the faults.
func (s *Subscriber) checkStored(found *findings, p *Publisher, arrivals []int) {
	var missing []int
	var last Delivery
	for _, i := range s.due(p, arrivals) {
		if arrivals[i] < 0 {
			missing = append(missing, i)
			continue
		}
		d := s.Got[arrivals[i]]
		if d.Place <= last.Place {
			found.add(s.blame(Exact), "%s holds message %d of %s before %d", s.Name, d.N, p.Name, last.N)
		}
		last = d
	}
	if len(missing) > 0 {
		found.owe(s.blame(NoSilentLoss), "%s lacks %d acknowledged messages of %s, from %d, sent at %s",
			s.Name, len(missing), p.Name, p.Before+missing[0]+1, clock(p.Sent[missing[0]].At))
	}
}

// A hole is a run of a publisher's messages that were due, and that did not arrive before a later one did.
type hole struct {
	// messages has their indexes, from the last to the first.
	messages []int
	// opened counts the deliveries up to the last message before it, and closed is when the first after it arrived.
	opened int
	closed time.Time
	// late says that its first message arrived after all.
	late bool
}

func (s *Subscriber) holes(p *Publisher, arrivals []int) []hole {
	var holes []hole
	next, open := len(s.Got), false
	for _, i := range slices.Backward(s.due(p, arrivals)) {
		if at := arrivals[i]; at >= 0 && at < next {
			if open {
				holes[len(holes)-1].opened = at + 1
			}
			next, open = at, false
			continue
		}
		if !open {
			holes, open = append(holes, hole{}), true
		}
		h := &holes[len(holes)-1]
		h.messages = append(h.messages, i)
		if h.late = arrivals[i] >= 0; next < len(s.Got) {
			h.closed = s.Got[next].At
		}
	}
	return holes
}

// checkLive excuses a hole only if a fault on the way had begun before it closed, and the subscriber was told of a gap
// after it opened. Across a link it must also end soon after the fault. A where subscriber is told of none, and is held against plain NATS instead.
func (r *Round) checkLive(found *findings, s *Subscriber, p *Publisher, arrivals []int) {
	for _, h := range s.holes(p, arrivals) {
		fate := "missed"
		if h.late {
			fate = "got out of order"
		}
		const text = "%s %s %d messages of %s, from %d, sent at %s, %s"
		first := slices.Min(h.messages)
		args := []any{s.Name, fate, len(h.messages), p.Name, p.Before + first + 1, clock(p.Sent[first].At)}
		switch {
		case h.closed.IsZero():
			found.owe(s.blame(NoSilentLoss), text, append(args, "and has had none since")...)
		case !r.disturbed(p.Site, s.Site, h.closed):
			found.add(s.blame(Exact), text, append(args, "with no fault on their way")...)
		case p.Site != s.Site && p.Sent[slices.Max(h.messages)].At.After(r.relinkedBy(p.Site, s.Site, h.closed)):
			found.add(s.blame(Exact), text, append(args, "until long after the fault on their way")...)
		case s.Stock:
			r.checkAgainstPlain(found, s, p, h)
		case !s.Visitor && !slices.ContainsFunc(s.Gaps, func(g Gap) bool { return g.After >= h.opened }):
			found.owe(NoSilentLoss, text, append(args, "and was told of no gap")...)
		}
	}
	if lag, n := r.lag(s, p); lag > MostLag {
		found.add(NoHoldUp, "message %d of %s took %v to reach %s, though their site had no fault", n, p.Name, lag, s.Name)
	}
}

// lag returns the longest that a message took, and its number, if nothing excuses a wait between these two.
func (r *Round) lag(s *Subscriber, p *Publisher) (worst time.Duration, n int) {
	if s.Durable || s.Site != p.Site || r.disturbed(p.Site, s.Site, roundEnd) {
		return 0, 0
	}
	for _, d := range s.Got {
		if i := d.N - p.Before - 1; d.Publisher == p.Name && i >= 0 && i < len(p.Sent) && d.At.Sub(p.Sent[i].At) > worst {
			worst, n = d.At.Sub(p.Sent[i].At), d.N
		}
	}
	return worst, n
}

// Lag returns the longest that a message took within a site whose brokers were all running.
func (r *Round) Lag() (worst time.Duration) {
	for _, s := range r.Subscribers {
		for _, p := range r.Publishers {
			lag, _ := r.lag(s, p)
			worst = max(worst, lag)
		}
	}
	return worst
}

// Missed counts the deliveries that were due to live subscribers, and came out of order or never. beyondPlain are those
// of where subscribers that plain NATS would have made.
func (r *Round) Missed() (count, beyondPlain int) {
	for _, s := range r.Subscribers {
		for _, p := range r.Publishers {
			if s.Durable {
				break
			}
			arrivals, _ := s.arrivals(new(findings), p)
			for _, h := range s.holes(p, arrivals) {
				count, beyondPlain = count+len(h.messages), beyondPlain+len(r.plainHad(s, p, h))
			}
		}
	}
	return count, beyondPlain
}
