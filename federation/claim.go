package federation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/tap"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/negotiation"
)

const (
	// maxSeeking bounds the negotiations under way with one origin.
	maxSeeking = 4096
	lastRetry  = 2 * time.Second
	// refusedRetry is how long a refusal stands, unless the origin or the path changes first.
	refusedRetry = 30 * time.Second
)

// A want is an interest of this site that other sites should serve.
type want struct {
	in     *interest.Interest
	items  map[kind]*item
	claims map[*origin]*claim
	bound  int
	// told is what the subscriber was last told, and moved, if not nil, is closed at the next change.
	told  []wire.Agreed
	moved chan struct{}
}

func (w *want) durable() bool { return w.in.Space == wire.Durables }

// itemFor returns what the want needs of an origin.
func (w *want) itemFor(o *origin) *item {
	k := complete
	if w.durable() && o.advert.Retains {
		k = fromStream
	} else if !w.durable() && w.in.Terms.Rate > 0 {
		k = thinned
	}
	if w.items[k] == nil {
		w.items[k] = newItem(k, w.in.Filter, w.in.Per)
	}
	return w.items[k]
}

// A claim is a want's use of one origin.
type claim struct {
	share
	want *want
	// wanted is the item to get. The one in share stays in use until it is agreed.
	wanted *item
	// refused says why the origin will not supply wanted, and pending why there is no answer yet.
	refused, pending string
	queued, resume   bool
	backoff          loop.Backoff
	// counted is what the claim adds to its origin's tallies.
	counted struct{ unsettled, reading int }
	handle  *sorter.Pattern[recipient]
}

func (c *claim) label() string { return "interest " + cmp.Or(c.want.in.Name, c.want.in.ID) }

func (c *claim) served() bool { return c.feeds != nil && c.item.key == c.wanted.key }

// reconsider takes the present state of an interest, which is nil once it has ended.
func (e *engine) reconsider(id string, in *interest.Interest) {
	if in != nil && in.Kind == tap.Kind {
		e.checkSuspended(in)
		return
	}
	w := e.wants[id]
	if in == nil || in.Local || in.Suspended != "" || in.Space != wire.Durables && (in.Space != wire.Events || in.Sink != nil) {
		if w != nil {
			e.unwant(w)
		}
		return
	}
	if w == nil {
		w = &want{in: in, claims: map[*origin]*claim{}}
		if e.wants[id] = w; w.durable() {
			e.durables++
		}
	} else if w.in.Filter == in.Filter {
		return
	}
	w.in, w.items = in, map[kind]*item{}
	for _, o := range e.origins {
		e.claim(w, o)
	}
}

func (e *engine) unwant(w *want) {
	for _, c := range w.claims {
		e.unclaim(c)
	}
	if delete(e.wants, w.in.ID); w.durable() {
		e.durables--
		e.forgetting = e.forgetting || e.durables == 0
	}
	if len(e.wants) == 0 { // lets go of the room that a crowd of interests left behind
		e.wants = map[string]*want{}
	}
	e.unreported[w] = struct{}{}
}

// claim sees to it that a want has, or seeks, what it needs of an origin.
func (e *engine) claim(w *want, o *origin) {
	c := w.claims[o]
	if c == nil && !o.offers() {
		return
	}
	if c == nil {
		c = &claim{share: share{origin: o}, want: w, backoff: loop.Backoff{First: beat / 2, Last: lastRetry}}
		w.claims[o] = c
	}
	if wanted := w.itemFor(o); c.wanted == nil || c.wanted.key != wanted.key {
		e.stopSeeking(c)
		c.wanted = wanted
	}
	c.refused = ""
	c.backoff.Reset()
	e.enqueue(c)
}

func (e *engine) unclaim(c *claim) {
	e.stopSeeking(c)
	e.bind(c, nil, nil)
	delete(c.want.claims, c.origin)
	delete(e.retries, c)
	e.tally(c)
}

func (e *engine) forget(o *origin) {
	for _, w := range e.wants {
		if c := w.claims[o]; c != nil {
			e.unclaim(c)
		}
	}
	e.keepPulling(o)
	delete(e.origins, o.name)
}

func (e *engine) touchAll(o *origin) {
	for _, w := range e.wants {
		if w.moved != nil && w.claims[o] != nil {
			e.unreported[w] = struct{}{}
		}
	}
}

func (e *engine) stopSeeking(c *claim) {
	if c.seek != nil && c.seek.full != nil {
		c.origin.seeking--
	}
	c.seek.cancel()
	c.seek = nil
}

func (e *engine) enqueue(c *claim) {
	delete(e.retries, c)
	e.tally(c)
	if !c.queued && c.seek == nil && !c.served() {
		c.queued, c.origin.waiting = true, append(c.origin.waiting, c)
	}
}

// seekWaiting begins the negotiations that there is room for, and reports whether there were any.
func (e *engine) seekWaiting(o *origin) (began bool) {
	for len(o.waiting) > 0 && o.seeking < maxSeeking {
		c := o.waiting[0]
		o.waiting[0], o.waiting, c.queued = nil, o.waiting[1:], false
		if c.want.claims[o] != c || c.seek != nil || c.served() || !o.offers() {
			continue
		}
		terms := c.want.in.Terms
		if c.wanted.kind != thinned {
			terms.Rate = 0
		}
		began = true
		o.seeking++
		c.seek = &seek{
			talk: talk{
				origin: o, item: c.wanted, resume: c.resume && c.wanted.kind == thinned,
				full: func() bool { return c.want.bound == 0 && e.full() },
			},
			terms: strategy(terms),
			done:  func(a answer) { e.sought(c, a) },
		}
		e.begin(c.seek)
	}
	return began
}

func (e *engine) sought(c *claim, a answer) {
	e.stopSeeking(c)
	switch {
	case a.Kind == negotiation.Accept:
		c.refused, c.pending, c.resume = "", "", false
		c.backoff.Reset()
		e.bind(c, a.Terms, a.feeds)
	case a.Retry:
		c.pending = a.Reason
		e.retries[c] = time.Now().Add(c.backoff.Next())
		return
	default:
		if c.refused == "" && (c.resume || c.want.in.Kind == interest.Where) { // no acknowledgement will say so
			e.log.Warn("a site will not serve an interest", "site", c.origin.name, "interest", c.want.in.ID, "reason", a.Reason)
		}
		c.refused, e.retries[c] = a.Reason, time.Now().Add(refusedRetry)
	}
	e.outcomes[string(cmp.Or(a.Outcome, "refused"))]++
	e.tally(c)
}

// bind has feeds serve a claim from now on, or none.
func (e *engine) bind(c *claim, terms negotiation.Proposal, feeds []*feed) {
	o, w := c.origin, c.want
	e.consumers -= min(w.bound, 1)
	w.bound += min(len(feeds), 1) - min(len(c.feeds), 1)
	e.consumers += min(w.bound, 1)

	direct := w.durable() || w.in.Since > 0
	if direct {
		e.bindDirect(c, feeds != nil && c.wanted.kind != fromStream)
	}
	e.data.Lock()
	if feeds != nil {
		c.item = c.wanted
	}
	if o.bound[w.in.ID] = c; feeds == nil || direct {
		delete(o.bound, w.in.ID)
	}
	e.data.Unlock()
	c.terms, c.need = terms, terms
	e.back(c, feeds)
	if w.durable() && feeds != nil && o.puller != nil {
		o.puller.outdate()
	}
}

// tally brings what is derived from a claim's state up to date.
func (e *engine) tally(c *claim) {
	o := c.origin
	e.unreported[c.want] = struct{}{}
	o.unsettled, o.reading = o.unsettled-c.counted.unsettled, o.reading-c.counted.reading
	c.counted.unsettled, c.counted.reading = 0, 0
	switch {
	case c.want.claims[o] != c || c.wanted.kind != fromStream:
	case c.served():
		c.counted.reading = 1
	case c.refused == "":
		c.counted.unsettled = 1
	}
	o.unsettled, o.reading = o.unsettled+c.counted.unsettled, o.reading+c.counted.reading
}

// interrupt tells a subscriber of a gap, and seeks another feed if this one has ended.
func (e *engine) interrupt(c *claim, loss gap) {
	in := c.want.in
	if c.item.kind != fromStream {
		in.Counters.Dropped.Add(loss.Lost)
		reason := fmt.Sprintf("messages from site %s may be missing: %s", c.origin.name, loss.Reason)
		e.sorter.Notify(in.ID, wire.Notice{Kind: wire.NoticeGap, Reason: reason, Lost: loss.Lost})
	}
	if !loss.Ended {
		return
	}
	e.stopSeeking(c)
	e.bind(c, nil, nil)
	c.resume, c.pending = true, loss.Reason
	if loss.Barred {
		c.refused, e.retries[c] = loss.Reason, time.Now().Add(refusedRetry)
		e.tally(c)
	} else {
		e.enqueue(c)
	}
}

func (w *want) sortedClaims() []*claim {
	return slices.SortedFunc(maps.Values(w.claims), func(a, b *claim) int { return cmp.Compare(a.origin.name, b.origin.name) })
}

// report tells a subscriber its terms, if they have changed.
func (e *engine) report(w *want) {
	var now []wire.Agreed
	for _, c := range w.sortedClaims() {
		if c.served() {
			now = append(now, agreed(c.origin.name, c.terms))
		}
	}
	if !slices.Equal(now, w.told) && w.in.Notices && e.wants[w.in.ID] == w {
		e.sorter.Notify(w.in.ID, wire.Notice{Kind: wire.NoticeAgreed, Agreed: now})
	}
	if w.told = now; w.moved != nil {
		close(w.moved)
		w.moved = nil
	}
}
