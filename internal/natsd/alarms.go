package natsd

import (
	"strings"
	"sync/atomic"
)

// writeErrorWords are those by which the server's log tells of a failed write.
const writeErrorWords = "ritical write error"

// Alarms are what JetStream tells nobody but its log. Whoever acts on one clears it.
type Alarms struct {
	// WriteFailed says that a stream could not be written, after which it refuses all writes in silence.
	WriteFailed atomic.Bool
}

func (a *Alarms) hear(warning string) {
	if strings.Contains(warning, writeErrorWords) {
		a.WriteFailed.Store(true)
	}
}
