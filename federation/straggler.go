package federation

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// mostStraggling bounds the messages that wait for one straggler. Stragglers share their memory.
const mostStraggling = 64 << 20

// A straggler matches an origin's live messages for one replaying interest that has taken more than its share of the
// link's time. It does so until the interest ends, since what the sorter delivered would overtake it.
type straggler struct {
	inlet *inlet
	to    *recipient
	wake  chan struct{}
	stop  context.CancelFunc

	// The inlet's lock guards these. missed counts the messages that were let go, ahead of those that wait.
	waiting []straggling
	bytes   int
	missed  uint64
}

// straggling is a message, and the filter that was in force when it arrived.
type straggling struct {
	*arrival
	filter *filter.Filter
}

func (s straggling) size() int { return batch.Size(s.Message.Message) + heldOverhead }

// fallBehind is for a recipient that the inlet's matcher has given up. The caller holds the inlet's lock.
func (in *inlet) fallBehind(r *recipient) {
	if r.durable {
		in.untried[r] = struct{}{}
		return
	}
	ctx, stop := context.WithCancel(in.engine.ctx)
	s := &straggler{inlet: in, to: r, wake: make(chan struct{}, 1), stop: stop}
	in.stragglers[r] = s
	in.engine.workers.Go(func() { s.run(ctx) })
}

// leaveForStragglers copies a message for them. The caller holds the inlet's lock.
func (in *inlet) leaveForStragglers(a *arrival) {
	if len(in.stragglers) == 0 {
		return
	}
	kept := *a
	kept.Message.Message = a.Clone()
	for r, s := range in.stragglers {
		if r.filter == nil {
			continue
		}
		last := straggling{&kept, r.filter}
		for s.waiting, s.bytes = append(s.waiting, last), s.bytes+last.size(); s.bytes > mostStraggling; s.missed++ {
			s.takeFirst()
		}
		loop.Ring(s.wake)
	}
}

func (s *straggler) takeFirst() (first straggling) {
	if len(s.waiting) > 0 {
		first, s.waiting[0], s.waiting = s.waiting[0], straggling{}, s.waiting[1:]
		s.bytes -= first.size()
	}
	return first
}

func (s *straggler) run(ctx context.Context) {
	in := s.inlet
	sieve := sorter.NewSieve(ctx, in.engine.limits)
	var inForce *filter.Filter
	for ctx.Err() == nil {
		in.mu.Lock()
		next, missed := s.takeFirst(), s.missed
		s.missed = 0
		in.mu.Unlock()
		if missed > 0 {
			in.engine.events.Notify(s.to.id, wire.Notice{Kind: wire.NoticeGap, Reason: sorter.LagReason, Lost: missed})
		}
		if next.arrival == nil {
			loop.Sleep(ctx, time.Hour, s.wake)
			continue
		}
		if next.filter != inForce {
			inForce = next.filter
			sieve.Use(inForce)
		}
		matches, costly := sieve.Test(next.Message.Message)
		if costly {
			in.suspend(s.to.id)
		}
		if matches {
			s.deliver(next.arrival)
		}
	}
}

func (s *straggler) deliver(a *arrival) {
	s.inlet.mu.Lock()
	defer s.inlet.mu.Unlock()
	switch {
	case !a.isNewTo(s.to):
	case s.to.replay != nil:
		s.to.replay.hold(a.Message)
	default:
		s.inlet.engine.events.Deliver(s.to.id, a.Message.Message)
	}
}
