package client

import (
	"io/fs"
	"time"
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
	// Hash is the same for the same content, modes and times, whatever the name or site.
	Hash string `json:"hash,omitempty"`
	// Time is by the home's clock, and orders nothing.
	Time time.Time `json:"time"`
	// State is "whole", "pending", "meta", "remote" or "deleted", or "old" for a version that has been replaced.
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
	// Unchanged says that a put or a restore made no version, because this one is the same.
	Unchanged bool `json:"unchanged,omitempty"`
}

// ObjectName picks an object. Site is needed only if two sites use the name.
type ObjectName struct {
	Name string `json:"name"`
	Site string `json:"site,omitempty"`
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

// ObjectFile is one entry of an object that is a folder.
type ObjectFile struct {
	// Path has slashes, and lies beneath the folder.
	Path       string `json:"path"`
	Size       int64  `json:"size"`
	Executable bool   `json:"executable,omitempty"`
	Folder     bool   `json:"folder,omitempty"`
	// Link is what a symbolic link points to.
	Link string `json:"link,omitempty"`
	// Mode has the permission bits. It and Modified are zero if the source had none.
	Mode     fs.FileMode `json:"mode,omitempty"`
	Modified time.Time   `json:"modified,omitzero"`
}
