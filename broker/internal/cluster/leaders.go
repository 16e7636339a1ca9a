package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/state"
)

// awaitLeaders waits for JetStream's elections to end. A request sent during one is lost, and its sender would wait far
// longer for the answer than the election takes.
func (n *Node) awaitLeaders(ctx context.Context) error {
	const longest = 15 * time.Second // after which some stream is beyond help, and its part should say so
	for began := time.Now(); !n.led() && time.Since(began) < longest; {
		if !pause(ctx, 50*time.Millisecond) {
			break
		}
	}
	return ctx.Err()
}

// led reports whether JetStream, and each of the broker's streams on this node, has a leader that is alive.
func (n *Node) led() bool {
	info, err := n.config.Server.Jsz(&server.JSzOptions{Account: n.config.Account, Accounts: true, Streams: true, Config: true})
	if err != nil || info.Meta == nil {
		return false
	}
	alive := append(n.Peers(), n.config.Name)
	for _, account := range info.AccountDetails {
		for _, stream := range account.Streams {
			ours := stream.Config != nil && stream.Config.Metadata[state.FormatKey] != ""
			if ours && stream.Cluster != nil && !slices.Contains(alive, stream.Cluster.Leader) {
				return false
			}
		}
	}
	return slices.Contains(alive, info.Meta.Leader)
}
