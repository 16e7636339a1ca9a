package client

import (
	"context"

	"github.com/coppice-mq/coppice/internal/wire"
)

// AddDurable makes a durable interest, which gets every matching message published from then on. Adding it again with
// the same filter changes nothing, so each worker of a pool may do so.
func (c *Client) AddDurable(ctx context.Context, durable Durable) (DurableInfo, error) {
	var info DurableInfo
	err := c.Call(ctx, wire.DurableAddSubject, durable, &info)
	return info, err
}

// UpdateDurable changes the fields that are set. A new filter decides on everything published after it returns, and the
// old one on everything acknowledged before it was called.
func (c *Client) UpdateDurable(ctx context.Context, durable Durable) (DurableInfo, error) {
	var info DurableInfo
	err := c.Call(ctx, wire.DurableUpdateSubject, durable, &info)
	return info, err
}

// RemoveDurable ends a durable interest, and deletes the messages that it holds.
func (c *Client) RemoveDurable(ctx context.Context, name DurableName) error {
	return c.Call(ctx, wire.DurableRemoveSubject, name, nil)
}

// Durables lists the user's durable interests. An admin gets everyone's.
func (c *Client) Durables(ctx context.Context) ([]DurableInfo, error) {
	all := []DurableInfo{}
	for {
		var page struct {
			Total    int
			Durables []DurableInfo
		}
		if err := c.Call(ctx, wire.DurableListSubject, wire.DurableQuery{Offset: len(all)}, &page); err != nil {
			return nil, err
		}
		all = append(all, page.Durables...)
		if len(page.Durables) == 0 || len(all) >= page.Total {
			return all, nil
		}
	}
}

// DeadLetters returns a page of the messages that reached a durable interest's delivery limit, oldest first. Pass 0 as
// after, and then the Sequence of the last one returned, until none is.
func (c *Client) DeadLetters(ctx context.Context, name DurableName, after uint64) ([]Kept, error) {
	var page struct{ Messages []Kept }
	err := c.Call(ctx, wire.DurableDeadSubject, wire.DeadQuery{Name: name.Name, Owner: name.Owner, KeptQuery: wire.KeptQuery{After: after}}, &page)
	return page.Messages, err
}

// Rejected pages through the messages that could not be sorted, as DeadLetters does. It needs the admin role.
func (c *Client) Rejected(ctx context.Context, after uint64) ([]Kept, error) {
	var page struct{ Messages []Kept }
	err := c.Call(ctx, wire.RejectedListSubject, wire.KeptQuery{After: after}, &page)
	return page.Messages, err
}
