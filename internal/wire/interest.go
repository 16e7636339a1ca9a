package wire

// The requests that manage live interests.
const (
	DeclareSubject = APIPrefix + "interest.declare" // Declare → Declared
	StartSubject   = APIPrefix + "interest.start"   // Named → Empty
	ChangeSubject  = APIPrefix + "interest.change"  // Change → Declared
	RenewSubject   = APIPrefix + "interest.renew"   // Renew → Renewed
	EndSubject     = APIPrefix + "interest.end"     // Named → Empty
)

// Declare asks for the messages that match a filter.
type Declare struct {
	Filter string `json:"filter"`
	Space  Space  `json:"space,omitempty"`
	// Name labels the interest in status.
	Name string `json:"name,omitempty"`
	// Lease is how long the interest lasts without a renewal.
	Lease Duration `json:"lease,omitempty"`
	// Select has only these fields of each payload sent, as JSON.
	Select []string `json:"select,omitempty"`
	// Local keeps the interest from other sites.
	Local bool `json:"local,omitempty"`
	// Start has retained messages replayed first. The replay waits for StartSubject.
	Start
	// Resumes says that the client keeps its Position, and after a break declares the interest again from there. Such a
	// client drops repeats by their HeaderSequence, and obeys NoticeJoining.
	Resumes bool `json:"resumes,omitempty"`
	// Notices asks for Notice messages on the delivery subject.
	Notices bool `json:"notices,omitempty"`
	// Migrate asks for offers and markers, from StartSubject on. It implies Notices.
	Migrate bool `json:"migrate,omitempty"`
	// Cluster is the NATS cluster of the server to which a migrating client is connected, if that is in one.
	Cluster string `json:"cluster,omitempty"`
	Terms
}

// Declared says that an interest is in effect.
type Declared struct {
	ID string `json:"id"`
	// Subject is where the matching messages arrive.
	Subject string   `json:"subject"`
	Lease   Duration `json:"lease"`
	// Warnings are signs that the filter may not mean what its author thinks.
	Warnings []string `json:"warnings,omitempty"`
	// Agreed holds the terms agreed with each other site.
	Agreed []Agreed `json:"agreed,omitempty"`
	// Position is where the interest begins, if it replays or resumes and the broker retains messages.
	Position *Position `json:"position,omitempty"`
	// Attached says that the broker joins another NATS, and so publishes on the subject of that name.
	Attached bool `json:"attached,omitempty"`
}

// A Position is a place in a site's retained stream.
type Position struct {
	// Stream tells the stream from that of another site, and from one that it has replaced.
	Stream   string `json:"stream"`
	Sequence uint64 `json:"sequence"`
	// Ordered says that deliveries come in the order of their sequences, with no hole before a later one.
	Ordered bool `json:"ordered,omitempty"`
	// Unretained, if set, says which of the site's messages a break can cost all the same.
	Unretained string `json:"unretained,omitempty"`
}

// Named picks out one interest.
type Named struct {
	ID string `json:"id"`
}

// Change gives an interest another filter, with no gap and on the same delivery subject.
type Change struct {
	ID     string `json:"id"`
	Filter string `json:"filter"`
}

// Renew starts the leases of interests again. Either field may be used, or both.
type Renew struct {
	ID  string   `json:"id,omitempty"`
	IDs []string `json:"ids,omitempty"`
}

// Renewed lists the interests that could not be renewed because they have ended.
type Renewed struct {
	Unknown []string `json:"unknown,omitempty"`
}

// The kinds of Notice.
const (
	// NoticeGap says that matching messages may have been lost.
	NoticeGap = "gap"
	// NoticeReset is a gap that may have swallowed a marker too, so a migrating client declares its interest afresh.
	NoticeReset = "reset"
	// NoticeEnded says that the broker has ended or suspended the interest.
	NoticeEnded = "ended"
	// NoticeAgreed says that the terms with other sites have changed.
	NoticeAgreed = "agreed"
	// NoticeWarning is a sign that the interest may not mean what its author thinks.
	NoticeWarning = "warning"
	// NoticePace has a reply subject, which the client answers once the program has read everything before it.
	NoticePace = "pace"
	// NoticeCaughtUp says that a replay has delivered all that matches up to the notice's Sequence, and the rest is live.
	NoticeCaughtUp = "caught_up"
	// NoticeJoining says that until NoticeCaughtUp live messages are mixed with replayed ones, for the client to put in order.
	NoticeJoining = "joining"
	// NoticeOffer ends the cover that its sorter was serving, and offers another.
	NoticeOffer = "offer"
	// NoticeMarker begins the cover that its sorter offered.
	NoticeMarker = "marker"
)

// A Notice is a message from the broker about an interest. It arrives on the delivery subject, in order with the deliveries.
type Notice struct {
	Kind   string `json:"kind"`
	Reason string `json:"reason,omitempty"`
	// Lost is the most messages that a gap can hold, or 0 if that is not known.
	Lost   uint64   `json:"lost,omitempty"`
	Agreed []Agreed `json:"agreed,omitempty"`
	// Unretained says of a reset that a replay cannot make up for it.
	Unretained bool `json:"unretained,omitempty"`
	// Sequence is how far a replay had come when it caught up.
	Sequence uint64 `json:"sequence,omitempty"`

	Sorter string   `json:"sorter,omitempty"`
	Offer  uint64   `json:"offer,omitempty"`
	Cover  []string `json:"cover,omitempty"`
}

// Confirm tells a sorter that the connection it came from is subscribed to the cover of an offer.
type Confirm struct {
	ID    string `json:"id"`
	Offer uint64 `json:"offer"`
}

// Granted answers a request on Credit.
type Granted struct {
	// Sorter changes when the broker restarts.
	Sorter string `json:"sorter"`
	// Retained says that a stream stands behind the inbox, and acknowledges each message that has a reply subject.
	Retained bool `json:"retained,omitempty"`
	// Busy asks the publisher to keep less in flight.
	Busy bool `json:"busy,omitempty"`
	// Dropped counts the messages on credit, from all publishers, that this sorter had no room for.
	Dropped uint64 `json:"dropped,omitempty"`
	// AckTimeout, if set, is how long to wait for an acknowledgement. In a cluster, those in flight at an election never come.
	AckTimeout Duration `json:"patience,omitempty"`
}
