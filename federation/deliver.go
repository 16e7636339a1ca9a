package federation

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

// An arrival is another site's message on its way through the sorter.
type arrival struct {
	batch.Message
	engine *engine
	origin *origin
}

// sort passes an origin's messages to this site's interests and grants. The caller holds the origin's sorting lock.
func (e *engine) sort(o *origin, run []batch.Message) {
	for len(o.arrivals) < len(run) {
		a := &arrival{engine: e, origin: o}
		o.arrivals, o.sortable = append(o.arrivals, a), append(o.sortable, interest.Message{Only: a.wantedBy, Via: a})
	}
	for i, m := range run {
		if o.source == nil || o.source.Epoch != m.Source.Epoch {
			o.source, o.newest = m.Source, 0
		}
		// A repeat is no longer live, but a thinned interest may not have had it.
		if m.Source, m.Live = o.source, m.Live && m.Sequence > o.newest; m.Live {
			o.newest = m.Sequence
		}
		o.arrivals[i].Message, o.sortable[i].Message = m, m.Message
	}
	e.sorter.Sort(o.sortable[:len(run)]...)
	if o.direct != nil && o.direct.Len() > 0 {
		e.deliverDirect(o, o.arrivals[:len(run)])
	}
}

// wantedBy reports whether an interest that the message matches should have it.
func (a *arrival) wantedBy(in *interest.Interest) bool {
	e := a.engine
	e.data.Lock()
	defer e.data.Unlock()
	if in.Sink != nil {
		g := e.grants[in.ID]
		return g != nil && g.origin == a.origin
	}
	c := a.origin.bound[in.ID]
	return c != nil && a.fresh(c)
}

// fresh reports whether the message is news to a claim. The caller holds the data lock.
func (a *arrival) fresh(c *claim) bool {
	if c.item.kind != thinned {
		return a.Live
	}
	key := c.item.keyOf(a.Message.Message, a.engine.limits)
	if c.latest.stale(key, &a.Message) {
		return false
	}
	c.latest.keep(string(key), &kept{Message: batch.Message{Source: a.Source, Sequence: a.Sequence}})
	return true
}

// A recipient is a claim that the sorter does not match.
type recipient struct {
	claim   *claim
	id      string
	durable bool
}

func (e *engine) bindDirect(c *claim, bound bool) {
	o := c.origin
	o.sorting.Lock()
	defer o.sorting.Unlock()
	if o.direct == nil {
		o.direct = sorter.NewMatcher(e.limits, func(r recipient) sorter.Remedy {
			if r.durable { // it is matched again once it is stored
				return sorter.Admit
			}
			e.table.Update(r.id, func(in *interest.Interest) { in.Suspended = sorter.CostlyReason })
			return sorter.Suspend
		})
	}
	o.direct.Remove(c.handle)
	if c.handle = nil; bound {
		e.data.Lock()
		c.item = c.wanted
		e.data.Unlock()
		c.handle = o.direct.Add(c.wanted.filter, recipient{c, c.want.in.ID, c.want.durable()})
	}
}

func (e *engine) deliverDirect(o *origin, arrivals []*arrival) {
	var toStore []filter.Message
	replays := map[string][]filter.Message{}
	for _, a := range arrivals {
		matched, _ := o.direct.Match(a.Message.Message) // the sorter has rejected what is unreadable
		store := false
		e.data.Lock()
		for _, r := range matched {
			if fresh := a.fresh(r.claim); r.durable {
				store = store || fresh
			} else if fresh {
				replays[r.id] = append(replays[r.id], a.Message.Message)
			}
		}
		e.data.Unlock()
		if store {
			toStore = append(toStore, a.Message.Message)
		}
	}
	for id, messages := range replays {
		e.sorter.Deliver(id, messages...)
	}
	if len(toStore) > 0 && e.retained != nil {
		e.storeLive(o, toStore)
	}
}

// storeLive stores, for durable interests, the messages of an origin that
// retains nothing. They cannot be had again, and the link cannot wait long.
func (e *engine) storeLive(o *origin, messages []filter.Message) {
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	if o.store == nil {
		o.store = e.store(o)
		context.AfterFunc(e.ctx, func() {
			o.sorting.Lock()
			defer o.sorting.Unlock()
			o.store.Close()
		})
	}
	if err := o.store.AppendLive(ctx, messages); err != nil {
		e.durableGap(o, "up to %d messages could not be stored (%v)", len(messages), err)
	}
}
