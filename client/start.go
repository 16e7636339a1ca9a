package client

import (
	"strconv"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Start is a place among a site's retained messages. Set one field.
type Start struct {
	// Age is how long ago, by the broker's clock.
	Age  time.Duration
	Time time.Time
	// After is the Sequence of the message before the first that is wanted.
	After *uint64
}

func (s Start) wire() wire.Start {
	return wire.Start{Since: wire.When{Age: s.Age, At: s.Time}, After: s.After}
}

// From first replays the retained messages from a Start on, and then carries on live.
func From(start Start) Option { return func(s *Subscription) { s.request.Start = start.wire() } }

// Since is From for the messages that are no older than age.
func Since(age time.Duration) Option { return From(Start{Age: age}) }

// After is From for the messages that follow the one with a Sequence.
func After(sequence uint64) Option { return From(Start{After: &sequence}) }

// OnCaughtUp has caughtUp called when the replay that was asked for is over: after its last message has been handed to
// the program, and on the same goroutine.
func OnCaughtUp(caughtUp func()) Option { return func(s *Subscription) { s.onCaughtUp = caughtUp } }

// Sequence returns the message's place in its site's retained stream. It is 0 if the broker retains nothing, and for
// another site's message, unless a durable interest has stored that.
func (m Message) Sequence() uint64 {
	values := m.Header[wire.HeaderSequence]
	if len(values) == 0 {
		return 0
	}
	sequence, _ := strconv.ParseUint(values[0], 10, 64) // only the broker sets it
	return sequence
}
