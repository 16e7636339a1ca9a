package wire

import (
	"fmt"
	"strconv"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

// A Start is the place in the retained stream at which a replay begins. Its zero value asks for none.
type Start struct {
	Since When `json:"since,omitzero"`
	// After is a HeaderSequence of this site.
	After *uint64 `json:"after,omitempty"`
	// Resuming is for a live subscriber that is making up for a break. It gets no history of users' streams, and is told of
	// messages that a node stored late.
	Resuming bool `json:"resuming,omitempty"`
}

// IsZero reports whether no replay is asked for.
func (s Start) IsZero() bool { return s.Since.IsZero() && s.After == nil }

// Check refuses a Start that names two places, or one that is yet to come.
func (s Start) Check(now time.Time) error {
	const clockSlack = time.Minute
	if s.After != nil && !s.Since.IsZero() {
		return Errorf(CodeBadRequest, "since and after both say where to begin; give one of them")
	}
	if s.Since.At.After(now.Add(clockSlack)) {
		return Errorf(CodeBadRequest, "since is %v, and the broker's time is only %v; check the time zone", s.Since, now.UTC().Format(time.RFC3339))
	}
	return nil
}

// Fixed returns the Start with an age made into a time, so that it means the same later and on another node.
func (s Start) Fixed(now time.Time) Start {
	if s.Since.Age > 0 {
		s.Since = When{At: now.Add(-s.Since.Age)}
	}
	return s
}

func (s Start) String() string {
	if s.After != nil {
		return "after " + strconv.FormatUint(*s.After, 10)
	}
	return "since " + s.Since.String()
}

// A When is a moment in the past: an Age, or else a time. As text it is "90m", "7d", or what date() reads in a filter.
type When struct {
	Age time.Duration
	At  time.Time
}

// IsZero reports whether it names no moment.
func (w When) IsZero() bool { return w.Age == 0 && w.At.IsZero() }

func (w When) String() string {
	if w.At.IsZero() {
		return w.Age.String()
	}
	return w.At.UTC().Format(time.RFC3339Nano)
}

// MarshalText implements encoding.TextMarshaler.
func (w When) MarshalText() ([]byte, error) { return []byte(w.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. A time with no zone is in UTC, as it is in a filter.
func (w *When) UnmarshalText(text []byte) error {
	var age Duration
	if age.UnmarshalText(text) == nil {
		*w = When{Age: time.Duration(age)}
		return nil
	}
	at, ok := filter.ParseTime(string(text))
	if !ok {
		return fmt.Errorf("%q is neither a length of time nor a time; write it like 90m, 7d, 2026-01-31 or 2026-01-31T09:30:00Z", text)
	}
	*w = When{At: at}
	if epoch := time.Unix(0, 0); at.Before(epoch) {
		w.At = epoch // as early as JetStream can tell
	}
	return nil
}
