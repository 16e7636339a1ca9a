package wire

import "time"

// The requests about durable interests and what is kept for inspection.
const (
	DurableAddSubject     = APIPrefix + "durable.add"     // Durable → DurableInfo
	DurableUpdateSubject  = APIPrefix + "durable.update"  // Durable → DurableInfo
	DurableRemoveSubject  = APIPrefix + "durable.remove"  // DurableName → Empty
	DurableListSubject    = APIPrefix + "durable.list"    // DurableQuery → DurableList
	DurableDeadSubject    = APIPrefix + "durable.dead"    // DeadQuery → KeptList
	DurableRedriveSubject = APIPrefix + "durable.redrive" // DurableName → Counted
	DurablePurgeSubject   = APIPrefix + "durable.purge"   // DurablePurge → Counted
	DurableRewindSubject  = APIPrefix + "durable.rewind"  // DurableRewind → DurableInfo
	PositionSubject       = APIPrefix + "position"        // Empty → Position, up to which every node has sent its deliveries
	RejectedListSubject   = AdminPrefix + "rejected"      // KeptQuery → KeptList
	BackupSubject         = AdminPrefix + "backup"        // Empty → BackupPlan
	BackupHoldSubject     = AdminPrefix + "backup.hold"   // BackupHold → BackupHold
)

// The streams of a broker that retains messages, besides those that DurableStream names.
const (
	InboxStream    = "COPPICE_INBOX"
	RejectedStream = "COPPICE_REJECTED"
	DeadStream     = "COPPICE_DEAD"
)

// What InboxStream takes besides the inbox.
const (
	// FromPrefix starts the subjects that From makes.
	FromPrefix = SystemPrefix + "from."
	// RemotePrefix, followed by the name of a site, is where that site's messages are stored for durable interests.
	RemotePrefix = SystemPrefix + "remote."
)

// Subjects on which only the broker publishes. The owner and the name of a durable interest follow each.
const (
	// DurablePrefix starts the subjects of a durable interest's messages.
	DurablePrefix = "coppice.durable."
	// DeadPrefix starts the subjects that DeadLetter makes.
	DeadPrefix = "coppice.dead."
)

// Headers on retained messages, and those of a durable interest.
const (
	// HeaderSequence is the message's place in InboxStream.
	HeaderSequence = "Coppice-Sequence"
	// HeaderMsgID holds the publisher's Nats-Msg-Id, which would make JetStream take several copies for one.
	HeaderMsgID = "Coppice-Msg-Id"
	// HeaderLost says that the interest has dropped messages since the one before. It holds their number, or 0 if that is not known.
	HeaderLost = "Coppice-Lost"
	// HeaderOffset is stored with a copy, for the quota, and no worker sees it.
	HeaderOffset = "Coppice-Offset"
	// HeaderTime is on a stored message whose $time is not when it was stored. It is never delivered.
	HeaderTime = "Coppice-Time"
)

// Durables is the Space under which durable interests stand in the table of interests. It has no sorter or tree.
const Durables Space = "durable"

// CodeFull is the Error code for a disk that has no room.
const CodeFull = 507

// From is the subject under which a node retains a message that it took from a source other than the inbox.
func From(node, subject string) string { return FromPrefix + OwnerToken(node) + "." + subject }

// DurableStream is the stream that holds a user's durable interests. Each is a consumer of it, under its own name. NATS
// permissions match whole names, so only a stream for each user can keep users apart.
func DurableStream(owner string) string {
	if owner == "" {
		return "COPPICE_DURABLE"
	}
	return "COPPICE_DURABLE_" + OwnerToken(owner)
}

// DeadLetter is where a durable interest's message goes once it is terminated, or has reached the delivery limit.
func DeadLetter(owner, name string) string { return DeadPrefix + OwnerToken(owner) + "." + name }

// The rules for a durable interest that is full.
const (
	Wait    = "wait"
	DropNew = "drop-new"
	DropOld = "drop-old"
)

// DurableQuery pages through the caller's durable interests, by owner and name. With a name, it asks for that one.
type DurableQuery struct {
	Name   string `json:"name"`
	Owner  string `json:"owner,omitempty"`
	Offset int    `json:"offset,omitempty"`
}

// DurablePurge asks for a durable interest's messages to be deleted, or with Dead its dead letters.
type DurablePurge struct {
	Name  string `json:"name"`
	Owner string `json:"owner,omitempty"`
	Dead  bool   `json:"dead,omitempty"`
}

// DurableRewind asks for a durable interest to be sorted again from a Start.
type DurableRewind struct {
	Name  string `json:"name"`
	Owner string `json:"owner,omitempty"`
	Start
}

// Counted says how many messages a request has moved or deleted.
type Counted struct {
	Count uint64 `json:"count"`
}

// KeptQuery pages through messages that were kept for inspection, oldest first.
type KeptQuery struct {
	// After is the Sequence of the last message on the page before.
	After uint64 `json:"after,omitempty"`
}

// DeadQuery pages through the dead letters of a durable interest.
type DeadQuery struct {
	Name  string `json:"name"`
	Owner string `json:"owner,omitempty"`
	KeptQuery
}

// A BackupPlan tells an admin what to expect of the JetStream that it is about to copy.
type BackupPlan struct {
	// Server is the ID of the NATS server of the node that answered.
	Server string `json:"server"`
	// Replicas is how many copies the site's streams have, and Streams are those that the node has one of.
	Replicas int      `json:"replicas"`
	Streams  []string `json:"streams"`
}

// BackupHoldTime is how long a BackupHold lasts unless it is asked for again.
const BackupHoldTime = 20 * time.Second

// A BackupHold keeps the streams of the durable interests fit to be copied. The broker chooses its ID, and a new one if it broke.
type BackupHold struct {
	ID      string `json:"id,omitempty"`
	Release bool   `json:"release,omitempty"`
}
