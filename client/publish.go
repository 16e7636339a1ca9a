package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// A publisher asks for credit after each batch, and waits while too many of its requests are unanswered.
	batchMessages = 1024
	batchBytes    = 256 << 10
	batchesAhead  = 8
	// A stream says nothing of how busy it is, and refuses what overflows its queue. So a publisher sends it small batches,
	// and keeps only as many in flight as are acknowledged within storeTime.
	storedMessages = 128
	storeTime      = 100 * time.Millisecond
	// silence is how long the broker may leave a publisher without any answer before its messages count as lost.
	silence = time.Minute
)

// A PublishError says that some published messages did not arrive, or may not have.
type PublishError struct {
	// Refused counts the messages that the broker turned down.
	Refused int
	// Unconfirmed counts the messages of which nothing is known. They may have been delivered.
	Unconfirmed int
	// Cause is the first reason.
	Cause error
}

func (e *PublishError) Error() string {
	return fmt.Sprintf("of the messages published, %d were refused and %d are unconfirmed: %v", e.Refused, e.Unconfirmed, e.Cause)
}

func (e *PublishError) Unwrap() error { return e.Cause }

type publisher struct {
	// turn is a lock that a context can give up on.
	turn   chan struct{}
	flow   *flow
	failed PublishError
}

func newPublisher() publisher { return publisher{turn: make(chan struct{}, 1)} }

// A flow is a run of publishes to one sorter over one unbroken connection.
type flow struct {
	online  context.Context
	inbox   string
	reply   string
	sub     *nats.Subscription
	answers chan *nats.Msg
	// granted is the broker's latest answer. Its Sorter is empty until the first.
	granted wire.Granted
	// open is the batch being filled, and sent those that await an answer.
	open  batch
	sent  []batch
	asked int
	// window is how many batches may await a stream's acknowledgements while the next is filled.
	window int
	// stored is the stream's sequence in the latest acknowledgement.
	stored uint64
}

type batch struct {
	messages, bytes int
	closed          time.Time
}

// Publish sends a message to the inbox; header may be nil. It waits while the broker is behind or unreachable.
//
// It returns before the message arrives: Flush says whether it did. If Publish fails, this message was not sent, and a
// *PublishError says what became of earlier ones. Publishing can go on afterwards.
func (c *Client) Publish(ctx context.Context, payload []byte, header nats.Header) error {
	if err := c.publisher.lock(ctx); err != nil {
		return err
	}
	defer c.publisher.unlock()
	f, err := c.credit(ctx)
	if err != nil {
		return err
	}
	err = c.nc.PublishMsg(&nats.Msg{Subject: wire.Inbox, Reply: f.reply, Header: header, Data: payload})
	if errors.Is(err, nats.ErrMaxPayload) {
		return fmt.Errorf("%w: the message has %d bytes and the server takes %d; split it, or raise limits.payload",
			err, len(payload), c.nc.MaxPayload())
	}
	if err != nil {
		return fmt.Errorf("publish: %w", err)
	}
	f.open.messages++
	f.open.bytes += len(payload)
	if f.open.messages >= batchMessages || f.open.bytes >= batchBytes || f.granted.Retained && f.open.messages >= storedMessages {
		c.closeBatch(f)
	}
	return nil
}

// Flush returns once the broker has sorted all that was published, or stored it if it retains messages. A *PublishError
// covers all the failures since the last one.
func (c *Client) Flush(ctx context.Context) error {
	p := &c.publisher
	if err := p.lock(ctx); err != nil {
		return err
	}
	defer p.unlock()
	if f := p.flow; f != nil {
		if f.open.messages > 0 {
			c.closeBatch(f)
		}
		if err := p.await(ctx, f, 0); err != nil {
			return err
		}
	}
	return p.failure()
}

func (p *publisher) lock(ctx context.Context) error {
	select {
	case p.turn <- struct{}{}:
		return nil
	default: // the select above alone is much the cheaper
	}
	select {
	case p.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *publisher) unlock() { <-p.turn }

// credit returns a flow that has room for a message.
func (c *Client) credit(ctx context.Context) (*flow, error) {
	p := &c.publisher
	if f := p.flow; f != nil && f.online.Err() != nil {
		if err := p.abandon(f, context.Cause(f.online)); err != nil {
			return nil, err
		}
	}
	if p.flow == nil {
		if err := c.openFlow(ctx); err != nil {
			return nil, err
		}
	}
	f, ahead := p.flow, batchesAhead-1
	if f.granted.Busy || f.granted.Sorter == "" || f.asked == 2 { // the second request ends the first batch: start slowly
		ahead = 0
	} else if f.granted.Retained {
		ahead = f.window
	}
	return f, p.await(ctx, f, ahead)
}

// openFlow starts a flow with an empty batch, whose answer says how the broker takes messages.
func (c *Client) openFlow(ctx context.Context) error {
	for c.nc.IsReconnecting() {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", errDisconnected, ctx.Err())
		}
	}
	f := &flow{online: c.connection(), inbox: c.nc.NewInbox(), answers: make(chan *nats.Msg, (batchesAhead+1)*(batchMessages+1))}
	f.reply = f.inbox + wire.CreditSuffix
	var err error
	if f.sub, err = c.nc.ChanSubscribe(f.inbox+".*", f.answers); err != nil {
		return fmt.Errorf("publish: %w", err)
	}
	c.publisher.flow = f
	c.closeBatch(f)
	return nil
}

// closeBatch asks the broker to answer when it has sorted the open batch. A stream answers each message instead.
func (c *Client) closeBatch(f *flow) {
	f.open.closed = time.Now()
	f.sent, f.open = append(f.sent, f.open), batch{}
	f.asked++
	if !f.granted.Retained {
		_ = c.nc.PublishRequest(wire.Credit, f.inbox+"."+strconv.Itoa(f.asked), nil) // a broken connection ends f.online
	}
}

// await takes the answers that have come, and waits for more until at most ahead batches lack theirs.
func (p *publisher) await(ctx context.Context, f *flow, ahead int) error {
	for len(f.sent) > ahead || len(f.answers) > 0 && len(f.sent) > 0 {
		var err error
		select {
		case answer := <-f.answers:
			err = p.take(f, answer)
		case <-f.online.Done():
			err = context.Cause(f.online)
		case <-time.After(f.answerTimeout()):
			err = fmt.Errorf("the broker has not answered for %v", f.answerTimeout())
		case <-ctx.Done():
			return ctx.Err()
		}
		if err != nil {
			if failure := p.abandon(f, err); failure != nil {
				return failure
			}
			return fmt.Errorf("publish: %w", err)
		}
	}
	return nil
}

func (f *flow) answerTimeout() time.Duration {
	return cmp.Or(time.Duration(f.granted.AckTimeout), silence)
}

var errNoBroker = fmt.Errorf("%w on %s; check that this server is a Coppice broker, or has one attached that is no cluster", nats.ErrNoResponders, wire.Inbox)

// take handles an answer. An error means that the flow cannot go on.
func (p *publisher) take(f *flow, answer *nats.Msg) error {
	if answer.Header.Get("Status") == "503" {
		if f.granted.AckTimeout > 0 {
			return errors.New("no node stores messages just now; the cluster elects one within ten seconds, so try again")
		}
		return errNoBroker
	}
	if answer.Subject == f.reply {
		p.takeVerdict(f, answer)
		return nil
	}
	var granted wire.Granted
	if err := json.Unmarshal(answer.Data, &granted); err != nil {
		return fmt.Errorf("read the broker's answer on %s: %w", wire.Credit, err)
	}
	switch first := f.granted.Sorter == ""; {
	case strings.TrimPrefix(answer.Subject, f.inbox+".") != strconv.Itoa(f.asked-len(f.sent)+1):
		return errors.New("a request for credit was lost on its way to the broker")
	case !first && granted.Sorter != f.granted.Sorter:
		return errors.New("the broker restarted")
	case !first && granted.Dropped != f.granted.Dropped:
		return errors.New("the broker's queue overflowed, because some publisher ignores its credit")
	}
	f.granted, f.sent = granted, f.sent[1:]
	return nil
}

// takeVerdict handles the answer to one message: a stream's acknowledgement, or a refusal.
func (p *publisher) takeVerdict(f *flow, answer *nats.Msg) {
	var verdict struct {
		Error     *Error
		Sequence  uint64 `json:"seq"`
		Duplicate bool   `json:"duplicate"`
	}
	if err := json.Unmarshal(answer.Data, &verdict); err != nil {
		verdict.Error = refusef(wire.CodeInternal, "the answer %q is no acknowledgement", answer.Data)
	}
	switch {
	case verdict.Error != nil:
		p.failed.Refused++
		p.blame(verdict.Error)
	case verdict.Duplicate: // its sequence is that of the message with the same Nats-Msg-Id
	case verdict.Sequence <= f.stored:
		return // a stream's new leader repeats the last one's acknowledgements, which must not pass for later ones
	default:
		f.stored = verdict.Sequence
	}
	if f.granted.Retained {
		f.sent[0].messages--
		if f.sent[0].messages == 0 {
			if time.Since(f.sent[0].closed) > storeTime {
				f.window /= 2
			} else {
				f.window = min(f.window+1, batchesAhead-1)
			}
			f.sent = f.sent[1:]
		}
	}
}

// abandon gives up a flow. It returns nil if all its messages were accounted for.
func (p *publisher) abandon(f *flow, cause error) error {
	_ = f.sub.Unsubscribe() // fails only on a closed connection
	p.flow = nil
	unconfirmed := f.open.messages
	for _, b := range f.sent {
		unconfirmed += b.messages
	}
	if unconfirmed == 0 {
		return nil
	}
	p.failed.Unconfirmed += unconfirmed
	p.blame(cause)
	return p.failure()
}

func (p *publisher) blame(cause error) {
	if p.failed.Cause == nil {
		p.failed.Cause = cause
	}
}

// failure returns the failures so far, and forgets them.
func (p *publisher) failure() error {
	failed := p.failed
	p.failed = (PublishError{})
	if failed.Cause == nil {
		return nil
	}
	return &failed
}
