// Package door is the ways by which messages reach a site's sorter or its retained stream: the inbox, the sources, MQTT
// and an attached NATS. Each message is checked, and then sorted, stored or refused. The relay before JetStream is here too.
//
// The door reads the server's intake, and keeps no queue for this node's clients: while it works, the server slows them.
// Only what comes from another server, which cannot be slowed, waits in a queue with a bound.
package door

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/door/rules"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/plain"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// The kinds of frame, which the door writes in Frame.Subscription.
const (
	kindInbox = iota
	kindOnCredit
	kindSource
	// kindCredit is a request on wire.Credit, and no message.
	kindCredit
	kindAsk
)

// Config is what a Door needs.
type Config struct {
	Server   *natsd.Server
	Rights   *access.Rights
	Events   *sorter.Sorter
	Subjects *plain.Tracker
	Sources  []string
	// Retained says that Retain will be called.
	Retained bool
	// QueueBytes bounds the messages from other servers that wait their turn.
	QueueBytes int
	Log        *slog.Logger
}

// A Door takes in all that is published at a node.
type Door struct {
	config Config
	// inbox, credit and ask are the subjects on which those arrive.
	inbox, credit, ask string
	route              func([]Request)
	// shared says that other servers can publish on the sources, and fenced that a deposed holder must leave them alone.
	shared, fenced bool
	queue          *queue
	store          *store // nil unless Retained
	open           chan struct{}
	stop           func()
	started        time.Time

	// The rest belongs to the goroutine that reads the intake. early is how much had been queued when it last queued a
	// message of this node's clients, which it does until the door opens.
	early     uint64
	near, far []raw.Frame
	own       desk

	rules   atomic.Pointer[rules.Set]
	refused atomic.Uint64
	losses  losses
}

// Start reads the intake. Until Open it follows the subscriptions, and keeps the messages waiting.
func Start(config Config) (*Door, error) {
	policy := config.Rights.Policy()
	d := &Door{
		config: config, inbox: policy.Arrival(wire.Inbox), credit: policy.Arrival(wire.Credit), ask: policy.Arrival(wire.Ask), shared: policy.Joined(),
		fenced: policy.Attached() || config.Retained, queue: newQueue(config.QueueBytes), open: make(chan struct{}), started: time.Now(),
	}
	d.stop = loop.Background(d.runQueue)
	return d, d.config.Server.Intake.Read(d.receive, d.broke)
}

// Open lets messages through, once the node knows the site's interests and tree.
func (d *Door) Open() { close(d.open) }

// Close stops the door at once.
func (d *Door) Close() {
	d.stop()
	d.config.Server.Intake.Stop()
}

func (d *Door) broke() {
	d.config.Subjects.Reset()
	d.config.Events.Missed(0, "the door lost its connection to the server")
	if d.isOpen() && d.store != nil {
		d.store.owed.doubt()
	}
}

func (d *Door) isOpen() bool {
	select {
	case <-d.open:
		return true
	default:
		return false
	}
}

// receive acts on what the intake brings, in order.
func (d *Door) receive(frames []raw.Frame) {
	open, deposed := d.isOpen(), d.fenced && d.config.Server.Fenced()
	d.near = frames[:0]
	for i := range frames {
		switch f := &frames[i]; {
		case f.Verb != raw.VerbMessage:
			if d.config.Subjects.Ignores(f.Subject) {
				continue
			}
			if !d.config.Retained { // so that a subscriber gets nothing from before its time
				d.pass(open)
			}
			d.config.Subjects.Heard(string(f.Subject), string(f.Queues), f.Verb == raw.VerbWanted)
		case !d.classify(f) || f.Subscription == kindSource && deposed:
		case d.fromAfar(f):
			d.far = append(d.far, *f)
		case len(d.near) == i:
			d.near = d.near[:i+1]
		default:
			d.near = append(d.near, *f)
		}
	}
	d.pass(open)
}

// classify sets a message's kind. It reports false for one that the retained stream has taken by itself: the server does
// not map what it publishes on the inbox for a stream that republishes.
func (d *Door) classify(f *raw.Frame) bool {
	switch subject := f.Subject; {
	case string(subject) == d.credit || string(subject) == wire.Credit:
		f.Subscription = kindCredit
	case string(subject) == d.ask || string(subject) == wire.Ask:
		f.Subscription = kindAsk
	case string(subject) != d.inbox && string(subject) != wire.Inbox:
		f.Subscription, f.Reply = kindSource, nil // a request there is meant for someone else
	case string(subject) != d.inbox && d.config.Retained:
		return false
	case bytes.HasSuffix(f.Reply, []byte(wire.CreditSuffix)):
		f.Subscription = kindOnCredit
	}
	return true
}

// fromAfar reports whether a message may have come from another server.
func (d *Door) fromAfar(f *raw.Frame) bool {
	if f.Subscription == kindSource {
		return d.shared
	}
	return len(f.Queues) > 0 && !bytes.Contains(f.Queues, []byte(access.NearGroup))
}

// pass deals with the messages that receive has gathered.
func (d *Door) pass(open bool) {
	if len(d.far) > 0 {
		d.enqueue(d.far, open)
		d.far = d.far[:0]
	}
	switch {
	case len(d.near) == 0:
		return
	case !open:
		d.early = d.enqueue(d.near, false)
	default:
		if d.early > 0 {
			d.queue.await(context.Background(), d.early)
			d.early = 0
		}
		d.take(&d.own, d.near, queueCounts{})
	}
	d.near = d.near[:0]
}

// enqueue returns how many pages the queue has had in all. The publishers on a source may be this node's own, which waiting
// slows. So it waits for room while the intake's backlog is no more than they could have made.
func (d *Door) enqueue(frames []raw.Frame, open bool) uint64 {
	const noticed, held = 4 << 20, 32 << 20
	for open && frames[0].Subscription == kindSource && d.queue.crowded() {
		if backlog := d.config.Server.Intake.Backlog(); backlog > held || backlog > noticed && !d.config.Server.Slowing() {
			break
		}
		time.Sleep(time.Millisecond)
	}
	dropped, crowded := uint64(0), []Request(nil)
	pages := d.queue.add(frames, func(f *raw.Frame) {
		if f.Subscription == kindAsk {
			crowded = append(crowded, d.crowdedOut(f))
		} else if dropped++; open && d.store != nil {
			d.store.owed.add(mqttKey(f))
		}
	})
	if open && len(crowded) > 0 {
		d.route(crowded)
	}
	if dropped > 0 {
		d.config.Events.Missed(dropped, "another server's publishers outran the broker and its queue was full; publish on credit, or raise limits.queue")
	}
	return pages
}

func (d *Door) runQueue(ctx context.Context) {
	defer d.queue.abandon()
	select {
	case <-d.open:
	case <-ctx.Done():
	}
	var queued desk
	for ctx.Err() == nil {
		if frames := d.queue.take(); len(frames) > 0 {
			d.take(&queued, frames, d.queue.counts())
			d.queue.finish()
		} else {
			loop.Sleep(ctx, time.Hour, d.queue.ready)
		}
	}
}

// take sorts or stores messages, and answers their publishers. waiting is the queue that they came through, if any.
func (d *Door) take(at *desk, frames []raw.Frame, waiting queueCounts) {
	d.config.Subjects.Recheck()
	at.policy, at.answers = d.config.Rights.Policy(), at.answers[:0]
	at.rules = d.Rules()
	label(at.rules, frames)
	switch frames = d.takeRequests(at, frames); {
	case len(frames) == 0:
	case d.store != nil:
		d.store.take(at, frames)
	default:
		d.sort(at, frames)
	}
	for i := range frames {
		if frames[i].Subscription == kindCredit {
			at.answer(frames[i].Reply, d.grant(waiting))
		}
	}
	d.config.Events.Send(at.answers)
}

func (d *Door) grant(waiting queueCounts) wire.Granted {
	granted := wire.Granted{Sorter: d.config.Events.Name(), Retained: d.config.Retained, Busy: waiting.bytes > d.config.QueueBytes/4, Dropped: waiting.droppedOnCredit}
	if d.config.Retained && d.config.Server.Clustered() {
		granted.AckTimeout = wire.Duration(ackTimeout)
	}
	return granted
}

// answer adds a reply, unless the client chose a subject on which the broker must not publish.
func (at *desk) answer(reply []byte, body any) {
	if at.mayAnswer(reply) {
		payload, _ := json.Marshal(body) // strings and numbers always encode
		at.answers = raw.AppendPublish(at.answers, reply, nil, payload)
	}
}

func (at *desk) mayAnswer(reply []byte) bool {
	return len(reply) > 0 && at.policy.MayAnswer(string(reply))
}

// Sync returns once all that the server had for the door is sorted or stored, and answered.
func (d *Door) Sync(ctx context.Context) error {
	if err := d.config.Server.Intake.Sync(ctx); err != nil {
		return err
	}
	if d.isOpen() {
		d.queue.await(ctx, d.queue.add(nil, nil))
	}
	if d.store != nil {
		d.store.pipe.awaitSent(ctx)
	}
	return ctx.Err()
}

// Drain is Sync, and waits until the sorter has had what was stored too.
func (d *Door) Drain(ctx context.Context) error {
	err := d.Sync(ctx)
	if d.store != nil && d.store.used.Swap(false) {
		err = cmp.Or(err, d.store.pipe.conn.Flush(ctx), d.store.AwaitSorted(ctx))
	}
	return err
}

// Backlog returns the bytes that wait to be sorted or stored.
func (d *Door) Backlog() int64 {
	return d.config.Server.Intake.Backlog() + int64(d.queue.counts().bytes)
}

// Refusal says why nothing can be put in the retained stream just now, or returns nil. Call it only after Retain.
func (d *Door) Refusal() *wire.Error { return d.store.Refusal() }

// Unstored counts the publishes that did not reach the retained stream, or may not have, and whose publishers were not told.
func (d *Door) Unstored() uint64 { return d.losses.total.Load() }

// Refused counts the messages that there was no room to store.
func (d *Door) Refused() uint64 { return d.refused.Load() }
