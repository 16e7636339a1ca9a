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
	// Beneath is the channel at which to start, by default the root: as Pin takes it, or a named channel.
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
	// Named are the named channels, each before those whose names begin with its own.
	Named []NamedChannel `json:"named,omitempty"`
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
	// Private says that only filters asked for it, so other users are not shown its token.
	Private bool `json:"private,omitempty"`
	// Messages counts those since the last rewrite, and Rate is how many a second there have just been.
	Messages uint64  `json:"messages"`
	Rate     float64 `json:"rate"`
	// Share is the part of the latest sample of traffic that falls on the channel.
	Share float64 `json:"share"`
	// Subscribers counts those whose covers or subscriptions name this very channel, and Plain the latter.
	Subscribers int `json:"subscribers"`
	Plain       int `json:"plain,omitempty"`
}

// NamedChannel is a subject that carries what a filter matches, whatever becomes of the tree.
type NamedChannel struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	// Filter, if very long, is cut short and ends in "...".
	Filter      string `json:"filter"`
	Description string `json:"description,omitempty"`
	// From is "stored", "config" or "vocabulary".
	From        string `json:"from"`
	Subscribers int    `json:"subscribers"`
	// Messages counts those that have matched, and Rate is how many a second there have just been.
	Messages uint64  `json:"messages"`
	Rate     float64 `json:"rate"`
	// Suspended says why it is not being served.
	Suspended string `json:"suspended,omitempty"`
	// Warnings, from Name, say what looks wrong with the filter.
	Warnings []string `json:"warnings,omitempty"`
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

// Name makes the named channel coppice.named.NAME, or gives it another filter with no gap. With an empty filter, each part
// of the name is a word of the vocabulary. An empty description leaves the present one. It needs the admin role.
func (c *Client) Name(ctx context.Context, name, filter, description string) (named NamedChannel, err error) {
	err = c.Call(ctx, wire.NameSubject, wire.NameRequest{Name: name, Filter: filter, Description: description}, &named)
	return named, err
}

// Unname removes a named channel, and returns it as it was. It needs the admin role.
func (c *Client) Unname(ctx context.Context, name string) (named NamedChannel, err error) {
	err = c.Call(ctx, wire.UnnameSubject, wire.UnnameRequest{Name: name}, &named)
	return named, err
}
