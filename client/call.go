package client

import (
	"context"

	"github.com/coppice-mq/coppice/internal/wire"
)

// An Error is a refusal from the broker. Its Code has the meaning that HTTP gives it, and for a fault in a filter its
// Column says where.
type Error = wire.Error

// Call makes any JSON request of the protocol, such as "coppice.api.explain", and decodes the answer into reply, which
// may be nil. A refusal is an *Error.
func (c *Client) Call(ctx context.Context, subject string, request, reply any) error {
	return c.whileOnline(ctx, func(ctx context.Context) error { return wire.Call(ctx, c.nc, subject, request, reply) })
}

// whileOnline runs do, and fails it at once if the connection breaks or the server forbids a subject.
func (c *Client) whileOnline(ctx context.Context, do func(context.Context) error) error {
	online := c.connection()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(online, cancel)()
	err := do(ctx)
	if err != nil && online.Err() != nil {
		return context.Cause(online)
	}
	return err
}
