package broker

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
)

// serveMetrics answers anyone. Where there are logins, a series that has an owner shows its names only to that user and
// to admins. For others they are replaced by digests, so that an alert on it still fires.
func (b *Broker) serveMetrics(w http.ResponseWriter, r *http.Request) {
	policy := b.node.Policy()
	caller, err := policy.Login(r)
	hidden := func(label *dto.LabelPair) bool {
		return label.GetName() == "owner" && policy.Named() && (err != nil || !caller.Owns(label.GetValue()))
	}
	promhttp.HandlerFor(prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := b.registry.Gather()
		for _, family := range families {
			for _, series := range family.GetMetric() {
				if slices.ContainsFunc(series.GetLabel(), hidden) {
					series.Label = veil(series.GetLabel())
				}
			}
		}
		return families, err
	}), promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

func veil(labels []*dto.LabelPair) (veiled []*dto.LabelPair) {
	for _, label := range labels {
		digest := sha256.Sum256([]byte(label.GetValue()))
		veiled = append(veiled, &dto.LabelPair{Name: label.Name, Value: new(hex.EncodeToString(digest[:6]))})
	}
	return veiled
}
