package client

import "time"

// A Durable describes a durable interest: one whose messages the broker stores until a worker acknowledges them. It needs
// a broker that retains messages. A field that is left empty has its default in an addition, and stays as it was
// in an update.
type Durable struct {
	// Name has up to 64 letters, digits, - and _.
	Name string `json:"name"`
	// Owner is the user that it belongs to. Only an admin may name another.
	Owner  string `json:"owner,omitempty"`
	Filter string `json:"filter,omitempty"`

	// To, if set, is a subject of one of the user's own streams. The broker forwards the messages there, in order and each
	// once, and no worker reads the interest itself.
	To string `json:"to,omitempty"`

	// Queue makes it a queue, whose takers bring filters of their own: see Client.Take. OrderBy, if set, is a field by which
	// its jobs have keys. One job of each key is out at a time, in order. Neither can be changed later.
	Queue   bool   `json:"queue,omitempty"`
	OrderBy string `json:"order_by,omitempty"`
	// Takers are the other logins that may take a queue's jobs, or "*" for all. In an update, an empty list that is not nil means none.
	Takers []string `json:"takers,omitzero"`
	// MaxMessages and MaxBytes are the quota on messages that await acknowledgement.
	MaxMessages int64 `json:"max_messages,omitempty"`
	MaxBytes    int64 `json:"max_bytes,omitempty"`
	// WhenFull is "wait", "drop-new" or "drop-old". One that waits catches up from the retained messages when it has room.
	WhenFull string `json:"when_full,omitempty"`
	// AckWait is how long a worker has to acknowledge a message before it is delivered again.
	AckWait Duration `json:"ack_wait,omitempty"`
	// MaxDeliver is how many deliveries a message gets before it goes to the dead-letter subject. -1 is no limit.
	MaxDeliver int `json:"max_deliver,omitempty"`

	// Since has a new interest begin with the retained messages of at most this age.
	Since Duration `json:"since,omitempty"`
	// From is Since for any Start.
	From Start `json:"-"`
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
	// Oldest is when the oldest message that it holds, or is behind on, was published.
	Oldest time.Time `json:"oldest,omitzero"`
	// Behind is how many retained messages, matching or not, it has yet to catch up on. Expired ones left the stream first.
	Behind  uint64 `json:"behind"`
	Expired uint64 `json:"expired"`
	// Dropped messages are lost. Dead ones are kept as dead letters.
	Dropped uint64 `json:"dropped"`
	Dead    uint64 `json:"dead"`
	// Suspended says why nothing is being sorted into the interest.
	Suspended string `json:"suspended,omitempty"`
	// Gap says that it may have missed messages since the last that it stored. The next one tells its worker.
	Gap bool `json:"gap,omitempty"`
	// ToStream is the stream that takes To, and Blocked says why nothing is being forwarded to it.
	ToStream string `json:"to_stream,omitempty"`
	Blocked  string `json:"blocked,omitempty"`
	// Taking is set for a queue, unless the broker is still reading it.
	Taking *Taking `json:"taking,omitempty"`
	// Cluster is set by a broker that has joined another NATS. Only the clients of the NATS cluster of that name can be workers.
	Cluster string `json:"cluster,omitempty"`

	// Existed says that an addition found the interest there already.
	Existed bool `json:"existed,omitempty"`
	// Warnings and Agreed are set in the answer to a change.
	Warnings []string `json:"warnings,omitempty"`
	Agreed   []Agreed `json:"agreed,omitempty"`
}

// Taking is how a queue stands with its takers.
type Taking struct {
	// Takers are present: each is asking for a job, holds one, or has just done either.
	Takers int `json:"takers"`
	// Unwanted are the waiting jobs that none of their filters matches. The oldest was published at UnwantedSince.
	Unwanted      int       `json:"unwanted"`
	UnwantedSince time.Time `json:"unwanted_since,omitzero"`
	// Keyless counts the jobs that have lacked the field of OrderBy since the broker read the queue. They share one key.
	Keyless uint64 `json:"keyless,omitempty"`
	// Filters are the 20 that have had the most jobs, among those of the present takers.
	Filters []TakerFilter `json:"filters"`
}

// A TakerFilter is one user's takers that have one filter.
type TakerFilter struct {
	User   string `json:"user,omitempty"`
	Filter string `json:"filter"`
	// Asking are those of the Takers that have room. Held are the jobs that they have now, and Taken all that they have had.
	Takers int    `json:"takers"`
	Asking int    `json:"asking"`
	Held   int    `json:"held"`
	Taken  uint64 `json:"taken"`
}

// DurableName picks out a durable interest. An admin may leave out the owner of a name that only one user has.
type DurableName struct {
	Name  string `json:"name"`
	Owner string `json:"owner,omitempty"`
}

// Kept is a message that was rejected, or a dead letter.
type Kept struct {
	Sequence uint64              `json:"sequence"`
	Time     time.Time           `json:"time"`
	Reason   string              `json:"reason"`
	Header   map[string][]string `json:"header,omitempty"`
	// Payload is cut short if Size is more than an answer can hold.
	Payload []byte `json:"payload"`
	Size    int    `json:"size"`
}
