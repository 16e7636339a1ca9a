package client

import (
	"context"

	"github.com/coppice-mq/coppice/internal/wire"
)

// The requests and replies about the tree. docs/tree.md describes their fields. An empty space is "events".
type (
	// A Space is a kind of message with a tree of its own: "events", "objects" or "bids".
	Space = wire.Space
	// TreeRequest asks for the channels of a space.
	TreeRequest = wire.TreeRequest
	// Tree lists the channels of a space.
	Tree = wire.Tree
	// Channel is one node of a Tree.
	Channel = wire.Channel
	// PolicyState says how one policy of a Tree is doing.
	PolicyState = wire.PolicyState
	// Pinned is the outcome of a pin or an unpin.
	Pinned = wire.Pinned
)

// Tree returns the channels of a space, with their traffic and subscribers.
func (c *Client) Tree(ctx context.Context, request TreeRequest) (tree Tree, err error) {
	err = c.Call(ctx, wire.TreeSubject, request, &tree)
	return tree, err
}

// Pin fixes a channel for good, growing it if need be. channel is its subject, its path, words of the vocabulary, or a
// filter such as `country == "IE"`. It needs the admin role.
func (c *Client) Pin(ctx context.Context, space Space, channel string) (pinned Pinned, err error) {
	err = c.Call(ctx, wire.PinSubject, wire.PinRequest{Space: space, Channel: channel}, &pinned)
	return pinned, err
}

// Unpin leaves a channel to the policies again. It needs the admin role.
func (c *Client) Unpin(ctx context.Context, space Space, channel string) (pinned Pinned, err error) {
	err = c.Call(ctx, wire.UnpinSubject, wire.PinRequest{Space: space, Channel: channel}, &pinned)
	return pinned, err
}
