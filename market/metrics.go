package market

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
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
	m.show(client.MarketStats{})
	for _, event := range []string{wire.EventDeal, wire.DealPaid, wire.DealReleased} {
		m.events.WithLabelValues(event)
	}
	m.messages.WithLabelValues("dropped")
	return m
}

func (m *metrics) show(open client.MarketStats) {
	m.open.WithLabelValues("requests").Set(float64(open.Requests))
	m.open.WithLabelValues("offers").Set(float64(open.Offers))
	m.open.WithLabelValues("proxies").Set(float64(open.Proxies))
	m.open.WithLabelValues("jobs").Set(float64(open.Jobs))
}

func (m *metrics) count(event client.MarketEvent) {
	m.events.WithLabelValues(event.Event).Inc()
	if event.Event == wire.DealPaid {
		m.paid.Add(float64(event.Price) / 100)
	}
}

const (
	statusTimeout = 2 * time.Second
)

// summary holds only what any login may see that no filter bounds.
func (sh *shift) summary() (stats client.MarketStats) {
	sh.apply(func(b *board.Board) { stats = b.Stats(board.Viewer{}) })
	stats.Topics = nil
	return stats
}

// serveStatus adds the market to status, unless nobody has used it.
func (s *service) serveStatus() {
	summary := node.AtHolder(s.shifts, "market.status", func(sh *shift, _ context.Context, _ wire.Empty) (client.MarketStats, error) {
		return sh.summary(), nil
	})
	s.node.Status("market", func(ctx context.Context, caller access.Caller) (any, error) {
		if caller.Bound != nil {
			return nil, nil
		}
		ctx, cancel := context.WithTimeout(ctx, statusTimeout)
		defer cancel()
		stats, err := summary(ctx, wire.Empty{})
		if len(stats.Events) > 0 {
			return stats, nil
		}
		if err != nil && wire.Refusal(err).Code != wire.CodeUnavailable {
			return nil, err
		}
		return nil, nil
	})
}
