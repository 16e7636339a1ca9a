package federation

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/internal/wire"
)

func metric(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("coppice_"+name, help, labels, nil)
}

// The peer label is bounded by the sites that a mesh can hold.
var (
	sitesReachable   = metric("sites_reachable", "Other sites that links lead to.")
	linkUp           = metric("link_up", "Whether the link to a peer is up.", "peer")
	linkCost         = metric("link_cost_seconds", "The damped round trip of a link.", "peer")
	linkBytes        = metric("link_bytes_total", "Bytes on the links to a peer.", "peer", "direction")
	linkDrops        = metric("link_drops_total", "Times that the link to a peer went down.", "peer")
	feedMessages     = metric("feed_messages_total", "Messages of feeds on the links to a peer.", "peer", "direction")
	feedBreaches     = metric("feed_breaches_total", "Breaches of agreed terms: late batches, lost messages, and a peer's messages over their rate.", "peer", "kind")
	feedCredits      = metric("feed_credits_total", "The price of the feeds with a peer.", "peer", "direction")
	feedCommitments  = metric("feed_commitments", "Commitments given to and held from other sites.", "side")
	feedNegotiations = metric("feed_negotiations_total", "Negotiations for this site's interests.", "outcome")
	feedDurableGaps  = metric("feed_durable_gaps_total", "Times that durable interests lost messages of another site.")
	feedMoves        = metric("feed_moves_total", "Times that the feeds of another site moved to a cheaper path.")
)

type collector struct{ *service }

// Describe implements prometheus.Collector.
func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		sitesReachable, linkUp, linkCost, linkBytes, linkDrops,
		feedMessages, feedBreaches, feedCredits, feedCommitments, feedNegotiations, feedDurableGaps, feedMoves,
	} {
		out <- d
	}
}

// Collect implements prometheus.Collector. Only the node that holds the links reports.
func (c collector) Collect(out chan<- prometheus.Metric) {
	e, running := c.engines.Current()
	if !running {
		return
	}
	gauge := func(d *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	counter := func(d *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, value, labels...)
	}
	status, moves := e.totals()
	gauge(sitesReachable, float64(len(status.Paths)))
	gauge(feedCommitments, float64(status.Given), "given")
	gauge(feedCommitments, float64(status.Held), "held")
	counter(feedDurableGaps, float64(status.DurableGaps))
	counter(feedMoves, float64(moves))
	for outcome, count := range status.Negotiations {
		counter(feedNegotiations, float64(count), outcome)
	}
	links := map[string]wire.LinkStatus{}
	for _, link := range status.Links { // a peer with several addresses is listed for each
		if peer := cmp.Or(link.Site, link.URL); !links[peer].Up && (link.Up || link.Drops >= links[peer].Drops) {
			links[peer] = link
		}
	}
	for peer, link := range links {
		up := 0.0
		if link.Up {
			up = 1
		}
		gauge(linkUp, up, peer)
		gauge(linkCost, link.CostMS/1000, peer)
		counter(linkBytes, float64(link.BytesSent), peer, "sent")
		counter(linkBytes, float64(link.BytesReceived), peer, "received")
		counter(linkDrops, float64(link.Drops), peer)
	}
	for _, p := range status.Peers {
		counter(feedMessages, float64(p.MessagesSent), p.Site, "sent")
		counter(feedMessages, float64(p.MessagesReceived), p.Site, "received")
		counter(feedBreaches, float64(p.Late), p.Site, "late")
		counter(feedBreaches, float64(p.Lost), p.Site, "lost")
		counter(feedBreaches, float64(p.Excess), p.Site, "excess")
		counter(feedCredits, p.Earned, p.Site, "earned")
		counter(feedCredits, p.Spent, p.Site, "spent")
	}
}
