package durable

import (
	"context"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/internal/door"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

// keepTerminated has the lease holder make a dead letter of each message that this node's workers terminate. JetStream
// hears the worker only after that, so a failure at any step leaves the message to be delivered again.
func (svc *service) keepTerminated(ctx context.Context, keep func(context.Context, door.Termination) (wire.Empty, error)) {
	warnings := rate.Sometimes{Interval: logEvery}
	for {
		var t door.Termination
		select {
		case t = <-svc.node.Relay.Terminations():
		case <-ctx.Done():
			return
		}
		trying, cancel := context.WithTimeout(ctx, workTimeout)
		retry := loop.Backoff{First: 50 * time.Millisecond, Last: retryPause}
		_, err := keep(trying, t)
		for err != nil && wire.Refusal(err).Code == wire.CodeUnavailable && retry.Wait(trying) {
			_, err = keep(trying, t)
		}
		cancel()
		if err == nil {
			svc.node.Relay.Release(t)
		} else if ctx.Err() == nil {
			warnings.Do(func() {
				svc.node.Log.Warn("could not keep a terminated message; it will be delivered again", "name", t.Consumer, "error", err)
			})
		}
	}
}

func (k *keeper) buryTerminated(ctx context.Context, t door.Termination) (wire.Empty, error) {
	to, msg, err := k.findCopy(ctx, t.Stream, t.Consumer, t.Sequence)
	if msg == nil {
		return wire.Empty{}, err
	}
	return wire.Empty{}, k.bury(ctx, to, msg, strings.TrimSuffix("terminated by a worker: "+t.Reason, ": "))
}
