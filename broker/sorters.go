package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/plain"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (b *Broker) newTracker(k node.Kernel) *plain.Tracker {
	config := plain.Config{Server: k.Server, Interests: k.Interests, Sorters: k.Sorters, MaxInterests: b.config.Limits.Interests, Limits: k.Limits, Log: k.Log}
	if k.Policy().Named() {
		config.Login = func(connection uint64) plain.Login {
			name, found := k.Server.User(connection)
			if !found {
				name = access.Attached // a leaf node, or a client that has just gone
			}
			caller, _ := k.Policy().Caller(name)
			return plain.Login{User: caller.User, Quota: caller.MaxInterests, Confined: found && !caller.Is(access.Admin)}
		}
	}
	return plain.New(config)
}

// backlog returns the bytes that wait at the door.
func (b *Broker) backlog() int64 {
	if d := b.door.Load(); d != nil {
		return d.Backlog()
	}
	return 0
}

// startSorters starts one for each space.
func (b *Broker) startSorters(k node.Kernel) (map[wire.Space]*sorter.Sorter, error) {
	sorters, name := map[wire.Space]*sorter.Sorter{}, "_"+strings.ToLower(rand.Text()[:6])
	for _, space := range wire.Spaces() {
		config := sorter.Config{
			Name: name, Space: space, Dial: k.Server.Dial, MaxPayload: k.Server.MaxPayload(),
			Limits: k.Limits, Interests: k.Interests, Chain: k.Chain, Log: k.Log,
		}
		if k.Cluster != nil {
			config.ThinnedAt = k.Cluster.ThinnedAt
		}
		if space == wire.Events {
			config.Backlog = b.backlog
		}
		s, err := sorter.Start(config)
		if err != nil {
			return nil, err
		}
		sorters[space] = s
		k.OnStop(s.Close)
	}
	k.OnStop(func() {
		if b.closed { // and not merely failing to start
			_ = finishSorting(sorters) // only the time can run out
			k.Server.AwaitWritten(context.Background())
		}
	})
	k.Metrics.MustRegister(collector{k.Interests, sorters})
	return sorters, nil
}

// finishSorting gives the owners that lag a moment to catch up, and returns once the server has all their deliveries.
func finishSorting(sorters map[wire.Space]*sorter.Sorter) (err error) {
	lagging, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	for _, s := range sorters {
		s.CatchUp(lagging)
		err = cmp.Or(err, s.Sync(ctx))
	}
	return err
}

// shareSources has the lease holder of a cluster take in the sources.
func shareSources(n *node.Node) {
	events := n.Sorters[wire.Events]
	n.Chore("the sources", func(ctx context.Context, ready func()) error { return n.Door.TakeSources(ctx, ready, n.Cluster) })
	// No node was taking them in before this one took the lease, even if every route stayed up.
	n.Chore("the notice of the change", func(ctx context.Context, ready func()) error {
		events.ReportGap("the from subjects were not sorted while the lease changed hands", nil)
		ready()
		<-ctx.Done()
		return nil
	})
}
