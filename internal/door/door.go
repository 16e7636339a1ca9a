// Package door is the ways by which messages reach a site's sorter or its retained stream: the inbox, the sources, the
// relay that stands before JetStream where there are roles, and an attached NATS.
package door

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Intake returns what the sorter of events listens to. In a cluster it sorts nothing until release is closed, since
// clients can connect before the node has learnt the site's interests and tree.
func Intake(server *natsd.Server, policy *access.Policy, retained bool, sources []string, release <-chan struct{}) Config {
	intake := Config{Credit: policy.Arrival(wire.Credit), Retained: retained}
	if !retained { // otherwise the sorter is fed from the stream
		intake.Inbox = policy.Arrival(wire.Inbox)
	}
	if !server.Clustered() {
		if !retained {
			intake.Sources = sources
		}
		return intake
	}
	intake.Hold = release
	if policy.Attached() { // that NATS goes on sending to a paused holder what it sends to the next
		intake.Deposed = server.Fenced
	}
	if retained {
		intake.AckTimeout = 5 * time.Second // what JetStream's own clients have
	}
	return intake
}

// Losses counts the publishes that never reached the retained stream.
type Losses struct {
	Events *sorter.Sorter
	Log    *slog.Logger

	total atomic.Uint64
}

// Report counts and logs a loss, and tells live subscribers of the gap. The count is 0 if it is not known.
func (l *Losses) Report(count uint64, reason string) {
	l.total.Add(count)
	l.Log.Warn("dropped messages unstored", "count", count, "reason", reason)
	l.Events.NotifyAll(wire.Notice{Kind: wire.NoticeGap, Reason: reason})
}

// Total returns the count since the node started.
func (l *Losses) Total() uint64 { return l.total.Load() }
