package watch

import (
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/table"
)

// A router says which of its watches each change concerns, and how. It is for one goroutine at a time.
type router struct {
	matcher *sorter.Matcher[*member]
	members map[*Watch]*member
	// serial counts the changes, and matchedOld is room for those that the old record of one matched.
	serial     uint64
	matchedOld []*member
	// overspent are the payers that the last change took beyond their share.
	overspent map[string]bool
}

// A member is a watch in a router.
type member struct {
	watch         *Watch
	epoch         uint64
	filter, bound *filter.Filter
	pattern       *sorter.Pattern[*member]
	// had is the last change whose old record it matched, until it proves to match the new one too.
	had uint64
}

func newRouter(limits filter.Limits) *router {
	r := &router{members: map[*Watch]*member{}, overspent: map[string]bool{}}
	r.matcher = sorter.NewMatcher(limits, func(m *member) sorter.Remedy {
		m.watch.End(Costly)
		return sorter.Suspend
	})
	return r
}

func (r *router) add(m *member) {
	r.remove(m.watch)
	m.had, m.pattern = 0, r.matcher.Add(m.filter, m)
	r.members[m.watch] = m
}

func (r *router) remove(w *Watch) {
	if m := r.members[w]; m != nil {
		r.matcher.Remove(m.pattern)
		delete(r.members, w)
	}
}

// refilter queues the difference that a scan's filter makes, and routes by that from now on.
func (r *router) refilter(w *Watch, sc *scan) {
	if m := r.members[w]; m != nil {
		sc.from, sc.bound = m.filter, m.bound
		r.add(&member{watch: w, epoch: m.epoch, filter: sc.to, bound: m.bound})
		w.push(m.epoch, event{scan: sc})
	}
}

func (r *router) warn(warning string) {
	for w, m := range r.members {
		w.push(m.epoch, event{name: wire.EventWarning, reason: warning})
	}
}

// route queues the events of a change that was made at a time, but none for a payer that it puts in overspent.
func (r *router) route(c table.Change, at time.Time) {
	r.serial++
	r.matchedOld = append(r.matchedOld[:0], r.match(c.Before, at)...)
	for _, m := range r.matchedOld {
		m.had = r.serial
	}
	for _, m := range r.match(c.After, at) {
		if m.had == r.serial {
			m.had = 0
			r.push(m, event{name: wire.EventUpdate, before: c.Before, after: c.After})
		} else {
			r.push(m, event{name: wire.EventEnter, after: c.After})
		}
	}
	reason := c.Reason
	if c.After != nil {
		reason = wire.LeftFilter
	}
	for _, m := range r.matchedOld {
		if m.had == r.serial {
			r.push(m, event{name: wire.EventLeave, reason: reason, before: c.Before, after: c.After})
		}
	}
}

func (r *router) match(record *table.Record, at time.Time) []*member {
	if record == nil {
		return nil
	}
	matched, _ := r.matcher.MatchAt(record.Message(), at) // what is unreadable matches nothing
	return matched
}

func (r *router) push(m *member, e event) {
	if len(r.overspent) == 0 || !r.overspent[m.watch.Payer] {
		m.watch.push(m.epoch, e)
	}
}
