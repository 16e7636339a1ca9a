package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("stock-restart", "what a where subject loses in a rolling restart of three nodes, beside a plain subject", stockRestart)
}

// stockRestart sends each message both ways, from a publisher on each node to a subscriber on each.
func stockRestart(ctx context.Context) error {
	nodes, err := startNodeProcesses(ctx, 3, "0s")
	for _, n := range nodes {
		defer n.stop()
	}
	if err != nil {
		return err
	}
	var sent, plain, where atomic.Int64
	var publishers []*nats.Conn
	var load loop.Group
	defer load.Stop()
	for i := range nodes {
		urls := strings.Join([]string{nodes[i].url, nodes[(i+1)%3].url, nodes[(i+2)%3].url}, ",")
		subscriber, errSubscriber := nats.Connect(urls, nats.DontRandomize())
		publisher, errPublisher := nats.Connect(urls, nats.DontRandomize())
		if err := errors.Join(errSubscriber, errPublisher); err != nil {
			return err
		}
		defer subscriber.Close()
		defer publisher.Close()
		publishers = append(publishers, publisher)
		_, errPlain := subscriber.Subscribe("plain", func(*nats.Msg) { plain.Add(1) })
		_, errWhere := subscriber.Subscribe(wire.Where("n==1"), func(*nats.Msg) { where.Add(1) })
		if err := errors.Join(errPlain, errWhere, subscriber.Flush()); err != nil {
			return err
		}
	}
	loop.Rest(ctx, time.Second) // for the routes to carry the subscriptions
	for _, publisher := range publishers {
		load.Go(func(ctx context.Context) {
			for ; loop.Rest(ctx, time.Millisecond); sent.Add(1) {
				_, _ = publisher.Publish("plain", []byte(`{"n":1}`)), publisher.Publish(wire.Inbox, []byte(`{"n":1}`)) // a failure counts as a loss
			}
		})
	}
	for _, n := range nodes {
		n.stdin.Close()
		if err := errors.Join(n.cmd.Wait(), n.start(ctx), n.ready()); err != nil {
			return err
		}
		loop.Rest(ctx, 2*time.Second)
	}
	load.Stop()
	loop.Rest(ctx, time.Second)
	due := 3 * sent.Load()
	fmt.Printf("of %d deliveries, the plain subject lost %d and the where subject %d\n", due, due-plain.Load(), due-where.Load())
	atMost("the where subject's losses over the plain one's", float64(due-where.Load()+1)/float64(due-plain.Load()+1), 1)
	return nil
}
