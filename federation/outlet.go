package federation

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
)

// An outlet puts each message that matches a grant on that grant's link, once for each link.
type outlet struct {
	source  *batch.Source
	limits  filter.Limits
	backlog atomic.Int64
	wake    chan struct{}
	// clustered says that other nodes' messages come through it too.
	clustered bool

	// mu also guards the links' outboxes. It is taken inside the sorter.
	mu sync.Mutex
	// sequence numbers this site's own messages, and taken those of any origin.
	sequence, taken uint64
	routes          map[string]*route
	// thinning holds the routes whose thinners have work to come, and lossy those that have overflowed.
	thinning, lossy map[*route]struct{}
	allowances      map[core.Allowance]*allowance
	thinned         []*route // room that each message uses afresh
}

// A route is a grant as the outlet has it.
type route struct {
	core.Serve
	// link is nil while the consumer is cut off.
	link *link
	// latest and thinner are for a thinned item.
	latest  *latest
	thinner *thin.Thinner[turn]
	// owedIn is the last parcel that has one of its messages.
	owedIn uint64
	// lost counts the messages lost since the consumer was last told.
	lost     uint64
	reported time.Time
	breaches uint64
}

func newOutlet(source *batch.Source, limits filter.Limits) *outlet {
	return &outlet{
		source: source, limits: limits, wake: make(chan struct{}, 1),
		routes: map[string]*route{}, thinning: map[*route]struct{}{}, lossy: map[*route]struct{}{},
		allowances: map[core.Allowance]*allowance{},
	}
}

// room returns the bytes of messages that may wait for one link.
func (o *outlet) room() int { return int(o.backlog.Load()) }

func (o *outlet) busy() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.routes) > 0
}

// serve begins or changes a route, and reports whether it is new.
func (o *outlet) serve(w core.Serve, l *link) (fresh bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	r := o.routes[w.Grant]
	if r == nil {
		r, fresh = new(route), true
		o.routes[w.Grant] = r
	}
	if fresh && w.Item.Kind == core.Thinned {
		r.latest = newLatest(w.Item.Per, o.limits)
	}
	if w.Item.Kind == core.Retained && l.memory == nil {
		l.memory = new(batch.Memory)
	}
	if l != nil {
		l.places = w.Places
	}
	before := r.Rate
	r.Serve, r.link, r.owedIn = w, l, 0
	if l == nil {
		o.silence(r)
	} else if r.latest != nil && w.Rate != before {
		o.changeRate(r)
	}
	return fresh
}

func (o *outlet) withdraw(grant string) *route {
	o.mu.Lock()
	defer o.mu.Unlock()
	r := o.routes[grant]
	delete(o.routes, grant)
	o.silence(r)
	return r
}

func (o *outlet) silence(r *route) {
	r.thinner = nil
	delete(o.thinning, r)
	delete(o.lossy, r)
}

// Take implements interest.Sink, for this site's own messages.
func (o *outlet) Take(m *interest.Message, matched []*interest.Interest) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// A peer that lags must get a message under the same number as the others, or a feed that moves between them would
	// repeat or skip it. In a cluster the other nodes' messages come in between, and only arrival can number them.
	if o.sequence++; !o.clustered {
		o.sequence = m.Serial
	}
	o.forward(&batch.Message{Message: m.Message, Source: o.source, Sequence: o.sequence, Live: true, Place: m.Sequence}, matched)
}

// Lose implements interest.Sink.
func (o *outlet) Lose(payer string, count uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range o.routes {
		if r.link != nil && r.Item.Kind != core.Retained && ledger.Site(r.Consumer) == payer {
			r.lost += count
			o.lossy[r] = struct{}{}
		}
	}
}

// relay is Take for another site's message.
func (o *outlet) relay(m *batch.Message, matched []*interest.Interest) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.forward(m, matched)
}

// forward serves the complete grants first, since what they send serves the link's thinned ones too.
func (o *outlet) forward(m *batch.Message, matched []*interest.Interest) {
	o.taken++
	now, thinned := time.Now(), o.thinned[:0]
	for _, in := range matched {
		switch r := o.routes[in.ID]; {
		case r == nil:
		case r.latest != nil:
			thinned = append(thinned, r)
		case m.Live:
			if l := r.link; l.lastTaken != o.taken {
				l.lastTaken, l.lastLost = o.taken, !l.put(m, now)
			}
			o.account(r, !r.link.lastLost, now)
		}
	}
	o.thinned = thinned
	var k *kept
	for _, r := range thinned {
		key, fresh := r.latest.keyOf(m)
		if !fresh {
			continue
		}
		if k == nil {
			k = &kept{Message: batch.Message{Message: m.Clone(), Source: m.Source, Sequence: m.Sequence, Place: m.Place}}
		}
		r.latest.keep(key, k)
		if l := r.link; l != nil && l.lastTaken == o.taken && !l.lastLost {
			o.account(r, true, now)
		} else if l != nil {
			o.offer(r, turn{key, k}, now)
		}
	}
}

// account notes that the message just put on a route's link, or lost there, was one of its own.
func (o *outlet) account(r *route, sent bool, now time.Time) {
	if sent {
		r.link.out[core.Downstream].owe(r, now)
		return
	}
	r.lost++
	r.breaches++
	o.lossy[r] = struct{}{}
}

// reportOverflows reports what each link had no room for, and whether it has room again. report must not use the outlet.
func (o *outlet) reportOverflows(report func(grant string, count uint64, over bool)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	for r := range o.lossy {
		// A notice needs room too, and while there is none the gap is still growing.
		over := r.link.out[core.Downstream].bytes <= o.room()/2
		if over || now.Sub(r.reported) > time.Second {
			report(r.Grant, r.lost, over)
			r.lost, r.reported = 0, now
		}
		if over {
			delete(o.lossy, r)
		}
	}
}

// counts returns the keys that a grant has seen, and its breaches.
func (o *outlet) counts(grant string) (keys int, breaches uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if r := o.routes[grant]; r != nil {
		return r.latest.len(), r.breaches
	}
	return 0, 0
}
