package durable

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

const outranReason = "publishers outran the disk and JetStream's queue was full; wait for acknowledgements, as the Go client and 'coppice pub' do"

// An intake is what has become of the publishes that reached the stream's subscriptions on this node.
type intake struct {
	natsd.Intake
	// unstored is the publishes that are neither stored nor queued, plus a constant. Under load it is on the low side.
	unstored int64
	last     uint64
}

// countOutran counts the publishes that JetStream drops. The server keeps no such count, so it is worked out from what
// arrived and what was stored. Duplicates are not stored either, so a shortfall counts only while the server complains.
func (svc *service) countOutran(ctx context.Context, before intake) {
	overflowing := false
	for loop.Rest(ctx, time.Second) {
		overflowing = svc.node.Server.Alarms.Overflowed.Swap(false) || overflowing
		if info, err := svc.info(ctx, wire.InboxStream); err != nil || info.State.LastSeq == before.last && !overflowing {
			continue
		}
		now, err := svc.measureIntake(ctx)
		if err != nil {
			continue
		}
		overflowing = svc.node.Server.Alarms.Overflowed.Load() || overflowing
		if now.Subscriptions == before.Subscriptions {
			if lost := now.unstored - before.unstored; lost > 0 && overflowing {
				svc.node.Losses.Report(uint64(lost), outranReason)
			}
			now.unstored = max(now.unstored, before.unstored)
		}
		before, overflowing = now, overflowing && now.Queued > 0
	}
}

func (svc *service) measureIntake(ctx context.Context) (intake, error) {
	arrivals, err := svc.node.Server.Intake(wire.InboxStream, append([]string{probeSubject}, intakeSubjects...))
	if err != nil || arrivals.Subscriptions == "" { // another node leads the stream, or the disk is full
		return intake{}, err
	}
	info, err := svc.info(ctx, wire.InboxStream)
	if err != nil {
		return intake{}, err
	}
	last := info.State.LastSeq
	return intake{arrivals, arrivals.Arrived - int64(arrivals.Queued) - int64(last), last}, nil //nolint:gosec // a sequence is far below 2^63
}
