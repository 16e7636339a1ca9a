package wire

import "time"

// The requests about the tree.
const (
	TreeSubject    = APIPrefix + "tree"         // TreeRequest → Tree
	HistorySubject = APIPrefix + "tree.history" // SpaceRequest → History
	FieldsSubject  = APIPrefix + "tree.fields"  // SpaceRequest → Catalogue
	PlanSubject    = AdminPrefix + "tree.plan"  // PlanRequest → History
	PinSubject     = AdminPrefix + "tree.pin"   // PinRequest → Pinned
	UnpinSubject   = AdminPrefix + "tree.unpin" // PinRequest → Pinned
)

// SpaceRequest names a space. The empty name is Events.
type SpaceRequest struct {
	Space Space `json:"space,omitempty"`
}

// TreeRequest asks for the channels of a space.
type TreeRequest struct {
	Space Space `json:"space,omitempty"`
	// Beneath is the channel at which to start, by default the root.
	Beneath string `json:"beneath,omitempty"`
	// Brief leaves out the channels that only repeat a split shown elsewhere, and have no traffic.
	Brief bool `json:"brief,omitempty"`
}

// Tree is the tree of a space, as far as the caller may see it.
type Tree struct {
	Space   Space  `json:"space"`
	Version uint64 `json:"version"`
	// Leaves is the number of channels that do not split, whether listed or not.
	Leaves int `json:"leaves"`
	// Channels come in depth-first order, each before those beneath it.
	Channels []Channel `json:"channels"`
	// Partial says that some channels are left out.
	Partial  bool          `json:"partial,omitempty"`
	Policies []PolicyState `json:"policies,omitempty"`
}

// Channel is one node of a tree. Its figures include all that lies beneath it, but for Subscribers.
type Channel struct {
	// Subject with ".>" after it is the subscription to the channel and to everything beneath.
	Subject string `json:"subject"`
	Depth   int    `json:"depth"`
	// Token is the last token of Subject. Name is the same in the words of the vocabulary, if it has any for it.
	Token       string `json:"token,omitempty"`
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	// Filter is what the channel holds. A very long one is cut short, and ends in "...".
	Filter string `json:"filter"`
	Leaf   bool   `json:"leaf"`
	Pinned bool   `json:"pinned,omitempty"`
	// Messages counts those since the last rewrite, and Rate is how many a second there have just been.
	Messages uint64  `json:"messages"`
	Rate     float64 `json:"rate"`
	// Share is the part of the latest sample of traffic that falls on the channel.
	Share float64 `json:"share"`
	// Subscribers counts those whose covers name this very channel.
	Subscribers int `json:"subscribers"`
}

// PolicyState says how a policy is doing: "on", "off", "held" or "disabled".
type PolicyState struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Problem string `json:"problem,omitempty"`
}

// History lists rewrites, oldest first: those that were made or, for a dry run, those that would be.
type History struct {
	Space    Space     `json:"space"`
	Version  uint64    `json:"version"`
	Rewrites []Rewrite `json:"rewrites"`
}

// Rewrite is one change to a tree.
type Rewrite struct {
	// Version is that of the tree that it made.
	Version uint64    `json:"version"`
	Time    time.Time `json:"time"`
	// By is the policy, or "pin" or "unpin".
	By     string `json:"by"`
	Reason string `json:"reason"`
	// Levels are the fields that the tree then split on, from the top.
	Levels []string `json:"levels"`
	Leaves int      `json:"leaves"`
	// Added and Removed count the distinct branches that came and went, and list the first few.
	Added   Branches `json:"added"`
	Removed Branches `json:"removed"`
	// Expected is the share of the cost of sorting that it should have saved. Saved is what it did, once that is known.
	Expected float64  `json:"expected_saving"`
	Saved    *float64 `json:"saved,omitempty"`
	Undone   bool     `json:"undone,omitempty"`
	// Refused says why the plan of a dry run would not be applied.
	Refused string `json:"refused,omitempty"`
}

// Branches counts tokens, and lists the first few.
type Branches struct {
	Count  int      `json:"count"`
	Tokens []string `json:"tokens,omitempty"`
}

// PlanRequest asks what the policies are heading for.
type PlanRequest struct {
	Space Space `json:"space,omitempty"`
	// Filters are more interests to suppose, each with Subscribers subscribers (3 by default).
	Filters     []string `json:"filters,omitempty"`
	Subscribers int      `json:"subscribers,omitempty"`
}

// PinRequest names a channel: by its subject, its path, words of the vocabulary, or a filter.
type PinRequest struct {
	Space   Space  `json:"space,omitempty"`
	Channel string `json:"channel"`
}

// Pinned is the outcome of a pin or an unpin.
type Pinned struct {
	Version uint64 `json:"version"`
	Subject string `json:"subject"`
	// Subscribe is the subscription to the channel and to everything beneath it.
	Subscribe string `json:"subscribe"`
}

// Catalogue lists the fields seen in a sample of the traffic, the most common first.
type Catalogue struct {
	Space   Space       `json:"space"`
	Sampled int         `json:"sampled"`
	Fields  []FieldSeen `json:"fields"`
	// Partial says that the rarest fields are left out.
	Partial bool `json:"partial,omitempty"`
}

// FieldSeen is what is known of one field.
type FieldSeen struct {
	// Field and Values are spelled as in a filter.
	Field       string   `json:"field"`
	Name        string   `json:"name,omitempty"`
	Description string   `json:"description,omitempty"`
	Types       []string `json:"types"`
	// Share is the part of the messages that had the field.
	Share  float64  `json:"share"`
	Values []string `json:"values"`
}

// TreeStatus is one space's entry in the "tree" section of Status.
type TreeStatus struct {
	Space    Space         `json:"space"`
	Version  uint64        `json:"version"`
	Leaves   int           `json:"leaves"`
	Pins     int           `json:"pins"`
	Policies []PolicyState `json:"policies"`
}
