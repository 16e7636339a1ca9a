package odn

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/odn/internal/routing"
)

// maxPendingShown bounds the transfers that status lists.
const maxPendingShown = 200

// status reports on the site. A caller whom a filter bounds sees only its own follows and what it may read.
func (a *agent) status(_ context.Context, caller access.Caller, _ wire.Empty) (operator.ObjectStatus, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	status := operator.ObjectStatus{
		ObjectKey: operator.ObjectKey{Site: a.site, Key: a.keyOf(a.site).Key},
		Follows:   []client.Follow{}, Groups: []operator.ObjectGroup{}, Pending: []client.ObjectInfo{},
	}
	a.fromName("", "", func(e *entry) bool {
		if !a.visible(caller, e) {
			return true
		}
		if status.Objects++; e.pending != nil {
			if status.PendingCount++; status.PendingCount <= maxPendingShown {
				status.Pending = append(status.Pending, a.info(e))
			}
		}
		return true
	})
	status.Pending, _ = fitting(status.Pending)
	for _, f := range a.follows {
		if !caller.Owns(f.Owner) {
			if caller.Bound != nil {
				continue
			}
			f.To, f.Owner = "", ""
		}
		status.Follows = append(status.Follows, f)
	}
	if caller.Bound != nil {
		return status, nil
	}
	usage := a.chunks.Usage()
	status.StoredBytes, status.QuotaBytes = usage.Stored, usage.Quota
	for _, g := range a.plan.groups {
		status.Groups = append(status.Groups, g.report())
	}
	status.Groups, _ = fitting(status.Groups)
	if caller.Is(access.Admin) {
		status.Problems = slices.Sorted(maps.Values(a.problems))
	}
	return status, nil
}

func (g group) report() operator.ObjectGroup {
	report := operator.ObjectGroup{Group: g.String(), Members: map[string]string{}, Chain: []operator.ObjectEdge{}, Degraded: g.chain.Degraded}
	for site, tags := range g.tags {
		for i, tag := range []routing.Tags{routing.Produces, routing.Objects, routing.Meta} {
			if tags&tag != 0 {
				report.Members[site] += "POM"[i : i+1]
			}
		}
	}
	for _, e := range g.chain.Edges {
		report.Chain = append(report.Chain, operator.ObjectEdge{From: e.From, To: e.To, Flow: string(rune(e.Flow))})
	}
	return report
}

// section is the part of the broker's status that is about objects, if there are any. It asks through the
// API, since the node that holds them may be another.
func (s *service) section(ctx context.Context, caller access.Caller) (any, error) {
	if caller.Bound != nil || !caller.Is(access.Subscriber) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var status operator.ObjectStatus
	if err := wire.Call(ctx, s.node.Conn, wire.ObjectReport, wire.Empty{}, &status); err != nil {
		return nil, err
	}
	if status.Objects == 0 && len(status.Follows) == 0 {
		return nil, nil
	}
	return status.ObjectSummary, nil
}
