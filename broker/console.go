package broker

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/broker/internal/console"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (b *Broker) startConsole(context.Context) error {
	if b.config.HTTP == "" {
		return nil
	}
	return console.Start(b.host, console.Config{Ask: b.askOnBehalf, URL: b.URL()})
}

// askOnBehalf sends a request to the handler that would have answered it, had the user sent it over NATS.
func (b *Broker) askOnBehalf(ctx context.Context, user, subject string, body []byte) ([]byte, error) {
	unserved := wire.Errorf(wire.CodeUnavailable, "no node serves %s now; try again in a few seconds", subject)
	node := b.locate(subject)
	if node == "" {
		return nil, unserved
	}
	reply, err := b.host.Conn.RequestMsgWithContext(ctx, b.estate.policy.Load().OnBehalf(user, node, subject, body))
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return nil, unserved
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, wire.Errorf(wire.CodeBadRequest, "the request has %d bytes, more than a message can hold", len(body))
	case err != nil:
		return nil, err
	}
	return reply.Data, wire.Decode(reply, nil)
}
