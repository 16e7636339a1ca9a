package broker

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// reportEstate adds the server and its neighbours to status and the metrics.
func (b *Broker) reportEstate() {
	gauge := func(name, help string, value func() int) {
		b.host.Metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) }))
	}
	b.host.Metrics.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "coppice_subscribers_cut_off_total", Help: "Subscribers disconnected for being slow or stuck.",
	}, func() float64 {
		total, _ := b.server.CutOffs()
		return float64(total)
	}))
	gauge("coppice_connections", "Connections to this node, the broker's own among them.", b.server.NATS().NumClients)
	b.amendStatus = b.addEstateStatus

	if node := b.estate.node; node != nil {
		gauge("coppice_cluster_nodes", "Nodes in reach, this one included.", func() int { return len(node.Peers()) + 1 })
		gauge("coppice_lease_held", "1 on the node that does the site's duties.", func() int {
			if node.Holds() {
				return 1
			}
			return 0
		})
		b.host.Status("nodes", func(_ context.Context, caller api.Caller) (any, error) {
			nodes := node.Nodes()
			for i := range nodes {
				if caller.Bound != nil {
					nodes[i].Counts = wire.Counts{}
				}
			}
			return nodes, nil
		})
	}
	if b.estate.policy.Load().Attached() {
		gauge("coppice_attached_servers", "Servers that this broker is a leaf node of.", func() int { return len(b.hubs()) })
		b.host.Status("attached", func(context.Context, api.Caller) (any, error) {
			return wire.Attachment{Servers: b.hubs(), From: b.config.From}, nil
		})
	}
}

func (b *Broker) cutOffs() []wire.CutOff {
	_, latest := b.server.CutOffs()
	return latest
}

func (b *Broker) addEstateStatus(ctx context.Context, caller api.Caller, status *wire.Status) {
	cutOffs := b.cutOffs()
	if node := b.estate.node; node != nil {
		cutOffs = append(cutOffs, node.AddPeers(ctx, status)...)
		if caller.Bound != nil {
			status.Counts = wire.Counts{}
		}
	}
	cutOffs = slices.DeleteFunc(cutOffs, func(c wire.CutOff) bool { return !caller.Owns(c.User) })
	slices.SortStableFunc(cutOffs, func(a, b wire.CutOff) int { return a.Time.Compare(b.Time) })
	if len(cutOffs) > 0 {
		status.Sections["cut_off"], _ = json.Marshal(cutOffs) // plain values always encode
	}
}

// hubs names the servers that the broker has joined as a leaf node.
func (b *Broker) hubs() []string {
	names := []string{}
	leaves, err := b.server.NATS().Leafz(&server.LeafzOptions{Account: b.server.Account().Name})
	if err != nil {
		return names
	}
	for _, leaf := range leaves.Leafs {
		if leaf.IsSpoke {
			names = append(names, leaf.Name)
		}
	}
	return names
}

// watchAttachment gives the attached NATS a moment to answer, so that a broker that is ready is normally attached. From
// then on it reports each break as a gap.
func (b *Broker) watchAttachment(ctx context.Context) {
	const patience, look = 5 * time.Second, 100 * time.Millisecond
	for began := time.Now(); len(b.hubs()) == 0 && ctx.Err() == nil; time.Sleep(look / 10) {
		if time.Since(began) > patience {
			b.host.Log.Warn("not attached yet, and still trying; --attach needs the other server's leafnodes port, and its login if it has one")
			break
		}
	}
	b.host.Go(func(ctx context.Context) {
		ticker := time.NewTicker(look)
		defer ticker.Stop()
		for attached, first := false, true; ; {
			if hubs := b.hubs(); attached != (len(hubs) > 0) {
				if !first {
					// Said on return too, since the other NATS's own clients cannot hear it until then.
					b.reportGap("the connection to the attached NATS broke", func(*interest.Interest) bool { return true })
				}
				if attached, first = !attached, false; attached {
					b.host.Log.Info("attached", "servers", hubs)
				} else {
					b.host.Log.Warn("lost the attached NATS; what is published there meanwhile is not sorted")
				}
			}
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
		}
	})
}

// reportGap tells the subscribers of those interests, declared through the API, that concerned accepts.
func (b *Broker) reportGap(reason string, concerned func(*interest.Interest) bool) {
	for _, in := range b.host.Interests.All() {
		if in.Kind == interest.API && concerned(in) {
			b.host.Sorters[in.Space].Notify(in.ID, in.Gap(reason))
		}
	}
}
