package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// stick connects a subscriber that never reads. It subscribes many times over, so that a modest load fills its socket.
func (r *faultRun) stick(broker string) {
	const cutOff, copies = "coppice_subscribers_cut_off_total", 1000
	before := r.metrics(broker)[cutOff]
	conn, err := net.Dial("tcp", strings.TrimPrefix(r.brokers[broker].url, "nats://"))
	testkit.Must(r.t, err)
	request := []byte(`CONNECT {"verbose":false,"name":"stuck"}` + "\r\n")
	for id := range copies {
		request = fmt.Appendf(request, "SUB %s %d\r\n", wire.Where(spell(history.Want{Kinds: wantedKinds})), id)
	}
	_, err = conn.Write(request)
	testkit.Must(r.t, err)
	r.annoy("a stuck subscriber", broker, func() bool { return r.metrics(broker)[cutOff] > before }, func() { conn.Close() })
}

// A nuisance stays until its broker has stopped it, or the round is over.
type nuisance struct {
	stopped func() bool
	end     func()
}

func (r *faultRun) annoy(what, broker string, stopped func() bool, end func()) {
	r.nuisances = append(r.nuisances, nuisance{stopped, end})
	r.record(func(h *history.Round) {
		h.Nuisances = append(h.Nuisances, history.Nuisance{What: what, Broker: broker})
	})
}

// auditNuisances reports whether all have been stopped.
func (r *faultRun) auditNuisances() bool {
	all := true
	for i, n := range r.nuisances {
		stopped := n.stopped()
		r.record(func(h *history.Round) { h.Nuisances[i].Stopped = stopped })
		all = all && stopped
	}
	return all
}

// flood has a stock publisher send what nobody wants as fast as the broker lets it, and ask for no acknowledgement.
func (r *faultRun) flood(broker string, lasts time.Duration) {
	mostMessages := 200_000 // which bounds the disk, and the backup
	if r.round <= shortRounds {
		mostMessages = 10_000
	}
	payload := fmt.Appendf(nil, `{"kind":%d,"value":0,"pad":"%s"}`, unwantedKind, strings.Repeat("-", 200))
	nc, err := nats.Connect(r.brokers[broker].url, nats.NoReconnect(), nats.Timeout(testkit.Patience))
	testkit.Must(r.t, err)
	r.flooding.Go(func() {
		defer nc.Close()
		end := history.FloodEnd{Site: siteOf(broker)}
		for began := time.Now(); err == nil && end.Messages < mostMessages && time.Since(began) < lasts; end.Messages++ {
			err = nc.Publish(wire.Inbox, payload)
		}
		if err := errors.Join(err, nc.FlushTimeout(testkit.Patience)); err != nil {
			end.Trouble = err.Error()
		}
		r.record(func(h *history.Round) { h.Floods = append(h.Floods, end) })
	})
}

// overspend connects a tenant whose patterns no lookup answers, and which publishes texts that keep them busy for several
// seconds in each. It leaves once it has been told to and its broker has set it apart, or when the round is over.
func (r *faultRun) overspend(broker string) (lift func()) {
	const patterns = 100
	text := fmt.Appendf(nil, `{"kind":%d,"text":"%s"}`, unwantedKind, strings.Repeat("oak and ash ", 3000))
	n := r.brokers[broker]
	url, options := r.dial(broker)
	c, err := client.Connect(url, options...)
	testkit.Must(r.t, err)
	var setApart, lifted atomic.Bool
	stop := loop.Background(func(ctx context.Context) {
		defer c.Close()
		var declaring sync.WaitGroup
		for i := range patterns {
			declaring.Go(func() {
				for ; ctx.Err() == nil; loop.Rest(ctx, loop.IdleBeat) {
					if _, err := c.Subscribe(ctx, fmt.Sprintf(`text matches "^[a-z ]+[%d-]{2}$"`, i), client.Local(), client.Handle(func(client.Message) {
						r.t.Errorf("a pattern at %s that matches nothing got a message", broker)
					}, nil)); err == nil {
						return
					}
				}
			})
		}
		declaring.Wait()
		for turn := 0; (!setApart.Load() || !lifted.Load()) && loop.Rest(ctx, loop.Beat); turn++ {
			_ = c.Publish(ctx, text, nil) // the next is as good
			if turn%5 == 0 && !setApart.Load() {
				metrics, _ := n.metrics() // a later turn asks again
				setApart.Store(metrics[`coppice_lagging_owners{space="events"}`] > 0)
			}
		}
	})
	r.t.Cleanup(stop)
	r.annoy("a costly tenant among the rest", broker, setApart.Load, stop)
	return func() { lifted.Store(true) }
}
