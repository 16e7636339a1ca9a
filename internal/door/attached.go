package door

import (
	"context"
	"log/slog"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

const attachmentEvery = 2 * loop.Beat

// AwaitAttachment gives the attached NATS a moment to answer, so that a broker that is ready is normally attached.
func AwaitAttachment(ctx context.Context, server *natsd.Server, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for len(server.Hubs()) == 0 {
		if !loop.Rest(ctx, attachmentEvery/10) {
			log.Warn("not attached yet, and still trying; --attach needs the other server's leafnodes port, and its login if it has one")
			return
		}
	}
}

// FollowAttachment reports each break in the connection to the attached NATS as a gap, until ctx ends.
func FollowAttachment(ctx context.Context, server *natsd.Server, sorters map[wire.Space]*sorter.Sorter, log *slog.Logger) {
	attached, everAttached := false, false
	for ctx.Err() == nil {
		if hubs := server.Hubs(); attached != (len(hubs) > 0) {
			if everAttached { // said on return too, since the other NATS's own clients cannot hear it until then
				for _, s := range sorters {
					s.ReportGap("the connection to the attached NATS broke", nil)
				}
			}
			attached, everAttached = !attached, true
			if attached {
				log.Info("attached", "servers", hubs)
			} else {
				log.Warn("lost the attached NATS; what is published there meanwhile is not sorted")
			}
		}
		loop.Rest(ctx, loop.UntilBeat(attachmentEvery))
	}
}
