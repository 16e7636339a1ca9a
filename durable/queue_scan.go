package durable

import (
	"context"
	"errors"
	"time"

	"github.com/coppice-mq/coppice/durable/internal/dispatch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
)

// A scan tries filters on the jobs after one sequence and through another, on a goroutine of its own.
type scan struct {
	groups []*group
	// apart says that they are one payer's, and may take as long as they need.
	apart bool
	// after moves as far as it gets.
	after, through uint64
	done           chan struct{}

	marks             []mark
	costly, overspent []*group
	err               error
}

type mark struct {
	group    *group
	sequence uint64
}

func (c *scan) run(ctx context.Context, jobs *jobStore, limits filter.Limits) {
	matcher := sorter.NewMatcher(limits, func(g *group) sorter.Remedy {
		c.costly = append(c.costly, g)
		return sorter.Suspend
	})
	if c.apart {
		matcher.Yield(func() bool { return ctx.Err() == nil })
	} else {
		matcher.Share(func(g *group) string { return g.payer }, func(g *group) { c.overspent = append(c.overspent, g) })
	}
	for _, g := range c.groups {
		matcher.Add(g.filter, g)
	}
	read, stored, room := jobs.reader(ctx, c.through), new(natsd.Stored), new(filter.Header)
	defer read.Rest()
	for began := time.Now(); time.Since(began) < scanTime && len(c.marks) < scanMarks; c.after = stored.Sequence {
		var found bool
		if found, c.err = read.Next(jobs.subject, c.after, stored); !found || stored.Sequence > c.through {
			c.after = c.through
			return
		}
		if c.apart {
			read.Rest()
		}
		m := asPublished(stored, room)
		matched, err := matcher.MatchAt(m, m.Time) // what cannot be read matches nothing
		if errors.Is(err, filter.ErrStopped) {
			return
		}
		for _, g := range matched {
			c.marks = append(c.marks, mark{g, stored.Sequence})
		}
	}
}

// followScans takes what the scans have found, and starts the next.
func (s *shift) followScans(now time.Time) error {
	for i, c := range s.scans {
		if c != nil {
			select {
			case <-c.done:
			default:
				continue
			}
			if c.err != nil {
				return c.err
			}
			s.applyScan(now, c)
		}
		if s.scans[i] = s.nextScan(now, i > 0); s.scans[i] != nil {
			s.startScan(s.scans[i])
		}
	}
	if now.Sub(s.swept) > keepFilter/4 {
		s.swept = now
		s.dropIdle(now, func(_ *group, used time.Time) bool { return now.Sub(used) >= keepFilter })
	}
	return nil
}

func (s *shift) applyScan(now time.Time, c *scan) {
	for _, m := range c.marks {
		s.Mark(m.group.Group, m.sequence)
	}
	s.judge(now, c.costly, c.overspent, dispatch.All)
	for _, g := range c.groups {
		if _, behind := s.behind[g]; behind && g.apart == c.apart && c.after > g.Known() {
			s.SetKnown(g.Group, c.after)
			g.moved = now
		}
	}
}

// nextScan is for one group, and those that lie ahead of it. That is the hindmost, so that takers who come together share a
// scan, unless another has stood still for too long. It is nil if none needs one.
func (s *shift) nextScan(now time.Time, apart bool) *scan {
	var first, stalest *group
	for g := range s.behind {
		switch next := s.Next(g.Known()); {
		case g.apart != apart:
		case !apart && (next == 0 || next > g.joined):
			s.SetKnown(g.Group, dispatch.All)
			delete(s.behind, g)
		case next == 0:
		case first == nil:
			first, stalest = g, g
		default:
			if g.Known() < first.Known() {
				first = g
			}
			if g.moved.Before(stalest.moved) {
				stalest = g
			}
		}
	}
	if first == nil {
		return nil
	}
	if apart || now.Sub(stalest.moved) > 4*scanTime {
		first = stalest
	}
	c := &scan{apart: apart, after: s.Next(first.Known()) - 1, done: make(chan struct{})}
	for g := range s.behind {
		if next := s.Next(g.Known()); g.apart == apart && next > c.after && (!apart || g.payer == first.payer) {
			c.groups, c.through = append(c.groups, g), max(c.through, min(g.joined, s.read))
		}
	}
	return c
}
