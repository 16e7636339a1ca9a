package client

import (
	"context"

	"github.com/coppice-mq/coppice/internal/wire"
)

// An Error is a refusal from the broker. Its Code has the meaning that HTTP gives it, and for a fault in a filter its
// Column says where.
type Error = wire.Error

// call makes a request of the broker. It fails at once if the connection breaks or the server forbids the subject.
func (c *Client) call(ctx context.Context, subject string, request, reply any) error {
	online := c.connection()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(online, cancel)()
	err := wire.Call(ctx, c.nc, subject, request, reply)
	if err != nil && online.Err() != nil {
		return context.Cause(online)
	}
	return err
}
