package odn

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/store"
)

func (s *service) endpoints() []api.Endpoint {
	const user = api.Publisher | api.Subscriber
	return []api.Endpoint{
		api.Handle(wire.ObjectBegin, api.Publisher, byAgent(s, (*agent).begin)),
		api.Handle(wire.ObjectOffer, api.Publisher, byAgent(s, (*agent).offer)),
		api.HandleRaw(wire.ObjectWrite, api.Publisher, byAgent(s, (*agent).write)),
		api.Handle(wire.ObjectCommit, api.Publisher, byAgent(s, (*agent).commit)),
		api.Handle(wire.ObjectRemove, api.Publisher, byAgent(s, (*agent).remove)),
		api.Handle(wire.ObjectLabel, api.Publisher, byAgent(s, (*agent).label)),
		api.Handle(wire.ObjectRelease, user, byAgent(s, (*agent).release)),
		api.Handle(wire.ObjectList, user, byAgent(s, (*agent).listObjects)),
		api.Handle(wire.ObjectClassify, user, byAgent(s, (*agent).classes)),
		api.Handle(wire.ObjectOpen, api.Subscriber, byAgent(s, (*agent).open)),
		api.Handle(wire.ObjectRead, api.Subscriber, byAgent(s, (*agent).readChunk)),
		api.Handle(wire.ObjectFetch, api.Subscriber, byAgent(s, (*agent).fetch)),
		api.Handle(wire.ObjectFollow, api.Subscriber, byAgent(s, (*agent).follow)),
		api.Handle(wire.ObjectUnfollow, api.Subscriber, byAgent(s, (*agent).unfollow)),
		api.Handle(wire.ObjectReport, api.Subscriber, byAgent(s, (*agent).status)),
		api.Handle(wire.ObjectTrust, api.Admin, byAgent(s, (*agent).trust)),
	}
}

// byAgent hands a request to the agent, and gives the store's errors their codes.
func byAgent[Request, Reply any](
	s *service, method func(*agent, context.Context, api.Caller, Request) (Reply, error),
) func(context.Context, api.Caller, Request) (Reply, error) {
	return func(ctx context.Context, caller api.Caller, request Request) (reply Reply, err error) {
		a, err := s.await(ctx)
		if err != nil {
			return reply, err
		}
		switch reply, err = method(a, ctx, caller, request); {
		case errors.Is(err, store.ErrNoSpace):
			err = wire.Errorf(wire.CodeLimit, "%v", err)
		case errors.Is(err, store.ErrUnavailable):
			err = wire.Errorf(wire.CodeUnavailable, "%v", err)
		}
		return reply, err
	}
}

func badRequest(err error) error { return wire.Errorf(wire.CodeBadRequest, "%v", err) }

func jsonSize(value any) int {
	text, _ := json.Marshal(value) // what cannot be encoded fails when it is sent
	return len(text)
}

// fitting returns as much of a list as a reply has room for, and whether that is less than all.
func fitting[T any](list []T) ([]T, bool) {
	size := 0
	for i, item := range list {
		if size += jsonSize(item); size > replyBytes {
			return list[:i], true
		}
	}
	return list, false
}
