package client

import (
	"context"

	"github.com/coppice-mq/coppice/internal/wire"
)

// Status is the state of a site, as far as the login may see it.
type Status = wire.Status

// Status returns the site's counts and up to limit of its interests, busiest first, after skipping offset of them. A
// limit of 0 means 100. Fewer are returned if they would not fit one message.
func (c *Client) Status(ctx context.Context, offset, limit int) (Status, error) {
	var status Status
	err := c.call(ctx, wire.StatusSubject, wire.StatusRequest{Offset: offset, Limit: limit}, &status)
	return status, err
}
