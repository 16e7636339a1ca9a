package federation

import (
	"slices"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
)

// An allowance holds all of one consumer's feeds under an offer to that offer's rate, so that many narrow feeds get no more
// than one wide one. The feeds take turns. The outlet's lock guards it.
type allowance struct {
	keys *thin.Thinner[string]
	// waiting holds, by key, the latest message of each route that has one.
	waiting map[string][]waiter
}

type waiter struct {
	route *route
	turn
	feed uint64
}

// allow reports whether a route may send a message now. If not, it is sent in its turn, unless a later one replaces it.
func (o *outlet) allow(w waiter, now time.Time) bool {
	if w.route.Allowance == (core.Allowance{}) {
		return true
	}
	a := o.allowances[w.route.Allowance]
	if a == nil {
		a = &allowance{keys: thin.New[string](w.route.Allowance.Rate), waiting: map[string][]waiter{}}
		o.allowances[w.route.Allowance] = a
	}
	o.sendAllowed(a, now)
	loop.Ring(o.wake)
	switch a.keys.Offer(now, []byte(w.key), 0, func() string { return w.key }) {
	case thin.Send:
		return true
	case thin.Full:
		w.route.link.traffic.lost.Add(1)
		o.account(w.route, false, now)
		return false
	default:
		queue := a.waiting[w.key]
		if i := slices.IndexFunc(queue, func(other waiter) bool { return other.route == w.route }); i >= 0 {
			queue[i] = w
		} else {
			a.waiting[w.key] = append(queue, w)
		}
		return false
	}
}

// sendAllowed sends a message of each key whose turn has come.
func (o *outlet) sendAllowed(a *allowance, now time.Time) {
	var again []string
	a.keys.Due(now, func(key string) {
		queue := a.waiting[key]
		for sent := false; len(queue) > 0 && !sent; queue = queue[1:] {
			w := queue[0]
			if newest := w.route.latest.byKey[key]; newest != nil {
				w.kept = newest
			}
			sent = w.route.thinner != nil && w.isDue()
			if sent {
				o.put(w, now)
			}
		}
		a.waiting[key] = queue
		if len(queue) == 0 {
			delete(a.waiting, key)
		} else {
			again = append(again, key)
		}
	})
	for _, key := range again {
		a.keys.Offer(now, []byte(key), 0, func() string { return key })
	}
}
