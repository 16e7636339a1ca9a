package operator

import (
	"context"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// ObjectPage is part of a list, in order of name. Next is absent from the last page.
type ObjectPage struct {
	Objects []client.ObjectInfo `json:"objects"`
	Next    client.ObjectName   `json:"next,omitzero"`
}

// ObjectClasses is how the objects known at a site are classified.
type ObjectClasses struct {
	// Labels include every ancestor of one in use, up to its authority, and all that schemes list.
	Labels  []ObjectClass `json:"labels"`
	Authors []ObjectClass `json:"authors"`
	// Truncated says that there were too many to list.
	Truncated bool `json:"truncated,omitempty"`
}

// ObjectClass is a label or an author.
type ObjectClass struct {
	Name string `json:"name"`
	// Objects counts those beneath a label too.
	Objects     int    `json:"objects"`
	Description string `json:"description,omitempty"`
	// Sites are where an author publishes, or whose schemes list a label.
	Sites []string `json:"sites,omitempty"`
}

// FollowRequest adds a follow. With To, Proof names a file that the caller has made there, which shows
// that it shares the broker's file system and may write in that folder itself.
type FollowRequest struct {
	client.Follow
	Proof string `json:"proof,omitempty"`
}

// ObjectKey is the key that a site signs its objects with, in hexadecimal. In a request to ObjectTrust,
// no key means the one that the site now presents.
type ObjectKey struct {
	Site string `json:"site"`
	Key  string `json:"key,omitempty"`
}

// ObjectSummary is the objects section of Status.
type ObjectSummary struct {
	Objects      int   `json:"objects"`
	PendingCount int   `json:"pending_count"`
	StoredBytes  int64 `json:"stored_bytes"`
	QuotaBytes   int64 `json:"quota_bytes,omitempty"`
	// ConflictCount is how many conflict copies lie in followed folders.
	ConflictCount int `json:"conflict_count,omitempty"`
}

// ObjectStatus is the state of a site's objects.
type ObjectStatus struct {
	ObjectKey
	ObjectSummary
	Follows []client.Follow `json:"follows"`
	Groups  []ObjectGroup   `json:"groups"`
	// Pending is the first of PendingCount.
	Pending []client.ObjectInfo `json:"pending"`
	// Conflicts has the paths of the first of ConflictCount.
	Conflicts []string `json:"conflicts,omitempty"`
	Problems  []string `json:"problems,omitempty"`
}

// ObjectGroup is what some site follows, and the chain that supplies it.
type ObjectGroup struct {
	// Group is spelled like "label example.org/maps, author ada".
	Group string `json:"group"`
	// Members gives each site's tags: P if it produces, and O if it takes objects or M if descriptions.
	Members  map[string]string `json:"members"`
	Chain    []ObjectEdge      `json:"chain"`
	Degraded bool              `json:"degraded,omitempty"`
}

// ObjectEdge is one step of a chain. Flow is "=" for objects both ways, ">" for objects one way, and
// "~" for descriptions one way.
type ObjectEdge struct {
	From string `json:"from"`
	To   string `json:"to"`
	Flow string `json:"flow"`
}

// ListObjectClasses returns the labels and authors of the objects at the site, and what its schemes list.
func ListObjectClasses(ctx context.Context, c Caller) (ObjectClasses, error) {
	return call[ObjectClasses](ctx, c, wire.ObjectClassify, wire.Empty{})
}

// ReportObjects returns the site's follows, each group's chain, and what is pending.
func ReportObjects(ctx context.Context, c Caller) (ObjectStatus, error) {
	return call[ObjectStatus](ctx, c, wire.ObjectReport, wire.Empty{})
}

// TrustSite accepts a new signing key for a site that was set up again, and returns it. An empty key means the one that
// the site now presents. What the old key signed is dropped.
func TrustSite(ctx context.Context, c Caller, site, key string) (string, error) {
	trusted, err := call[ObjectKey](ctx, c, wire.ObjectTrust, ObjectKey{Site: site, Key: key})
	return trusted.Key, err
}
