package durable

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/stream/source"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// These make the service a node.Retained, for the parts that keep state of their own from the stream.

func (svc *service) Length() time.Duration { return svc.retain }
func (svc *service) Starved() bool         { return svc.disk.exhausted() }
func (svc *service) BackingUp() bool       { return svc.holds.active() }

func (svc *service) Locate(ctx context.Context, start wire.Start) (uint64, []string, error) {
	if !start.IsZero() {
		after, err := svc.locate(ctx, start)
		return after, svc.doubt(start), err
	}
	_, missed := svc.sources.pastHistory(ctx)
	missed = slices.DeleteFunc(missed, isBucket) // ScanBuckets has those
	end, err := svc.End(ctx)
	return end, historyWarnings(missed), err
}

func isBucket(name string) bool { return strings.HasPrefix(name, source.BucketStream) }

func (svc *service) ScanBuckets(ctx context.Context, visit func(filter.Message) error) error {
	for _, name := range svc.hosts.sorted {
		if !isBucket(name) {
			continue
		}
		s, _, err := svc.hosts.either(ctx, "a stream "+name, named(name))
		if err == nil {
			err = svc.scanBucket(ctx, s, visit)
		}
		if err != nil && !source.Absent(err) {
			return fmt.Errorf("read stream %s: %w", name, err)
		}
	}
	return nil
}

// scanBucket passes each entry through the door's check, as if it were stored and read again.
func (svc *service) scanBucket(ctx context.Context, s *source.Stream, visit func(filter.Message) error) error {
	checker := svc.node.Door.NewChecker()
	return s.Scan(ctx, source.Scan{Visit: func(entry stream.Stored) error {
		defer checker.Reset()
		lines, passed := checker.Check(source.Published(entry), s.AppendMarks(nil, entry))
		if !passed {
			return nil
		}
		header := filter.Header(raw.HeaderStart + string(lines) + raw.HeaderEnd).Map()
		if m, readable := svc.decode(&nats.Msg{Subject: wire.FromStream(s.Name(), wire.HistoryNode), Header: header, Data: entry.Data}); readable {
			return visit(m)
		}
		return nil
	}})
}

func (svc *service) Follow(after uint64) node.Follower {
	return &follower{reader: svc.readAfter(after), through: after}
}

type follower struct {
	*reader
	// through is the last sequence of the last lot, and flowing says that this came without a long wait.
	through uint64
	flowing bool
}

// silentFor is how long a follower waits before it asks whether what it waits for has left the stream. That is longer
// than a cursor takes to find its own faults.
const silentFor = 10 * time.Second

func (f *follower) Read(ctx context.Context) (*node.Lot, error) {
	for ctx.Err() == nil {
		if !f.flowing {
			if gone, err := f.service.gone(ctx); err == nil && gone > f.through {
				f.After = gone
				return f.lot(gone, gone-f.through), nil
			}
		}
		waiting, cancel := context.WithTimeout(ctx, silentFor)
		b, err := f.read(waiting)
		cancel()
		if f.flowing = err == nil || ctx.Err() != nil && f.flowing; err == nil {
			return f.decodeAll(b), nil
		}
	}
	return nil, ctx.Err()
}

func (f *follower) lot(last, missed uint64) *node.Lot {
	lot := &node.Lot{After: f.through, Last: last, Missed: missed, Behind: f.behind}
	f.through = last
	return lot
}

func (f *follower) decodeAll(b batch) *node.Lot {
	lot := f.lot(b.last(), b.expired)
	lot.Messages = make([]node.Stored, 0, len(b.messages))
	for _, s := range b.messages {
		stored, readable := node.Stored{Sequence: s.sequence, At: time.Unix(0, stream.DeliveryOf(s.Msg).Stored), Remote: isRemote(s.Subject)}, false
		if stored.Message, readable = f.service.decode(s.Msg); !readable && isLoss(s.Msg) {
			stored.Loss = readLoss(s)
		}
		if readable || stored.Loss != nil {
			lot.Messages = append(lot.Messages, stored)
		}
	}
	return lot
}
