package watch

import (
	"context"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
)

const (
	// What a sender has gathered is written when it has flushBytes, has waited for flushTime, or is all there is.
	flushBytes = 128 << 10
	flushTime  = time.Millisecond
)

// An Outlet is the way to the watchers. Its methods are called by many goroutines.
type Outlet interface {
	// Write sends whole commands.
	Write(commands []byte)
	// Backlog returns the most bytes that wait to go out to a subscriber of a subject, what was just written included.
	Backlog(ctx context.Context, subject string) int64
	// Limit returns a bound that a message of so many bytes must be within, to reach the subscribers of a subject.
	Limit(subject string, bytes int) int
}

// A Post sends the events of all the watches of a site.
type Post struct {
	outlet  Outlet
	limits  filter.Limits
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	senders map[string]*sender
}

// NewPost returns a Post that needs a call of Close.
func NewPost(outlet Outlet, limits filter.Limits) *Post {
	p := &Post{outlet: outlet, limits: limits, senders: map[string]*sender{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Close waits until the watchers have been told of their ends. Every watch must have been ended, and every Set closed.
func (p *Post) Close() {
	p.cancel()
	p.workers.Wait()
}

// NewWatch returns a watch that sends nothing until it joins a Set. It needs a call of End.
func (p *Post) NewWatch(spec Spec) *Watch {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.senders[spec.Payer]
	if s == nil {
		s = &sender{post: p}
		p.senders[spec.Payer] = s
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watches++
	p.workers.Add(1) // until it has sent its last, so that Close misses no sender
	return &Watch{Spec: spec, sender: s, progress: progress{informed: spec.Stock}}
}

func (p *Post) forget(w *Watch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := w.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	w.forgotten = true
	if s.watches--; s.watches == 0 {
		delete(p.senders, w.Payer)
	}
	p.workers.Done()
}

// A sender gives the watches of one payer their turns. Its goroutine runs only while some have work, so a payer takes
// one core at most.
type sender struct {
	post *Post

	mu      sync.Mutex
	watches int
	owed    int
	turns   []*Watch
	running bool

	// The rest is the goroutine's.
	out       []byte
	flushedAt time.Time
	// unchecked is the bytes that were sent since a watch's backlog was last found small.
	unchecked int
	// holds, lacks and bound are for the filters of whichever watch has its turn.
	holds, lacks, bound *sorter.Sieve
	batch               []event
	header, was, is     []byte
}

// schedule needs the lock.
func (s *sender) schedule(w *Watch) {
	if w.scheduled || w.forgotten {
		return
	}
	w.scheduled, s.turns = true, append(s.turns, w)
	if !s.running {
		s.running = true
		s.post.workers.Go(s.run)
	}
}

func (s *sender) run() {
	var round []*Watch
	for {
		s.mu.Lock()
		round, s.turns = s.turns, round[:0]
		idle := len(round) == 0 && len(s.out) == 0
		if idle {
			s.running, s.out, s.turns = false, nil, nil
		}
		s.mu.Unlock()
		if idle {
			return
		}
		now := time.Now()
		for _, w := range round {
			if w.turn(now) {
				w.wake()
			}
			if now = time.Now(); len(s.out) >= flushBytes || now.Sub(s.flushedAt) >= flushTime {
				s.flush(now)
			}
		}
		if clear(round); len(round) == 0 {
			s.flush(now)
		}
	}
}

func (s *sender) flush(now time.Time) {
	if len(s.out) > 0 {
		s.post.outlet.Write(s.out)
		s.out = s.out[:0]
	}
	s.flushedAt = now
}

// use returns a sieve of the sender's, with a filter in force.
func (s *sender) use(sieve **sorter.Sieve, f *filter.Filter) *sorter.Sieve {
	if *sieve == nil {
		*sieve = sorter.NewSieve(s.post.ctx, s.post.limits)
	}
	(*sieve).Use(f)
	return *sieve
}
