package federation

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/tap"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// beat is how often the engine looks at what time brings, while there are other sites.
	beat = 100 * time.Millisecond
	// forgetAfter is how long an unreachable origin's claims are kept, so that they can resume.
	forgetAfter = time.Hour
)

// The engine runs a site's feeds while this node holds the lease.
//
// Its locks are taken in this order: mu, an origin's sorting, the interest
// table's, the sorter's, data. So messages flow without mu, and nothing calls
// the table or the sorter while it holds data.
type engine struct {
	*service
	site    string
	log     *slog.Logger
	table   *interest.Table
	sorter  *sorter.Sorter
	hub     *tap.Hub // nil without a cluster
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	wake    chan struct{}

	// changed holds the IDs of the interests to look at. A site with no origins follows only durable ones.
	changedMu sync.Mutex
	changed   map[string]struct{}
	following atomic.Bool
	// durableGaps counts the times that a durable interest lost messages of another site.
	durableGaps atomic.Uint64
	// moves counts the times that an origin's feeds moved to a cheaper path.
	moves atomic.Uint64

	mu       sync.Mutex
	view     *mesh.Topology
	self     *origin
	origins  map[string]*origin
	peers    map[*mesh.Link]*peer
	wants    map[string]*want
	durables int
	// consumers counts the wants with a bound claim, and given the grants with a consumer. Each takes a slot.
	consumers, given int
	lastID           uint64
	dropped, late    uint64 // by the sorter, as last reported
	outcomes         map[string]uint64
	meters           map[string]*meter
	// These wait for the end of the present step, or for their time.
	unreviewed map[*feed]struct{}
	unreported map[*want]struct{}
	retries    map[*claim]time.Time
	orphans    map[*grant]time.Time
	// forgetting says that the positions are to be dropped, as soon as no pullers run.
	forgetting bool
	pullers    int
	// accepting holds the acceptances of new grants, which wait for the sorter and for the change barrier of the cluster's taps.
	accepting  []func()
	barrier    uint64
	acceptWake chan struct{}

	data     sync.Mutex
	sequence uint64
	taken    uint64            // counts the messages that reach the sink
	grants   map[string]*grant // by the ID of their interest
	thinning map[*grant]struct{}
	lossy    map[*grant]struct{}
	thinWake chan struct{}
	matched  []*grant // room that each message uses afresh
}

func startEngine(ctx context.Context, f *service) (*engine, error) {
	n := f.node
	e := &engine{
		service: f, site: n.Site, log: n.Log, table: n.Interests, sorter: n.Sorters[wire.Events],
		wake: make(chan struct{}, 1), thinWake: make(chan struct{}, 1), acceptWake: make(chan struct{}, 1),
		changed: map[string]struct{}{},
		origins: map[string]*origin{}, peers: map[*mesh.Link]*peer{}, wants: map[string]*want{},
		outcomes: map[string]uint64{}, meters: map[string]*meter{},
		unreviewed: map[*feed]struct{}{}, unreported: map[*want]struct{}{},
		retries: map[*claim]time.Time{}, orphans: map[*grant]time.Time{},
		grants: map[string]*grant{}, thinning: map[*grant]struct{}{}, lossy: map[*grant]struct{}{},
	}
	e.ctx, e.cancel = context.WithCancel(context.WithoutCancel(ctx))
	e.self = newOrigin(e.site)
	e.self.source = &batch.Source{Origin: e.site, Epoch: rand.Text()[:8]}
	if f.nodes != nil {
		if err := e.joinCluster(); err != nil {
			e.cancel()
			e.workers.Wait()
			return nil, fmt.Errorf("listen to the other nodes: %w", err)
		}
	}
	context.AfterFunc(e.ctx, e.table.Watch(e.watch))
	e.mu.Lock()
	e.catchUp()
	e.forgetting = e.durables == 0 && f.retained != nil
	e.unlock()
	e.workers.Go(e.run)
	e.workers.Go(e.acceptSettled)
	e.workers.Go(e.releaseThinned)
	e.workers.Go(e.settleAccounts)
	return e, nil
}

// flush gives what is waiting for the links a short while to leave.
func (e *engine) flush() {
	const patience = 2 * time.Second
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		waiting := false
		e.mu.Lock()
		e.data.Lock()
		for _, p := range e.peers {
			waiting = p.out[downstream].hurry() || waiting
		}
		e.data.Unlock()
		e.mu.Unlock()
		if !waiting {
			return
		}
	}
}

func (e *engine) stop() {
	e.mu.Lock()
	e.cancel()
	for _, p := range e.peers {
		e.drop(p, "this site's links are closing")
	}
	for g := range e.orphans {
		e.end(g)
	}
	e.mu.Unlock()
	e.workers.Wait()
}

// watch follows the table. It skips renewals, which are most of its changes.
func (e *engine) watch(before, after *interest.Interest) {
	in := after
	if in == nil {
		in = before
	}
	if in.Space != wire.Durables && !e.following.Load() && in.Kind != tap.Kind {
		return
	}
	if before != nil && after != nil && before.Filter == after.Filter && before.Suspended == after.Suspended && before.Local == after.Local {
		return
	}
	e.changedMu.Lock()
	e.changed[in.ID] = struct{}{}
	e.changedMu.Unlock()
	loop.Ring(e.wake)
}

func (e *engine) run() {
	for e.ctx.Err() == nil {
		e.mu.Lock()
		e.catchUp()
		e.attend(time.Now())
		var tick <-chan time.Time
		if len(e.origins)+len(e.peers)+len(e.orphans) > 0 || e.hub != nil {
			tick = time.After(beat)
		}
		changed := e.view.Changed()
		e.unlock()
		e.forgetPositions()
		select {
		case <-changed:
		case <-e.wake:
		case <-tick:
		case <-e.ctx.Done():
		}
	}
}

// catchUp takes in the changes of the topology and of the table.
func (e *engine) catchUp() {
	if view := e.node.Mesh.Topology(); view != e.view {
		e.view = view
		e.survey()
	}
	e.changedMu.Lock()
	changed := e.changed
	if len(changed) > 0 {
		e.changed = map[string]struct{}{}
	} else {
		changed = nil
	}
	e.changedMu.Unlock()
	for id := range changed {
		e.reconsider(id, e.table.Get(id))
	}
}

// survey brings the origins in line with the topology.
func (e *engine) survey() {
	for _, o := range e.origins {
		if o.away.IsZero() && e.view.Instance(o.name) == "" {
			o.away = time.Now()
			e.touchAll(o)
		}
	}
	for _, site := range e.view.Sites() {
		var ad advert
		if site == e.site || json.Unmarshal(e.view.Attribute(site, advertKey), &ad) != nil {
			continue
		}
		o, session := e.origin(site), e.view.Session(site)
		if o.advert == ad && o.session == session && o.away.IsZero() {
			continue
		}
		o.advert, o.session, o.away = ad, session, time.Time{}
		if ad.Offers != "" && !e.following.Swap(true) {
			for _, in := range e.table.All() {
				e.reconsider(in.ID, in)
			}
		}
		for _, w := range e.wants {
			e.claim(w, o)
		}
	}
}

func (e *engine) origin(site string) *origin {
	if site == e.site {
		return e.self
	}
	if e.origins[site] == nil {
		e.origins[site] = newOrigin(site)
	}
	return e.origins[site]
}

func (e *engine) attend(now time.Time) {
	for c, due := range e.retries {
		if !now.Before(due) {
			e.enqueue(c)
		}
	}
	for g, lapses := range e.orphans {
		if !now.Before(lapses) {
			e.end(g)
		}
	}
	for _, o := range e.origins {
		if !o.away.IsZero() && now.Sub(o.away) > forgetAfter && o.supply == nil {
			e.forget(o)
		}
		e.considerMove(o, now)
	}
	for _, p := range e.peers {
		p.sweepTalks(now)
	}
	e.reportLosses()
	e.reportDrops()
	if e.hub != nil && (len(e.origins) > 0 || len(e.node.Mesh.Links()) > 0) {
		e.hub.SetLinked()
	}
}

// unlock does what the step has left to do, and lets go of mu.
func (e *engine) unlock() {
	defer e.mu.Unlock()
	for busy := e.ctx.Err() == nil; busy; {
		busy = len(e.unreviewed) > 0
		for _, o := range e.origins {
			busy = e.seekWaiting(o) || busy
		}
		for f := range e.unreviewed {
			delete(e.unreviewed, f)
			e.reviewFeed(f)
		}
	}
	for w := range e.unreported {
		e.report(w)
	}
	clear(e.unreported)
	for _, o := range e.origins {
		if s := o.supply; s != nil && len(s.feeds)+len(s.turns) == 0 {
			e.resupply(o, nil)
		}
		e.keepPulling(o)
	}
}

func (e *engine) newID() uint64 {
	e.lastID++
	return e.lastID
}

func (e *engine) full() bool { return e.consumers+e.given >= e.policy.Load().MaxCommitments }

func (e *engine) fullReason() string {
	return fmt.Sprintf("site %s has given its most commitments, %d", e.site, e.policy.Load().MaxCommitments)
}
