package broker

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/door"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/plain"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (b *Broker) newPoller(k node.Kernel) *plain.Poller {
	config := plain.Config{
		Server: k.Server, Interests: k.Interests, MaxInterests: b.config.Limits.Interests, Limits: k.Limits, Log: k.Log,
		Alone: func() bool { return b.ready.Load() && len(k.Mesh.Links()) == 0 },
	}
	if k.Policy().Named() {
		config.User = func(connection uint64) (string, int) {
			name, found := k.Server.User(connection)
			if !found {
				name = access.Attached // a leaf node, or a client that has just gone
			}
			caller, _ := k.Policy().Caller(name)
			return caller.User, caller.MaxInterests
		}
	}
	return plain.New(config)
}

// startSorters starts one for each space. Only that of events has an intake.
func (b *Broker) startSorters(k node.Kernel, poller *plain.Poller) (map[wire.Space]*sorter.Sorter, error) {
	sorters, name := map[wire.Space]*sorter.Sorter{}, "_"+strings.ToLower(rand.Text()[:6])
	for _, space := range wire.Spaces() {
		config := sorter.Config{
			Name: name, Space: space, Dial: k.Server.Dial, MaxPayload: k.Server.MaxPayload(),
			Limits: k.Limits, Interests: k.Interests, Chain: k.Chain, Log: k.Log,
		}
		if k.Cluster != nil {
			config.ThinnedAt = k.Cluster.ThinnedAt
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
			finishDeliveries(k.Server, sorters)
		}
	})
	poller.Attach(sorters)
	k.Go(poller.Run)
	k.Metrics.MustRegister(collector{k.Interests, sorters})
	return sorters, nil
}

// finishDeliveries waits, for a short while, until the server has written out what it holds for subscribers.
func finishDeliveries(server *natsd.Server, sorters map[wire.Space]*sorter.Sorter) {
	ctx, cancel := context.WithTimeout(context.Background(), drainTime/5)
	defer cancel()
	for _, s := range sorters {
		_ = s.Sync(ctx) // only the time can run out
	}
	server.AwaitWritten(ctx)
}

// shareSources has the lease holder of a cluster take in the sources. With a retained stream, that does so itself.
func shareSources(n *node.Node, d *door.Door, sources []string, retained bool) {
	events := n.Sorters[wire.Events]
	if !retained {
		n.Chore("the sources", func(ctx context.Context, ready func()) error {
			return door.SortSources(ctx, ready, d, n.Cluster, sources)
		})
	}
	// No node was taking them in before this one took the lease, even if every route stayed up.
	n.Chore("the notice of the change", func(ctx context.Context, ready func()) error {
		events.ReportGap("the from subjects were not sorted while the lease changed hands", nil)
		ready()
		<-ctx.Done()
		return nil
	})
}
