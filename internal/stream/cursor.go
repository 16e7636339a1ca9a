package stream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// CursorPrefix starts the names of the consumers that cursors make.
const CursorPrefix = "coppice-"

// Lapse is how long a cursor's consumer usually outlasts a reader that has died.
const Lapse = 30 * time.Second

const (
	// createTime bounds one request for a consumer.
	createTime = 5 * time.Second
	// silence is how long a cursor in a cluster waits before it asks the stream's leader whether there is really nothing.
	// It is long enough for the puller to notice a consumer that has died. grace is for the answer, and then for the message.
	silence = answerTimeout + 500*time.Millisecond
	grace   = time.Second
)

var (
	errMissedDelivery = errors.New("a message was lost on its way from the stream")
	errStaleCopy      = errors.New("the copy of the stream that was being read has fallen behind")
)

// A Cursor reads a stream in order. After an error its next read goes on from the same place, through a new consumer.
// It is for one goroutine.
//
// An ordered consumer of the jetstream package would, besides, outlast its reader's context while it mends itself.
type Cursor struct {
	Store *Store
	// Conn carries the messages.
	Conn   *nats.Conn
	Stream string
	// Subjects, if set, are the only ones read.
	Subjects []string
	// After is the sequence up to which the stream has been read.
	After uint64
	// Lapse is how long the consumer outlasts a reader that has died, if not the usual time.
	Lapse time.Duration

	consumer  string
	puller    *Puller
	delivered uint64
}

// A Stored is a message of a stream. Its zero value stands for none.
type Stored struct {
	*nats.Msg
	Delivery Delivery
}

// Since puts a new cursor before the first message that was stored from a time on.
func (c *Cursor) Since(ctx context.Context, since time.Time) error {
	info, err := c.open(ctx, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &since})
	if err == nil {
		c.After = info.Delivered.Stream
	}
	return err
}

// Open makes the consumer now, where Next would do so when it needs one. It returns how many messages there are to read.
func (c *Cursor) Open(ctx context.Context) (pending uint64, _ error) {
	info, err := c.open(ctx, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: c.After + 1})
	if err != nil {
		return 0, err
	}
	return info.NumPending, nil
}

func (c *Cursor) open(ctx context.Context, config jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	c.Close()
	config.FilterSubjects = c.Subjects
	config.AckPolicy, config.MemoryStorage, config.Replicas = jetstream.AckNonePolicy, true, 1
	config.InactiveThreshold = cmp.Or(c.Lapse, Lapse)
	consumer, err := Persist(ctx, c.Store, func(ctx context.Context) (jetstream.Consumer, error) {
		ctx, cancel := context.WithTimeout(ctx, createTime)
		defer cancel()
		config.Name = CursorPrefix + rand.Text()[:12] // a name stays with the node first chosen for it, which may be dead
		return c.Store.JS.CreateConsumer(ctx, c.Stream, config)
	})
	c.consumer, c.delivered = config.Name, 0
	if err != nil {
		if ctx.Err() != nil { // it may have been made all the same
			c.deleteConsumer()
		}
		return nil, fmt.Errorf("read stream %s: %w", c.Stream, err)
	}
	if c.puller, err = newPuller(c.Conn, c.Store.api(), c.Stream, config.Name); err != nil {
		return nil, err
	}
	info := consumer.CachedInfo()
	c.puller.mostBatch = min(cmp.Or(info.Config.MaxRequestBatch, MostPulled), MostPulled)
	return info, nil
}

// Next waits for the next message.
func (c *Cursor) Next(ctx context.Context) (Stored, error) {
	if c.puller == nil {
		if _, err := c.Open(ctx); err != nil {
			return Stored{}, err
		}
	}
	return c.advance(func() (*nats.Msg, error) { return c.await(ctx) })
}

// Arrived returns the next message if it is here already. Otherwise it asks for more, which then arrive while the caller works.
func (c *Cursor) Arrived() (Stored, error) {
	if c.puller == nil {
		return Stored{}, nil
	}
	return c.advance(func() (*nats.Msg, error) {
		if msg, err := c.puller.Arrived(); msg != nil || err != nil {
			return msg, err
		}
		return nil, c.puller.Ask(MostPulled)
	})
}

// advance takes messages until one is new, or there is none.
func (c *Cursor) advance(take func() (*nats.Msg, error)) (Stored, error) {
	for {
		msg, err := take()
		if msg == nil {
			if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
				c.Close()
			}
			return Stored{}, err
		}
		delivery := DeliveryOf(msg)
		c.delivered++
		if delivery.ConsumerSequence != c.delivered {
			c.Close()
			return Stored{}, errMissedDelivery
		}
		if delivery.StreamSequence > c.After {
			c.After = delivery.StreamSequence
			return Stored{msg, delivery}, nil
		}
	}
}

// await waits for the consumer. In a cluster that reads one node's copy of the stream, and a node that has just come back
// may answer for a long time that there is nothing new. So silence is checked with the leader.
func (c *Cursor) await(ctx context.Context) (*nats.Msg, error) {
	if c.Store.Replicas <= 1 {
		return c.puller.Next(ctx, MostPulled)
	}
	if msg, err := c.puller.Arrived(); msg != nil || err != nil {
		return msg, err
	}
	for overdue := false; ; {
		wait := silence
		if overdue {
			wait = grace
		}
		bounded, cancel := context.WithTimeout(ctx, wait)
		msg, err := c.puller.Next(bounded, MostPulled)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return msg, err
		}
		if overdue {
			return nil, errStaleCopy
		}
		bounded, cancel = context.WithTimeout(ctx, grace)
		newest, err := Newest(bounded, c.Store.JS, c.Stream, c.Subjects...)
		cancel()
		overdue = err == nil && newest > c.After
	}
}

// Close lets go of the consumer.
func (c *Cursor) Close() {
	if c.puller != nil {
		c.puller.Close()
		c.puller = nil
		c.deleteConsumer()
	}
}

// Delete is Close, and waits until the consumer has gone.
func (c *Cursor) Delete(ctx context.Context) {
	if c.puller != nil {
		c.puller.Close()
		c.puller = nil
		_ = c.Store.JS.DeleteConsumer(ctx, c.Stream, c.consumer) // or it lapses
	}
}

func (c *Cursor) deleteConsumer() {
	_ = c.Conn.PublishRequest(c.Store.api()+"CONSUMER.DELETE."+c.Stream+"."+c.consumer, nats.NewInbox(), nil) // or it lapses
}

// Newest returns the sequence of the last message that a stream holds on any of the subjects, or on any at all if none
// is given. It is 0 if there is no such message.
func Newest(ctx context.Context, js jetstream.JetStream, name string, subjects ...string) (uint64, error) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return 0, fmt.Errorf("open stream %s: %w", name, err)
	}
	var newest uint64
	if held := stream.CachedInfo().State; len(subjects) == 0 && held.Msgs > 0 {
		newest = held.LastSeq
	}
	for _, subject := range subjects {
		if msg, err := stream.GetLastMsgForSubject(ctx, subject); err == nil {
			newest = max(newest, msg.Sequence)
		} else if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return 0, fmt.Errorf("read stream %s: %w", name, err)
		}
	}
	return newest, nil
}
