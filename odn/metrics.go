package odn

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/coppice-mq/coppice/odn/internal/store"
)

type metrics struct {
	issued, replicated, reads, sent, received, corrupt, refused, untold prometheus.Counter
	conflicts, repaired                                                 prometheus.Counter
	pending                                                             prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer, current func() *agent) *metrics {
	const prefix = "coppice_object_"
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}
	space := func(name, help string, pick func(store.Usage) int64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, func() float64 {
			if a := current(); a != nil {
				return float64(pick(a.chunks.Usage()))
			}
			return 0
		})
	}
	space("stored_bytes", "Bytes of chunks that are stored.", func(u store.Usage) int64 { return u.Stored })
	space("held_bytes", "Bytes of chunks that count against the quota, stored or on their way.", func(u store.Usage) int64 { return u.Held })
	space("quota_bytes", "The site's quota, or 0.", func(u store.Usage) int64 { return u.Quota })
	return &metrics{
		issued:     counter("versions_issued_total", "Versions written at this site, deletions and labellings among them."),
		replicated: counter("versions_replicated_total", "Versions that arrived whole from other sites."),
		reads:      counter("reads_total", "Reads of objects at this site."),
		sent:       counter("sent_bytes_total", "Bytes of content sent to other sites."),
		received:   counter("received_bytes_total", "Bytes of content received from other sites."),
		corrupt:    counter("corrupt_chunks_total", "Chunks that failed their hash, on arrival or in the store."),
		refused:    counter("refused_manifests_total", "Manifests refused as forged or malformed."),
		conflicts:  counter("conflicts_total", "Conflict copies made in followed folders."),
		repaired:   counter("repaired_files_total", "Files of followed folders that were written again, because they were changed or missing."),
		untold:     counter("lost_announcements_total", "Announcements that did not reach a listening site."),
		pending:    factory.NewGauge(prometheus.GaugeOpts{Name: prefix + "pending", Help: "Objects that are wanted and not yet whole."}),
	}
}
