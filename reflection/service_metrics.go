package reflection

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/coppice-mq/coppice/internal/wire"
)

type metrics struct {
	version, leaves, pins, stopped *prometheus.GaugeVec
	rewrites, undone               *prometheus.CounterVec
}

func newMetrics(registry prometheus.Registerer) *metrics {
	gauge := func(name, help string) *prometheus.GaugeVec {
		return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"space"})
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &metrics{
		version:  gauge("coppice_tree_version", "The version of the tree in force."),
		leaves:   gauge("coppice_tree_leaves", "Channels that do not split."),
		pins:     gauge("coppice_tree_pins", "Pinned channels."),
		stopped:  gauge("coppice_policies_stopped", "Policies that are disabled or held."),
		rewrites: counter("coppice_rewrites_total", "Rewrites that this node made, by policy, pin or unpin.", "space", "by"),
		undone:   counter("coppice_rewrites_undone_total", "Rewrites undone because they made sorting dearer.", "space"),
	}
	for _, space := range wire.Spaces() {
		m.rewrites.WithLabelValues(string(space), monitorName)
		m.undone.WithLabelValues(string(space))
	}
	return m
}

func (m *metrics) show(space wire.Space, r *storedTree) {
	stopped := 0
	for _, policy := range r.Policies {
		if policy.State != "on" && policy.State != "off" {
			stopped++
		}
	}
	m.version.WithLabelValues(string(space)).Set(float64(r.tree.Version()))
	m.leaves.WithLabelValues(string(space)).Set(float64(r.tree.Leaves()))
	m.pins.WithLabelValues(string(space)).Set(float64(len(r.tree.Pins())))
	m.stopped.WithLabelValues(string(space)).Set(float64(stopped))
}
