package stream

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestALostRequestIsNoticedByACallerWhoWaitsBriefly(t *testing.T) {
	nc := natstest.Connect(t, natstest.Start(t, &server.Options{}))
	_, err := nc.SubscribeSync("$JS.API.CONSUMER.MSG.NEXT.>") // takes the request, as a node that hangs does
	testkit.Must(t, err)

	p, err := NewPuller(nc, "stream", "consumer")
	testkit.Must(t, err)
	testkit.Eventually(t, "the silence to be noticed", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := p.Next(ctx, 1)
		return errors.Is(err, ErrUnanswered)
	})
}
