package client

import (
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestAGapIsReportedOnlyOnceTheNewSessionIsInEffect(t *testing.T) {
	c, ctx := connectBare(t), testkit.Context(t)
	declared, third := 0, make(chan *nats.Msg, 1)
	_, err := c.nc.Subscribe(wire.APIPrefix+">", func(m *nats.Msg) {
		switch {
		case m.Subject == wire.DeclareSubject:
			declared++
			_ = m.Respond(fmt.Appendf(nil, `{"id":"%d","subject":"to.%[1]d","lease":"1h"}`, declared))
		case m.Subject == wire.StartSubject && declared == 3:
			third <- m
		default:
			_ = m.Respond([]byte("{}"))
		}
	})
	testkit.Must(t, err)
	sub, err := c.Subscribe(ctx, "true")
	testkit.Must(t, err)
	other, err := c.Subscribe(ctx, "true")
	testkit.Must(t, err)

	testkit.Must(t, c.nc.PublishMsg(&nats.Msg{
		Subject: "to.1", Header: nats.Header{wire.HeaderNotice: {wire.NoticeReset}}, Data: []byte(`{"kind":"reset","reason":"lost"}`),
	}))
	var start *nats.Msg
	select {
	case start = <-third:
	case <-ctx.Done():
		t.Fatal("the interest was not declared again")
	}
	testkit.Must(t, errors.Join(c.nc.Publish("to.3", []byte("early")), c.nc.Publish("to.2", nil)))
	_, err = other.Next(ctx) // the client takes messages in order, so it has had the early one
	testkit.Must(t, err)
	if n := sub.Pending(); n > 0 {
		t.Fatalf("%d events came before the start was answered", n)
	}

	testkit.Must(t, start.Respond([]byte("{}")))
	if _, err := sub.Next(ctx); !errors.As(err, new(*Gap)) {
		t.Fatalf("got %v, want a gap", err)
	}
	if m, err := sub.Next(ctx); err != nil || string(m.Payload) != "early" {
		t.Errorf("got %q and %v", m.Payload, err)
	}
}
