package durable

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// What waited in a node while it was away is stored within heldSpan, beginning at most mostHeld after its return, since
	// the door waits out an election.
	heldSpan = 2 * time.Second
	mostHeld = 15 * time.Second
)

// An absence is this node's last one. What it stored before heldUntil may have waited through that.
type absence struct{ ended, heldUntil int64 }

var lateNotice = wire.Notice{Kind: wire.NoticeGap, Reason: sorter.LateReason}

// awaitResets holds deliveries back just after a node has died, while the others tell their subscribers. That node's
// publishers come here at once, and their new messages would overtake those that it had stored and not yet delivered.
func (f *liveReader) awaitResets(ctx context.Context) {
	const resetTime = 400 * time.Millisecond
	n := f.service.node
	switch {
	case n.Cluster == nil:
	case n.Server.Neighbours() < len(n.Cluster.Peers()): // the break has yet to be noted
		loop.Rest(ctx, resetTime)
	default:
		if left := time.Until(time.Unix(0, n.Cluster.LastBreak()).Add(resetTime)); left > 0 {
			loop.Rest(ctx, min(left, resetTime))
		}
	}
}

// noteLate looks for messages of a sorted batch whose publishers may have gone on through another node.
func (f *liveReader) noteLate(b batch) {
	nodes := f.service.node.Cluster
	if late := f.storedBefore(b, nodes.LastBreak()); late > 0 {
		f.sorter.SortedLate(late)
	}
	if ended := nodes.LastReturn(); ended != f.away.ended {
		f.away = absence{ended, ended + int64(mostHeld)}
	}
	if newest := b.newest(); newest >= f.away.ended {
		f.away.heldUntil = min(f.away.heldUntil, newest+int64(heldSpan))
	}
	if f.storedBefore(b, f.away.heldUntil) > 0 {
		loop.Ring(f.unmarked)
	}
}

// storedBefore counts the sorted messages of a batch that were stored before a time.
func (f *liveReader) storedBefore(b batch, unixNano int64) (count uint64) {
	for _, s := range b.messages {
		if stream.DeliveryOf(s.Msg).Stored >= unixNano {
			break
		}
		if !f.predates(s) {
			count++
		}
	}
	return count
}

// markLate reports a gap after messages that waited in this node while it was away. They may follow their publishers' newer
// ones in the stream itself, so no replay puts them in order. A mark there tells those who are resuming at the moment.
func (f *liveReader) markLate(ctx context.Context) {
	for {
		select {
		case <-f.unmarked:
		case <-ctx.Done():
			return
		}
		storing, cancel := context.WithTimeout(ctx, workTimeout)
		_, err := stream.Persist(storing, f.service.node.Store, func(ctx context.Context) (*jetstream.PubAck, error) {
			return f.service.js.PublishMsg(ctx, &nats.Msg{Subject: probeSubject, Header: nats.Header{wire.HeaderLost: {"0"}}})
		})
		if cancel(); err == nil {
			f.sorter.NotifyAll(lateNotice)
		} else {
			loop.Ring(f.unmarked)
		}
		loop.Rest(ctx, heldSpan)
	}
}

func isLateMark(s stored) bool {
	return s.Subject == probeSubject && s.Header.Get(wire.HeaderLost) != ""
}
