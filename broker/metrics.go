package broker

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A sorterMetric is one figure that each space's sorter reports.
type sorterMetric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(sorter.Counts) float64
}

func sorterCounter(name, help string, value func(sorter.Counts) uint64) sorterMetric {
	return sorterMetric{spaceDesc(name, help), prometheus.CounterValue, func(c sorter.Counts) float64 { return float64(value(c)) }}
}

func spaceDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("coppice_"+name, help, []string{"space"}, nil)
}

var (
	sorterMetrics = []sorterMetric{
		sorterCounter("messages_sorted_total", "Messages read and matched.", func(c sorter.Counts) uint64 { return c.Sorted }),
		sorterCounter("messages_unmatched_total", "Sorted messages that no live interest wanted.", func(c sorter.Counts) uint64 { return c.Unmatched }),
		sorterCounter("messages_rejected_total", "Messages that could not be sorted.", func(c sorter.Counts) uint64 { return c.Rejected }),
		sorterCounter("messages_dropped_total", "Messages that found the queue full.", func(c sorter.Counts) uint64 { return c.Dropped }),
		sorterCounter("deliveries_total", "Times that a message matched an interest.", func(c sorter.Counts) uint64 { return c.Deliveries }),
		sorterCounter("channel_publishes_total", "Publishes on channels.", func(c sorter.Counts) uint64 { return c.ChannelPublishes }),
		sorterCounter("private_publishes_total", "Publishes on interests' own subjects.", func(c sorter.Counts) uint64 { return c.PrivatePublishes }),
		sorterCounter("migrations_total", "Covers that subscribers have moved onto.", func(c sorter.Counts) uint64 { return c.Migrations }),
		sorterCounter("filters_suspended_total", "Filters suspended for their cost.", func(c sorter.Counts) uint64 { return c.Suspensions }),
		sorterCounter("lag_dropped_total", "Messages that an owner lagged too far behind to get.", func(c sorter.Counts) uint64 { return c.Skipped }),
		{spaceDesc("lagging_owners", "Owners whose filters are matched apart."), prometheus.GaugeValue, func(c sorter.Counts) float64 { return float64(c.Lagging) }},
		{spaceDesc("lag_bytes", "Bytes waiting for owners that lag."), prometheus.GaugeValue, func(c sorter.Counts) float64 { return float64(c.LagBytes) }},
		{spaceDesc("sorter_busy_seconds_total", "Time spent sorting."), prometheus.CounterValue, func(c sorter.Counts) float64 { return c.Busy.Seconds() }},
		{spaceDesc("queue_bytes", "Bytes waiting to be sorted."), prometheus.GaugeValue, func(c sorter.Counts) float64 { return float64(c.QueuedBytes) }},
	}
	interestsDesc = prometheus.NewDesc("coppice_interests", "Interests declared.", nil, nil)
)

// collector reads the sorters' counts when metrics are asked for, so that sorting pays nothing for them.
type collector struct {
	interests *interest.Table
	sorters   map[wire.Space]*sorter.Sorter
}

func (collector) Describe(out chan<- *prometheus.Desc) {
	out <- interestsDesc
	for _, metric := range sorterMetrics {
		out <- metric.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(interestsDesc, prometheus.GaugeValue, float64(c.interests.Len()))
	for space, s := range c.sorters {
		counts := s.Counts()
		for _, metric := range sorterMetrics {
			out <- prometheus.MustNewConstMetric(metric.desc, metric.kind, metric.value(counts), string(space))
		}
	}
}
