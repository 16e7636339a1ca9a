package federation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

// These keep the status well within one message.
const (
	listedCommitments = 200
	listedSharers     = 10
)

// serve registers what clients and operators reach.
func (f *service) serve() error {
	n := f.node
	f.await = node.AtHolder(f.engines, "feeds.await", (*engine).await)
	askStatus := node.AtHolder(f.engines, "feeds.status", (*engine).status)
	askAgreement := node.AtHolder(f.engines, "feeds.agreement", (*engine).agreement)
	n.Interests.AddStage(f.stage)
	n.Metrics.MustRegister(collector{f})
	n.Status(wire.SitesSection, func(ctx context.Context, caller access.Caller) (any, error) {
		status, err := askStatus(ctx, wire.Empty{})
		switch {
		case offDuty(err):
			return nil, nil
		case err != nil || len(status.Links) == 0:
			return nil, err
		case !caller.Is(access.Admin): // commitments show other users' filters
			return wire.SitesStatus{Paths: status.Paths}, nil
		}
		return status, nil
	})
	return n.Serve("sites", "Feeds between sites", node.Handle(wire.AgreementSubject, access.Admin,
		func(ctx context.Context, _ access.Caller, request wire.Named) (wire.Agreement, error) {
			return askAgreement(ctx, request)
		}))
}

// totals is the status without the list of commitments.
func (e *engine) totals() wire.SitesStatus {
	status := wire.SitesStatus{Links: e.node.Mesh.Links(), Paths: e.node.Mesh.Topology().Paths(), DurableGaps: e.durableGaps.Load()}
	e.mu.Lock()
	defer e.mu.Unlock()
	status.Given, status.Consumers, status.Negotiations = e.given, e.consumers, maps.Clone(e.outcomes)
	for _, p := range e.peers {
		status.Held += len(p.feeds)
	}
	for _, site := range slices.Sorted(maps.Keys(e.meters)) {
		m := e.meters[site]
		status.Peers = append(status.Peers, wire.PeerStatus{
			Site: site, MessagesSent: m.sent.Load(), MessagesReceived: m.received.Load(), Proposals: m.proposals.Load(),
			Late: m.late.Load(), Lost: m.lost.Load(), Excess: m.excess.Load(), Earned: m.earned.credits(), Spent: m.spent.credits(),
		})
	}
	return status
}

func (e *engine) status(context.Context, wire.Empty) (wire.SitesStatus, error) {
	status := e.totals()
	e.mu.Lock()
	defer e.mu.Unlock()
	all := e.commitments()
	slices.SortFunc(all, func(a, b commitment) int { return cmp.Or(cmp.Compare(b.sharers, a.sharers), cmp.Compare(a.id, b.id)) })
	listed := node.NewPage[wire.CommitmentStatus](listedCommitments, node.SectionBytes)
	for _, c := range all {
		described := c.describe()
		described.Filter = node.ClipFilter(described.Filter)
		if !listed.Add(described) {
			break
		}
	}
	status.Commitments = listed.Items
	return status, nil
}

// A commitment is a feed or a grant. Both ends give it the same ID.
type commitment struct {
	id       string
	sharers  int
	describe func() wire.CommitmentStatus
}

func (e *engine) commitments() []commitment {
	var all []commitment
	add := func(consumer string, id uint64, sharers int, describe func() wire.CommitmentStatus) {
		name := fmt.Sprintf("%s-%d", consumer, id)
		all = append(all, commitment{name, sharers, func() wire.CommitmentStatus {
			status := describe()
			status.ID, status.Consumer = name, consumer
			status.Path, status.Terms.Site = append(status.Path, consumer), status.Path[0]
			return status
		}})
	}
	addGrant := func(g *grant) { add(g.consumer, g.id, 0, func() wire.CommitmentStatus { return e.describeGrant(g) }) }
	for _, p := range e.peers {
		for _, f := range p.feeds {
			add(e.site, f.id, len(f.sharers), f.describe)
		}
		for _, g := range p.grants {
			addGrant(g)
		}
	}
	for g := range e.orphans {
		addGrant(g)
	}
	return all
}

func (it *item) describe() wire.CommitmentStatus {
	status := wire.CommitmentStatus{Kind: string(it.kind), Filter: it.filter.Canonical()}
	for _, field := range it.per {
		status.Per = append(status.Per, field.String())
	}
	return status
}

func (f *feed) describe() wire.CommitmentStatus {
	status := f.item.describe()
	status.Provider, status.Path, status.Terms = f.supply.peer.site, slices.Clone(f.supply.path), agreed("", f.terms)
	status.Since, status.Sharers, status.Breaches = f.since, len(f.sharers), f.excess
	for who := range f.sharers {
		status.SharedBy = append(status.SharedBy, who.label())
	}
	slices.Sort(status.SharedBy)
	status.SharedBy = status.SharedBy[:min(len(status.SharedBy), listedSharers)]
	return status
}

func (e *engine) describeGrant(g *grant) wire.CommitmentStatus {
	status := g.item.describe()
	if len(g.feeds) > 0 {
		status.Path = slices.Clone(g.feeds[0].supply.path)
	}
	status.Provider, status.Path, status.Terms = e.site, append(status.Path, e.site), agreed("", g.terms)
	status.Since, status.Lapses, status.Breaches = g.since, e.orphans[g], g.breaches.Load()
	return status
}
