package operator

import (
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// DurableList is one page of Total durable interests.
type DurableList struct {
	Total    int                  `json:"total"`
	Durables []client.DurableInfo `json:"durables"`
}

// KeptList is one page of kept messages. It is empty after the last.
type KeptList struct {
	Messages []client.Kept `json:"messages"`
}

// RetentionStatus is the section "retention" of a Status.
type RetentionStatus struct {
	// Inbox is left out for a caller who may not see all the traffic.
	Inbox *InboxStatus `json:"inbox,omitempty"`
	DurableList
}

// InboxStatus describes the stream behind the inbox.
type InboxStatus struct {
	Retain wire.Duration `json:"retain"`
	// MaxBytes is 0 where only the disk bounds the stream.
	MaxBytes int64 `json:"max_bytes,omitempty"`
	Synced   bool  `json:"synced"`
	// Refusing says why publishes are being refused.
	Refusing string `json:"refusing,omitempty"`

	Messages uint64    `json:"messages"`
	Bytes    uint64    `json:"bytes"`
	Oldest   time.Time `json:"oldest,omitzero"`
	// Rejected is the number of rejected messages that are kept.
	Rejected uint64 `json:"rejected"`

	// Since this node started: Outran counts the publishes that JetStream had no room to queue, Refused those that met a
	// full disk, and Expired the messages that left the stream before they were sorted.
	Outran  uint64 `json:"outran"`
	Refused uint64 `json:"refused"`
	Expired uint64 `json:"expired"`
}

// NodeStatus describes one live node. The "nodes" section of a cluster's Status lists them.
type NodeStatus struct {
	Name string `json:"name"`
	// Holder says that the node holds the lease, and does the site's duties.
	Holder bool `json:"holder"`
	client.Counts
}

// TreeStatus is one space's entry in the "tree" section of Status.
type TreeStatus struct {
	Space    wire.Space           `json:"space"`
	Version  uint64               `json:"version"`
	Leaves   int                  `json:"leaves"`
	Pins     int                  `json:"pins"`
	Policies []client.PolicyState `json:"policies"`
	// Named counts the named channels, and Subscribers the plain subscribers to those and to the tree's.
	Named       int `json:"named,omitempty"`
	Subscribers int `json:"subscribers"`
	// Subjects are the first few of theirs, for an admin.
	Subjects []PlainSubject `json:"subjects,omitempty"`
}

// PlainSubject is a subscription to channels. Refused says why it is not served.
type PlainSubject struct {
	Subject     string `json:"subject"`
	Subscribers int    `json:"subscribers"`
	Refused     string `json:"refused,omitempty"`
}
