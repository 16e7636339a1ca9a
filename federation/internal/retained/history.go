package retained

import (
	"context"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/stream"
)

// historyWait is how long a replay waits for a message that the stream is known to have had.
const historyWait = 2 * time.Second

// History is Read for a replay. With no position it begins at a time, and at the end of the stream it does not wait.
func (r *Reader) History(ctx context.Context, since time.Time, after *core.Position, wanted func(filter.Message) bool) (page core.Page, err error) {
	switch {
	case after == nil || after.Time == 0: // nothing has been read yet
		err = r.openSince(ctx, since)
	case r.cursor == nil || r.at != *after:
		err = r.open(ctx, *after)
	}
	if err == nil && r.at.Sequence >= r.last {
		r.last, err = r.Stream.End(ctx)
	}
	if err == nil && r.at.Sequence < r.last {
		page, err = r.fill(ctx, historyWait, wanted, func(core.Page, stream.Delivery) bool { return r.at.Sequence >= r.last })
	}
	if err == nil && r.at.Sequence < r.last && len(page.Messages) == 0 {
		err = r.skipExpired(ctx, &page)
	}
	if err != nil {
		return core.Page{}, fmt.Errorf("read the retained stream: %w", err)
	}
	page.Next, page.End = r.at, r.at.Sequence >= r.last
	return page, ctx.Err()
}

func (r *Reader) openSince(ctx context.Context, since time.Time) error {
	r.Close()
	cursor := &stream.Cursor{Store: r.Store, Conn: r.Store.JS.Conn(), Stream: r.Stream.Stream()}
	if err := cursor.Since(ctx, since); err != nil {
		return err
	}
	r.cursor, r.at, r.replaced = cursor, core.Position{Sequence: cursor.After}, false
	return nil
}

// skipExpired moves to the end if all that was left to read has gone from the stream.
func (r *Reader) skipExpired(ctx context.Context, page *core.Page) error {
	opened, err := r.Store.Open(ctx, r.Stream.Stream())
	if err == nil && opened.CachedInfo().State.FirstSeq > r.last {
		if r.at.Time != 0 {
			page.Gap = fmt.Sprintf("%d messages left the origin's retained stream before they were read", r.last-r.at.Sequence)
		}
		r.Close()
		r.at.Sequence = r.last
	}
	return err
}
