package federation

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/federation/internal/retained"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// mostKept bounds the messages that are kept back for a move.
	mostKept = 32 << 20
	// storeTimeout bounds the storing of live messages. They cannot be had again, but the link cannot wait long.
	storeTimeout = 5 * time.Second
)

// An inlet passes one origin's messages to this site's interests, and to the grants that relay them. Messages do not name
// their feeds: each site sorts what arrives.
type inlet struct {
	engine *engine
	origin string

	// mu is held while messages are sorted.
	mu         sync.Mutex
	from, next core.Link
	kept       []batch.Message
	keptBytes  int
	source     *batch.Source
	// newest is the last live message taken. Those up to it are repeats, which a change of path can bring.
	newest     uint64
	recipients map[string]*recipient
	// direct matches those that the sorter does not: replays, and durable interests on a live feed.
	direct *sorter.Matcher[*recipient]
	// Some of those take more than their share of its time. For the untried, which are durable, every message is stored,
	// and the keeper matches it.
	untried    map[*recipient]struct{}
	stragglers map[*recipient]*straggler
	// unreadable spaces the notices of messages whose Protobuf type only the origin has.
	unreadable time.Time
	// arrived counts the messages.
	arrived uint64
	// These are room that each run of messages uses afresh.
	arrivals []*arrival
	sortable []interest.Message
	// toStore holds the messages for durable interests, and untold the IDs of those that have had a gap, by its reason.
	toStore []filter.Message
	untold  map[string][]string

	storing sync.Mutex
	store   retained.Store
}

// A recipient is an interest that the origin serves, or has served.
type recipient struct {
	id              string
	durable, sorted bool
	// sortedAfter is the last message that arrived before it was sorted, which matters if its owner lags.
	sortedAfter uint64
	// filter is set while the inlet matches for it, and payer is charged for that.
	filter  *filter.Filter
	payer   string
	pattern *sorter.Pattern[*recipient]
	// latest is set for a thinned one, and outlasts an outage.
	latest *latest
	// replay is set while it is given the origin's past, and replayed is then the place at which that ended.
	replay   *replay
	replayed uint64
}

// wasReplayed reports whether a live message was among those of the recipient's replay.
func (r *recipient) wasReplayed(m *batch.Message) bool { return m.Place != 0 && m.Place <= r.replayed }

// An arrival is another site's message on its way through the sorter.
type arrival struct {
	batch.Message
	inlet *inlet
	// number counts the inlet's messages.
	number uint64
}

// inlet returns an origin's inlet. It is called within a step.
func (e *engine) inlet(origin string) *inlet {
	if e.inlets[origin] != nil {
		return e.inlets[origin]
	}
	in := &inlet{engine: e, origin: origin, recipients: map[string]*recipient{}}
	in.untried, in.stragglers = map[*recipient]struct{}{}, map[*recipient]*straggler{}
	in.direct = sorter.NewMatcher(e.limits, in.costly)
	in.direct.Share(func(r *recipient) string { return r.payer }, in.fallBehind)
	in.store = retained.Store{Node: e.node, Stream: e.retained, Origin: origin, Lost: func(reason string) {
		e.durableGaps.Add(1)
		e.node.Log.Error("durable interests have lost messages of a site", "site", origin, "reason", reason)
	}}
	e.inlets[origin] = in
	return in
}

func (in *inlet) costly(r *recipient) sorter.Remedy {
	if r.durable { // the message is matched again once it is stored
		return sorter.Admit
	}
	in.suspend(r.id)
	return sorter.Suspend
}

func (in *inlet) suspend(id string) {
	in.engine.node.Log.Warn("suspended a costly filter", "interest", id)
	in.engine.node.Interests.Update(id, func(in *interest.Interest) { in.Suspended = sorter.CostlyReason })
}

// recipient returns that of an interest. The caller holds mu.
func (in *inlet) recipient(of *interest.Interest) *recipient {
	if in.recipients[of.ID] == nil {
		in.recipients[of.ID] = &recipient{id: of.ID, durable: of.Space == wire.Durables}
	}
	return in.recipients[of.ID]
}

func (in *inlet) bind(w core.Bind) {
	in.mu.Lock()
	defer in.mu.Unlock()
	r := in.recipient(w.Interest)
	in.direct.Remove(r.pattern)
	if !r.sorted {
		r.sortedAfter = in.arrived
	}
	r.sorted, r.filter, r.payer = false, nil, w.Interest.ChargedTo()
	delete(in.untried, r)
	switch {
	case w.Ended:
		delete(in.recipients, r.id)
		if s := in.stragglers[r]; s != nil {
			s.stop()
			delete(in.stragglers, r)
		}
		if r.replay != nil {
			r.replay.cancel()
		}
	case w.Item == nil: // the origin may come back with another stream
		r.replayed = 0
	case w.Item.Kind == core.Retained:
	case in.stragglers[r] != nil:
		r.filter = w.Item.Filter
	case r.durable || r.replay != nil || !w.Interest.Replay.IsZero():
		r.filter, r.pattern = w.Item.Filter, in.direct.Add(w.Item.Filter, r)
	default:
		r.sorted = true
	}
	if w.Item != nil && w.Item.Kind == core.Thinned && r.latest == nil {
		r.latest = newLatest(w.Item.Per, in.engine.limits)
	}
}

func (in *inlet) keysSeen(id string) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	if r := in.recipients[id]; r != nil {
		return r.latest.len()
	}
	return 0
}

// turn changes the links whose messages are taken.
func (in *inlet) turn(w core.Take) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if w.Moved {
		for run := range slices.Chunk(in.kept, batch.MaxAttached) {
			in.sort(run)
		}
		in.engine.workers.Go(in.storeLive)
	}
	in.from, in.next, in.kept, in.keptBytes = w.From, w.Next, nil, 0
}

// take takes a run of messages from a link, and reports whether too much is being kept back.
func (in *inlet) take(from core.Link, run []batch.Message) (tooMuch bool) {
	in.mu.Lock()
	switch from {
	case in.from:
		in.sort(run)
	case in.next:
		for _, m := range run {
			m.Message = m.Clone()
			in.kept, in.keptBytes = append(in.kept, m), in.keptBytes+batch.Size(m.Message)
		}
	}
	tooMuch, toStore := in.keptBytes > mostKept, len(in.toStore) > 0
	in.mu.Unlock()
	if toStore {
		in.storeLive()
	}
	return tooMuch
}

func (in *inlet) sort(run []batch.Message) {
	for len(in.arrivals) < len(run) {
		a := &arrival{inlet: in}
		in.arrivals, in.sortable = append(in.arrivals, a), append(in.sortable, interest.Message{Only: a.wantedBy, Via: a})
	}
	for i, m := range run {
		if in.source == nil || in.source.Epoch != m.Source.Epoch {
			in.source, in.newest = m.Source, 0
		}
		// A repeat is no longer live, but a thinned interest may not have had it.
		m.Source, m.Live = in.source, m.Live && m.Sequence > in.newest
		if m.Live {
			in.newest = m.Sequence
		}
		in.arrived++
		in.arrivals[i].number = in.arrived
		in.arrivals[i].Message, in.sortable[i].Message = m, m.Message
	}
	in.engine.events.Sort(in.sortable[:len(run)]...)
	in.reportUnreadable(run)
	if in.direct.Len()+len(in.untried)+len(in.stragglers) > 0 {
		in.deliverDirect(in.arrivals[:len(run)])
	}
}

// wantedBy reports whether an interest that the message matches should have it.
func (a *arrival) wantedBy(in *interest.Interest) bool {
	if in.Sink != nil {
		return in.Sink == a.inlet
	}
	r := a.inlet.recipients[in.ID]
	return r != nil && r.sorted && a.number > r.sortedAfter && a.isNewTo(r)
}

func (a *arrival) isNewTo(r *recipient) bool {
	if r.wasReplayed(&a.Message) {
		return false
	}
	if r.latest == nil {
		return a.Live
	}
	key, fresh := r.latest.keyOf(&a.Message)
	if fresh {
		r.latest.keep(key, &kept{Message: batch.Message{Source: a.Source, Sequence: a.Sequence}})
	}
	return fresh
}

// Take implements interest.Sink, for the grants that relay the origin's messages.
func (in *inlet) Take(m *interest.Message, matched []*interest.Interest) {
	if a, relayed := m.Via.(*arrival); relayed {
		in.engine.outlet.relay(&a.Message, matched)
	}
}

func (in *inlet) deliverDirect(arrivals []*arrival) {
	replays, now := map[string][]filter.Message{}, time.Now()
	for _, a := range arrivals {
		m := a.Message.Message
		matched, err := in.direct.MatchAt(m, now)
		if err != nil { // the sorter has rejected it
			continue
		}
		in.leaveForStragglers(a)
		for _, r := range matched {
			switch {
			case r.durable || !a.isNewTo(r):
			case r.replay != nil:
				r.replay.hold(a.Message)
			default:
				replays[r.id] = append(replays[r.id], m)
			}
		}
		if a.Live && (len(in.untried) > 0 || slices.ContainsFunc(matched, func(r *recipient) bool { return r.durable })) {
			in.toStore = append(in.toStore, m.Clone())
		}
	}
	for id, messages := range replays {
		in.engine.events.Deliver(id, messages...)
	}
}

// lose tells a durable interest of a gap in its live feed, ahead of the next message.
func (in *inlet) lose(id, reason string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.untold == nil {
		in.untold = map[string][]string{}
		in.engine.workers.Go(in.storeLive)
	}
	in.untold[reason] = append(in.untold[reason], id)
}

// storeLive stores, for durable interests, what has come from an origin that retains nothing.
func (in *inlet) storeLive() {
	in.storing.Lock()
	defer in.storing.Unlock()
	in.mu.Lock()
	messages, untold := in.toStore, in.untold
	in.toStore, in.untold = nil, nil
	in.mu.Unlock()
	ctx, cancel := context.WithTimeout(in.engine.ctx, storeTimeout)
	defer cancel()
	if ctx.Err() != nil {
		return
	}
	if err := in.store.AppendLive(ctx, untold, messages); err != nil {
		in.store.Lost(fmt.Sprintf("up to %d messages could not be stored (%v)", len(messages), err))
	}
}

// storePage does the work of a core.Store.
func (in *inlet) storePage(page *core.Page) (*core.Position, error) {
	in.storing.Lock()
	defer in.storing.Unlock()
	if page == nil {
		return in.store.Open(in.engine.ctx)
	}
	return new(page.Next), in.store.Append(in.engine.ctx, page)
}

func (in *inlet) close() {
	in.storing.Lock()
	defer in.storing.Unlock()
	in.store.Close()
}
