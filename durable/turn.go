package durable

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/stream"
)

const (
	turnTime = 250 * time.Millisecond
	// mostQueued bounds the copies that are stored in one hold of the lock.
	mostQueued = 16384
)

// A turn is a short spell of catching up for one user's interests, with one reader and one matcher. It takes the keeper's
// lock only to store.
type turn struct {
	keeper   *keeper
	snapshot *snapshot
	stream   *openStream
	// after is how far the turn has sorted.
	after   uint64
	runners []*runner
	// overspent says which of the user's interests it is for.
	overspent bool
}

// A runner is an interest as it stood when a turn began.
type runner struct {
	member *member
	record record
	// interest is replaced in the member by any change, after which the turn is of no use to it.
	interest *interest.Interest
	// earlier, if set, is the filter that decides on these messages.
	earlier string
	pattern *sorter.Pattern[*runner]
	// It wants the messages after one sequence, until another.
	after, until uint64
	// costly says that the message which follows until is too much for its filter.
	costly bool
	// overspent says that the message is more than its owner's share pays for.
	overspent bool
}

func (r *runner) awaits(s stored) bool {
	return s.sequence > r.after && s.sequence <= r.until && r.record.takes(s.Subject)
}

// nextTurn is for the interest that has waited longest for one, and those of its owner's that lie ahead of it. It is nil
// if none can go on.
func (k *keeper) nextTurn(p *snapshot) *turn {
	ready := func(m *member) bool {
		return m.stall == nil && m.interest.Suspended == "" && (!m.overspent || !m.stream.turnApart.Load())
	}
	var first *member
	for _, r := range p.streams {
		for name, after := range r.Behind {
			switch m := r.members[name]; {
			case !ready(m):
			case after >= m.position():
				k.advance(m, after)
			case first == nil || m.servedAt.Before(first.servedAt):
				first = m
			}
		}
	}
	if first == nil {
		return nil
	}
	first.servedAt = time.Now()
	t := &turn{keeper: k, snapshot: p, stream: first.stream, after: first.stream.Behind[first.Name], overspent: first.overspent}
	for name, after := range t.stream.Behind {
		if m := t.stream.members[name]; ready(m) && m.overspent == t.overspent && after >= t.after {
			r := &runner{member: m, record: m.record, interest: m.interest, after: after, until: math.MaxUint64}
			if i := slices.IndexFunc(m.Earlier, func(e earlierFilter) bool { return e.Through > after }); i >= 0 {
				r.earlier, r.until = m.Earlier[i].Filter, m.Earlier[i].Through
			}
			t.runners = append(t.runners, r)
		}
	}
	if t.overspent {
		t.stream.turnApart.Store(true)
	}
	return t
}

// take sorts until the time is up, or no runner can go on.
func (t *turn) take(ctx context.Context) error {
	limits := t.keeper.service.node.Limits
	var costly []*runner
	matcher := sorter.NewMatcher(limits, func(r *runner) sorter.Remedy {
		costly = append(costly, r)
		return sorter.Suspend
	})
	var overspent []*runner
	if t.overspent {
		matcher.Yield(t.whileWanted(ctx))
	} else {
		matcher.Share(func(r *runner) string { return r.interest.Owner }, func(r *runner) { overspent = append(overspent, r) })
	}
	stopped := false
	for _, r := range t.runners {
		in, err := r.interest, error(nil)
		if r.earlier != "" {
			spec := in.Spec
			spec.Source = r.earlier
			in, err = interest.Compile(spec, limits.Again())
		}
		if err != nil { // the limits have been lowered since
			r.until, r.costly = r.after, true
		} else {
			r.pattern = matcher.Add(in.Filter, r)
		}
	}
	match := func(s stored, m filter.Message) []*runner {
		matched, err := matcher.MatchAt(m, time.Unix(0, stream.DeliveryOf(s.Msg).Stored)) // the door rejects what cannot be read
		stopped = stopped || errors.Is(err, filter.ErrStopped)
		for _, r := range overspent {
			r.until, r.overspent = min(r.until, max(r.after, s.sequence-1)), true
		}
		for _, r := range costly {
			if s.sequence <= r.until {
				r.until, r.costly = max(r.after, s.sequence-1), r.awaits(s)
			}
		}
		costly, overspent = nil, nil
		return matched
	}

	source := t.keeper.service.readAfter(t.after)
	defer source.Close()
	for deadline := time.Now().Add(turnTime); t.after == source.After && time.Now().Before(deadline); {
		if !slices.ContainsFunc(t.runners, func(r *runner) bool { return r.after <= t.after }) {
			break // the rest lie further on, and get turns that begin there
		}
		reading, cancel := context.WithTimeout(ctx, askTime)
		b, err := source.read(reading)
		cancel()
		if err != nil {
			return fmt.Errorf("read the retained messages: %w", err)
		}
		from, gone := t.after, b.messages[0].sequence-1
		copies := t.sort(b.messages, match, time.Now().Add(turnTime))
		if stopped {
			return nil
		}
		if err := t.keeper.with(ctx, func(ctx context.Context, p *snapshot) error { return t.store(ctx, p, copies, from, gone) }); err != nil {
			return err
		}
		t.runners = slices.DeleteFunc(t.runners, func(r *runner) bool {
			if r.after >= r.until {
				matcher.Remove(r.pattern)
			}
			return r.after >= r.until
		})
	}
	return nil
}

// sort returns the copies of as many messages as it has the time and room for. It stops before a jump in the sequence.
func (t *turn) sort(messages []stored, match func(stored, filter.Message) []*runner, deadline time.Time) (copies []pendingCopy) {
	decoded := make([]filter.Message, len(messages))
	for i, s := range messages {
		if i > 0 && (s.sequence != t.after+1 || len(copies) >= mostQueued || time.Now().After(deadline)) {
			break
		}
		t.after = s.sequence
		if m, ok := t.keeper.service.decode(s.Msg); ok {
			decoded[i] = m
			for _, r := range match(s, m) {
				if r.awaits(s) {
					copies = append(copies, pendingCopy{to: r.member, sequence: s.sequence, Message: &decoded[i]})
				}
			}
		} else if isLoss(s.Msg) {
			loss := readLoss(s)
			for _, r := range t.runners {
				if r.awaits(s) && loss.Concerns(r.interest.ID) {
					copies = append(copies, pendingCopy{to: r.member, sequence: s.sequence, loss: loss})
				}
			}
		}
	}
	return copies
}

// store writes the copies, and moves the runners. The messages after from and through gone were not there to be read.
func (t *turn) store(ctx context.Context, p *snapshot, copies []pendingCopy, from, gone uint64) error {
	k, s := t.keeper, t.stream
	if p != t.snapshot {
		t.runners = nil
		return nil
	}
	limit := map[*member]uint64{}
	for _, r := range t.runners {
		m := r.member
		m.overspent = m.overspent || r.overspent && m.isBehind()
		if after, behind := s.Behind[m.Name]; !behind || after != r.after || s.members[m.Name] != m || m.interest != r.interest {
			r.until = 0
		} else if after < gone {
			k.expire(s, from, gone)
			r.until = 0
		} else if after < t.after || r.costly {
			limit[m] = min(r.until, t.after, m.position()) // the pass does the rest
		}
	}
	copies = slices.DeleteFunc(copies, func(c pendingCopy) bool { return c.sequence > limit[c.to] })
	if err := k.store(ctx, s, copies, false); err != nil {
		return err
	}
	for _, r := range t.runners {
		m := r.member
		to, ran := limit[m]
		if !ran {
			continue
		}
		m.servedAt, r.after = time.Now(), max(r.after, to)
		if m.stall == nil {
			if r.costly && r.after == r.until {
				k.suspend(s, m.record, sorter.CostlyReason)
				k.install(s, m.record, m.interest)
			}
			k.advance(m, r.after)
		}
		if m.stall != nil || !m.isBehind() {
			r.until = 0
		}
	}
	if k.writer.Len() == 0 {
		return nil
	}
	return s.commit(ctx, k.writer)
}
