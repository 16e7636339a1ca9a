package wire

import (
	"fmt"
	"strings"
)

// The subjects of requests that are routed by their content.
const (
	// Ask is where callers send them.
	Ask = "coppice.ask"
	// AnswerPrefix starts a subject whose subscribers answer those that match the filter after it, spelled as in Where.
	AnswerPrefix = "coppice.answer."
	// ReplyPrefix starts the one-use reply subjects that stand in for callers' own.
	ReplyPrefix = "coppice.reply."
)

// Answers is the Space under which responders stand in the table of interests. It has no sorter or tree.
const Answers Space = "answers"

// AnswerSubject is the subject of a responder with a filter.
func AnswerSubject(filter string) string {
	return AnswerPrefix + strings.TrimPrefix(Where(filter), WherePrefix)
}

// IsAnswer reports whether a subscription to subject makes a responder. One with a wildcard token never does.
func IsAnswer(subject string) bool {
	return strings.HasPrefix(subject, AnswerPrefix) && !HasWildcard(subject)
}

// ParseAnswer returns the filter that an answer subject spells.
func ParseAnswer(subject string) (string, error) {
	where := WherePrefix + strings.TrimPrefix(subject, AnswerPrefix)
	if len(where) > MaxWhere {
		return "", fmt.Errorf("the subject has %d bytes, over the limit of %d; share the filter among several responders", len(subject), MaxWhere+1)
	}
	return ParseWhere(where)
}

// The header blocks by which NATS says that nobody has heard a request, and that one for messages has run out of time.
const (
	NoResponders = "NATS/1.0 503\r\n\r\n"
	TimedOut     = "NATS/1.0 408 Request Timeout\r\n\r\n"
)
