package federation

import (
	"context"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
)

// A turn is a message that waits in a thinner.
type turn struct {
	key string
	*kept
}

func (o *outlet) offer(r *route, t turn, now time.Time) {
	o.sendDue(r, now)
	switch r.thinner.Offer(now, []byte(t.key), batch.Size(t.Message.Message), func() turn { return t }) {
	case thin.Send:
		o.sendTurn(r, t, r.Feed, now)
	case thin.Full:
		r.link.traffic.lost.Add(1)
		o.account(r, false, now)
	}
	if _, known := o.thinning[r]; !known {
		o.thinning[r] = struct{}{}
		loop.Ring(o.wake)
	}
}

func (o *outlet) sendDue(r *route, now time.Time) {
	r.thinner.Due(now, func(t turn) { o.sendTurn(r, t, r.Feed, now) })
}

// sendTurn sends a thinned message, unless it or a later one of its key has crossed the link already. With no feed it
// uses no turn, and goes again.
func (o *outlet) sendTurn(r *route, t turn, feed uint64, now time.Time) {
	if w := (waiter{r, t, feed}); w.isDue() && o.allow(w, now) {
		o.put(w, now)
	}
}

func (w waiter) isDue() bool {
	newest := w.route.latest.byKey[w.key]
	return (newest == nil || newest == w.kept) && (w.feed == 0 || !slices.Contains(w.sentOn, w.route.link))
}

func (o *outlet) put(w waiter, now time.Time) {
	m, l := w.Message, w.route.link
	m.Feed = w.feed
	sent := l.put(&m, now)
	o.account(w.route, sent, now)
	if sent && w.feed != 0 {
		w.sentOn = append(w.sentOn, l)
	}
}

// releaseThinned sends held messages as their turns come.
func (o *outlet) releaseThinned(ctx context.Context) {
	for ctx.Err() == nil {
		now, wait := time.Now(), time.Hour
		o.mu.Lock()
		for r := range o.thinning {
			o.sendDue(r, now)
			if next, waiting := r.thinner.Next(); waiting {
				wait = min(wait, next.Sub(now))
			} else {
				delete(o.thinning, r)
			}
		}
		for name, a := range o.allowances {
			o.sendAllowed(a, now)
			if next, resting := a.keys.Next(); resting {
				wait = min(wait, next.Sub(now))
			} else {
				delete(o.allowances, name)
			}
		}
		o.mu.Unlock()
		loop.Sleep(ctx, max(wait, time.Millisecond), o.wake)
	}
}

// changeRate gives a route a new thinner. What the old one holds is still the latest of its keys.
func (o *outlet) changeRate(r *route) {
	old, now := r.thinner, time.Now()
	r.thinner = thin.New[turn](r.Rate)
	if old != nil {
		old.Due(time.Unix(1<<40, 0), func(t turn) { o.offer(r, t, now) })
		loop.Ring(o.wake)
	}
}

// resume sends a grant the latest of each key. The far end drops those that it has had.
func (o *outlet) resume(w core.Resume) {
	o.mu.Lock()
	defer o.mu.Unlock()
	r, now := o.routes[w.Grant], time.Now()
	if from := o.routes[w.From]; from != nil {
		for _, key := range from.latest.keys() {
			if k := from.latest.byKey[key]; r.latest.isNew(key, &k.Message) {
				r.latest.keep(key, k)
			}
		}
	}
	for _, key := range r.latest.keys() {
		o.sendTurn(r, turn{key, r.latest.byKey[key]}, 0, now)
	}
}
