package reflection

import (
	"context"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// atOnce is how many requests of one kind a user may have in work, and longestQueue how long the next waits.
	atOnce       = 2
	longestQueue = 10 * time.Second
)

// inTurn makes an endpoint on which each user's requests wait for one another, and for nobody else's. Each request is
// bounded, so this bounds the cores and the memory that one user can take.
func inTurn[Request, Reply any](subject string, role access.Role, handler func(context.Context, access.Caller, Request) (Reply, error)) node.Endpoint {
	var byUser sync.Map // there are only as many as logins
	return node.Handle(subject, role, func(ctx context.Context, caller access.Caller, request Request) (none Reply, err error) {
		stored, _ := byUser.LoadOrStore(caller.User, make(chan struct{}, atOnce))
		working, _ := stored.(chan struct{})
		select {
		case working <- struct{}{}:
			defer func() { <-working }()
			return handler(ctx, caller, request)
		case <-time.After(longestQueue):
			return none, wire.Errorf(wire.CodeLimit, "too many of your requests to %s are waiting; send fewer at once", subject)
		case <-ctx.Done():
			return none, ctx.Err()
		}
	})
}
