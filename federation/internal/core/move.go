package core

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/negotiation"
)

const (
	// A path must cost this much less than the one in use to be worth a move.
	moveGain = 0.8
	// moveRest is the time between attempts, and moveTime bounds one.
	moveRest = 2 * time.Second
	moveTime = time.Minute
)

// A move takes an origin's feeds to a better path, making before it breaks.
//
// Each feed gets a twin on the new link, whose messages are kept back. Then a mark goes to the origin and back on the old
// path. When it arrives, the old path has brought all that the new one began too late for, and the kept messages follow
// on, less those that came both ways.
type move struct {
	id      uint64
	to      *supply
	began   time.Time
	seeks   []*seek
	twins   map[*feed][]*feed
	spoiled bool
}

func (s *Site) considerMove(o *origin) {
	if m := o.move; m != nil && (m.spoiled || m.to.peer.gone || s.now.Sub(m.began) > moveTime) {
		s.abandonMove(o)
	}
	from := o.supply
	if o.move != nil || from == nil || len(from.feeds) == 0 || len(from.turns) > 0 || s.now.Before(o.nextMove) {
		return
	}
	to := s.supplyOn(o, s.betterPath(o))
	if to == nil {
		return
	}
	o.nextMove = s.now.Add(moveRest)
	m := &move{id: s.newID(), to: to, began: s.now, twins: map[*feed][]*feed{}}
	o.move = m
	s.do(Take{Origin: o.name, From: from.link(), Next: to.link()})
	for _, f := range inOrder(from.feeds) {
		m.seeks = append(m.seeks, &seek{
			talk:     talk{origin: o, item: f.item, via: to, resume: true, below: f.below},
			strategy: patient{Ideal: withPrice(f.terms, 0), Reservation: f.terms}, only: f.offer,
			done: func(a answer) { s.twinned(o, m, f, a) },
		})
	}
	for _, twin := range m.seeks {
		s.begin(twin)
	}
}

func (s *Site) twinned(o *origin, m *move, f *feed, a answer) {
	narrower := o.supply != nil && len(union(m.to.bounds, o.supply.bounds)) > len(o.supply.bounds)
	if a.Kind != negotiation.Accept || narrower {
		m.spoiled, o.nextMove, o.stuckUntil = true, s.now.Add(refusedRetry), s.now.Add(refusedRetry)
		return
	}
	m.twins[f] = a.feeds
	if len(m.twins) == len(m.seeks) {
		s.send(o.supply.peer, Note{Mark: &mark{Origin: o.name, ID: m.id}})
	}
}

// KeptTooMuch says that the caller cannot go on keeping an origin's messages back for a move.
func (s *Site) KeptTooMuch(origin string) { s.abandonMove(s.origins[origin]) }

func (s *Site) abandonMove(o *origin) {
	if o == nil || o.move == nil {
		return
	}
	m := o.move
	o.move = nil
	s.do(Take{Origin: o.name, From: o.supply.link()})
	for _, twin := range m.seeks {
		twin.reply = nil
	}
	for _, f := range inOrder(m.to.feeds) {
		s.release(f)
	}
}

func (s *Site) passMarkUp(from *peer, k mark) {
	if o := s.origin(k.Origin); o == s.self {
		s.send(from, Note{Marked: &k})
	} else if o != nil && o.supply != nil {
		k.Below = append(k.Below, from.site)
		s.send(o.supply.peer, Note{Mark: &k})
	}
}

func (s *Site) passMarkDown(o *origin, k mark) {
	if last := len(k.Below) - 1; last >= 0 {
		if p := s.neighbour(k.Below[last]); p != nil {
			k.Below = k.Below[:last]
			s.send(p, Note{Marked: &k})
		}
	} else if o.move != nil && o.move.id == k.ID {
		s.completeMove(o, o.move)
	}
}

func (s *Site) completeMove(o *origin, m *move) {
	old := o.supply
	ready := len(old.turns) == 0 && !m.spoiled
	for _, f := range old.feeds { // any of them may have come or been upgraded meanwhile
		twin := m.twins[f]
		ready = ready && twin != nil && twin[0].terms != nil && twin[0].terms.Satisfies(f.terms)
	}
	if !ready {
		s.abandonMove(o)
		return
	}
	o.supply, o.move = m.to, nil
	s.moves++
	s.do(Take{Origin: o.name, From: m.to.link(), Moved: true})
	for _, f := range inOrder(old.feeds) {
		for _, who := range inOrder(f.sharers) {
			var twins []*feed
			for _, each := range who.use().feeds {
				twins = append(twins, m.twins[each]...)
			}
			s.back(who, twins)
		}
		s.release(f)
	}
	maps.Copy(s.unreviewed, m.to.feeds)
	s.log(slog.LevelInfo, "feeds moved to a better path", "origin", o.name, "from", old.peer.site, "to", m.to.peer.site)
	s.setPath(o, m.to.path, m.to.bounds)
	s.pullAgain(o)
}

// setPath passes an origin's new path downstream. Two sites that move at once can each choose a path through the other;
// this is where that shows.
func (s *Site) setPath(o *origin, path, bounds []string) {
	s.takePath(o.supply, path, bounds)
	s.enforceBounds(func(other *origin) bool { return other == o })
	told := map[*peer]bool{nil: true}
	for _, f := range inOrder(o.supply.feeds) {
		if slices.Contains(path, s.config.Name) {
			s.abandon(f, gap{Reason: "its path changed"})
		}
		for _, g := range f.grants() {
			if !told[g.peer] {
				told[g.peer] = true
				s.send(g.peer, Note{Moved: &moved{o.name, s.pathOf(g), g.allBounds()}})
			}
		}
	}
}

// takePath notes the way by which a supply's messages come, as its peer gives it.
func (s *Site) takePath(from *supply, path, bounds []string) {
	from.path, bounds = path, union(bounds, nil)
	if slices.Equal(from.bounds, bounds) {
		return
	}
	from.bounds = bounds
	for _, f := range from.feeds {
		for _, who := range f.sharers {
			if c, is := who.(*claim); is {
				s.changed(c)
			}
		}
	}
}
