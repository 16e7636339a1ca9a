package durable

import (
	"context"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// standBy reads this node's own copy of the stream for the live reader, whenever that stands still. JetStream may have put its
// consumer on any node. It takes seconds to find that one has died with its node, and a quorum to make another.
func (f *liveReader) standBy(ctx context.Context) {
	subjects := natsd.NewSubjectSet()
	for _, subject := range f.subjects {
		subjects.Add(subject)
	}
	// seen is where the copy ended at the last look, and checked how far it is known to have nothing unsorted.
	var seen, checked, before uint64
	for rest := loop.IdleBeat; loop.Rest(ctx, loop.UntilBeat(rest)); {
		local, sorted := f.service.node.Server.Copy(wire.InboxStream), f.sorted.get()
		if local == nil {
			continue
		}
		seen = min(seen, local.End()) // it may have been made anew, and be catching up
		if rest = loop.IdleBeat; sorted == before && max(sorted, checked) < seen {
			checked = max(sorted, checked)
			for checked < seen && ctx.Err() == nil {
				b, err := readCopy(local, subjects, checked)
				if err != nil { // the live reader gets the rest in time
					break
				}
				if len(b.messages) == 0 || b.messages[0].sequence > seen {
					checked = seen
					break
				}
				checked, rest = b.last(), loop.Beat
				f.pass(ctx, b)
			}
		}
		seen, before = local.End(), f.sorted.get()
	}
}

func readCopy(local *natsd.Copy, subjects natsd.SubjectSet, after uint64) (b batch, _ error) {
	const mostBytes = 2 << 20
	for m, bytes := new(natsd.Stored), 0; len(b.messages) < stream.BatchMessages && bytes < mostBytes; after = m.Sequence {
		if found, err := local.NextOf(subjects, after, m); !found {
			return b, err
		}
		b.messages = append(b.messages, stored{m.Sequence, stream.AsDelivered(m.Subject, m.Header, m.Payload, m.Sequence, m.Time)})
		bytes += len(m.Payload)
	}
	return b, nil
}
