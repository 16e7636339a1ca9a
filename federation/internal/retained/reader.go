// Package retained carries durable interests between sites: the origin reads
// pages of its retained stream, and the subscriber's site stores each page in
// its own, together with how far it has got.
package retained

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	pageBytes = 1 << 20
	// pageScan bounds the messages read for one page, so that a long stretch with no match still shows progress.
	pageScan = 100_000
	// longPoll is how long a read waits for a match.
	longPoll = 20 * time.Second
)

// A Reader reads pages for one other site, one at a time.
type Reader struct {
	Store  *stream.Store
	Stream node.Retained

	// used is cursor, once that has been read from.
	cursor, used *stream.Cursor
	at           core.Position
	// replaced says that the sequence of at belongs to another stream.
	replaced bool
	// last is the end of the stream, as History last found it.
	last uint64
}

// Close lets go of the reader's consumer.
func (r *Reader) Close() {
	if r.cursor != nil {
		r.cursor.Close()
		r.cursor = nil
	}
}

// Read returns the page after a position, once there is something in it or a
// while has passed. With no position it returns the end of the stream, at once.
func (r *Reader) Read(ctx context.Context, after *core.Position, wanted func(filter.Message) bool) (core.Page, error) {
	if after == nil {
		return r.end(ctx)
	}
	if r.cursor == nil || r.at != *after {
		if err := r.open(ctx, *after); err != nil {
			return core.Page{}, fmt.Errorf("read the retained stream: %w", err)
		}
	}
	page, err := r.fill(ctx, longPoll, wanted, func(page core.Page, d stream.Delivery) bool {
		return d.Pending == 0 && (len(page.Messages) > 0 || page.Gap != "")
	})
	if err != nil {
		return core.Page{}, fmt.Errorf("read the retained stream: %w", err)
	}
	page.Next = r.at
	return page, ctx.Err()
}

// fill reads on until the page is full, has enough, or has had its time.
func (r *Reader) fill(
	ctx context.Context, wait time.Duration, wanted func(filter.Message) bool, enough func(core.Page, stream.Delivery) bool,
) (page core.Page, _ error) {
	poll, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	fresh := r.used != r.cursor
	r.used = r.cursor
	for size, scanned := 0, 0; size < pageBytes && scanned < pageScan && len(page.Messages) < batch.MaxAttached; scanned++ {
		msg, err := r.cursor.Next(poll)
		if err != nil {
			if poll.Err() == nil {
				r.Close() // the stream may have been replaced, which only open notices
				if fresh && scanned == 0 {
					return core.Page{}, err
				}
			}
			break
		}
		r.advance(msg.Delivery, &page)
		if wire.IsFromStream(msg.Subject) && msg.Header.Get(wire.HeaderLost) != "" {
			page.Gap = "one of the origin's sources lost messages"
		}
		if m, ok := r.Stream.Decode(msg.Msg); ok && wanted(m) {
			if batch.Size(m) > batch.MaxRecord-2*pageBytes {
				page.Gap = "a message was too large for a link"
			} else {
				page.Messages, size = append(page.Messages, m), size+batch.Size(m)
			}
		}
		if enough(page, msg.Delivery) {
			break
		}
	}
	return page, nil
}

func (r *Reader) advance(d stream.Delivery, page *core.Page) {
	if r.replaced {
		page.Gap = "the origin's retained stream was replaced"
	} else if next := r.at.Sequence + 1; d.StreamSequence > next {
		page.Gap = fmt.Sprintf("%d messages left the origin's retained stream before they were read", d.StreamSequence-next)
	}
	r.at, r.replaced = core.Position{Sequence: d.StreamSequence, Time: d.Stored}, false
}

func (r *Reader) end(ctx context.Context) (core.Page, error) {
	opened, err := r.Store.Open(ctx, r.Stream.Stream())
	if err != nil {
		return core.Page{}, fmt.Errorf("open the retained stream: %w", err)
	}
	held := opened.CachedInfo().State
	if held.LastSeq == 0 {
		return core.Page{}, nil
	}
	return core.Page{Next: core.Position{Sequence: held.LastSeq, Time: held.LastTime.UnixNano()}}, nil
}

func (r *Reader) open(ctx context.Context, after core.Position) error {
	r.Close()
	opened, err := r.Store.Open(ctx, r.Stream.Stream())
	if err != nil {
		return err
	}
	r.at, r.replaced = after, false
	if after.Sequence > 0 && after.Sequence >= opened.CachedInfo().State.FirstSeq {
		r.replaced, err = r.lacks(ctx, opened, after)
		if err != nil {
			return err
		}
	}
	cursor := &stream.Cursor{Store: r.Store, Conn: r.Store.JS.Conn(), Stream: r.Stream.Stream(), After: after.Sequence}
	if r.replaced {
		if err := cursor.Since(ctx, time.Unix(0, after.Time+1)); err != nil {
			return err
		}
	}
	r.cursor = cursor
	return nil
}

// lacks reports whether a position is not of this stream: another message is there, or the stream ends before it.
func (r *Reader) lacks(ctx context.Context, opened jetstream.Stream, at core.Position) (bool, error) {
	msg, err := stream.Persist(ctx, r.Store, func(ctx context.Context) (*jetstream.RawStreamMsg, error) { return opened.GetMsg(ctx, at.Sequence) })
	switch {
	case err == nil:
		return msg.Time.UnixNano() != at.Time, nil
	case !errors.Is(err, jetstream.ErrMsgNotFound):
		return false, err
	case at.Sequence <= opened.CachedInfo().State.LastSeq:
		return false, nil
	}
	end, err := r.Stream.End(ctx)
	return at.Sequence > end, err
}
