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
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mount"
	"github.com/coppice-mq/coppice/internal/state"
)

const (
	pageBytes = 1 << 20
	// pageScan bounds the messages read for one page, so that a long stretch with no match still shows progress.
	pageScan = 100_000
	// longPoll is how long a read waits for a match.
	longPoll = 20 * time.Second
	// silence is how long a read waits for any message before it asks the stream's leader whether there is none.
	silence = 3 * time.Second
)

// A Position is the last message read. Its time tells a stream from another that has taken its place.
type Position struct {
	Sequence uint64 `json:"sequence"`
	Time     int64  `json:"time"`
}

// A Page is the matching messages up to a position.
type Page struct {
	Messages []filter.Message `json:"-"`
	Next     Position         `json:"next"`
	// Gap says why messages before these can no longer be had, if any cannot.
	Gap string `json:"gap,omitempty"`
}

// A Reader reads pages for one other site, one at a time.
type Reader struct {
	JS     jetstream.JetStream
	Stream mount.Retained

	messages jetstream.MessagesContext
	at       Position
	// replaced says that the sequence of at belongs to another stream.
	replaced bool
}

// Close lets go of the reader's consumer.
func (r *Reader) Close() {
	if r.messages != nil {
		r.messages.Stop()
		r.messages = nil
	}
}

// Read returns the page after a position, once there is something in it or a
// while has passed. With no position it returns the end of the stream, at once.
func (r *Reader) Read(ctx context.Context, after *Position, wanted func(filter.Message) bool) (Page, error) {
	if after == nil {
		return r.end(ctx)
	}
	if r.messages == nil || r.at != *after {
		if err := r.open(ctx, *after); err != nil {
			return Page{}, fmt.Errorf("read the retained stream: %w", err)
		}
	}
	poll, cancel := context.WithTimeout(ctx, longPoll)
	defer cancel()
	var page Page
	for size, scanned := 0, 0; size < pageBytes && scanned < pageScan && len(page.Messages) < batch.MaxAttached; scanned++ {
		msg, err := r.next(poll)
		if errors.Is(err, errStaleCopy) {
			r.Close() // the next read may find another node
			break
		}
		if poll.Err() != nil && err != nil {
			break
		}
		var meta *jetstream.MsgMetadata
		if err == nil {
			meta, err = msg.Metadata()
		}
		if err != nil {
			r.Close()
			return Page{}, fmt.Errorf("read the retained stream: %w", err)
		}
		r.advance(meta, &page)
		if m, ok := r.Stream.Decode(msg.Subject(), msg.Headers(), msg.Data()); ok && wanted(m) {
			if batch.Size(m) > batch.MaxRecord-2*pageBytes {
				page.Gap = "a message was too large for a link"
				continue
			}
			page.Messages, size = append(page.Messages, m), size+batch.Size(m)
		}
		if meta.NumPending == 0 && (len(page.Messages) > 0 || page.Gap != "") {
			break
		}
	}
	page.Next = r.at
	return page, ctx.Err()
}

var errStaleCopy = errors.New("the copy of the stream that was being read has fallen behind")

// next waits for a message. In a cluster the consumer reads one node's copy of the stream, and a node that has been away
// may answer for a long time that there is nothing new.
func (r *Reader) next(ctx context.Context) (jetstream.Msg, error) {
	for {
		bounded, cancel := context.WithTimeout(ctx, silence)
		msg, err := r.messages.Next(jetstream.NextContext(bounded))
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return msg, err
		}
		bounded, cancel = context.WithTimeout(ctx, time.Second)
		stream, err := r.JS.Stream(bounded, r.Stream.Stream())
		cancel()
		if err == nil && stream.CachedInfo().State.Msgs > 0 && stream.CachedInfo().State.LastSeq > r.at.Sequence {
			return nil, errStaleCopy
		}
	}
}

func (r *Reader) advance(meta *jetstream.MsgMetadata, page *Page) {
	if r.replaced {
		page.Gap = "the origin's retained stream was replaced"
	} else if next := r.at.Sequence + 1; meta.Sequence.Stream > next {
		page.Gap = fmt.Sprintf("%d messages left the origin's retained stream before they were read", meta.Sequence.Stream-next)
	}
	r.at, r.replaced = Position{meta.Sequence.Stream, meta.Timestamp.UnixNano()}, false
}

func (r *Reader) end(ctx context.Context) (Page, error) {
	stream, err := r.JS.Stream(ctx, r.Stream.Stream())
	if err != nil {
		return Page{}, fmt.Errorf("open the retained stream: %w", err)
	}
	held := stream.CachedInfo().State
	if held.LastSeq == 0 {
		return Page{}, nil
	}
	return Page{Next: Position{held.LastSeq, held.LastTime.UnixNano()}}, nil
}

func (r *Reader) open(ctx context.Context, after Position) error {
	r.Close()
	stream, err := r.JS.Stream(ctx, r.Stream.Stream())
	if err != nil {
		return err
	}
	r.at, r.replaced = after, false
	if after.Sequence > 0 && after.Sequence >= stream.CachedInfo().State.FirstSeq {
		last, err := stream.GetMsg(ctx, after.Sequence)
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
		r.replaced = after.Sequence > stream.CachedInfo().State.LastSeq || err == nil && last.Time.UnixNano() != after.Time
	}
	config := jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after.Sequence + 1, InactiveThreshold: time.Minute,
		MaxResetAttempts: state.ResetAttempts,
	}
	if r.replaced {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartTimePolicy, 0
		config.OptStartTime = new(time.Unix(0, after.Time+1))
	}
	consumer, err := stream.OrderedConsumer(ctx, config)
	if err == nil {
		r.messages, err = consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(2000, 40<<20))
	}
	return err
}
