package client

import (
	"context"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Space is a kind of message with a tree of its own: "events", "objects" or "bids". An empty one is "events".
type Space string

// TreeRequest asks for the channels of a space.
type TreeRequest struct {
	Space Space `json:"space,omitempty"`
	// Beneath is the channel at which to start, by default the root.
	Beneath string `json:"beneath,omitempty"`
	// Brief leaves out the channels that only repeat a split shown elsewhere, and have no traffic.
	Brief bool `json:"brief,omitempty"`
}

// Tree is the tree of a space, as far as the caller may see it.
type Tree struct {
	Space   Space  `json:"space"`
	Version uint64 `json:"version"`
	// Leaves is the number of channels that do not split, whether listed or not.
	Leaves int `json:"leaves"`
	// Channels come in depth-first order, each before those beneath it.
	Channels []Channel `json:"channels"`
	// Partial says that some channels are left out.
	Partial  bool          `json:"partial,omitempty"`
	Policies []PolicyState `json:"policies,omitempty"`
}

// Channel is one node of a tree. Its figures include all that lies beneath it, but for Subscribers.
type Channel struct {
	// Subject with ".>" after it is the subscription to the channel and to everything beneath.
	Subject string `json:"subject"`
	Depth   int    `json:"depth"`
	// Token is the last token of Subject. Name is the same in the words of the vocabulary, if it has any for it.
	Token       string `json:"token,omitempty"`
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	// Filter is what the channel holds. A very long one is cut short, and ends in "...".
	Filter string `json:"filter"`
	Leaf   bool   `json:"leaf"`
	Pinned bool   `json:"pinned,omitempty"`
	// Messages counts those since the last rewrite, and Rate is how many a second there have just been.
	Messages uint64  `json:"messages"`
	Rate     float64 `json:"rate"`
	// Share is the part of the latest sample of traffic that falls on the channel.
	Share float64 `json:"share"`
	// Subscribers counts those whose covers name this very channel.
	Subscribers int `json:"subscribers"`
}

// PolicyState says how a policy is doing: "on", "off", "held" or "disabled".
type PolicyState struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Problem string `json:"problem,omitempty"`
}

// Pinned is the outcome of a pin or an unpin.
type Pinned struct {
	Version uint64 `json:"version"`
	Subject string `json:"subject"`
	// Subscribe is the subscription to the channel and to everything beneath it.
	Subscribe string `json:"subscribe"`
}

// Tree returns the channels of a space, with their traffic and subscribers.
func (c *Client) Tree(ctx context.Context, request TreeRequest) (tree Tree, err error) {
	err = c.Call(ctx, wire.TreeSubject, request, &tree)
	return tree, err
}

// Pin fixes a channel for good, growing it if need be. channel is its subject, its path, words of the vocabulary, or a
// filter such as `country == "IE"`. It needs the admin role.
func (c *Client) Pin(ctx context.Context, space Space, channel string) (pinned Pinned, err error) {
	err = c.Call(ctx, wire.PinSubject, wire.PinRequest{Space: wire.Space(space), Channel: channel}, &pinned)
	return pinned, err
}

// Unpin leaves a channel to the policies again. It needs the admin role.
func (c *Client) Unpin(ctx context.Context, space Space, channel string) (pinned Pinned, err error) {
	err = c.Call(ctx, wire.UnpinSubject, wire.PinRequest{Space: wire.Space(space), Channel: channel}, &pinned)
	return pinned, err
}
