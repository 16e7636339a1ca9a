package federation

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/negotiation"
)

const (
	// A path must cost this much less than the one in use to be worth a move.
	moveGain = 0.8
	// moveRest is the time between attempts, and moveTime and moveBytes bound one.
	moveRest  = 2 * time.Second
	moveTime  = time.Minute
	moveBytes = 32 << 20
)

// A move takes an origin's feeds to a cheaper path, making before it breaks.
//
// Each feed gets a twin on the new link, whose messages are kept back. Then a
// mark goes to the origin and back on the old path. When it arrives, the old
// path has brought all that the new one began too late for, and the kept
// messages follow on, less those that came both ways.
type move struct {
	id      uint64
	to      *supply
	began   time.Time
	seeks   []*seek
	twins   map[*feed][]*feed
	spoiled atomic.Bool
	// The origin's sorting lock guards these.
	held  []batch.Message
	bytes int
}

func (m *move) keep(run []batch.Message) {
	for _, message := range run {
		if m.bytes += batch.Size(message.Message); m.bytes > moveBytes {
			m.spoiled.Store(true)
			return
		}
		message.Message = cloneMessage(message.Message)
		m.held = append(m.held, message)
	}
}

func (e *engine) considerMove(o *origin, now time.Time) {
	if m := o.move; m != nil && (m.spoiled.Load() || m.to.peer.gone || now.Sub(m.began) > moveTime) {
		e.abandonMove(o)
	}
	s := o.supply
	if o.move != nil || s == nil || len(s.feeds) == 0 || len(s.turns) > 0 || now.Before(o.nextMove) {
		return
	}
	present, whole := e.view.PathCost(append(slices.Clone(s.path), e.site))
	best, _ := e.view.Cost(e.site, o.name)
	if !whole || float64(best) > moveGain*float64(present) {
		return
	}
	to := e.cheapest(o)
	if o.nextMove = now.Add(moveRest); to == nil || to.peer == s.peer {
		return
	}
	m := &move{id: e.newID(), to: to, began: now, twins: map[*feed][]*feed{}}
	o.sorting.Lock()
	o.move = m
	o.sorting.Unlock()
	for f := range s.feeds {
		m.seeks = append(m.seeks, &seek{
			talk:  talk{origin: o, item: f.item, via: to, resume: true},
			terms: negotiation.Concession{Ideal: withPrice(f.terms, 0), Reservation: f.terms},
			done:  func(a answer) { e.twinned(o, m, f, a) },
		})
	}
	for _, twin := range m.seeks {
		e.begin(twin)
	}
}

func (e *engine) twinned(o *origin, m *move, f *feed, a answer) {
	if a.Kind != negotiation.Accept {
		m.spoiled.Store(true)
		o.nextMove = time.Now().Add(refusedRetry)
	} else if m.twins[f] = a.feeds; len(m.twins) == len(m.seeks) {
		e.send(o.supply.peer, upstream, note{Mark: &mark{Origin: o.name, ID: m.id}})
	}
}

func (e *engine) abandonMove(o *origin) {
	m := o.move
	if m == nil {
		return
	}
	o.sorting.Lock()
	o.move = nil
	o.sorting.Unlock()
	for _, twin := range m.seeks {
		twin.cancel()
	}
	for f := range m.to.feeds {
		e.release(f)
	}
}

func (e *engine) passMarkUp(from *peer, k mark) {
	if k.Origin == e.site {
		e.send(from, downstream, note{Marked: &k})
	} else if o := e.origins[k.Origin]; o != nil && o.supply != nil {
		k.Below = append(k.Below, from.site)
		e.send(o.supply.peer, upstream, note{Mark: &k})
	}
}

func (e *engine) passMarkDown(o *origin, k mark) {
	if last := len(k.Below) - 1; last >= 0 {
		if p := e.peers[e.node.Mesh.Link(k.Below[last])]; p != nil {
			k.Below = k.Below[:last]
			e.send(p, downstream, note{Marked: &k})
		}
	} else if o.move != nil && o.move.id == k.ID {
		e.completeMove(o, o.move)
	}
}

func (e *engine) completeMove(o *origin, m *move) {
	old := o.supply
	ready := len(old.turns) == 0
	for f := range old.feeds { // any of them may have come or been upgraded meanwhile
		twin := m.twins[f]
		ready = ready && twin != nil && twin[0].terms != nil && twin[0].terms.Satisfies(f.terms)
	}
	o.sorting.Lock()
	if ready = ready && !m.spoiled.Load(); ready {
		o.supply, o.move = m.to, nil
		e.moves.Add(1)
		for run := range slices.Chunk(m.held, batch.MaxAttached) {
			e.sort(o, run)
		}
	}
	o.sorting.Unlock()
	if !ready {
		e.abandonMove(o)
		return
	}
	for f := range old.feeds {
		for who := range f.sharers {
			var twins []*feed
			for _, each := range who.use().feeds {
				twins = append(twins, m.twins[each]...)
			}
			e.back(who, twins)
		}
		e.release(f)
	}
	for f := range m.to.feeds {
		e.unreviewed[f] = struct{}{}
	}
	e.log.Info("feeds moved to a cheaper path", "origin", o.name, "from", old.peer.site, "to", m.to.peer.site)
	e.setPath(o, m.to.path)
	e.pullAgain(o)
}

// setPath passes an origin's new path downstream. Two sites that move at once
// can each choose a path through the other; this is where that shows.
func (e *engine) setPath(o *origin, path []string) {
	s := o.supply
	if s.path = path; slices.Contains(path, e.site) {
		for f := range s.feeds {
			e.send(s.peer, upstream, note{Release: f.id})
			e.lose(f, gap{Reason: "its path changed", Ended: true})
		}
		return
	}
	told := map[*peer]bool{nil: true}
	for f := range s.feeds {
		for who := range f.sharers {
			if g, ok := who.(*grant); ok && !told[g.peer] {
				told[g.peer] = true
				e.send(g.peer, downstream, note{Moved: &moved{o.name, append(slices.Clone(path), e.site)}})
			}
		}
	}
}
