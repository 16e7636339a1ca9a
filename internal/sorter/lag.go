package sorter

import (
	"context"
	"runtime"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Filters whose payer has gone beyond its share of the sorter's time leave the index for a lane of that payer's, which
// matches them on another goroutine, from a backlog. What holds throughout:
//
//   - An entry is in the index or in a lane, and changes over between two messages. It returns only when the lane has caught up.
//   - In a lane it has no cover, since a channel's messages would overtake it.
//   - Its notices, and changes to its filter, are tasks of the lane, done at the position where they were asked for.
//   - A sink gets each message once for a payer. So all of a payer's entries with sinks are in its lane, or none is.

// LagReason explains the gap of an interest whose lane fell too far behind.
const LagReason = "its owner's filters take more than their share of matching and fell too far behind; " +
	"declare fewer that the index cannot answer, or put an equality beside each"

// mostTasks bounds what waits in one lane besides messages, beyond a few for each member.
const mostTasks = 1 << 18

// lag is the sorter's lanes.
type lag struct {
	// turns has room for as many lanes as may work at once.
	turns    chan struct{}
	closed   chan struct{}
	running  sync.WaitGroup
	warnings rate.Sometimes

	// mu is taken inside the sorter's lock. It guards the backlog and each lane's place in it. Changing lanes takes both locks.
	mu      sync.Mutex
	lanes   map[laneKey]*lane
	backlog backlog
}

type laneKey struct {
	payer string
	sinks bool
}

// A task is something that a lane does when it has been through the messages before a position.
type task struct {
	at uint64
	do func()
	// locked says that do needs the sorter's lock. Otherwise it is called with none.
	locked bool
}

func (g *lag) start() {
	g.turns, g.closed = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)), make(chan struct{})
	g.lanes, g.warnings.Interval = map[laneKey]*lane{}, 10*time.Second
}

// stopLanes ends the lanes at once, whatever waits in them.
func (s *Sorter) stopLanes() {
	s.lock()
	select {
	case <-s.lag.closed:
	default:
		close(s.lag.closed)
	}
	s.unlock()
	s.lag.running.Wait()
}

// divert moves the filters that a job's message could not pay for into lanes, before that message is sent.
func (s *Sorter) divert(j *job, deferred []filter.Deferral[*entry]) {
	for _, d := range deferred {
		e := d.Value
		switch {
		case e.lagging != nil:
		case e.Sink == nil:
			s.enterLane(e, s.lane(laneKey{payer: d.Payer}))
		default:
			l := s.lane(laneKey{e.ChargedTo(), true})
			for _, other := range s.entries {
				if other.Sink != nil && other.ChargedTo() == l.payer {
					s.enterLane(other, l)
				}
			}
		}
	}
	prompt := j.matched[:0]
	for _, e := range j.matched {
		if e.lagging == nil {
			prompt = append(prompt, e)
		}
	}
	j.matched = prompt
}

// lane finds or starts a lane.
func (s *Sorter) lane(key laneKey) *lane {
	g := &s.lag
	if l := g.lanes[key]; l != nil {
		return l
	}
	l := newLane(s, key)
	g.mu.Lock()
	g.lanes[key], l.next = l, g.backlog.end()
	g.mu.Unlock()
	select {
	case <-g.closed:
	default:
		g.running.Go(l.run)
	}
	g.warnings.Do(func() {
		s.config.Log.Warn("filters take more than their share of matching, so their owner may lag; nobody else does", "owner", wire.Clip(key.payer, 200))
	})
	return l
}

func (s *Sorter) enterLane(e *entry, l *lane) {
	s.unindex(e)
	s.offer(e, cover{})
	e.lagging = &member{entry: e, lane: l}
	s.lag.mu.Lock()
	l.members[e.lagging] = struct{}{}
	s.lag.mu.Unlock()
	e.lagging.refile(e.Interest)
}

// leaveLane takes an entry out of its lane. The notices that were waiting there go now.
func (s *Sorter) leaveLane(e *entry) {
	m, l := e.lagging, e.lagging.lane
	e.lagging = nil
	for _, notice := range m.notices {
		s.tell(e, notice)
	}
	m.notices = nil
	s.lag.mu.Lock()
	defer s.lag.mu.Unlock()
	delete(l.members, m)
	if l.left = append(l.left, m); len(l.members) == 0 {
		l.abandon()
	}
	loop.Ring(l.wake)
}

// inTurn sends an entry a notice behind the messages that were sorted before it.
func (s *Sorter) inTurn(e *entry, notice wire.Notice) {
	m := e.lagging
	if m == nil {
		s.tell(e, notice)
		return
	}
	m.notices = append(m.notices, notice)
	m.lane.schedule(true, func() {
		if len(m.notices) > 0 {
			s.tell(e, m.notices[0])
			m.notices = m.notices[1:]
		}
	})
}

// finish sends a job to the entries of the index, and leaves it for the lanes.
func (s *Sorter) finish(j *job) {
	g, unmatched := &s.lag, s.counts.Unmatched
	j.message.Serial = s.counts.Sorted + 1
	if j.err == nil && j.opaque {
		s.countOpaque(&j.message.Message)
	}
	if s.send(j); len(g.lanes) == 0 || j.err != nil {
		return
	}
	w := keep(&j.message)
	w.lanes, w.matched, s.counts.Unmatched = len(g.lanes), s.counts.Unmatched == unmatched, unmatched
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.backlog.add(w); g.backlog.shed(s.config.LagBytes) {
		for _, l := range g.lanes {
			if l.next < g.backlog.first {
				l.missed, l.next = l.missed+g.backlog.first-l.next, g.backlog.first
			}
		}
	}
}

func (g *lag) wakeLanes() {
	for _, l := range g.lanes {
		loop.Ring(l.wake)
	}
}

// Behind calls do once the sinks of a payer have taken all that has been sorted so far: at once, unless the payer lags.
// Calls for one payer keep their order. do may use the sorter and the Table.
func (s *Sorter) Behind(payer string, do func()) {
	s.lag.mu.Lock()
	l := s.lag.lanes[laneKey{payer, true}]
	if l != nil {
		l.addTask(false, do)
	}
	s.lag.mu.Unlock()
	if l == nil {
		do()
	}
}

// Lags reports whether the sinks of a payer may have yet to take something that has been sorted.
func (s *Sorter) Lags(payer string) bool {
	s.lag.mu.Lock()
	defer s.lag.mu.Unlock()
	l := s.lag.lanes[laneKey{payer, true}]
	return l != nil && (len(l.taken) > 0 || l.next < s.lag.backlog.end())
}

// CatchUp returns once those who lag have been sent all that has been sorted so far. When ctx ends, they are told of a gap instead.
func (s *Sorter) CatchUp(ctx context.Context) {
	s.Settle()
	g, passed := &s.lag, map[*lane]chan struct{}{}
	g.mu.Lock()
	for _, l := range g.lanes {
		done := make(chan struct{})
		passed[l] = done
		l.addTask(false, func() { close(done) })
	}
	g.mu.Unlock()
	for _, done := range passed {
		select {
		case <-done:
		case <-ctx.Done():
		case <-g.closed:
		}
	}
	g.mu.Lock()
	for l, done := range passed {
		select {
		case <-done:
		default:
			l.abandon()
		}
	}
	g.mu.Unlock()
	for _, done := range passed {
		select {
		case <-done:
		case <-g.closed:
		}
	}
}

// count adds the lanes' part to the sorter's totals.
func (g *lag) count(counts *Counts) {
	g.mu.Lock()
	defer g.mu.Unlock()
	counts.Unmatched += g.backlog.unmatched
	counts.Lagging, counts.LagBytes = len(g.lanes), g.backlog.bytes
}

// reportLag tells the members of a lane that they may have matched so many messages, from before a position, which they will not get.
func (s *Sorter) reportLag(l *lane, count, before uint64) {
	told, sinks := 0, map[interest.Sink]bool{}
	for m := range l.members {
		if m.handle == (filter.Handle{}) || m.since >= before {
			continue
		}
		e := m.entry
		e.Counters.Dropped.Add(count)
		switch told++; {
		case e.Sink != nil:
			sinks[e.Sink] = true
		case e.Resumes:
			s.tell(e, e.Gap(LagReason))
		case e.Notices:
			s.tell(e, wire.Notice{Kind: wire.NoticeGap, Reason: LagReason, Lost: count})
		default:
			s.refuse(e.Subject, wire.CodeLimit, "messages may have been lost: "+LagReason)
		}
	}
	for sink := range sinks {
		sink.Lose(l.payer, count)
	}
	if told > 0 {
		s.counts.Skipped += count
		l.warnings.Do(func() {
			s.config.Log.Warn("dropped messages for an owner that lags", "owner", wire.Clip(l.payer, 200), "interests", told, "count", count, "reason", LagReason)
		})
	}
}
