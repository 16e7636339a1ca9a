package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/version"
	"github.com/coppice-mq/coppice/internal/wire"
)

const defaultStatusPage = 100

// serveStatus answers requests for status, and adds the server and its neighbours to that and to the metrics.
func serveStatus(n *node.Node, sources []string) error {
	n.Metrics.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "coppice_subscribers_cut_off_total", Help: "Clients disconnected for being slow, stuck or too fast.",
	}, func() float64 {
		total, _ := n.Server.CutOffs()
		return float64(total)
	}))
	n.Gauge("coppice_connections", "Connections to this node, the broker's own among them.", n.Server.Connections)
	if n.Cluster != nil {
		reportCluster(n)
	}
	if n.Policy().Attached() {
		n.Gauge("coppice_attached_servers", "Servers that this broker is a leaf node of.", func() int { return len(n.Server.Hubs()) })
		n.Status("attached", func(context.Context, access.Caller) (any, error) {
			return wire.Attachment{Servers: n.Server.Hubs(), From: sources}, nil
		})
	}
	return n.Serve("status", "The state of the site", node.Handle(wire.StatusSubject, access.Anyone,
		func(ctx context.Context, caller access.Caller, request wire.StatusRequest) (client.Status, error) {
			return siteStatus(ctx, n, caller, request)
		}))
}

func reportCluster(n *node.Node) {
	n.Gauge("coppice_cluster_nodes", "Nodes in reach, this one included.", func() int { return len(n.Cluster.Peers()) + 1 })
	n.Gauge("coppice_lease_held", "1 on the node that does the site's duties.", func() int {
		if n.Holds() {
			return 1
		}
		return 0
	})
	n.Status("nodes", func(_ context.Context, caller access.Caller) (any, error) {
		nodes := n.Cluster.Nodes()
		for i := range nodes {
			if caller.Bound != nil {
				nodes[i].Counts = client.Counts{}
			}
		}
		return nodes, nil
	})
}

func siteStatus(ctx context.Context, n *node.Node, caller access.Caller, request wire.StatusRequest) (client.Status, error) {
	if request.Offset < 0 || request.Limit < 0 {
		return client.Status{}, wire.Errorf(wire.CodeBadRequest, "offset and limit cannot be negative")
	}
	status := client.Status{
		Site: n.Site, Node: n.Name, Version: version.String(), Started: n.Started,
		Counts: n.Sorters[wire.Events].Counts().Counts, Sections: n.Sections(ctx, caller),
	}
	status.InterestCount, status.Interests = listInterests(n.Interests, caller, request)
	_, cutOffs := n.Server.CutOffs()
	if n.Cluster != nil {
		cutOffs = append(cutOffs, n.Cluster.AddPeers(ctx, &status)...)
	}
	if caller.Bound != nil { // the totals tell of traffic beyond a bound
		status.Counts = client.Counts{}
	}
	cutOffs = slices.DeleteFunc(cutOffs, func(c wire.CutOff) bool { return !caller.Owns(c.User) })
	slices.SortStableFunc(cutOffs, func(a, b wire.CutOff) int { return a.Time.Compare(b.Time) })
	if len(cutOffs) > 0 {
		status.Sections["cut_off"], _ = json.Marshal(cutOffs) // plain values always encode
	}
	return status, nil
}

// listInterests returns one page of the caller's interests, the busiest first.
func listInterests(table *interest.Table, caller access.Caller, request wire.StatusRequest) (total int, listed []client.InterestStatus) {
	var all []client.InterestStatus
	for _, in := range table.All() {
		if caller.Owns(in.Owner) {
			all = append(all, describeInterest(in))
		}
	}
	slices.SortFunc(all, func(a, b client.InterestStatus) int {
		return cmp.Or(cmp.Compare(b.Matched, a.Matched), cmp.Compare(a.ID, b.ID))
	})
	page := node.NewPage[client.InterestStatus](cmp.Or(request.Limit, defaultStatusPage), 2*node.SectionBytes)
	for _, in := range all[min(request.Offset, len(all)):] {
		if !page.Add(in) {
			break
		}
	}
	return len(all), page.Items
}

func describeInterest(in *interest.Interest) client.InterestStatus {
	return client.InterestStatus{
		ID: in.ID, Name: in.Name, Kind: string(in.Kind), Space: client.Space(in.Space), Filter: node.ClipFilter(in.Source), Owner: in.Owner,
		Subject: in.Subject, Subscribers: in.Subscribers, Covered: in.Counters.Covered.Load(), Suspended: in.Suspended,
		Matched: in.Counters.Matched.Load(), Unknown: in.Counters.Unknown.Load(),
		Dropped: in.Counters.Dropped.Load(), Thinned: in.Counters.Thinned.Load(),
	}
}
