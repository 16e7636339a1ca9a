package natsd

import (
	"strings"
	"sync/atomic"

	"github.com/coppice-mq/coppice/internal/wire"
)

// The words by which the server's log tells of them.
const (
	overflowWords   = "excessive stream ingest rate"
	writeErrorWords = "ritical write error"
)

// Alarms are the two things that JetStream tells nobody but its log. Whoever acts on one clears it.
type Alarms struct {
	// Overflowed says that it is dropping publishes to the inbox stream.
	Overflowed atomic.Bool
	// WriteFailed says that a stream could not be written, after which it refuses all writes in silence.
	WriteFailed atomic.Bool
}

func (a *Alarms) hear(warning string) {
	if strings.Contains(warning, overflowWords) && strings.Contains(warning, "'"+wire.InboxStream+"'") {
		a.Overflowed.Store(true)
	}
	if strings.Contains(warning, writeErrorWords) {
		a.WriteFailed.Store(true)
	}
}
