package federation

import (
	"context"
	"slices"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

const listedCommitments = 200

// serveStatus registers what operators reach.
func (f *service) serveStatus() {
	n := f.node
	askStatus := node.AtHolder(f.engines, "feeds.status", (*engine).status)
	n.Metrics.MustRegister(collector{f})
	n.Status(wire.SitesSection, func(ctx context.Context, caller access.Caller) (any, error) {
		status, err := askStatus(ctx, wire.Empty{})
		switch {
		case offDuty(err):
			return nil, nil
		case err != nil || len(status.Links)+len(status.Boundary) == 0:
			return nil, err
		case !caller.Is(access.Admin): // commitments show other users' filters
			return wire.SitesStatus{Paths: status.Paths}, nil
		}
		return status, nil
	})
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
	status.Commitments, status.Boundary = listed.Items, e.boundary()
	return status, nil
}

// boundary says what each site may have: those that the config names, and the others in reach.
func (e *engine) boundary() []wire.BoundStatus {
	view := e.node.Mesh.Topology()
	boundary := view.Boundary()
	sites := append(boundary.Sites(), view.Sites()...)
	slices.Sort(sites)
	listed := node.NewPage[wire.BoundStatus](0, node.SectionBytes/2)
	for _, site := range slices.Compact(sites) {
		bound, bounded := boundary.Bounds.Of(site)
		status := wire.BoundStatus{Site: site, See: node.ClipFilter(bound.See), Open: []string{}}
		for _, topic := range mesh.Topics {
			if !bounded || slices.Contains(bound.Open, topic) {
				status.Open = append(status.Open, string(topic))
			}
		}
		if cents, limited := boundary.Credit(site); limited {
			status.Credit = new(float64(cents) / 100)
		}
		e.node.Ledger.Peek(func(book *ledger.Book) { status.Owes = float64(book.Owed(site)) / 100 })
		if site != e.node.Site && !listed.Add(status) {
			break
		}
	}
	return listed.Items
}

func (e *engine) describe(c core.Commitment) wire.CommitmentStatus {
	status := e.site.Describe(c)
	_, breaches := e.outlet.counts(c.Grant)
	status.Breaches += breaches
	return status
}
