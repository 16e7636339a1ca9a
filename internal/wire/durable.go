package wire

import "time"

// The requests about durable interests and what is kept for inspection.
const (
	DurableAddSubject    = APIPrefix + "durable.add"    // Durable → DurableInfo
	DurableUpdateSubject = APIPrefix + "durable.update" // Durable → DurableInfo
	DurableRemoveSubject = APIPrefix + "durable.remove" // DurableName → Empty
	DurableListSubject   = APIPrefix + "durable.list"   // DurableQuery → DurableList
	DurableDeadSubject   = APIPrefix + "durable.dead"   // DeadQuery → KeptList
	RejectedListSubject  = AdminPrefix + "rejected"     // KeptQuery → KeptList
	BackupSubject        = AdminPrefix + "backup"       // Empty → Empty, if the caller may snapshot the streams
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

// Headers on the messages of a durable interest.
const (
	// HeaderSequence is the message's place in InboxStream.
	HeaderSequence = "Coppice-Sequence"
	// HeaderMsgID holds the publisher's Nats-Msg-Id, which would make JetStream take several copies for one.
	HeaderMsgID = "Coppice-Msg-Id"
	// HeaderLost says that the interest has dropped messages since the one before. It holds their number, or 0 if that is not known.
	HeaderLost = "Coppice-Lost"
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

// DeadLetter is where a durable interest's message goes once it has reached the delivery limit.
func DeadLetter(owner, name string) string { return DeadPrefix + OwnerToken(owner) + "." + name }

// The rules for a durable interest that is full.
const (
	DropNew = "drop-new"
	DropOld = "drop-old"
)

// Durable describes a durable interest. A field that is left empty has its default in an addition, and stays as it was
// in an update.
type Durable struct {
	// Name has up to 64 letters, digits, - and _.
	Name string `json:"name"`
	// Owner is the user that it belongs to. Only an admin may name another.
	Owner  string `json:"owner,omitempty"`
	Filter string `json:"filter,omitempty"`

	// MaxMessages and MaxBytes are the quota on messages that await acknowledgement.
	MaxMessages int64 `json:"max_messages,omitempty"`
	MaxBytes    int64 `json:"max_bytes,omitempty"`
	// WhenFull is "drop-new" or "drop-old".
	WhenFull string `json:"when_full,omitempty"`
	// AckWait is how long a worker has to acknowledge a message before it is delivered again.
	AckWait Duration `json:"ack_wait,omitempty"`
	// MaxDeliver is how many deliveries a message gets before it goes to the dead-letter subject. -1 is no limit.
	MaxDeliver int `json:"max_deliver,omitempty"`

	// Since has a new interest begin with the retained messages of at most this age.
	Since Duration `json:"since,omitempty"`
	// Local keeps a new interest from other sites.
	Local bool `json:"local,omitempty"`
	// Delay and Price are the terms for other sites' messages.
	Delay Duration `json:"delay,omitempty"`
	Price float64  `json:"price,omitempty"`
}

// DurableInfo is a durable interest as it stands.
type DurableInfo struct {
	Durable
	// Stream and Consumer are what a JetStream client reads.
	Stream     string    `json:"stream"`
	Consumer   string    `json:"consumer"`
	DeadLetter string    `json:"dead_letter"`
	Created    time.Time `json:"created"`

	// Waiting messages have yet to be delivered, and Unacked ones have been.
	Waiting uint64 `json:"waiting"`
	Unacked uint64 `json:"unacked"`
	// Dropped messages found the interest full, and Dead ones reached the delivery limit.
	Dropped uint64 `json:"dropped"`
	Dead    uint64 `json:"dead"`
	// Suspended says why nothing is being sorted into the interest.
	Suspended string `json:"suspended,omitempty"`

	// Warnings and Agreed are set in the answer to an addition or update.
	Warnings []string `json:"warnings,omitempty"`
	Agreed   []Agreed `json:"agreed,omitempty"`
}

// DurableName picks out a durable interest. An admin may leave out the owner of a name that only one user has.
type DurableName struct {
	Name  string `json:"name"`
	Owner string `json:"owner,omitempty"`
}

// DurableQuery pages through the caller's durable interests, by owner and name. With a name, it asks for that one.
type DurableQuery struct {
	DurableName
	Offset int `json:"offset,omitempty"`
}

// DurableList is one page of Total durable interests.
type DurableList struct {
	Total    int           `json:"total"`
	Durables []DurableInfo `json:"durables"`
}

// KeptQuery pages through messages that were kept for inspection, oldest first.
type KeptQuery struct {
	// After is the Sequence of the last message on the page before.
	After uint64 `json:"after,omitempty"`
}

// DeadQuery pages through the dead letters of a durable interest.
type DeadQuery struct {
	DurableName
	KeptQuery
}

// KeptList is one page of kept messages. It is empty after the last.
type KeptList struct {
	Messages []Kept `json:"messages"`
}

// Kept is a message that was rejected, or that reached a delivery limit.
type Kept struct {
	Sequence uint64              `json:"sequence"`
	Time     time.Time           `json:"time"`
	Reason   string              `json:"reason"`
	Header   map[string][]string `json:"header,omitempty"`
	// Payload is cut short if Size is more than an answer can hold.
	Payload []byte `json:"payload"`
	Size    int    `json:"size"`
}

// RetentionStatus is the section "retention" of a Status.
type RetentionStatus struct {
	// Inbox is left out for a caller who may not see all the traffic.
	Inbox *InboxStatus `json:"inbox,omitempty"`
	DurableList
}

// InboxStatus describes the stream behind the inbox.
type InboxStatus struct {
	Retain Duration `json:"retain"`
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
