package watch

import (
	"context"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/view/internal/table"
)

const (
	// A lane that is mostQueued behind is given up, and its watches are reset. One that is idle after laneTime is closed.
	laneTime  = 10 * time.Second
	tooCostly = "the filters of this user or connection could not keep up with the view"
)

// A lane is a router for the watches of one payer, with a goroutine of its own.
type lane struct {
	router *router
	opened time.Time
	ctx    context.Context
	stop   context.CancelFunc
	wake   chan struct{}

	mu sync.Mutex
	// steps are done in order. The first stays until it has been.
	steps []step
	bytes int
}

type step struct {
	act   func(*router)
	bytes int
}

func (s *Set) openLane(payer string) {
	l := &lane{router: newRouter(s.post.limits), opened: time.Now(), wake: make(chan struct{}, 1)}
	l.ctx, l.stop = context.WithCancel(s.post.ctx)
	l.router.matcher.Yield(func() bool { return l.ctx.Err() == nil })
	var moved []*member
	for w, m := range s.shared.members {
		if w.Payer == payer {
			s.shared.remove(w)
			moved = append(moved, m)
		}
	}
	s.lanes[payer] = l
	s.post.workers.Go(l.run)
	s.enqueue(payer, 0, func(r *router) {
		for _, m := range moved {
			r.add(m)
		}
	})
}

// pass gives a lane changes to route, or closes it if it has long caught up.
func (s *Set) pass(payer string, changes []table.Change, bytes int, at time.Time) {
	l := s.lanes[payer]
	if time.Since(l.opened) > laneTime && l.isIdle() {
		s.closeLane(payer)
		for _, m := range l.router.members {
			s.shared.add(m)
		}
		return
	}
	s.enqueue(payer, bytes, func(r *router) {
		for i := 0; i < len(changes) && l.ctx.Err() == nil; i++ {
			r.route(changes[i], at)
		}
	})
}

func (s *Set) enqueue(payer string, bytes int, act func(*router)) {
	l := s.lanes[payer]
	l.mu.Lock()
	behind := l.bytes
	l.steps, l.bytes = append(l.steps, step{act, bytes}), l.bytes+bytes
	l.mu.Unlock()
	if loop.Ring(l.wake); behind <= mostQueued {
		return
	}
	for w := range s.watches { // first, since a match that is cut short means nothing
		if w.Payer == payer && !w.Once {
			w.Interrupt(tooCostly)
		}
	}
	s.closeLane(payer)
}

func (s *Set) closeLane(payer string) {
	s.lanes[payer].stop()
	delete(s.lanes, payer)
}

func (l *lane) isIdle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.steps) == 0
}

func (l *lane) run() {
	for l.ctx.Err() == nil {
		if l.isIdle() {
			loop.Sleep(l.ctx, time.Hour, l.wake)
			continue
		}
		l.mu.Lock()
		next := l.steps[0]
		l.mu.Unlock()
		next.act(l.router)
		l.mu.Lock()
		l.steps[0], l.steps, l.bytes = step{}, l.steps[1:], l.bytes-next.bytes
		l.mu.Unlock()
	}
}
