package odn

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/odn/internal/routing"
)

const (
	// maxPendingShown bounds the transfers that status lists.
	maxPendingShown = 200
	summaryTimeout  = 5 * time.Second
)

// status reports on the site. A caller whom a filter bounds sees only its own follows and what it may read.
func (a *agent) status(_ context.Context, caller access.Caller, _ wire.Empty) (operator.ObjectStatus, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	status := operator.ObjectStatus{
		ObjectKey: operator.ObjectKey{Site: a.site, Key: a.keyOf(a.site).Key}, Follows: []client.Follow{}, Groups: []operator.ObjectGroup{},
	}
	pending := node.NewPage[client.ObjectInfo](maxPendingShown, node.SectionBytes)
	a.fromName("", "", func(e *entry) bool {
		if !a.visible(caller, e) {
			return true
		}
		status.Objects++
		if e.pending != nil {
			status.PendingCount++
			pending.Add(a.info(e))
		}
		return true
	})
	status.Pending = pending.Items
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
	groups := node.NewPage[operator.ObjectGroup](0, node.SectionBytes)
	for _, g := range a.plan.groups {
		groups.Add(g.report())
	}
	status.Groups = groups.Items
	conflicts, count := a.conflicts()
	status.ConflictCount = count
	if caller.Is(access.Admin) {
		page := node.NewPage[string](0, node.SectionBytes)
		for _, conflict := range conflicts {
			page.Add(conflict)
		}
		status.Conflicts = page.Items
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

// summary is nil at a site that has no objects and follows none.
func (a *agent) summary(ctx context.Context, _ wire.Empty) (*operator.ObjectSummary, error) {
	status, err := a.status(ctx, access.Caller{}, wire.Empty{})
	if status.Objects == 0 && len(status.Follows) == 0 {
		return nil, err
	}
	return &status.ObjectSummary, err
}

// section makes the part of the broker's status that is about objects.
func (s *service) section() node.Section {
	summarize := node.AtHolder(s.agents, "objects.summary", (*agent).summary)
	return func(ctx context.Context, caller access.Caller) (any, error) {
		if caller.Bound != nil || !caller.Is(access.Subscriber) {
			return nil, nil
		}
		ctx, cancel := context.WithTimeout(ctx, summaryTimeout)
		defer cancel()
		if s.node.Holds() {
			// A broker takes requests while it is still reading its objects.
			if _, err := s.agents.Await(ctx); err != nil {
				return nil, err
			}
		}
		summary, err := summarize(ctx, wire.Empty{})
		if summary == nil {
			return nil, err
		}
		return summary, err
	}
}
