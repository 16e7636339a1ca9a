package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

const faultView = "latest"

func eventOf(e client.Event) history.Event {
	return history.Event{Kind: string(e.Kind), Key: e.Key, Reason: e.Reason, Delivery: deliveryOf(e.Header, e.Payload, 0)}
}

func (r *faultRun) enrolWatch(w *history.Watch) (tell func(client.Event)) {
	r.record(func(h *history.Round) { h.Watches = append(h.Watches, w) })
	return func(e client.Event) { r.record(func(*history.Round) { w.Events = append(w.Events, eventOf(e)) }) }
}

// startWatches gives each site a view of all sites' messages, and each broker a Go watch and a stock one.
func (r *faultRun) startWatches() {
	ctx, random, recorded := testkit.Context(r.t), r.dice("watches"), spell(r.history.Recorded)
	for _, site := range faultSites {
		_, err := r.admins[site].AddView(ctx, client.View{
			Name: faultView, Filter: recorded, Key: []string{"from", "zone"}, Order: "n", Delete: fmt.Sprintf("%s && value < %d", recorded, history.DeleteBelow),
		})
		testkit.Must(r.t, err)
	}
	for i, where := range append([]string{"hub"}, faultBrokers...) {
		for _, stock := range []bool{false, true} {
			want := history.Want{Kinds: wantedKinds[random.IntN(2):], Least: 30 + random.IntN(40)}
			w := &history.Watch{Name: fmt.Sprintf("watch@%s (%s)", where, spell(want)), Site: siteOf(where), Want: want, Stock: stock, Began: time.Now()}
			tell := r.enrolWatch(w)
			var err error
			if stock {
				w.Name = "stock-" + w.Name
				_, err = r.connectStock(where).Subscribe(wire.WatchSubject(faultView, fmt.Sprint("board", i), spell(want)), func(m *nats.Msg) {
					tell(client.Event{
						Kind: client.EventKind(m.Header.Get(wire.HeaderEvent)), Key: m.Header.Get(wire.HeaderKey),
						Reason:  m.Header.Get(wire.HeaderReason) + m.Header.Get(wire.HeaderServiceError),
						Message: client.Message{Header: m.Header, Payload: m.Data},
					})
				})
			} else {
				_, err = r.connect(where).Watch(ctx, faultView, spell(want), client.OnEvent(tell))
			}
			testkit.Must(r.t, err)
		}
	}
}

// getView asks for a snapshot about once a second. It may be refused in a fault, and is never incomplete.
func (r *faultRun) getView(ctx context.Context, site string) {
	for random := r.dice("snapshots at " + site); loop.Rest(ctx, time.Second); {
		attempt, cancel := context.WithTimeout(r.t.Context(), history.MostLag)
		w := snapshot(attempt, r.admins[site], site, history.Want{Kinds: wantedKinds, Least: history.DeleteBelow + random.IntN(80)})
		cancel()
		r.record(func(h *history.Round) { h.Watches = append(h.Watches, w) })
	}
}

func snapshot(ctx context.Context, c *client.Client, site string, want history.Want) *history.Watch {
	w := &history.Watch{Name: fmt.Sprintf("get@%s (%s)", site, spell(want)), Site: site, Want: want, Began: time.Now(), Once: true}
	warnings, err := c.Get(ctx, faultView, spell(want), func(e client.Event) error {
		w.Events = append(w.Events, eventOf(e))
		return nil
	})
	last := client.Event{Kind: client.Ready}
	if _, incomplete := errors.AsType[*client.Incomplete](err); incomplete {
		last = client.Event{Kind: client.Warning, Reason: strings.Join(append(warnings, err.Error()), "; ")}
	} else if err != nil {
		w.Events, w.Refused = nil, err.Error()
		return w
	}
	w.Events = append(w.Events, eventOf(last))
	return w
}
