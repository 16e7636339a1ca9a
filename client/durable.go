package client

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// AddDurable makes a durable interest, which gets every matching message published from then on. Adding it again with
// the same filter, or with none, changes nothing, so each worker of a pool may do so.
func (c *Client) AddDurable(ctx context.Context, durable Durable) (DurableInfo, error) {
	var info DurableInfo
	err := c.Call(ctx, wire.DurableAddSubject, durable.request(), &info)
	return info, err
}

// UpdateDurable changes the fields that are set. A new filter decides on everything published after it returns, and the
// old one on everything acknowledged before it was called.
func (c *Client) UpdateDurable(ctx context.Context, durable Durable) (DurableInfo, error) {
	var info DurableInfo
	err := c.Call(ctx, wire.DurableUpdateSubject, durable.request(), &info)
	return info, err
}

// RemoveDurable ends a durable interest, and deletes the messages that it holds.
func (c *Client) RemoveDurable(ctx context.Context, name DurableName) error {
	return c.Call(ctx, wire.DurableRemoveSubject, name, nil)
}

// RedriveDurable moves a durable interest's dead letters back to it, with their headers, and returns how many there were.
func (c *Client) RedriveDurable(ctx context.Context, name DurableName) (uint64, error) {
	var moved wire.Counted
	err := c.Call(ctx, wire.DurableRedriveSubject, name, &moved)
	return moved.Count, err
}

// PurgeDurable deletes the messages that a durable interest holds, and returns how many there were. It also skips any
// that the interest is behind on. The dead letters stay.
func (c *Client) PurgeDurable(ctx context.Context, name DurableName) (uint64, error) {
	return c.purge(ctx, wire.DurablePurge{Name: name.Name, Owner: name.Owner})
}

// PurgeDeadLetters deletes a durable interest's dead letters, and returns how many there were.
func (c *Client) PurgeDeadLetters(ctx context.Context, name DurableName) (uint64, error) {
	return c.purge(ctx, wire.DurablePurge{Name: name.Name, Owner: name.Owner, Dead: true})
}

func (c *Client) purge(ctx context.Context, request wire.DurablePurge) (uint64, error) {
	var purged wire.Counted
	err := c.Call(ctx, wire.DurablePurgeSubject, request, &purged)
	return purged.Count, err
}

// RewindDurable gives a durable interest every retained message from a Start on that matches its filter, once, whether
// or not it has had them.
func (c *Client) RewindDurable(ctx context.Context, name DurableName, to Start) (DurableInfo, error) {
	var info DurableInfo
	err := c.Call(ctx, wire.DurableRewindSubject, wire.DurableRewind{Name: name.Name, Owner: name.Owner, Start: to.wire()}, &info)
	return info, err
}

// request returns the body of an addition or update.
func (d Durable) request() any {
	if d.From == (Start{}) {
		d.From.Age = time.Duration(d.Since)
	}
	start := d.From.wire()
	return struct {
		Durable
		Since wire.When `json:"since,omitzero"`
		After *uint64   `json:"after,omitempty"`
	}{d, start.Since, start.After}
}

// Durables lists the user's durable interests. An admin gets everyone's.
func (c *Client) Durables(ctx context.Context) ([]DurableInfo, error) {
	return allPages(func(offset int) ([]DurableInfo, int, error) {
		var page struct {
			Total    int
			Durables []DurableInfo
		}
		err := c.Call(ctx, wire.DurableListSubject, wire.DurableQuery{Offset: offset}, &page)
		return page.Durables, page.Total, err
	})
}

// DeadLetters returns a page of the messages that were terminated or reached the delivery limit, oldest first. Pass 0 as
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
