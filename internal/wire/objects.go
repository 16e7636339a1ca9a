package wire

import (
	"time"

	"github.com/coppice-mq/coppice/internal/object"
)

const objectPrefix = APIPrefix + "object."

// Subjects of the object API, each with its request and its reply.
const (
	ObjectBegin    = objectPrefix + "begin"    // ObjectPut, ObjectLease
	ObjectOffer    = objectPrefix + "offer"    // ObjectChunks, ObjectChunks: those that the broker lacks
	ObjectWrite    = objectPrefix + "write"    // the lease, a line feed and the chunk's bytes; object.Ref
	ObjectCommit   = objectPrefix + "commit"   // ObjectChunks of the listing, ObjectInfo
	ObjectOpen     = objectPrefix + "open"     // ObjectName, ObjectOpened
	ObjectRead     = objectPrefix + "read"     // ObjectChunk, its bytes
	ObjectRelease  = objectPrefix + "release"  // ObjectDone, Empty
	ObjectFetch    = objectPrefix + "fetch"    // ObjectName, ObjectInfo
	ObjectList     = objectPrefix + "list"     // ObjectQuery, ObjectPage
	ObjectRemove   = objectPrefix + "remove"   // ObjectName, ObjectInfo
	ObjectLabel    = objectPrefix + "label"    // ObjectRelabel, ObjectInfo
	ObjectClassify = objectPrefix + "classes"  // Empty, ObjectClasses
	ObjectFollow   = objectPrefix + "follow"   // FollowRequest, Follow
	ObjectUnfollow = objectPrefix + "unfollow" // Follow, a list of those ended
	ObjectReport   = objectPrefix + "status"   // Empty, ObjectStatus
	ObjectTrust    = AdminPrefix + "object.trust"
)

const (
	// ObjectLeaseIdle is how long a lease lasts without being used.
	ObjectLeaseIdle = time.Minute
	// FollowProofPrefix starts the name of the file that FollowRequest.Proof names.
	FollowProofPrefix = ".coppice-proof-"
)

// The states of an object at one site.
const (
	ObjectWhole   = "whole"   // the latest version can be read here
	ObjectPending = "pending" // the latest version is on its way
	ObjectMeta    = "meta"    // only described here, until it is fetched
	ObjectRemote  = "remote"  // announced, but not followed here
	ObjectDeleted = "deleted"
)

// ObjectInfo describes a version of an object. It is also the announcement in the objects space.
type ObjectInfo struct {
	Name string `json:"name"`
	// Site is the object's home, the only site that changes it.
	Site    string `json:"site"`
	Version uint64 `json:"version"`
	// Kind is "document" or "scheme".
	Kind   string `json:"kind"`
	Author string `json:"author"`
	Title  string `json:"title,omitempty"`
	// Labels include those that other sites have added, which LabelledBy lists by site. An announcement
	// has them only there.
	Labels     []string            `json:"labels"`
	LabelledBy map[string][]string `json:"labelled_by,omitempty"`
	Size       int64               `json:"size"`
	Folder     bool                `json:"folder,omitempty"`
	Files      int                 `json:"files"`
	// Hash is the same for the same content, whatever its name or site.
	Hash string `json:"hash,omitempty"`
	// Time is by the home's clock, and orders nothing.
	Time time.Time `json:"time"`
	// State is "whole", "pending", "meta", "remote" or "deleted".
	State string `json:"state"`
	// Readable is the version that is whole here, or 0.
	Readable uint64 `json:"readable,omitempty"`
	// Received is how much of a pending version is here, and Waiting what holds it up, if anything.
	Received int64  `json:"received,omitempty"`
	Waiting  string `json:"waiting,omitempty"`
	// Reads are those of all sites at the home, and elsewhere the site's own. Replicas, at the home,
	// is how many other sites hold this version.
	Reads    uint64 `json:"reads"`
	Replicas int    `json:"replicas"`
}

// ObjectName picks an object. Site is needed only if two sites use the name.
type ObjectName struct {
	Name string `json:"name"`
	Site string `json:"site,omitempty"`
}

// ObjectPut describes a new version. Labels, an author or a title that it leaves out stay as they were.
type ObjectPut struct {
	Name   string   `json:"name"`
	Labels []string `json:"labels,omitempty"`
	Author string   `json:"author,omitempty"`
	Title  string   `json:"title,omitempty"`
	// Scheme says that the content lists an authority's labels, one a line, each with a description
	// after a colon and a space if it has one.
	Scheme bool `json:"scheme,omitempty"`
}

// ObjectLease keeps chunks from being collected while they are written or read.
type ObjectLease struct {
	Lease string `json:"lease"`
}

// ObjectChunks names chunks under a lease.
type ObjectChunks struct {
	Lease  string       `json:"lease,omitempty"`
	Chunks []object.Ref `json:"chunks"`
}

// ObjectChunk names a chunk to read.
type ObjectChunk struct {
	ObjectName
	Lease string `json:"lease"`
	object.Ref
}

// ObjectOpened is a version held open for reading. Index is the chunks of its listing.
type ObjectOpened struct {
	Lease string       `json:"lease"`
	Info  ObjectInfo   `json:"info"`
	Index []object.Ref `json:"index"`
}

// ObjectDone ends a lease. Read counts it as a read of the object.
type ObjectDone struct {
	Lease string `json:"lease"`
	Read  bool   `json:"read,omitempty"`
}

// ObjectQuery picks the objects that meet all of its parts that are set.
type ObjectQuery struct {
	// Label also picks the labels beneath it.
	Label  string `json:"label,omitempty"`
	Author string `json:"author,omitempty"`
	Prefix string `json:"prefix,omitempty"`
	Site   string `json:"site,omitempty"`
	// After is the Next of the page before.
	After ObjectName `json:"after,omitzero"`
}

// ObjectPage is part of a list, in order of name. Next is absent from the last page.
type ObjectPage struct {
	Objects []ObjectInfo `json:"objects"`
	Next    ObjectName   `json:"next,omitzero"`
}

// ObjectRelabel changes the labels that this site gives an object.
type ObjectRelabel struct {
	ObjectName
	Add    []string `json:"add,omitempty"`
	Remove []string `json:"remove,omitempty"`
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

// Follow is a site's standing wish for the objects that meet all of Label, Author and Name that are set.
type Follow struct {
	// Label also picks the labels beneath it.
	Label  string `json:"label,omitempty"`
	Author string `json:"author,omitempty"`
	Name   string `json:"name,omitempty"`
	// Meta asks for descriptions only.
	Meta bool `json:"meta,omitempty"`
	// To is a folder on the broker's machine in which the objects are kept as files.
	To string `json:"to,omitempty"`
	// Owner is set by the broker.
	Owner string `json:"owner,omitempty"`
}

// FollowRequest adds a follow. With To, Proof names a file that the caller has made there, which shows
// that it shares the broker's file system and may write in that folder itself.
type FollowRequest struct {
	Follow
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
}

// ObjectStatus is the state of a site's objects.
type ObjectStatus struct {
	ObjectKey
	ObjectSummary
	Follows []Follow      `json:"follows"`
	Groups  []ObjectGroup `json:"groups"`
	// Pending is the first of PendingCount.
	Pending  []ObjectInfo `json:"pending"`
	Problems []string     `json:"problems,omitempty"`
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
