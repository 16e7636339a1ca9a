package wire

import (
	"time"

	"github.com/coppice-mq/coppice/internal/object"
)

const objectPrefix = APIPrefix + "object."

// Subjects of the object API, each with its request and its reply.
const (
	ObjectBegin    = objectPrefix + "begin"    // ObjectPut, ObjectBegun
	ObjectOffer    = objectPrefix + "offer"    // ObjectOffered, ObjectChunks: those that the broker lacks
	ObjectWrite    = objectPrefix + "write"    // the lease, a line feed and the chunk's bytes; object.Ref
	ObjectRecall   = objectPrefix + "recall"   // ObjectChunk of the version that an upload replaces, its bytes
	ObjectCommit   = objectPrefix + "commit"   // ObjectListed, ObjectInfo
	ObjectOpen     = objectPrefix + "open"     // ObjectVersion, ObjectOpened
	ObjectRead     = objectPrefix + "read"     // ObjectChunk, its bytes
	ObjectVersions = objectPrefix + "versions" // ObjectName, a list of ObjectInfo
	ObjectRestore  = objectPrefix + "restore"  // ObjectVersion, ObjectInfo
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
	ObjectOld     = "old" // replaced, and still kept at its home
)

// ObjectID picks an object in the bodies below. Site is needed only if two sites use the name.
type ObjectID struct {
	Name string `json:"name"`
	Site string `json:"site,omitempty"`
}

// ObjectVersion picks a version of an object. 0 is the one that is whole here.
type ObjectVersion struct {
	ObjectID
	Version uint64 `json:"version,omitempty"`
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
	// AllowEmpty lets a file with no bytes, or a folder with no files, replace a version that has some.
	AllowEmpty bool `json:"allow_empty,omitempty"`
}

// ObjectBegun is an upload's lease, which keeps its chunks from being collected.
type ObjectBegun struct {
	Lease string `json:"lease"`
	// Index and Stamps are what the same user committed for the last version, if it gave stamps.
	Index  []object.Ref `json:"index,omitempty"`
	Stamps []object.Ref `json:"stamps,omitempty"`
}

// ObjectOffered names chunks of an upload.
type ObjectOffered struct {
	Lease  string       `json:"lease"`
	Chunks []object.Ref `json:"chunks"`
	// Size is that of the whole object, if it is known. No old version is dropped for one that cannot fit.
	Size int64 `json:"size,omitempty"`
}

// ObjectListed ends an upload with the chunks of its listing.
type ObjectListed struct {
	Lease  string       `json:"lease"`
	Chunks []object.Ref `json:"chunks"`
	// Stamps are the chunks of the writer's own notes on its files. They stay at the home, for its next upload.
	Stamps []object.Ref `json:"stamps,omitempty"`
}

// ObjectChunks names chunks under a lease.
type ObjectChunks struct {
	Lease  string       `json:"lease,omitempty"`
	Chunks []object.Ref `json:"chunks"`
}

// ObjectChunk names a chunk to read.
type ObjectChunk struct {
	ObjectID
	Lease string `json:"lease"`
	object.Ref
}

// ObjectOpened is a version held open for reading. Index is the chunks of its listing.
type ObjectOpened[Info any] struct {
	Lease string       `json:"lease"`
	Info  Info         `json:"info"`
	Index []object.Ref `json:"index"`
}

// ObjectDone ends a lease. Read counts it as a read of the object.
type ObjectDone struct {
	Lease string `json:"lease"`
	Read  bool   `json:"read,omitempty"`
}

// ObjectRelabel changes the labels that this site gives an object.
type ObjectRelabel struct {
	ObjectID
	Add    []string `json:"add,omitempty"`
	Remove []string `json:"remove,omitempty"`
}
