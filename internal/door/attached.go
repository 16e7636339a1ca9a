package door

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	attachmentEvery = 2 * loop.Beat
	attachmentTime  = 5 * time.Second
	// The broker says that it has attached at these rounds after it has, since it cannot know when it has heard of all who listen.
	firstAnnouncement, secondAnnouncement, lastAnnouncement = 1, 10, 40
)

// AwaitAttachment gives the attached NATS a moment from the broker's start to answer, so that a broker that is ready is
// normally attached. It reports whether it is.
func AwaitAttachment(ctx context.Context, server *natsd.Server, started time.Time) bool {
	ctx, cancel := context.WithDeadline(ctx, started.Add(attachmentTime))
	defer cancel()
	for len(server.Hubs()) == 0 {
		if !loop.Rest(ctx, attachmentEvery/10) {
			return false
		}
	}
	return true
}

// An Attachment tells subscribers what the connection to the attached NATS has cost them.
type Attachment struct {
	Server  *natsd.Server
	Sorters map[wire.Space]*sorter.Sorter
	Log     *slog.Logger
}

// Follow reports each break in the connection, and each message that was too large for it, until ctx ends.
func (a Attachment) Follow(ctx context.Context) {
	seen, rounds := uint64(0), 0
	for ; ctx.Err() == nil; loop.Rest(ctx, loop.UntilBeat(attachmentEvery)) {
		if changes := a.Server.Outpost.Changes(); changes != seen {
			a.reportChange(seen > 0)
			seen, rounds = changes, 0
		}
		if rounds++; len(a.Server.Hubs()) > 0 && (rounds == firstAnnouncement || rounds == secondAnnouncement || rounds == lastAnnouncement) {
			a.Sorters[wire.Events].Send(raw.AppendPublish(nil, wire.Attached, nil, nil))
		}
		for dropped, count := range a.Server.Outpost.TakeOversize() {
			a.reportOversize(dropped, count)
		}
	}
}

func (a Attachment) reportChange(broke bool) {
	if broke { // said on return too, since the other NATS's own clients cannot hear it until then
		for _, s := range a.Sorters {
			s.ReportGap("the connection to the attached NATS broke", nil)
		}
	}
	if hubs := a.Server.Hubs(); len(hubs) > 0 {
		a.Log.Info("attached", "servers", hubs)
	} else {
		a.Log.Warn("lost the attached NATS; what is published there meanwhile is not sorted, unless a stream of --from-stream keeps it")
	}
}

func (a Attachment) reportOversize(dropped natsd.Oversize, count uint64) {
	if dropped.Inward {
		a.Sorters[wire.Events].Missed(count, "a message from the attached NATS was over this broker's max_payload")
		return
	}
	const reason = "a message was over the max_payload of the attached NATS; raise that, or subscribe at the broker's own port"
	a.Log.Warn("dropped messages on their way to the attached NATS", "subject", wire.Clip(dropped.Subject, 200), "count", count,
		"max_payload", a.Server.Outpost.MaxPayload(), "reason", reason)
	for space, s := range a.Sorters {
		onChannel := dropped.Subject == "" || strings.HasPrefix(dropped.Subject, wire.Root(space)+".")
		s.ReportGap(reason, func(in *interest.Interest) bool {
			if in.Subject == dropped.Subject {
				in.Counters.Dropped.Add(count)
				return true
			}
			return dropped.Subject == "" || onChannel && in.Counters.Covered.Load()
		})
	}
}

// AdviseStreams says which streams hold the subjects of sources. A stream's reader loses nothing while the broker is away.
func AdviseStreams(ctx context.Context, store *stream.Store, sources []string, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for _, source := range sources {
		for name := range store.JS.StreamNames(ctx, jetstream.WithStreamListSubject(source)).Name() { // with no JetStream there are none
			log.Warn("a stream holds these subjects, and --from misses its history and all that is published while the broker is away; "+
				"use --from-stream "+name+" in its place, with --retain", "from", source, "stream", name)
		}
	}
}
