package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
)

// election is the longest that JetStream goes without a leader before a node stands for it.
const election = 9 * time.Second

// AwaitLeaders waits for JetStream's elections to end. A request sent during one is lost, and its sender would wait far
// longer for the answer than the election takes.
// It gives up after longest, since a replica that lags may name a dead leader for much longer than that.
func (c *Cluster) AwaitLeaders(ctx context.Context, longest time.Duration) error {
	for began := time.Now(); time.Since(began) < longest; {
		looked := time.Now()
		if c.led() || !loop.Rest(ctx, 50*time.Millisecond+4*time.Since(looked)) {
			break
		}
	}
	return ctx.Err()
}

// led reports whether JetStream, and each of the broker's replicated streams and consumers on this node, has a leader
// that is alive.
func (c *Cluster) led() bool {
	alive := append(c.Peers(), c.name)
	return !slices.ContainsFunc(c.config.Server.Leaders(), func(leader string) bool { return !slices.Contains(alive, leader) })
}
