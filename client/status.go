package client

import (
	"context"

	"github.com/coppice-mq/coppice/internal/wire"
)

type (
	// Status is the state of a site, as far as the login may see it.
	Status = wire.Status
	// Counts are the totals in a Status.
	Counts = wire.Counts
	// InterestStatus is one interest in a Status.
	InterestStatus = wire.InterestStatus
)

// Status returns the site's counts and up to limit of its interests, busiest first, after skipping offset of them. A
// limit of 0 means 100. Fewer are returned if they would not fit one message.
func (c *Client) Status(ctx context.Context, offset, limit int) (Status, error) {
	var status Status
	err := c.Call(ctx, wire.StatusSubject, wire.StatusRequest{Offset: offset, Limit: limit}, &status)
	return status, err
}
