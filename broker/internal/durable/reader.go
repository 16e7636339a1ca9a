package durable

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/pull"
	"github.com/coppice-mq/coppice/internal/state"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	retryPause = 250 * time.Millisecond
	// askTime bounds one request to JetStream.
	askTime = 5 * time.Second
)

// A reader reads the inbox stream in order, through restarts of JetStream and changes of its leader.
type reader struct {
	inbox *Inbox
	// subjects, if set, are the only ones read.
	subjects []string
	// after is the sequence up to which the stream has been read.
	after uint64

	consumer  string
	puller    *pull.Puller
	delivered uint64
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

// readAfter returns a reader of what follows a sequence.
func (in *Inbox) readAfter(sequence uint64) *reader { return &reader{inbox: in, after: sequence} }

// readSince returns a reader of what was stored from a time on.
func (in *Inbox) readSince(ctx context.Context, since time.Time, subjects ...string) (*reader, error) {
	r := &reader{inbox: in, subjects: subjects}
	info, err := r.open(ctx, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &since})
	if err != nil {
		return nil, err
	}
	r.after = info.Delivered.Stream
	return r, nil
}

func (r *reader) open(ctx context.Context, config jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	config.FilterSubjects = r.subjects
	config.AckPolicy, config.MemoryStorage, config.Replicas = jetstream.AckNonePolicy, true, 1
	config.InactiveThreshold = 30 * time.Second
	consumer, err := state.Persist(ctx, r.inbox.host.State, func(ctx context.Context) (jetstream.Consumer, error) {
		ctx, cancel := context.WithTimeout(ctx, askTime)
		defer cancel()
		config.Name = "coppice-" + rand.Text()[:12] // a name stays with the node first chosen for it, which may be dead
		return r.inbox.js.CreateConsumer(ctx, wire.InboxStream, config)
	})
	if err != nil {
		return nil, fmt.Errorf("read stream %s: %w", wire.InboxStream, err)
	}
	r.consumer, r.delivered = config.Name, 0
	r.puller, err = pull.New(r.inbox.conn, wire.InboxStream, config.Name)
	return consumer.CachedInfo(), err
}

// read returns at least one message. It fails only when ctx ends.
func (r *reader) read(ctx context.Context) (batch, error) {
	for failures := 0; ; failures++ {
		b, err := r.attempt(ctx)
		if err != nil && ctx.Err() == nil {
			r.abandon()
		}
		if len(b.messages) > 0 {
			return b, nil
		}
		if failures%240 == 4 {
			r.inbox.host.Log.Warn("cannot read the retained messages; still trying", "error", err)
		}
		if ctx.Err() != nil || failures > 0 && !beat.Rest(ctx, retryPause) {
			return batch{}, ctx.Err()
		}
	}
}

var errMissedDelivery = errors.New("a message was lost on its way from the stream")

// attempt returns what it has read even if it then fails.
func (r *reader) attempt(ctx context.Context) (b batch, err error) {
	if r.puller == nil {
		from := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: r.after + 1}
		if _, err := r.open(ctx, from); err != nil {
			return b, err
		}
	}
	msg, err := r.next(ctx)
	for ; msg != nil; msg, err = r.puller.Arrived() {
		delivery := pull.DeliveryOf(msg)
		if r.delivered++; delivery.ConsumerSequence != r.delivered {
			return b, errMissedDelivery
		}
		if delivery.StreamSequence <= r.after {
			continue
		}
		if delivery.StreamSequence > r.after+1 {
			b.expired += r.expiredBefore(ctx, delivery.StreamSequence)
		}
		r.after, r.behind = delivery.StreamSequence, delivery.Pending > 0
		b.messages = append(b.messages, stored{r.after, msg})
	}
	if err != nil {
		return b, err
	}
	return b, r.puller.Ask(pull.Most) // the next batch arrives while this one is sorted
}

// expiredBefore accounts for a jump in the sequence. Among chosen subjects jumps are the rule, so the reader then asks
// the stream, now and then, whether its start has overtaken the reader.
func (r *reader) expiredBefore(ctx context.Context, next uint64) uint64 {
	if r.subjects == nil {
		return next - r.after - 1
	}
	if !r.behind || time.Since(r.checked) < time.Second {
		return 0
	}
	r.checked = time.Now()
	if info, err := r.inbox.info(ctx, wire.InboxStream); err == nil && info.State.FirstSeq > r.after+1 {
		return info.State.FirstSeq - r.after - 1
	}
	return 0
}

// abandon leaves the consumer to lapse.
func (r *reader) abandon() {
	if r.puller != nil {
		r.puller.Close()
		r.puller = nil
	}
}

func (r *reader) close() {
	if r.puller != nil {
		r.abandon()
		_ = r.inbox.conn.PublishRequest("$JS.API.CONSUMER.DELETE."+wire.InboxStream+"."+r.consumer, nats.NewInbox(), nil) // or it lapses
	}
}

// newest returns the sequence of the last message that the stream holds on any of the subjects, or on any at all if none
// is given. It is 0 if there is no such message.
func (in *Inbox) newest(ctx context.Context, subjects ...string) (uint64, error) {
	stream, err := in.js.Stream(ctx, wire.InboxStream)
	if err != nil {
		return 0, fmt.Errorf("open stream %s: %w", wire.InboxStream, err)
	}
	var newest uint64
	if state := stream.CachedInfo().State; len(subjects) == 0 && state.Msgs > 0 {
		newest = state.LastSeq
	}
	for _, subject := range subjects {
		if msg, err := stream.GetLastMsgForSubject(ctx, subject); err == nil {
			newest = max(newest, msg.Sequence)
		} else if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return 0, fmt.Errorf("read stream %s: %w", wire.InboxStream, err)
		}
	}
	return newest, nil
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
	if p.sequence = sequence; p.moved != nil {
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
func (p *progress) catchUp(ctx context.Context, in *Inbox, most time.Duration, subjects ...string) error {
	ctx, cancel := context.WithTimeout(ctx, most)
	defer cancel()
	target, err := in.newest(ctx, subjects...)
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
