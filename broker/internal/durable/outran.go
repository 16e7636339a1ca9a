package durable

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/wire"
)

const outranReason = "publishers outran the disk and JetStream's queue was full; wait for acknowledgements, as the Go client and 'coppice pub' do"

// An intake is what has become of the publishes that reached the stream's subscriptions on this node.
type intake struct {
	// subscriptions changes when their counts start again.
	subscriptions string
	// unstored is the publishes that are neither stored nor queued, plus a constant. Under load it is on the low side.
	unstored int64
	queued   int
	last     uint64
}

// countOutran counts the publishes that JetStream drops. The server keeps no such count, so it is worked out from what
// arrived and what was stored. Duplicates are not stored either, so a shortfall counts only while the server complains.
func (in *Inbox) countOutran(ctx context.Context, before intake) {
	overflowing := false
	for beat.Rest(ctx, time.Second) {
		overflowing = in.config.Alarms.overflowed.Swap(false) || overflowing
		if info, err := in.info(ctx, wire.InboxStream); err != nil || info.State.LastSeq == before.last && !overflowing {
			continue
		}
		now, err := in.measureIntake(ctx)
		if err != nil {
			continue
		}
		overflowing = in.config.Alarms.overflowed.Load() || overflowing
		if now.subscriptions == before.subscriptions {
			if lost := now.unstored - before.unstored; lost > 0 && overflowing {
				in.ReportOutran(uint64(lost), outranReason)
			}
			now.unstored = max(now.unstored, before.unstored)
		}
		before, overflowing = now, overflowing && now.queued > 0
	}
}

// ReportOutran counts publishes that never reached the stream, and tells live subscribers of the gap.
func (in *Inbox) ReportOutran(count uint64, reason string) {
	in.outran.Add(count)
	in.host.Log.Warn("dropped messages unstored", "count", count, "reason", reason)
	in.feed.sorter.NotifyAll(wire.Notice{Kind: wire.NoticeGap, Reason: reason})
}

func (in *Inbox) measureIntake(ctx context.Context) (intake, error) {
	ns, account := in.config.Server, in.config.Account
	var now intake
	var stream uint64 // the connection by which the stream subscribes
	for _, subject := range append([]string{probeSubject}, intakeSubjects...) {
		literal := strings.NewReplacer("*", "x", ">", "x").Replace(subject)
		subs, err := ns.Subsz(&server.SubszOptions{Subscriptions: true, Account: account, Test: literal})
		if err != nil {
			return now, err
		}
		i := slices.IndexFunc(subs.Subs, func(s server.SubDetail) bool { return s.Subject == subject && (stream == 0 || s.Cid == stream) })
		if i < 0 {
			return intake{subscriptions: "none"}, nil // another node leads the stream, or the disk is full
		}
		stream = subs.Subs[i].Cid
		now.subscriptions += fmt.Sprint(stream, ".", subs.Subs[i].Sid, " ")
		now.unstored += subs.Subs[i].Msgs
	}
	for _, queue := range *ns.Ipqueuesz(&server.IpqueueszOptions{Filter: "[ACC:" + account + "] stream '" + wire.InboxStream + "' messages"}) {
		now.queued += queue.Pending + queue.InProgress
	}
	info, err := in.info(ctx, wire.InboxStream)
	if err != nil {
		return now, err
	}
	now.last = info.State.LastSeq
	now.unstored -= int64(now.queued) + int64(now.last) //nolint:gosec // a sequence is far below 2^63
	return now, nil
}
