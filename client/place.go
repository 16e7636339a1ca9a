package client

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// mostBeyond bounds the sequences that a subscription remembers, at 8 bytes each.
	mostBeyond = 1 << 21
	// mostJoining bounds the bytes that a session holds back while it goes live. With more it is declared again.
	mostJoining = 64 << 20

	overdueAfter  = 500 * time.Millisecond
	overdueReason = "a node held messages up; they follow, but after any newer ones that their publishers sent through another node"
)

// A place is how far a subscription has come in the retained stream, so that after a break it can go on from there.
//
// One broker delivers in the order of the stream. The nodes of a cluster each deliver their own publishers' messages, so
// there the place moves only when the site says that all have, and what arrived beyond it is remembered.
type place struct {
	// All that matches has been handed on up to Position.Sequence, and so have the messages in beyond.
	wire.Position
	beyond []uint64
	// sure is where a replay may begin at the earliest, since what came before was for another filter, or is forgotten.
	sure uint64
	// newest is the highest sequence that has come live. It was noted at notedAt, and overdue is the one noted before
	// that. A lower one that is still missing was held up by a node that hung, so its publisher may have gone on elsewhere.
	newest, noted, overdue uint64
	notedAt                time.Time
	// afterLull says that nothing came for long before notedAt, which would hide a hang, so all that is lower is overdue.
	afterLull bool
}

// A phase is how a session's messages come.
type phase uint8

const (
	live phase = iota
	// replaying is in the order of the stream, with some that the subscription may have had.
	replaying
	// joining is both at once.
	joining
)

func (p *place) moveTo(sequence uint64) {
	if sequence > p.Sequence {
		p.Sequence = sequence
		p.beyond = slices.DeleteFunc(p.beyond, func(had uint64) bool { return had <= sequence })
	}
}

// takeLive notes a live message.
func (p *place) takeLive(sequence uint64) {
	switch {
	case sequence <= p.Sequence:
	case p.Ordered:
		p.Sequence = sequence
	default:
		if len(p.beyond) >= mostBeyond {
			p.sure, p.beyond = max(p.sure, slices.Max(p.beyond[:mostBeyond/2])), slices.Clone(p.beyond[mostBeyond/2:])
		}
		p.beyond, p.newest = append(p.beyond, sequence), max(p.newest, sequence)
		if now := time.Now(); now.Sub(p.notedAt) >= overdueAfter {
			p.afterLull = now.Sub(p.notedAt) >= 2*overdueAfter
			p.overdue, p.noted, p.notedAt = max(p.overdue, p.noted), p.newest, now
		}
		if p.afterLull {
			p.overdue = p.newest
		}
	}
}

// takeReplayed notes a replayed message, and reports whether it is new.
func (p *place) takeReplayed(sequence uint64) bool {
	if sequence <= p.Sequence {
		return false
	}
	p.Sequence = sequence
	_, had := slices.BinarySearch(p.beyond, sequence)
	return !had
}

// prepare readies the place for a replay, and reports whether that will leave nothing out.
func (p *place) prepare() (whole bool) {
	whole = p.sure <= p.Sequence
	p.moveTo(p.sure)
	slices.Sort(p.beyond)
	return whole
}

// admit appends a message to the deliveries, unless the subscription has had it or it must wait. The caller holds mu.
func (c *Client) admit(to *Subscription, msg *nats.Msg, out []delivery) []delivery {
	if to.place == nil {
		return append(out, delivery{to: to, event: event{msg: msg}})
	}
	switch s, sequence := to.session, (Message{Header: msg.Header}).Sequence(); {
	case s == nil:
		return out // it comes again in the replay
	case sequence == 0:
	case s.phase == joining:
		s.held, s.heldBytes = append(s.held, msg), s.heldBytes+event{msg: msg}.size()
		if s.heldBytes > mostJoining {
			c.restartLocked(s, "the replay could not keep up with the live messages")
		}
		return out
	case s.phase == replaying:
		if !to.place.takeReplayed(sequence) {
			return out
		}
		if sequence < to.place.overdue {
			to.place.overdue = 0
			out = append(out, delivery{to: to, event: event{gap: &Gap{Reason: overdueReason}}})
		}
	case sequence <= s.replayed:
		return out
	default:
		to.place.takeLive(sequence)
	}
	return append(out, delivery{to: to, event: event{msg: msg}})
}

// caughtUp ends a session's replay, which has reached a sequence, and hands on in order what was held back meanwhile.
func (c *Client) caughtUp(s *session, reached uint64, out []delivery) []delivery {
	to, held := s.subscription, s.held
	sequenceOf := func(msg *nats.Msg) uint64 { return Message{Header: msg.Header}.Sequence() }
	slices.SortFunc(held, func(a, b *nats.Msg) int { return cmp.Compare(sequenceOf(a), sequenceOf(b)) })
	for s.phase, s.held = replaying, nil; len(held) > 0 && sequenceOf(held[0]) <= reached; held = held[1:] {
		out = c.admit(to, held[0], out)
	}
	s.phase, s.replayed = live, reached
	if to.place != nil {
		to.place.moveTo(reached)
	}
	if to.awaitsReplay {
		out, to.awaitsReplay = append(out, delivery{to: to, event: event{caughtUp: true}}), false
	}
	for _, msg := range held {
		out = c.admit(to, msg, out)
	}
	return out
}

// resumeFrom returns where a subscription that has lost its session is to go on, if it can. The caller holds mu.
func (s *Subscription) resumeFrom() *uint64 {
	if s.place == nil {
		return nil
	}
	if !s.place.prepare() {
		s.unmended = "the replay cannot reach back far enough"
	}
	return new(s.place.Sequence)
}

// settle takes a new session's declaration, and withdraws the gap before it if a replay makes up for that. The caller holds mu.
func (s *Subscription) settle(declared wire.Declared, start wire.Start) {
	s.linked = s.linked || len(declared.Agreed) > 0
	if !start.IsZero() {
		s.session.phase = replaying
	}
	if s.place == nil {
		if declared.Position != nil && s.request.Resumes {
			s.place = &place{Position: *declared.Position, notedAt: time.Now()}
		}
		return
	}
	s.place.Ordered = declared.Position.Ordered
	unmended := cmp.Or(s.unmended, declared.Position.Unretained)
	if s.linked && unmended == "" {
		unmended = "other sites' messages are not replayed"
	}
	switch {
	case s.gap == nil:
	case unmended == "":
		s.gap = nil
	default:
		s.gap = &Gap{Reason: s.broke + "; this site's retained messages follow, but " + unmended}
	}
}

// A mark says that the site had sent some sessions all their messages up to a sequence. It takes effect at the next
// renewal, by when any loss on their way would have been told of, and passes through incoming to wait for those still there.
type mark struct {
	msg      *nats.Msg
	position wire.Position
	sessions []*session
}

// askPosition passes the last mark on, and returns the next.
func (c *Client) askPosition(ctx context.Context, last *mark) *mark {
	next := &mark{msg: new(nats.Msg)}
	c.mu.Lock()
	if last != nil && len(c.incoming) < cap(c.incoming)/2 {
		select {
		case c.incoming <- last.msg:
			c.mark = last
		default:
		}
	}
	for s := range c.subscriptions {
		if s.place != nil && s.session != nil && s.session.phase == live && s.gap == nil {
			next.sessions = append(next.sessions, s.session)
		}
	}
	c.mu.Unlock()
	if len(next.sessions) == 0 || c.Call(ctx, wire.PositionSubject, wire.Empty{}, &next.position) != nil {
		return nil // a later replay is only longer for it
	}
	return next
}

// reach moves the places of a mark's sessions. The caller holds mu.
func (m *mark) reach() {
	for _, s := range m.sessions {
		if to := s.subscription; to.session == s && to.place.Stream == m.position.Stream {
			to.place.moveTo(m.position.Sequence)
		}
	}
}
