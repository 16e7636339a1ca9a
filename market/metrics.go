package market

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/board"
)

type metrics struct {
	open             *prometheus.GaugeVec
	events, messages *prometheus.CounterVec
	paid             prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) *metrics {
	m := &metrics{
		open: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "coppice_market_open", Help: "Requests, offers, proxies and jobs that are open now.",
		}, []string{"kind"}),
		events: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "coppice_market_events_total", Help: "Events in the market's log, by kind.",
		}, []string{"event"}),
		messages: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "coppice_market_circle_messages_total", Help: "Messages of match circles, sent or dropped.",
		}, []string{"outcome"}),
		paid: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "coppice_market_paid_credits_total", Help: "Credits paid for deals.",
		}),
	}
	registry.MustRegister(m.open, m.events, m.messages, m.paid)
	m.show(wire.MarketStats{})
	for _, event := range []string{wire.EventDeal, wire.DealPaid, wire.DealReleased} {
		m.events.WithLabelValues(event)
	}
	m.messages.WithLabelValues("dropped")
	return m
}

func (m *metrics) show(open wire.MarketStats) {
	m.open.WithLabelValues("requests").Set(float64(open.Requests))
	m.open.WithLabelValues("offers").Set(float64(open.Offers))
	m.open.WithLabelValues("proxies").Set(float64(open.Proxies))
	m.open.WithLabelValues("jobs").Set(float64(open.Jobs))
}

func (m *metrics) count(event wire.MarketEvent) {
	m.events.WithLabelValues(event.Event).Inc()
	if event.Event == wire.DealPaid {
		m.paid.Add(float64(event.Price) / 100)
	}
}

const (
	statusSubject = wire.SystemPrefix + "market.status"
	statusTimeout = 2 * time.Second
)

// serveStatus answers the other nodes of the site until the shift ends.
func (sh *shift) serveStatus() {
	subscription, err := sh.host.Conn.Subscribe(statusSubject, func(msg *nats.Msg) {
		reply, _ := json.Marshal(sh.summary()) // Numbers and strings always encode.
		_ = msg.Respond(reply)                 // The asker reports a missing answer.
	})
	if err == nil {
		<-sh.ctx.Done()
		_ = subscription.Unsubscribe() // It fails only if the connection has closed.
	}
}

// summary holds only what anyone may see.
func (sh *shift) summary() (stats wire.MarketStats) {
	sh.apply(func(b *board.Board) { stats = b.Stats(board.Viewer{Bounded: true}) })
	return stats
}

// status is left out for a market that nobody has used. A node that does not run the market asks the one that does.
func (s *service) status(ctx context.Context, _ api.Caller) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	var stats wire.MarketStats
	if sh, _ := s.peek(); sh != nil {
		stats = sh.summary()
	} else if err := wire.Call(ctx, s.host.Conn, statusSubject, wire.Empty{}, &stats); err != nil && !errors.Is(err, nats.ErrNoResponders) {
		return nil, err
	}
	if len(stats.Events) == 0 {
		return nil, nil
	}
	return stats, nil
}
