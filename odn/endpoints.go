package odn

import (
	"context"
	"errors"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/store"
)

func (s *service) endpoints() []node.Endpoint {
	const user = access.Publisher | access.Subscriber
	return []node.Endpoint{
		node.Handle(wire.ObjectBegin, access.Publisher, byAgent(s, (*agent).begin)),
		node.Handle(wire.ObjectOffer, access.Publisher, byAgent(s, (*agent).offer)),
		node.HandleRaw(wire.ObjectWrite, access.Publisher, byAgent(s, (*agent).write)),
		node.Handle(wire.ObjectRecall, access.Publisher, byAgent(s, (*agent).recall)),
		node.Handle(wire.ObjectRestore, access.Publisher, byAgent(s, (*agent).restoreVersion)),
		node.Handle(wire.ObjectCommit, access.Publisher, byAgent(s, (*agent).commit)),
		node.Handle(wire.ObjectRemove, access.Publisher, byAgent(s, (*agent).remove)),
		node.Handle(wire.ObjectLabel, access.Publisher, byAgent(s, (*agent).label)),
		node.Handle(wire.ObjectRelease, user, byAgent(s, (*agent).release)),
		node.Handle(wire.ObjectList, user, byAgent(s, (*agent).listObjects)),
		node.Handle(wire.ObjectVersions, user, byAgent(s, (*agent).versions)),
		node.Handle(wire.ObjectClassify, user, byAgent(s, (*agent).classes)),
		node.Handle(wire.ObjectOpen, access.Subscriber, byAgent(s, (*agent).open)),
		node.Handle(wire.ObjectRead, access.Subscriber, byAgent(s, (*agent).readChunk)),
		node.Handle(wire.ObjectFetch, access.Subscriber, byAgent(s, (*agent).fetch)),
		node.Handle(wire.ObjectFollow, access.Subscriber, byAgent(s, (*agent).follow)),
		node.Handle(wire.ObjectUnfollow, access.Subscriber, byAgent(s, (*agent).unfollow)),
		node.Handle(wire.ObjectReport, access.Subscriber, byAgent(s, (*agent).status)),
		node.Handle(wire.ObjectTrust, access.Admin, byAgent(s, (*agent).trust)),
	}
}

// byAgent hands a request to the agent, and gives the store's errors their codes.
func byAgent[Request, Reply any](
	s *service, method func(*agent, context.Context, access.Caller, Request) (Reply, error),
) func(context.Context, access.Caller, Request) (Reply, error) {
	handle := node.OnDuty(s.agents, method)
	return func(ctx context.Context, caller access.Caller, request Request) (reply Reply, err error) {
		switch reply, err = handle(ctx, caller, request); {
		case errors.Is(err, store.ErrNoSpace):
			err = wire.Errorf(wire.CodeLimit, "%v", err)
		case errors.Is(err, store.ErrUnavailable):
			err = wire.Errorf(wire.CodeUnavailable, "%v", err)
		}
		return reply, err
	}
}

func badRequest(err error) error { return wire.Errorf(wire.CodeBadRequest, "%v", err) }
