package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// takeWait is how long a Taker's request stays open, and takeSlack how much longer it waits to hear that it has ended.
	takeWait  = 2 * time.Second
	takeSlack = 2 * time.Second
	// wordTime is how long a word on a job is repeated while the broker is away.
	wordTime = 30 * time.Second
)

// A Taker takes the jobs of a queue that match its filter. Next and Close are for one goroutine. The other methods are safe
// for any, also after Close.
type Taker struct {
	// Ahead is the most jobs that Next asks for at a time: 1 unless it is changed. More is faster, but each is held from
	// when it is fetched, and no other taker can have it.
	Ahead int

	client         *Client
	subject, inbox string
	request        wire.Take
	sub            *nats.Subscription
	arrivals       chan arrival
	requests       int
	// reply is that of the open request, which can bring owed more jobs until a time, while online lasts.
	reply  string
	owed   int
	until  time.Time
	online context.Context
	retry  loop.Backoff
	// afterGap is the job that waits while the gap before it is reported.
	afterGap *Job
}

type arrival struct {
	*nats.Msg
	at time.Time
}

// A Job is a message of a queue. No other taker gets it while it is held.
type Job struct {
	Message
	// Count is 1 for the job's first delivery.
	Count int
	// Until is when the hold ends, unless it is extended.
	Until time.Time

	hold  time.Duration
	reply string
}

// Take returns a Taker for the jobs that match a filter, or for all if that is empty. The owner may be left out of the name
// if the user may take from only one such queue. It returns once the broker has found a job for the filter, or tried it on
// all that wait. A refusal is an *Error.
func (c *Client) Take(ctx context.Context, queue DurableName, filter string) (*Taker, error) {
	if err := wire.CheckName(queue.Name); err != nil {
		return nil, public(err)
	}
	var hello wire.Hello
	if err := c.Call(ctx, wire.HelloSubject, wire.Empty{}, &hello); err != nil {
		return nil, err
	}
	t := &Taker{
		Ahead: 1, client: c, subject: wire.TakeSubject(hello.User, queue.Name), inbox: c.nc.NewInbox(),
		request:  wire.Take{Filter: filter, Owner: queue.Owner, Taker: rand.Text()[:16], Wait: wire.Duration(takeWait)},
		arrivals: make(chan arrival, wire.MostTaken+24), retry: loop.Backoff{First: 20 * time.Millisecond, Last: 500 * time.Millisecond},
	}
	check := t.request
	check.Stop = true
	body, _ := json.Marshal(check) // strings and numbers always encode
	if err := c.insist(ctx, t.subject, body); err != nil {
		return nil, err
	}
	var err error
	if t.sub, err = c.nc.Subscribe(t.inbox+".*", func(msg *nats.Msg) {
		select {
		case t.arrivals <- arrival{msg, time.Now()}:
		default: // it answers a request that was given up, and goes out again when its time is up
		}
	}); err != nil {
		return nil, fmt.Errorf("listen for jobs: %w", err)
	}
	return t, nil
}

// Next returns the oldest job that is free for this taker, waiting for one, and for the broker, as long as it takes.
//
// A *Gap reports that the queue has lost messages. The Taker goes on after it, and after the context's error.
func (t *Taker) Next(ctx context.Context) (Job, error) {
	for {
		if job := t.afterGap; job != nil {
			if t.afterGap = nil; time.Now().Before(job.Until) {
				return *job, nil
			}
		}
		a, err := t.receive(ctx)
		switch {
		case err != nil:
			return Job{}, err
		case isJob(a.Msg):
			t.retry.Reset()
			t.afterGap = new(jobOf(a))
			if gap := gapBefore(a.Msg); gap != nil {
				return Job{}, gap
			}
		case a.Subject == t.reply:
			t.owed = 0
			if err := refusalOf(a.Msg); isPassing(err) {
				t.retry.Wait(ctx)
			} else if err != nil {
				return Job{}, public(err)
			}
		}
	}
}

// receive returns what has arrived, even if ctx has ended. Otherwise it keeps a request open, and waits.
func (t *Taker) receive(ctx context.Context) (a arrival, err error) {
	for {
		select {
		case a = <-t.arrivals:
		default:
			if a, err = t.await(ctx); err != nil {
				return a, err
			}
		}
		if a.Msg != nil {
			if a.Subject == t.reply && isJob(a.Msg) {
				t.owed--
			}
			return a, nil
		}
	}
}

// await returns nothing if the open request must have been lost.
func (t *Taker) await(ctx context.Context) (none arrival, _ error) {
	c := t.client
	if c.ctx.Err() != nil || !t.sub.IsValid() {
		return none, ErrClosed
	}
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	if t.owed <= 0 {
		t.online = c.connection()
		if !c.nc.IsConnected() { // requests would pile up in the connection's buffer
			t.retry.Wait(ctx)
			return none, nil
		}
		t.request.Count, t.until = min(max(t.Ahead, 1), wire.MostTaken), time.Now().Add(takeWait+takeSlack)
		if err := t.ask(t.request); err != nil {
			return none, err
		}
	}
	select {
	case a := <-t.arrivals:
		return a, nil
	case <-ctx.Done():
		return none, ctx.Err()
	case <-time.After(time.Until(t.until)):
	case <-t.online.Done():
	}
	t.owed = 0
	if cause := context.Cause(t.online); errors.Is(cause, nats.ErrPermissionViolation) && strings.Contains(cause.Error(), t.subject) {
		return none, fmt.Errorf("ask for jobs: %w", cause)
	}
	return none, nil
}

func (t *Taker) ask(request wire.Take) error {
	t.requests++
	t.reply = t.inbox + "." + strconv.Itoa(t.requests)
	body, _ := json.Marshal(request) // strings and numbers always encode
	if err := t.client.nc.PublishRequest(t.subject, t.reply, body); err != nil {
		return fmt.Errorf("ask for jobs: %w", err)
	}
	t.owed = request.Count
	return nil
}

func isJob(msg *nats.Msg) bool { return msg.Reply != "" }

func jobOf(a arrival) Job {
	count, _ := strconv.Atoi(a.Header.Get(wire.HeaderDelivery)) // the broker wrote both
	hold, _ := strconv.ParseInt(a.Header.Get(wire.HeaderHold), 10, 64)
	delete(a.Header, wire.HeaderDelivery)
	delete(a.Header, wire.HeaderHold)
	job := Job{Message: Message{Header: a.Header, Payload: a.Data}, Count: count, hold: time.Duration(hold) * time.Millisecond, reply: a.Reply}
	job.Until = a.at.Add(job.hold)
	return job
}

func refusalOf(msg *nats.Msg) error {
	if msg.Header.Get("Status") == "503" {
		return nats.ErrNoResponders
	}
	return wire.Decode(msg, nil)
}

// isPassing reports whether an error may only mean that the broker is restarting, or that the lease is changing hands.
func isPassing(err error) bool {
	if refusal, refused := errors.AsType[*wire.Error](err); refused {
		return refusal.Code == wire.CodeUnavailable
	}
	return errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errDisconnected)
}

// insist repeats a request that may be repeated, until the broker confirms or refuses it.
func (c *Client) insist(ctx context.Context, subject string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, wordTime)
	defer cancel()
	retry := loop.Backoff{First: 20 * time.Millisecond, Last: 250 * time.Millisecond}
	for wait := time.Second; ; wait += time.Second / 4 { // what is sent to a node that is dying is never answered
		err := c.whileOnline(ctx, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, wait)
			defer cancel()
			answer, err := c.nc.RequestWithContext(ctx, subject, body)
			if err != nil {
				return err
			}
			return wire.Decode(answer, nil)
		})
		if !isPassing(err) || !retry.Wait(ctx) {
			return err
		}
	}
}

func (t *Taker) say(ctx context.Context, job Job, doing, word string) error {
	if err := t.client.insist(ctx, job.reply, []byte(word)); err != nil {
		return fmt.Errorf("%s a job: %w", doing, err)
	}
	return nil
}

// Ack says that jobs are done. Once it returns nil, none of them comes again. An *Error with the code 409 says that one
// had gone to another taker already, or become a dead letter.
func (t *Taker) Ack(ctx context.Context, jobs ...Job) error {
	if len(jobs) == 1 {
		return t.say(ctx, jobs[0], "acknowledge", wire.WordAck)
	}
	var all errgroup.Group
	all.SetLimit(wire.MostTaken)
	for _, job := range jobs {
		all.Go(func() error { return t.Ack(ctx, job) })
	}
	return all.Wait()
}

// Retry hands a job back. After the delay it goes first to another taker that matches. That counts toward its delivery limit.
func (t *Taker) Retry(ctx context.Context, job Job, delay time.Duration) error {
	return t.say(ctx, job, "hand back", handBack(delay))
}

// Extend gives a job its whole time again, and returns it with its new Until. After an *Error, stop working on it.
func (t *Taker) Extend(ctx context.Context, job Job) (Job, error) {
	began := time.Now()
	err := t.say(ctx, job, "extend", wire.WordExtend)
	if err == nil {
		job.Until = began.Add(job.hold)
	}
	return job, err
}

// Terminate gives a job up for good, and returns once it is a dead letter with the reason.
func (t *Taker) Terminate(ctx context.Context, job Job, reason string) error {
	return t.say(ctx, job, "terminate", wire.WordTerminate+" "+reason)
}

// Close stops asking, and hands back the jobs that were fetched and that Next has not returned.
func (t *Taker) Close() {
	if !t.sub.IsValid() {
		return
	}
	defer func() { _ = t.sub.Unsubscribe() }() // fails only on a closed connection
	ctx, cancel := context.WithTimeout(t.client.connection(), takeSlack)
	defer cancel()
	var spare []string
	if t.afterGap != nil {
		spare, t.afterGap = append(spare, t.afterGap.reply), nil
	}
	stop := t.request
	stop.Stop = true
	// The answer follows every job that was sent.
	for asked := t.client.nc.IsConnected() && t.ask(stop) == nil; asked && ctx.Err() == nil; {
		select {
		case a := <-t.arrivals:
			if isJob(a.Msg) {
				spare = append(spare, a.Reply)
			}
			asked = a.Subject != t.reply
		case <-ctx.Done():
		}
	}
	for _, reply := range spare {
		_ = t.client.nc.Publish(reply, []byte(wire.WordHandBack)) // otherwise it comes back when its time is up
	}
	if len(spare) > 0 {
		_ = t.client.nc.FlushWithContext(ctx) // likewise
	}
}
