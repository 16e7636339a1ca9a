package client

import (
	"context"
	"encoding/json"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// Status is the state of a site, as far as the caller may see it.
type Status struct {
	Site    string    `json:"site"`
	Node    string    `json:"node"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	Counts
	// InterestCount is the number of interests, of which Interests is one page.
	InterestCount int              `json:"interest_count"`
	Interests     []InterestStatus `json:"interests"`
	// Sections holds what each part of the broker reports, by the part's name.
	Sections map[string]json.RawMessage `json:"sections,omitempty"`
}

// Counts are a sorter's totals since it started.
type Counts struct {
	// Sorted messages were read and matched. Unmatched ones are among them, and were wanted by no live interest.
	// Durable interests are sorted apart, so one of those may have stored them.
	Sorted    uint64 `json:"sorted"`
	Unmatched uint64 `json:"unmatched"`
	// Rejected messages could not be read. Dropped ones found the queue full.
	Rejected uint64 `json:"rejected"`
	Dropped  uint64 `json:"dropped"`
	// Deliveries is the number of times that a message matched an interest.
	Deliveries uint64 `json:"deliveries"`
	// ChannelPublishes and PrivatePublishes are the publishes that those deliveries took.
	ChannelPublishes uint64 `json:"channel_publishes"`
	PrivatePublishes uint64 `json:"private_publishes"`
	QueuedBytes      uint64 `json:"queued_bytes"`
	// LastRejection is the reason for the latest rejection.
	LastRejection string `json:"last_rejection,omitempty"`
}

// InterestStatus describes one interest.
type InterestStatus struct {
	ID          string `json:"id"`
	Name        string `json:"name,omitempty"`
	Kind        string `json:"kind"`
	Space       Space  `json:"space"`
	Filter      string `json:"filter"`
	Owner       string `json:"owner,omitempty"`
	Subject     string `json:"subject,omitempty"`
	Subscribers int    `json:"subscribers"`
	// Covered says that the subscriber has migrated onto channels.
	Covered bool `json:"covered"`
	// Suspended says why the interest is no longer served.
	Suspended string `json:"suspended,omitempty"`
	Matched   uint64 `json:"matched"`
	Unknown   uint64 `json:"unknown"`
	Dropped   uint64 `json:"dropped"`
	Thinned   uint64 `json:"thinned,omitempty"`
}

// Status returns the site's counts and up to limit of its interests, busiest first, after skipping offset of them. A
// limit of 0 means 100. Fewer are returned if they would not fit one message.
func (c *Client) Status(ctx context.Context, offset, limit int) (Status, error) {
	var status Status
	err := c.Call(ctx, wire.StatusSubject, wire.StatusRequest{Offset: offset, Limit: limit}, &status)
	return status, err
}
