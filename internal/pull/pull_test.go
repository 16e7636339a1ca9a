package pull

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestALostRequestIsNoticedByACallerWhoWaitsBriefly(t *testing.T) {
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	testkit.Must(t, err)
	s.Start()
	defer s.Shutdown()
	nc, err := nats.Connect("", nats.InProcessServer(s))
	testkit.Must(t, err)
	defer nc.Close()
	_, err = nc.SubscribeSync("$JS.API.CONSUMER.MSG.NEXT.>") // takes the request, as a node that hangs does
	testkit.Must(t, err)

	p, err := New(nc, "stream", "consumer")
	testkit.Must(t, err)
	testkit.Eventually(t, "the silence to be noticed", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := p.Next(ctx, 1)
		return errors.Is(err, ErrUnanswered)
	})
}
