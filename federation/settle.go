package federation

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/tap"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
)

// A settler finds out when all that the site's nodes have sorted is in the outboxes, and what they have failed to sort.
// It looks before each new grant is accepted, so no consumer hears of a loss from before its time.
type settler struct {
	*engine
	hub     *tap.Hub // nil without a cluster
	period  time.Duration
	asked   chan struct{}
	through atomic.Uint64
	// dropped and late are the sorter's counts, as last reported.
	dropped, late uint64
}

func newSettler(e *engine) (s *settler, err error) {
	s = &settler{engine: e, period: beat, asked: make(chan struct{}, 1)}
	if e.nodes != nil {
		s.period, e.outlet.clustered = 5*beat, true
		s.hub, err = tap.Listen(e.node, e.nodes, e.outlet)
	}
	return s, err
}

func (s *settler) ask(through uint64) {
	s.through.Store(through)
	loop.Ring(s.asked)
}

func (s *settler) run(ctx context.Context) {
	if s.hub != nil {
		defer s.hub.Close()
	}
	for ctx.Err() == nil {
		wait := time.Hour
		if s.outlet.busy() {
			wait = loop.UntilBeat(s.period)
		}
		if loop.Sleep(ctx, wait, s.asked) || s.outlet.busy() {
			s.settle(ctx)
		}
	}
}

func (s *settler) settle(ctx context.Context) {
	through := s.through.Load()
	var losses []string
	if s.hub != nil {
		losses = s.hub.Settle(ctx)
	}
	s.events.Settle()
	counts := s.events.Counts()
	if counts.Dropped > s.dropped {
		losses = append(losses, "its publishers outran its sorter")
	}
	if counts.Late > s.late {
		losses = append(losses, sorter.LateReason)
	}
	s.dropped, s.late = counts.Dropped, counts.Late
	s.step(func() {
		for _, reason := range losses {
			s.site.Missed(reason)
		}
		s.site.Settled(through)
	})
}
