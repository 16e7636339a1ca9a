package client

import (
	"errors"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// connectBare returns a client of a NATS server on which the test plays the broker.
func connectBare(t *testing.T) *Client {
	t.Helper()
	c, err := Connect(natstest.Start(t, &server.Options{}).ClientURL())
	testkit.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestARepeatedAcknowledgementConfirmsNoLaterMessage(t *testing.T) {
	c := connectBare(t)
	// The stream here answers each message with its payload.
	_, err := c.nc.Subscribe(wire.Inbox, func(m *nats.Msg) { _ = m.Respond(m.Data) })
	testkit.Must(t, err)
	_, err = c.nc.Subscribe(wire.Credit, func(m *nats.Msg) { _ = m.Respond([]byte(`{"sorter":"_a","retained":true,"patience":"2s"}`)) })
	testkit.Must(t, err)
	ctx := testkit.Context(t)
	flush := func(answers ...string) error {
		for _, answer := range answers {
			testkit.Must(t, c.Publish(ctx, []byte(answer), nil))
		}
		return c.Flush(ctx)
	}
	testkit.Must(t, flush(`{"seq":7}`, `{"seq":3,"duplicate":true}`, `{"seq":9}`))
	err = flush(`{"seq":7}`, `{"seq":9}`, `{"seq":10}`)
	if failed, is := errors.AsType[*PublishError](err); !is || failed.Unconfirmed != 2 {
		t.Errorf("got %v, want 2 unconfirmed", err)
	}
}
