package broker

import (
	"context"
	"strings"

	"github.com/coppice-mq/coppice/broker/internal/cluster"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// startNode begins to share interests and subscriptions with the other nodes.
func (b *Broker) startNode() error {
	node, err := cluster.Start(cluster.Config{
		Name: b.host.Node, Server: b.server.NATS(), Account: b.server.Account().Name, Connect: b.host.Connect, Log: b.host.Log,
		RouteTimeout: b.server.RouteTimeout(), Interests: b.host.Interests, Limits: b.host.Limits,
		Counts:     func() wire.Counts { return b.host.Sorters[wire.Events].Counts().Counts },
		CutOffs:    b.cutOffs,
		Notify:     func(in *interest.Interest, notice wire.Notice) { b.host.Sorters[in.Space].Notify(in.ID, notice) },
		Subscribed: b.watcher.Remote,
		Lost: func() {
			for _, s := range b.host.Sorters {
				s.Disown()
			}
		},
	})
	if err != nil {
		return err
	}
	b.estate.node = node
	b.estate.sharing.Store(node)
	b.server.SetFence(node.Fenced)
	b.host.OnStop(node.Close)
	b.watcher.OnChange(node.Subscribed)
	b.host.State.Replicas = cluster.Replicas
	if len(b.config.From) > 0 && !b.intake.Retained {
		b.host.Duty("sources", b.sortSources)
	}

	b.host.Interests.AddStage(func(ctx context.Context, _ *interest.Interest, _ *wire.Declared) error { return node.Barrier(ctx) })
	b.declaring.Settle = func(ctx context.Context, _ string) error { return node.Barrier(ctx) }
	b.declaring.Routes = node.Reach
	// Only a subscriber's own node knows that it has gone; to the others it may just be out of reach.
	b.declaring.Subscribed = func(subject string) bool {
		return !node.IsHome(subject[strings.LastIndexByte(subject, '.')+1:]) || b.server.Account().SubscriptionInterest(subject)
	}
	return b.thinForOthers()
}

// sortSources is a duty, since every node hears a source and only one must sort it.
func (b *Broker) sortSources(ctx context.Context) (stop func(), err error) {
	events := b.host.Sorters[wire.Events]
	stop = func() {
		events.SetSources(nil)
		ctx, cancel := context.WithTimeout(context.Background(), drainTime)
		defer cancel()
		_ = events.Sync(ctx) // so that all that was on its way meets the fence, if that is closed
	}
	events.SetSources(b.config.From)
	if err = events.Sync(ctx); err == nil {
		err = b.estate.node.Barrier(ctx)
	}
	if err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// contend starts to sort, and to compete for the duties.
func (b *Broker) contend(ctx context.Context) error {
	close(b.estate.release)
	stop, err := b.estate.node.Contend(ctx, b.takeOver)
	if err == nil {
		b.host.OnStop(stop)
	}
	return err
}

// takeOver starts the duties. No node was sorting the sources before that, even if every route stayed up.
func (b *Broker) takeOver(ctx context.Context) (stop func(), err error) {
	if stop, err = b.host.Lead(ctx); err == nil && len(b.config.From) > 0 {
		b.reportGap("the from subjects were not sorted while the lease changed hands", func(in *interest.Interest) bool { return in.Space == wire.Events })
	}
	return stop, err
}
