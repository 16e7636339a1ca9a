package wire

import (
	"strings"
	"time"
)

// StreamPrefix starts the subjects under which InboxStream keeps what comes from users' own streams: see FromStream.
const StreamPrefix = SystemPrefix + "stream."

// HistoryNode takes the place of the node in FromStream for what a stream held when the site first read it. No live subscriber gets that.
const HistoryNode = "~history"

// Headers of a message that came from a user's stream. Filters and subscribers see them, beside HeaderSubject.
const (
	// HeaderStream names the stream, and HeaderStreamSequence is the message's place in it.
	HeaderStream         = "Coppice-Stream"
	HeaderStreamSequence = "Coppice-Stream-Sequence"
	// HeaderStreamTime is when that stream stored the message, in time.RFC3339Nano.
	HeaderStreamTime = "Coppice-Stream-Time"
	// HeaderBucketKey is the key, if the stream is a bucket.
	HeaderBucketKey = "Coppice-Bucket-Key"
	// HeaderDeleted marks the end of a key or subject. It is Deleted, Purged or Expired, and there is no payload.
	HeaderDeleted = "Coppice-Deleted"
)

// The values of HeaderDeleted.
const (
	Deleted = "deleted"
	Purged  = "purged"
	Expired = "expired"
)

// StreamHeaders are the names of those headers.
func StreamHeaders() []string {
	return []string{HeaderStream, HeaderStreamSequence, HeaderStreamTime, HeaderBucketKey, HeaderDeleted}
}

// FromStream is the subject under which a stream's messages are retained. The last token is the OwnerToken of the node
// that sends them to live subscribers, or HistoryNode.
func FromStream(stream, last string) string { return StreamPrefix + OwnerToken(stream) + "." + last }

// IsFromStream reports whether a subject of InboxStream is one that FromStream made.
func IsFromStream(subject string) bool { return strings.HasPrefix(subject, StreamPrefix) }

// IsHistory reports whether such a subject is that of a stream's history.
func IsHistory(subject string) bool {
	return IsFromStream(subject) && strings.HasSuffix(subject, "."+HistoryNode)
}

// A SourceStatus is how far the site has read one of the streams that it sorts.
type SourceStatus struct {
	Stream string `json:"stream"`
	// Attached says that the stream is on the attached NATS.
	Attached bool `json:"attached,omitempty"`
	// Sequence is the stream's last message that has been taken in, and Time when the stream stored that.
	Sequence uint64    `json:"sequence"`
	Time     time.Time `json:"time,omitzero"`
	// Lag is how many of its messages have yet to be taken in, when it last answered.
	Lag uint64 `json:"lag"`
	// History says that those include some from before the site first read it.
	History bool `json:"history,omitempty"`
	// Gaps counts the times that it had dropped unread messages or been made anew, and Lost the messages, where that is known.
	Gaps uint64 `json:"gaps"`
	Lost uint64 `json:"lost"`
	// Replaced counts the values of a bucket that a later one replaced before they could be read, while the site kept up.
	Replaced uint64 `json:"replaced,omitempty"`
	// Waiting says why nothing is being taken in.
	Waiting string `json:"waiting,omitempty"`
}
