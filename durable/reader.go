package durable

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	retryPause = 250 * time.Millisecond
	// askTime bounds one request to JetStream.
	askTime = 5 * time.Second
	// workTimeout bounds one that may have much to do.
	workTimeout = 15 * time.Second
)

// A reader reads the inbox stream in order, through restarts of JetStream and changes of its leader.
type reader struct {
	stream.Cursor
	service *service
	// behind says that more was waiting when the last message was read.
	behind  bool
	checked time.Time
}

// A batch is a run of stored messages.
type batch struct {
	messages []stored
	// expired is the most messages that can have left the stream before these were read.
	expired uint64
}

type stored struct {
	sequence uint64
	*nats.Msg
}

func (b batch) last() uint64 { return b.messages[len(b.messages)-1].sequence }

// newest returns when the last message was stored, in Unix nanoseconds.
func (b batch) newest() int64 { return stream.DeliveryOf(b.messages[len(b.messages)-1].Msg).Stored }

// readAfter returns a reader of what follows a sequence.
func (svc *service) readAfter(sequence uint64, subjects ...string) *reader {
	return &reader{service: svc, Cursor: stream.Cursor{
		Store: svc.node.Store, Conn: svc.conn, Stream: wire.InboxStream, Subjects: subjects, After: sequence,
	}}
}

// readSince returns a reader of what was stored from a time on.
func (svc *service) readSince(ctx context.Context, since time.Time, subjects ...string) (*reader, error) {
	r := svc.readAfter(0, subjects...)
	return r, r.Since(ctx, since)
}

// read returns at least one message. It fails only when ctx ends.
func (r *reader) read(ctx context.Context) (batch, error) {
	retry, warnings := loop.Backoff{First: retryPause / 16, Last: retryPause}, rate.Sometimes{Interval: time.Minute}
	var failingSince time.Time
	for {
		b, err := r.attempt(ctx)
		if len(b.messages) > 0 {
			return b, nil
		}
		if !retry.Wait(ctx) {
			return batch{}, ctx.Err()
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
		} else if time.Since(failingSince) > time.Second {
			warnings.Do(func() { r.service.node.Log.Warn("cannot read the retained messages; still trying", "error", err) })
		}
	}
}

// attempt returns what it has read even if it then fails.
func (r *reader) attempt(ctx context.Context) (b batch, err error) {
	after := r.After
	msg, err := r.Next(ctx)
	for ; msg.Msg != nil; msg, err = r.Arrived() {
		if r.After > after+1 {
			b.expired += r.expiredBetween(ctx, after, r.After)
		}
		after, r.behind = r.After, msg.Delivery.Pending > 0
		b.messages = append(b.messages, stored{after, msg.Msg})
	}
	return b, err
}

// expiredBetween accounts for a jump in the sequence. Among chosen subjects jumps are the rule, so the reader then asks
// the stream, now and then, whether its start has overtaken the reader.
func (r *reader) expiredBetween(ctx context.Context, after, next uint64) uint64 {
	if r.Subjects == nil {
		return next - after - 1
	}
	if !r.behind || time.Since(r.checked) < time.Second {
		return 0
	}
	r.checked = time.Now()
	if info, err := r.service.info(ctx, wire.InboxStream); err == nil && info.State.FirstSeq > after+1 {
		return info.State.FirstSeq - after - 1
	}
	return 0
}

func (svc *service) newest(ctx context.Context, subjects ...string) (uint64, error) {
	return stream.Persist(ctx, svc.node.Store, func(ctx context.Context) (uint64, error) {
		return stream.Newest(ctx, svc.js, wire.InboxStream, subjects...)
	})
}

// progress is how far some work has come through the stream.
type progress struct {
	mu       sync.Mutex
	sequence uint64
	moved    chan struct{}
}

func (p *progress) set(sequence uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sequence = sequence
	if p.moved != nil {
		close(p.moved)
		p.moved = nil
	}
}

func (p *progress) get() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sequence
}

// catchUp waits, for at most a time, until the work has covered what the stream holds now on the subjects.
func (p *progress) catchUp(ctx context.Context, svc *service, most time.Duration, subjects ...string) error {
	ctx, cancel := context.WithTimeout(ctx, most)
	defer cancel()
	target, err := svc.newest(ctx, subjects...)
	for err == nil {
		p.mu.Lock()
		if p.moved == nil {
			p.moved = make(chan struct{})
		}
		sequence, moved := p.sequence, p.moved
		p.mu.Unlock()
		if sequence >= target {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}
