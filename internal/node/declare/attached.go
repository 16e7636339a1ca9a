package declare

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// wayCall has another node wait until the attached NATS has told it of a subscriber to a subject.
	wayCall = cluster.Call[string, wire.Empty]("declare-way")
	// wayTime bounds that, so that a node whose connection has stalled keeps nobody from subscribing.
	wayTime = 2 * time.Second
)

// awaitWays waits until every node can deliver to a subscriber on the attached NATS. Each hears of it over its own
// connection, and the routes do not pass that on.
func (s *service) awaitWays(ctx context.Context, subject string) {
	if s.node.Policy().Attached() && s.node.Server.IsBeyondLeaf(subject) {
		ctx, cancel := context.WithTimeout(ctx, wayTime)
		defer cancel()
		_, _ = wayCall.AskAll(ctx, s.node.Cluster, subject) // the loss of a node, or of its connection, is reported as a gap
	}
}

func (s *service) awaitWay(ctx context.Context, subject string) (wire.Empty, error) {
	ctx, cancel := context.WithTimeout(ctx, wayTime)
	defer cancel()
	for server := s.node.Server; len(server.Hubs()) > 0 && !server.IsBeyondLeaf(subject); {
		if !loop.Rest(ctx, time.Millisecond) {
			break
		}
	}
	return wire.Empty{}, nil
}
