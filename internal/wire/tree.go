package wire

import "time"

// The requests about the tree.
const (
	TreeSubject    = APIPrefix + "tree"          // TreeRequest → Tree
	HistorySubject = APIPrefix + "tree.history"  // SpaceRequest → History
	FieldsSubject  = APIPrefix + "tree.fields"   // FieldsRequest → Catalogue
	PlanSubject    = AdminPrefix + "tree.plan"   // PlanRequest → History
	PinSubject     = AdminPrefix + "tree.pin"    // PinRequest → Pinned
	UnpinSubject   = AdminPrefix + "tree.unpin"  // PinRequest → Pinned
	NameSubject    = AdminPrefix + "tree.name"   // NameRequest → NamedChannel
	UnnameSubject  = AdminPrefix + "tree.unname" // UnnameRequest → NamedChannel
)

// SpaceRequest names a space. The empty name is Events.
type SpaceRequest struct {
	Space Space `json:"space,omitempty"`
}

// FieldsRequest asks for the fields seen in a space, each with its commonest values.
type FieldsRequest struct {
	Space Space `json:"space,omitempty"`
	// Field asks for that one alone, with all the values that were counted.
	Field string `json:"field,omitempty"`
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
	// By is the policy, or "pin", "unpin" or "subscriber".
	By     string `json:"by"`
	Reason string `json:"reason"`
	// Levels are the fields that the tree then split on, from the top.
	Levels []string `json:"levels"`
	Leaves int      `json:"leaves"`
	// Added and Removed count the distinct branches that came and went, and list the first few.
	Added   Branches `json:"added"`
	Removed Branches `json:"removed"`
	// Expected is an estimate of the share of the broker's CPU time that the new tree saves, against using no channels.
	// Saved is that share as it was measured, if it has been.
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

// NameRequest makes a named channel, or changes it. With no Filter, the vocabulary says what the name means.
type NameRequest struct {
	Name        string `json:"name"`
	Filter      string `json:"filter,omitempty"`
	Description string `json:"description,omitempty"`
}

// UnnameRequest removes a named channel.
type UnnameRequest struct {
	Name string `json:"name"`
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
