package federation

import (
	"context"
	"slices"
	"sync"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/retained"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
)

// A shelf matches messages against the retained grants of one peer and origin.
type shelf struct {
	mu      sync.Mutex
	matcher *sorter.Matcher[struct{}]
}

func (s *shelf) wants(m filter.Message) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	matched, _ := s.matcher.Match(m) // what is unreadable matches nothing
	return len(matched) > 0
}

func (e *engine) shelve(p *peer, g *grant) {
	s := p.shelves[g.origin]
	if s == nil {
		// The reader's site matches each message again, and suspends the interest that is too costly.
		s = &shelf{matcher: sorter.NewMatcher(e.limits, func(struct{}) sorter.Remedy { return sorter.Admit })}
		p.shelves[g.origin] = s
	}
	s.mu.Lock()
	g.handle = s.matcher.Add(g.item.filter, struct{}{})
	s.mu.Unlock()
	e.data.Lock()
	defer e.data.Unlock()
	if p.memory == nil {
		p.memory = new(batch.Memory)
	}
}

func (e *engine) unshelve(p *peer, g *grant) {
	s := p.shelves[g.origin]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.matcher.Remove(g.handle); s.matcher.Len() > 0 {
		return
	}
	delete(p.shelves, g.origin)
	for reader, r := range g.origin.pulls {
		if r.from == p {
			r.close()
			delete(g.origin.pulls, reader)
		}
	}
}

// A relayedPull is another site's latest pull. At the origin, it has a goroutine that reads the stream.
type relayedPull struct {
	pull
	from  *peer
	shelf *shelf
	// next passes each pull to that goroutine, abort ends its present read, and stop ends it.
	next        chan func(*retained.Reader)
	ctx         context.Context
	abort, stop context.CancelFunc
}

func (r *relayedPull) close() {
	if r.stop != nil {
		r.stop()
	}
}

// hold makes a pull the latest, and reports whether it needs an answer. A reminder of the one in hand does not: its page is
// being read, or is on its way.
func (r *relayedPull) hold(ask pull, from *peer, s *shelf) bool {
	known := ask.Reminder && r.ID == ask.ID && r.from == from
	ask.Reminder = false
	r.pull, r.from, r.shelf = ask, from, s
	return !known
}

func (e *engine) takePull(p *peer, ask pull) {
	o := e.self
	if ask.Origin != e.site {
		o = e.origins[ask.Origin]
	}
	if p.shelves[o] == nil || e.node.Mesh.Topology().Instance(ask.Reader) == "" || o != e.self && o.supply == nil {
		e.send(p, downstream, note{Page: &page{Origin: ask.Origin, Reader: ask.Reader, ID: ask.ID, Error: "the path has changed"}})
		return
	}
	r := o.pulls[ask.Reader]
	if r == nil {
		r = new(relayedPull)
		o.pulls[ask.Reader] = r
	}
	ask.Reminder = !r.hold(ask, p, p.shelves[o])
	if o != e.self {
		e.send(o.supply.peer, upstream, note{Pull: &ask})
	} else if !ask.Reminder {
		e.read(r)
	}
}

// read answers a pull from this site's own stream, in place of any that is still waiting.
func (e *engine) read(r *relayedPull) {
	if r.next == nil {
		r.ctx, r.stop = context.WithCancel(e.ctx)
		r.next, r.abort = make(chan func(*retained.Reader), 1), func() {}
		e.workers.Go(func() {
			reader := &retained.Reader{Store: e.node.Store, Stream: e.retained}
			defer reader.Close()
			for {
				select {
				case job := <-r.next:
					job(reader)
				case <-r.ctx.Done():
					return
				}
			}
		})
	}
	r.abort()
	select {
	case <-r.next:
	default:
	}
	ctx, abort := context.WithCancel(r.ctx)
	ask, to, wanted := r.pull, r.from, r.shelf.wants
	r.abort = abort
	r.next <- func(reader *retained.Reader) {
		reply := page{Origin: ask.Origin, Reader: ask.Reader, ID: ask.ID}
		var err error
		if reply.Page, err = reader.Read(ctx, ask.After, wanted); err != nil {
			reply.Page, reply.Error = retained.Page{}, err.Error()
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		if ctx.Err() == nil {
			e.sendPage(to, reply)
		}
	}
}

func (e *engine) sendPage(p *peer, reply page) {
	p.meter.sent.Add(uint64(len(reply.Messages)))
	e.send(p, downstream, note{Page: &reply}, reply.Messages...)
}

func (e *engine) takePage(o *origin, reply page) {
	o.supply.peer.meter.received.Add(uint64(len(reply.Messages)))
	if reply.Reader == e.site {
		o.puller.take(reply)
	} else if r := o.pulls[reply.Reader]; r != nil && r.ID == reply.ID {
		reply.Messages = slices.DeleteFunc(reply.Messages, func(m filter.Message) bool { return !r.shelf.wants(m) })
		e.sendPage(r.from, reply)
	}
}

// pullAgain repeats an origin's pulls on its new path.
func (e *engine) pullAgain(o *origin) {
	for _, r := range o.pulls {
		e.send(o.supply.peer, upstream, note{Pull: &r.pull})
	}
	if o.puller != nil {
		o.puller.outdate()
	}
}
