package federation

import (
	"context"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

// serveAdmin registers the requests about one commitment.
func (f *service) serveAdmin() error {
	return f.node.Serve("sites", "Feeds between sites",
		node.Handle(wire.AgreementSubject, access.Admin, byAnyone(node.AtHolder(f.engines, "feeds.agreement", (*engine).agreement))),
		node.Handle(wire.EndCommitmentSubject, access.Admin, byAnyone(node.AtHolder(f.engines, "feeds.end", (*engine).end))),
		node.Handle(wire.RepriceSubject, access.Admin, byAnyone(node.AtHolder(f.engines, "feeds.reprice", (*engine).reprice))))
}

// byAnyone makes a handler that does not mind who calls.
func byAnyone[Request, Reply any](
	ask func(context.Context, Request) (Reply, error),
) func(context.Context, access.Caller, Request) (Reply, error) {
	return func(ctx context.Context, _ access.Caller, request Request) (Reply, error) { return ask(ctx, request) }
}

// withCommitment calls use within a step.
func (e *engine) withCommitment(id string, use func(core.Commitment) error) error {
	var err error = wire.Errorf(wire.CodeNotFound, "there is no commitment %.80q; coppice status lists them", id)
	e.step(func() {
		for _, c := range e.site.Commitments() {
			if c.ID == id {
				err = use(c)
				return
			}
		}
	})
	return err
}

func (e *engine) end(_ context.Context, request wire.Named) (wire.Empty, error) {
	return wire.Empty{}, e.withCommitment(request.ID, func(c core.Commitment) error {
		e.site.End(c)
		return nil
	})
}

func (e *engine) reprice(_ context.Context, request wire.Reprice) (wire.Empty, error) {
	if request.Price == nil || *request.Price < 0 || *request.Price > core.MostPrice {
		return wire.Empty{}, wire.Errorf(wire.CodeBadRequest, "give a price in credits an hour, from 0 to %d", int(core.MostPrice))
	}
	return wire.Empty{}, e.withCommitment(request.ID, func(c core.Commitment) error {
		if err := e.site.Reprice(c, *request.Price); err != nil {
			return wire.Errorf(wire.CodeConflict, "%v", err)
		}
		return nil
	})
}
