package federation

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/federation/internal/retained"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// beat is how often the core is told the time, while there are other sites.
const beat = 2 * loop.Beat

// An engine is the edge of a core.Site, while this node holds the lease: it brings the core its events, and does its work.
//
// Locks are taken in this order: mu, an inlet's, the interest table's, the sorter's, the outlet's. So messages flow without mu.
type engine struct {
	*service
	ctx     context.Context
	workers sync.WaitGroup
	wake    chan struct{}
	changes changes
	outlet  *outlet
	settler *settler
	// durableGaps counts the times that durable interests lost messages of another site.
	durableGaps atomic.Uint64

	billsDue chan struct{}
	// posting is held while bills are posted. squaring holds the neighbours whose statements are being asked for, and
	// statements spaces those that this site gives, each of which is a posting.
	posting    sync.Mutex
	squaring   sync.Map
	statements *rate.Limiter

	mu   sync.Mutex
	site *core.Site
	// view and applied are what the core was last given.
	view     *mesh.Topology
	applied  *policy
	lastLink core.Link
	links    map[core.Link]*link
	numbers  map[*mesh.Link]core.Link
	traffic  map[string]*traffic // by neighbour
	inlets   map[string]*inlet   // by origin
	waiters  map[string][]chan core.Verdict
}

// lead runs an engine until ctx ends.
func (f *service) lead(ctx context.Context, ready func(*engine) func()) (err error) {
	n, epoch := f.node, crand.Text()[:8]
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	e := &engine{
		service: f, ctx: running, wake: make(chan struct{}, 1), outlet: newOutlet(&batch.Source{Origin: n.Site, Epoch: epoch}, f.limits),
		site: core.New(core.Config{
			Name: n.Site, Epoch: epoch, Limits: f.limits, Retains: f.retained != nil, Random: rand.New(rand.NewPCG(rand.Uint64(), 0)),
			Logins: func() bool { return n.Policy().Named() }, Books: books{n.Ledger},
		}),
		billsDue: make(chan struct{}, 1), statements: rate.NewLimiter(rate.Every(postSpacing), statementBurst),
		links: map[core.Link]*link{}, numbers: map[*mesh.Link]core.Link{}, traffic: map[string]*traffic{},
		inlets: map[string]*inlet{}, waiters: map[string][]chan core.Verdict{},
	}
	e.settler, err = newSettler(e)
	if err != nil {
		return fmt.Errorf("listen to the other nodes: %w", err)
	}
	e.changes.wake = e.wake
	defer n.Interests.Watch(e.changes.watch)()
	e.step(e.site.ReviewPositions)
	for _, work := range []func(context.Context){e.run, e.settler.run, e.outlet.releaseThinned, e.postBills} {
		e.workers.Go(func() { work(running) })
	}
	withdraw := ready(e)
	<-ctx.Done()
	e.flush()
	withdraw()
	e.step(func() {
		cancel()
		e.site.Stop()
	})
	e.workers.Wait()
	for _, in := range e.inlets {
		in.close()
	}
	return nil
}

// flush gives what is waiting for the links a short while to leave.
func (e *engine) flush() {
	ctx, cancel := context.WithTimeout(e.ctx, 2*time.Second)
	defer cancel()
	for {
		waiting := false
		e.step(func() {
			for _, l := range e.links {
				waiting = l.hurry() || waiting
			}
		})
		if !waiting || !loop.Rest(ctx, 5*time.Millisecond) {
			return
		}
	}
}

// step gives the core what has changed around it, then the events, and does the work that comes of them. Once the engine
// has stopped it does nothing.
func (e *engine) step(events func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return
	}
	e.site.Advance(time.Now())
	e.catchUp()
	events()
	for _, work := range e.site.Work() {
		e.do(work)
	}
}

func (e *engine) catchUp() {
	n := e.node
	if next := e.policy.Load(); next != e.applied {
		e.applied = next
		e.site.Reconfigure(&next.core)
		e.outlet.backlog.Store(int64(next.Backlog))
	}
	if view := n.Mesh.Topology(); view != e.view {
		e.view = view
		for _, site := range view.Neighbours(n.Site) {
			e.link(n.Mesh.Link(site))
		}
		if e.site.Survey(view) && !e.changes.all.Swap(true) {
			for _, in := range n.Interests.All() {
				e.changes.watch(nil, in)
			}
		}
	}
	e.compareTypes(e.view)
	for _, id := range e.changes.take() {
		e.site.Declare(id, n.Interests.Get(id))
	}
}

// run steps the core when the topology or the table changes, and on the beat.
func (e *engine) run(ctx context.Context) {
	for due := false; ctx.Err() == nil; {
		var changed <-chan struct{}
		var tick <-chan time.Time
		e.step(func() {
			if due {
				e.outlet.reportOverflows(e.site.Overflowed)
				e.site.Tick()
			}
			if !e.site.Idle() {
				tick = time.After(loop.UntilBeat(beat))
			}
			changed = e.view.Changed()
		})
		due = false
		select {
		case <-tick:
			due = true
		case <-changed:
		case <-e.wake:
		case <-ctx.Done():
		}
	}
}

// do does one piece of the core's work, or begins it.
func (e *engine) do(work core.Work) {
	switch w := work.(type) {
	case core.Send:
		e.send(e.links[w.Link], w.Note)
	case core.Post:
		loop.Ring(e.billsDue)
	case core.Replay:
		e.inlet(w.Origin).beginReplay(w.Interest)
	case core.Replayed:
		e.inlet(w.Origin).takePage(w)
	case core.Read:
		e.read(e.links[w.Link], w.Pull)
	case core.Serve:
		e.serve(w)
	case core.Withdraw:
		e.withdrawInTurn(w.Grant)
	case core.Resume:
		e.outlet.resume(w)
	case core.Settle:
		e.settler.ask(w.Through)
	case core.Take:
		e.inlet(w.Origin).turn(w)
	case core.Bind:
		e.inlet(w.Origin).bind(w)
	case core.Store:
		in := e.inlet(w.Origin)
		e.workers.Go(func() {
			position, err := in.storePage(w.Page)
			e.step(func() { e.site.Stored(w.Origin, position, err) })
		})
	case core.Forget:
		e.workers.Go(e.inlet(w.Origin).close)
		delete(e.inlets, w.Origin)
	case core.DropPositions:
		e.workers.Go(func() {
			if err := retained.Forget(e.ctx, e.node.Store); err != nil && e.ctx.Err() == nil {
				e.node.Log.Warn("could not reset the positions in other sites' streams", "error", err)
			}
			e.step(e.site.PositionsDropped)
		})
	case core.Notify:
		e.notify(w)
	case core.Answer:
		for _, waiter := range e.waiters[w.Interest] {
			waiter <- w.Verdict
		}
		delete(e.waiters, w.Interest)
	case core.Log:
		e.node.Log.Log(e.ctx, w.Level, w.Message, w.Args...)
	}
}

func (e *engine) notify(w core.Notify) {
	switch in := w.Interest; {
	case in.Space == wire.Durables:
		e.inlet(w.Origin).lose(in.ID, w.Notice.Reason)
	case w.Barred && !in.Notices:
		e.events.Refuse(in.Subject, w.Notice.Reason)
	default:
		in.Counters.Dropped.Add(w.Notice.Lost)
		e.events.Notify(in.ID, w.Notice)
	}
}

// serve has a grant's messages matched: by the sorter, or for a retained one as pages are sent.
func (e *engine) serve(w core.Serve) {
	l := e.links[w.Link]
	if !e.outlet.serve(w, l) {
		return
	}
	if w.Item.Kind == core.Retained {
		l.addRetained(e.ctx, w, e.limits)
		return
	}
	in := &interest.Interest{Filter: w.Item.Filter, Sink: e.outlet, Spec: interest.Spec{
		ID: w.Grant, Kind: interest.Feed, Space: wire.Events, Source: w.Item.Filter.String(), Name: w.Origin + " to " + w.Consumer,
		Subscribers: 1, Local: true, Owner: ledger.Site(w.Consumer), // so that a peer bears the cost of its own filters
	}}
	if w.Origin != e.node.Site {
		in.Sink, in.Relayed = e.inlet(w.Origin), true
	}
	e.node.Interests.Put(in)
}

func (e *engine) withdraw(grant string) {
	if r := e.outlet.withdraw(grant); r.Item.Kind == core.Retained {
		r.link.removeRetained(r.Serve)
	} else {
		e.node.Interests.Remove(grant)
	}
}

// changes gathers the IDs of the interests that the core has yet to be told of.
type changes struct {
	// all is set once another site offers messages. Until then only durable interests and feeds matter.
	all  atomic.Bool
	wake chan struct{}
	mu   sync.Mutex
	ids  map[string]struct{}
}

// watch skips renewals, which are most of the table's changes.
func (c *changes) watch(before, after *interest.Interest) {
	in := cmp.Or(after, before)
	if in.Kind == interest.Feed && in.Suspended == "" || in.Kind != interest.Feed && in.Space != wire.Durables && !c.all.Load() {
		return
	}
	if before != nil && after != nil && before.Filter == after.Filter && before.Suspended == after.Suspended && before.Local == after.Local &&
		before.Subscribers == after.Subscribers {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ids == nil {
		c.ids = map[string]struct{}{}
	}
	c.ids[in.ID] = struct{}{}
	loop.Ring(c.wake)
}

func (c *changes) take() []string {
	c.mu.Lock()
	ids := c.ids
	c.ids = nil
	c.mu.Unlock()
	return slices.Sorted(maps.Keys(ids))
}
