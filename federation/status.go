package federation

import (
	"context"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

const listedCommitments = 200

// serveStatus registers what operators reach.
func (f *service) serveStatus() error {
	n := f.node
	askStatus := node.AtHolder(f.engines, "feeds.status", (*engine).status)
	askAgreement := node.AtHolder(f.engines, "feeds.agreement", (*engine).agreement)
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
func (e *engine) totals() (status wire.SitesStatus, moves uint64) {
	e.step(func() {
		status, moves = e.site.Totals()
		for i := range status.Peers {
			p := &status.Peers[i]
			if t := e.traffic[p.Site]; t != nil {
				p.MessagesSent, p.MessagesReceived, p.Late, p.Lost = t.sent.Load(), t.received.Load(), t.late.Load(), t.lost.Load()
			}
		}
	})
	status.Links, status.Paths, status.DurableGaps = e.node.Mesh.Links(), e.node.Mesh.Topology().Paths(), e.durableGaps.Load()
	return status, moves
}

func (e *engine) status(context.Context, wire.Empty) (wire.SitesStatus, error) {
	status, _ := e.totals()
	listed := node.NewPage[wire.CommitmentStatus](listedCommitments, node.SectionBytes)
	e.step(func() {
		for _, c := range e.site.Commitments() {
			described := e.describe(c)
			described.Filter = node.ClipFilter(described.Filter)
			if !listed.Add(described) {
				break
			}
		}
	})
	status.Commitments = listed.Items
	return status, nil
}

func (e *engine) describe(c core.Commitment) wire.CommitmentStatus {
	status := e.site.Describe(c)
	_, breaches := e.outlet.counts(c.Grant)
	status.Breaches += breaches
	return status
}
