package ask

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// apartTime is how long the filters of a payer that has gone beyond its share are tried only when no other matches.
const apartTime = 10 * time.Second

// responders follows the answer subjects in the table of interests.
type responders struct {
	node *node.Node
	// changed is signalled when a filter comes or goes.
	changed chan struct{}

	// mu is taken after the table's.
	mu      sync.Mutex
	byID    map[string]*responder
	matcher *sorter.Matcher[*responder]
	// apart are those that are not in the matcher, since a time.
	apart      map[*responder]struct{}
	apartSince time.Time
	// tooCostly have yet to be suspended.
	tooCostly []*responder
	turns     uint64
}

type responder struct {
	*interest.Interest
	pattern *sorter.Pattern[*responder]
	// turn is when it last got a request, and served how many it has had.
	turn, served uint64
	// near says that it had a subscriber at this node, as of a version of the server's subscriptions.
	near    bool
	version uint64
}

func followResponders(n *node.Node) *responders {
	all := &responders{node: n, changed: make(chan struct{}, 1), byID: map[string]*responder{}, apart: map[*responder]struct{}{}}
	all.matcher = sorter.NewMatcher(n.Limits, func(r *responder) sorter.Remedy {
		all.tooCostly = append(all.tooCostly, r)
		return sorter.Suspend
	})
	all.matcher.Share(func(r *responder) string { return r.ChargedTo() }, func(r *responder) {
		if all.apart[r] = struct{}{}; len(all.apart) == 1 {
			all.apartSince = time.Now()
		}
	})
	n.OnStop(n.Interests.Watch(all.watch))
	return all
}

func (all *responders) watch(before, after *interest.Interest) {
	in := cmp.Or(after, before)
	if in.Kind != interest.Responder {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	switch r := all.byID[in.ID]; {
	case after != nil && after.Live() && r != nil:
		r.Interest = after
		return
	case after != nil && after.Live():
		r = &responder{Interest: after, turn: all.turns}
		r.pattern, all.byID[in.ID] = all.matcher.Add(in.Filter, r), r
	case r != nil:
		all.matcher.Remove(r.pattern)
		delete(all.apart, r)
		delete(all.byID, in.ID)
	}
	loop.Ring(all.changed)
}

// sources returns the filters, in order.
func (all *responders) sources() []string {
	all.mu.Lock()
	defer all.mu.Unlock()
	var sources []string
	for _, r := range all.byID {
		sources = append(sources, r.Source)
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

func (all *responders) anyCostly() bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return len(all.apart) > 0
}

// quick offers a message to the responders that match, in turn, until take accepts one. It leaves out those that are apart.
func (all *responders) quick(m filter.Message, take func(*responder, uint64) bool) (bool, error) {
	all.mu.Lock()
	defer all.unlock()
	if len(all.apart) > 0 && m.Time.Sub(all.apartSince) > apartTime {
		for r := range all.apart {
			r.pattern = all.matcher.Add(r.Filter, r)
		}
		clear(all.apart)
	}
	matched, err := all.matcher.MatchAt(m, m.Time)
	return all.choose(matched, take), err
}

// choose prefers this node's, and then whichever has gone longest without a request. The caller holds the lock.
func (all *responders) choose(matched []*responder, take func(*responder, uint64) bool) bool {
	if server := all.node.Server; len(matched) > 1 && all.node.Cluster != nil {
		version := server.SubscriptionVersion()
		for _, r := range matched {
			if r.version != version {
				r.version, r.near = version, server.IsNear(r.Subject)
			}
		}
	}
	for len(matched) > 0 {
		best := 0
		for i, r := range matched {
			if other := matched[best]; r.near && !other.near || r.near == other.near && r.turn < other.turn {
				best = i
			}
		}
		if r := matched[best]; take(r, r.served) {
			all.turns++
			r.turn, r.served = all.turns, r.served+1
			r.Counters.Matched.Add(1)
			return true
		}
		matched = slices.Delete(matched, best, best+1)
	}
	return false
}

// costly is quick for those that are apart. It may stop once it has tried enough, so it takes them in no fixed order.
func (all *responders) costly(ctx context.Context, enough func(tried int) bool) func(filter.Message, func(*responder, uint64) bool) (bool, error) {
	return func(m filter.Message, take func(*responder, uint64) bool) (bool, error) {
		all.mu.Lock()
		filters := map[*responder]*filter.Filter{}
		for r := range all.apart {
			filters[r] = r.Filter
		}
		all.mu.Unlock()
		var matched, tooCostly []*responder
		sieve := sorter.NewSieve(ctx, all.node.Limits)
		tried := 0
		for r, f := range filters {
			if ctx.Err() != nil || enough(tried) {
				break
			}
			tried++
			sieve.Use(f)
			if matches, costly := sieve.Test(m); costly {
				tooCostly = append(tooCostly, r)
			} else if matches {
				matched = append(matched, r)
			}
		}
		all.mu.Lock()
		defer all.unlock()
		all.tooCostly = append(all.tooCostly, tooCostly...)
		if len(matched) == 0 && tried < len(filters) {
			for r := range filters {
				r.Counters.Dropped.Add(1)
			}
		}
		return all.choose(matched, take), nil
	}
}

// unlock also suspends the filters that have proved too costly, which takes the table's lock.
func (all *responders) unlock() {
	var ids []string
	for _, r := range all.tooCostly {
		ids = append(ids, r.ID)
	}
	all.tooCostly = nil
	all.mu.Unlock()
	for _, id := range ids {
		if in := all.node.Interests.Update(id, func(in *interest.Interest) { in.Suspended = sorter.CostlyReason }); in != nil {
			all.node.Log.Warn("suspended a responder", "subject", wire.HeaderValue(in.Subject), "reason", in.Suspended)
			all.node.Sorters[wire.Events].Refuse(in.Subject, in.Suspended)
		}
	}
}
