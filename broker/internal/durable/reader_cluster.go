package durable

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/pull"
)

var errStaleReplica = errors.New("the copy of the stream that was being read has fallen behind")

// next waits for the consumer's next message. In a cluster the consumer reads its own node's copy of the stream, and a
// node that has just come back may answer for a long time that there is nothing new. So silence is checked with the leader.
func (r *reader) next(ctx context.Context) (*nats.Msg, error) {
	if r.inbox.config.Node == nil {
		return r.puller.Next(ctx, pull.Most)
	}
	const (
		silence = 3500 * time.Millisecond // long enough for the puller to notice a consumer that has died
		grace   = time.Second
	)
	for overdue := false; ; {
		wait := silence
		if overdue {
			wait = grace
		}
		bounded, cancel := context.WithTimeout(ctx, wait)
		msg, err := r.puller.Next(bounded, pull.Most)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return msg, err
		}
		if overdue {
			return nil, errStaleReplica
		}
		bounded, cancel = context.WithTimeout(ctx, grace)
		newest, err := r.inbox.newest(bounded, r.subjects...)
		cancel()
		overdue = err == nil && newest > r.after
	}
}
