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
	// PlanRequest asks for a dry run of the policies.
	PlanRequest = wire.PlanRequest
	// History lists rewrites, oldest first.
	History = wire.History
	// Rewrite is one change to a tree.
	Rewrite = wire.Rewrite
	// Branches are those that a Rewrite added or removed.
	Branches = wire.Branches
	// Pinned is the outcome of a pin or an unpin.
	Pinned = wire.Pinned
	// Catalogue lists the fields seen in the traffic.
	Catalogue = wire.Catalogue
	// FieldSeen is one field of a Catalogue.
	FieldSeen = wire.FieldSeen
	// ExplainRequest asks about a filter, and perhaps a message.
	ExplainRequest = wire.ExplainRequest
	// Explanation says what a filter means for the broker, and for a message.
	Explanation = wire.Explanation
	// Term is the value of one condition in an Explanation.
	Term = wire.Term
	// Tally counts sampled messages by a filter's value for them.
	Tally = wire.Tally
)

// Tree returns the channels of a space, with their traffic and subscribers.
func (c *Client) Tree(ctx context.Context, request TreeRequest) (tree Tree, err error) {
	err = c.call(ctx, wire.TreeSubject, request, &tree)
	return tree, err
}

// History returns the latest rewrites of a space's tree.
func (c *Client) History(ctx context.Context, space Space) (history History, err error) {
	err = c.call(ctx, wire.HistorySubject, wire.SpaceRequest{Space: space}, &history)
	return history, err
}

// Plan returns the rewrites that the policies are heading for, and makes none of them. It needs the admin role.
func (c *Client) Plan(ctx context.Context, request PlanRequest) (plan History, err error) {
	err = c.call(ctx, wire.PlanSubject, request, &plan)
	return plan, err
}

// Pin fixes a channel for good, growing it if need be. channel is its subject, its path, words of the vocabulary, or a
// filter such as `country == "IE"`. It needs the admin role.
func (c *Client) Pin(ctx context.Context, space Space, channel string) (pinned Pinned, err error) {
	err = c.call(ctx, wire.PinSubject, wire.PinRequest{Space: space, Channel: channel}, &pinned)
	return pinned, err
}

// Unpin leaves a channel to the policies again. It needs the admin role.
func (c *Client) Unpin(ctx context.Context, space Space, channel string) (pinned Pinned, err error) {
	err = c.call(ctx, wire.UnpinSubject, wire.PinRequest{Space: space, Channel: channel}, &pinned)
	return pinned, err
}

// Fields returns the catalogue of the fields seen in a space's traffic.
func (c *Client) Fields(ctx context.Context, space Space) (catalogue Catalogue, err error) {
	err = c.call(ctx, wire.FieldsSubject, wire.SpaceRequest{Space: space}, &catalogue)
	return catalogue, err
}

// Explain says how a filter would be served, what looks wrong with it, and why a message does or does not match it.
func (c *Client) Explain(ctx context.Context, request ExplainRequest) (explanation Explanation, err error) {
	err = c.call(ctx, wire.ExplainSubject, request, &explanation)
	return explanation, err
}
