package client

import "time"

// A View describes a view: the latest record for each key, which the broker keeps and serves to watches. It needs a
// broker that retains messages. A field that is left empty has its default.
type View struct {
	// Name has up to 64 letters, digits, - and _. It is the same for every user of the site.
	Name string `json:"name"`
	// Filter picks the messages that are records. By default all are.
	Filter string `json:"filter,omitempty"`
	// Key is the fields that together say what a record is about.
	Key []string `json:"key"`
	// Order is a field whose value must be above that of the key's last message, or the message is ignored.
	Order string `json:"order,omitempty"`
	// Delete picks the messages that remove their key's record. It is tried before Filter.
	Delete string `json:"delete,omitempty"`
	// Expire is how long a record lasts after it arrived.
	Expire Duration `json:"expire,omitempty"`
	// MaxKeys and MaxBytes are the quota. A full view takes no new keys, and says so.
	MaxKeys  int64 `json:"max_keys,omitempty"`
	MaxBytes int64 `json:"max_bytes,omitempty"`
	// From has a new view begin among the retained messages. By default it begins with the next one that is published.
	From Start `json:"-"`
	// Local keeps the view from gathering at other sites.
	Local bool `json:"local,omitempty"`
	// Delay and Price are the terms for other sites' messages.
	Delay Duration `json:"delay,omitempty"`
	Price float64  `json:"price,omitempty"`
}

// A ViewChange alters what can be altered of a view. A field that is left empty stays as it was.
type ViewChange struct {
	Name     string `json:"name"`
	MaxKeys  int64  `json:"max_keys,omitempty"`
	MaxBytes int64  `json:"max_bytes,omitempty"`
	// AcceptLoss has a view that is incomplete, or has had a gap, count as whole from now on.
	AcceptLoss bool `json:"accept_loss,omitempty"`
}

// ViewInfo is a view as it stands. A user who is bounded by a filter is shown none of its counts.
type ViewInfo struct {
	View
	Owner   string    `json:"owner,omitempty"`
	Created time.Time `json:"created"`
	ViewCounts
	// Withheld says that the counts are not shown, and Opening that they are not known until its records have been read.
	Withheld bool `json:"withheld,omitempty"`
	Opening  bool `json:"opening,omitempty"`
	// Incomplete says why the view may lack records or have old ones, and Suspended why it serves nothing just now.
	Incomplete string `json:"incomplete,omitempty"`
	Suspended  string `json:"suspended,omitempty"`
	// Gap is the last break in which it would have missed messages, if any were published.
	Gap string `json:"gap,omitempty"`

	// Existed says that an addition found the view there already.
	Existed bool `json:"existed,omitempty"`
	// Warnings and Agreed are set in the answer to an addition.
	Warnings []string `json:"warnings,omitempty"`
	Agreed   []Agreed `json:"agreed,omitempty"`
}

// ViewCounts are what a view holds, and what has become of the messages that it does not.
type ViewCounts struct {
	Keys    int64 `json:"keys"`
	Bytes   int64 `json:"bytes"`
	Watches int   `json:"watches"`
	// Behind is how many retained messages, matching or not, it has yet to read.
	Behind uint64 `json:"behind"`
	// Keyless messages had no key, Unordered ones no value to order by, and Late ones a value that was not above their key's.
	Keyless   uint64 `json:"keyless"`
	Unordered uint64 `json:"unordered"`
	Late      uint64 `json:"late"`
	// LeftOut messages did not fit, and Missed ones, matching or not, were gone before the view could read them.
	LeftOut uint64 `json:"left_out"`
	Missed  uint64 `json:"missed"`
}

// ViewList is one page of a site's views, by name.
type ViewList struct {
	Total int        `json:"total"`
	Views []ViewInfo `json:"views"`
}
