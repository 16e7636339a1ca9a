package view

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
	"github.com/coppice-mq/coppice/view/internal/table"
)

const (
	// These are part of the stored format. A page ends with a message on pageSubject, and what that cannot hold comes
	// before it on partSubject. headerPage has an ID by which its writer knows it again.
	journalPrefix = wire.SystemPrefix + "view."
	pageSubject   = ".page"
	partSubject   = ".part"
	headerPage    = "Coppice-Page"

	partBytes = 1<<20 - 1024
	// A journal is swept when it has twice its view's bytes, and slackBytes more. A message counts storedBytes more than it has.
	slackBytes  = 4 << 20
	storedBytes = 128
)

var errDeposed = errors.New("another node has written to the view")

// A journal is the stream that holds a view: its pages, oldest first. A key has no message or subject of its own, which
// would cost as much again as retaining it did.
//
// Invariant: a page is stored whole or not at all, has the view's place, and names the page before it. So the records always
// agree with the place, whenever a crash comes; and of two nodes that both think they hold the lease, one fails to write.
type journal struct {
	*keeper
	name, subject string
	js            jetstream.Stream
	writer        *stream.Writer
	// last is the sequence of the last page, and bytes the size of those that are needed.
	last  uint64
	bytes int64
	// sweptFrom is where the sweep that is running began, and sweptBytes the size of its pages.
	sweptFrom  uint64
	sweptBytes int64
	// needless, if it is not 0, is the sequence before which the stream can be purged.
	needless uint64
	warnings rate.Sometimes
}

// openJournal replays a view's pages into an empty table.
func (k *keeper) openJournal(ctx context.Context, name string, t *table.Table) (*journal, error) {
	js, found, err := k.node.Store.Existing(ctx, wire.ViewStreamPrefix+name, format)
	if err == nil && !found {
		err = fmt.Errorf("stream %s has been deleted; remove the view, and add it again", wire.ViewStreamPrefix+name)
	}
	if err != nil {
		return nil, err
	}
	j := &journal{keeper: k, name: name, subject: journalPrefix + name, js: js, warnings: rate.Sometimes{Interval: time.Minute}}
	if err := j.replay(ctx, t); err != nil {
		return nil, err
	}
	j.writer, err = k.node.Store.NewWriter("view " + name)
	return j, err
}

func (j *journal) replay(ctx context.Context, t *table.Table) error {
	info := j.js.CachedInfo()
	if info.State.Msgs == 0 && info.State.LastSeq == 0 {
		return nil
	}
	damaged := func(cause any) error {
		return fmt.Errorf("stream %s is damaged: %v; restore a backup, or remove the view and add it again", info.Config.Name, cause)
	}
	if info.State.Msgs == 0 || info.State.NumDeleted > 0 {
		return damaged("some of its messages have been deleted")
	}
	cursor := stream.Cursor{Store: j.node.Store, Conn: j.conn, Stream: info.Config.Name, After: info.State.FirstSeq - 1}
	defer cursor.Close()
	var page []byte
	for retry := (loop.Backoff{First: 10 * time.Millisecond, Last: time.Second}); cursor.After < info.State.LastSeq; {
		before := cursor.After
		msg, err := cursor.Next(ctx)
		switch {
		case errors.Is(err, jetstream.ErrStreamNotFound) || err != nil && !retry.Wait(ctx):
			return err
		case err != nil:
			continue
		case cursor.After != before+1: // a purge of the last holder's has arrived
			return errDeposed
		}
		j.bytes += int64(len(msg.Data) + storedBytes)
		if page = append(page, msg.Data...); msg.Subject == j.subject+pageSubject {
			if err := t.Load(page); err != nil {
				return damaged(fmt.Sprintf("at message %d %v", cursor.After, err))
			}
			j.last, page = cursor.After, page[:0]
		}
	}
	return nil
}

// store writes the table's next page, and tries until that is stored, another node has written, or ctx ends.
func (j *journal) store(ctx context.Context, t *table.Table) error {
	page, id := t.Page(), j.writer.ID()
	for retry := (loop.Backoff{First: 20 * time.Millisecond, Last: time.Second}); ; {
		err := j.write(ctx, page, id)
		if err == nil {
			break
		}
		if errors.Is(err, errDeposed) || errors.Is(err, jetstream.ErrStreamNotFound) || !retry.Wait(ctx) {
			return err
		}
		j.warnings.Do(func() {
			j.node.Log.Warn("a view is held up; it loses nothing, and tries again", "view", j.name, "error", err)
		})
	}
	size := int64(len(page) + storedBytes)
	j.bytes, j.sweptBytes = j.bytes+size, j.sweptBytes+size
	if j.sweptFrom > 0 && !t.Sweeping() {
		j.needless, j.bytes, j.sweptFrom = j.sweptFrom, j.sweptBytes, 0
	}
	j.purge(ctx)
	if _, bytes := t.Size(); j.sweptFrom == 0 && j.needless == 0 && j.bytes > 2*bytes+slackBytes {
		j.sweptFrom, j.sweptBytes = j.last+1, 0
		t.Sweep()
	}
	return nil
}

func (j *journal) write(ctx context.Context, page []byte, id string) error {
	if j.retained.Starved() {
		return errors.New("the disk is full")
	}
	for ; len(page) > partBytes; page = page[partBytes:] {
		j.writer.Add(j.subject+partSubject, nil, page[:partBytes])
	}
	j.writer.Add(j.subject+pageSubject, stream.AppendExpected(raw.AppendHeader(nil, headerPage, id), j.last), page)
	ack, failure := j.writer.Commit(ctx)
	if failure == nil {
		j.last = ack.Sequence
		return nil
	}
	switch stored, err := j.node.Store.Last(ctx, j.js, j.subject+pageSubject); {
	case err != nil:
		return err
	case stored == nil && j.last > 0:
		return errDeposed
	case stored == nil || stored.Sequence <= j.last:
		return failure
	case stored.Header.Get(headerPage) != id:
		return errDeposed
	default: // only the answer was lost
		j.last = stored.Sequence
		return nil
	}
}

// purge deletes the pages from before the last sweep, unless a backup may be reading them.
func (j *journal) purge(ctx context.Context) {
	if j.needless == 0 || j.retained.BackingUp() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	if j.js.Purge(ctx, jetstream.WithPurgeSequence(j.needless)) == nil { // or the next page tries again
		j.needless = 0
	}
}
