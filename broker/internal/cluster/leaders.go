package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/state"
)

// election is the longest that JetStream goes without a leader before a node stands for it.
const election = 9 * time.Second

// AwaitLeaders waits for JetStream's elections to end. A request sent during one is lost, and its sender would wait far
// longer for the answer than the election takes.
// It gives up after longest, since a replica that lags may name a dead leader for much longer than that.
func (n *Node) AwaitLeaders(ctx context.Context, longest time.Duration) error {
	for began := time.Now(); time.Since(began) < longest; {
		looked := time.Now()
		if n.led() || !beat.Rest(ctx, 50*time.Millisecond+4*time.Since(looked)) {
			break
		}
	}
	return ctx.Err()
}

// led reports whether JetStream, and each of the broker's replicated streams and consumers on this node, has a leader
// that is alive.
func (n *Node) led() bool {
	info, err := n.config.Server.Jsz(&server.JSzOptions{Account: n.config.Account, Accounts: true, Streams: true, Consumer: true, Config: true})
	if err != nil || info.Meta == nil {
		return false
	}
	alive := append(n.Peers(), n.config.Name)
	leaderless := func(group *server.ClusterInfo) bool { return group != nil && !slices.Contains(alive, group.Leader) }
	for _, account := range info.AccountDetails {
		for _, stream := range account.Streams {
			if stream.Config == nil || stream.Config.Metadata[state.FormatKey] == "" {
				continue
			}
			if leaderless(stream.Cluster) || slices.ContainsFunc(stream.Consumer, func(c *server.ConsumerInfo) bool { return leaderless(c.Cluster) }) {
				return false
			}
		}
	}
	return slices.Contains(alive, info.Meta.Leader)
}
