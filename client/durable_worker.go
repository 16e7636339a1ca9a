package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A Worker reads a durable interest. The workers of one interest share its messages. A Worker is for one goroutine.
type Worker struct {
	// Ahead is the most messages that Next fetches at a time: 1 unless it is changed. More is faster, but the time for
	// acknowledging each starts when it is fetched.
	Ahead int

	client *Client
	name   DurableName
	puller *stream.Puller
	// online ends when the connection on which the puller asked breaks.
	online context.Context
	// afterGap is the message that waits while the gap before it is reported.
	afterGap *nats.Msg
}

// A Delivery is a message of a durable interest. Unless it is acknowledged in time, it is delivered again.
type Delivery struct {
	Message
	// Count is 1 for the message's first delivery.
	Count int
	reply string
}

// Work returns a Worker on a durable interest that AddDurable, UpdateDurable or Durables described.
func (c *Client) Work(durable DurableInfo) (*Worker, error) {
	if durable.To != "" {
		return nil, fmt.Errorf("the durable interest %q forwards its messages to %s; read them from stream %s", durable.Name, durable.To, durable.ToStream)
	}
	if durable.Queue {
		return nil, fmt.Errorf("the durable interest %q is a queue; take its jobs with 'coppice take %[1]s', or in Go with Take", durable.Name)
	}
	if here := c.nc.ConnectedClusterName(); durable.Cluster != "" && here != durable.Cluster && c.nc.IsConnected() {
		return nil, fmt.Errorf("the durable interest %q is stored in the broker, and cannot be read through server %s, which is only joined to it; "+
			"connect to the broker's own port, or have an interest forward into a stream there with 'coppice interest add --to'", durable.Name, c.nc.ConnectedServerName())
	}
	puller, err := stream.NewPuller(c.nc, durable.Stream, durable.Consumer)
	if err != nil {
		return nil, err
	}
	return &Worker{Ahead: 1, client: c, name: DurableName{Name: durable.Name, Owner: durable.Owner}, puller: puller, online: c.connection()}, nil
}

// Next returns the next message, waiting for one, and for the broker, as long as it takes.
//
// A *Gap reports that the interest has lost messages. The Worker goes on after it, and after the context's error.
func (w *Worker) Next(ctx context.Context) (Delivery, error) {
	if msg := w.afterGap; msg != nil {
		w.afterGap = nil
		return delivered(msg), nil
	}
	for {
		msg, err := w.pull(ctx)
		switch {
		case errors.Is(err, stream.ErrUnanswered):
			if err := w.resume(ctx); err != nil {
				return Delivery{}, err
			}
		case errors.Is(err, nats.ErrConnectionClosed):
			return Delivery{}, ErrClosed
		case err != nil:
			return Delivery{}, err
		case gapBefore(msg) != nil:
			w.afterGap = msg
			return Delivery{}, gapBefore(msg)
		default:
			return delivered(msg), nil
		}
	}
}

// gapBefore returns what a durable interest lost just before a message, or nil.
func gapBefore(msg *nats.Msg) *Gap {
	if msg.Header.Get(wire.HeaderLost) == "" {
		return nil
	}
	lost, _ := strconv.ParseUint(msg.Header.Get(wire.HeaderLost), 10, 64) // 0 stands for unknown
	return &Gap{Reason: "the durable interest had to drop them; the broker's log says why", Lost: lost}
}

func (w *Worker) pull(ctx context.Context) (*nats.Msg, error) {
	if msg, err := w.puller.Arrived(); msg != nil || err != nil {
		return msg, err
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	waiting, cancel := context.WithCancel(w.online)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	msg, err := w.puller.Next(waiting, max(w.Ahead, 1))
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = ctx.Err()
	case w.online.Err() != nil:
		w.puller.Forget()
		err = stream.ErrUnanswered
	}
	return msg, err
}

// resume waits until the broker says that the interest is there. By then a broker that has restarted has put the
// messages that were in flight back at the front.
func (w *Worker) resume(ctx context.Context) error {
	c := w.client
	if cause := context.Cause(w.online); errors.Is(cause, nats.ErrPermissionViolation) && strings.Contains(cause.Error(), "CONSUMER.MSG.NEXT") {
		w.online = c.connection()
		return fmt.Errorf("read the durable interest %q: %w", w.name.Name, cause)
	}
	retry := loop.Backoff{First: 50 * time.Millisecond, Last: retryEvery}
	for began := time.Now(); ; {
		select {
		case <-time.After(retry.Next()):
		case <-c.ctx.Done():
			return ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
		online := c.connection()
		asking, cancel := context.WithTimeout(ctx, time.Second+min(time.Since(began)/4, 10*time.Second)) // a dying node never answers
		err := c.Call(asking, wire.DurableListSubject, wire.DurableQuery{Name: w.name.Name, Owner: w.name.Owner}, nil)
		cancel()
		if err == nil {
			w.online = online
			return nil
		}
		if refusal, ok := errors.AsType[*Error](err); ok && refusal.Code < wire.CodeInternal {
			return err
		}
	}
}

func delivered(msg *nats.Msg) Delivery {
	maps.DeleteFunc(msg.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Nats-") })
	return Delivery{Message: Message{Header: msg.Header, Payload: msg.Data}, Count: int(stream.DeliveryOf(msg).Count), reply: msg.Reply}
}

// Ack says that messages are dealt with, and returns once the broker has heard. If it fails, they may be delivered again.
func (w *Worker) Ack(ctx context.Context, deliveries ...Delivery) error {
	if len(deliveries) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	defer context.AfterFunc(w.client.connection(), cancel)()
	// What is sent to a node that is dying is never answered, and an acknowledgement can safely be repeated.
	for wait := time.Second; ; wait += time.Second / 2 {
		err := w.ackWithin(ctx, wait, deliveries)
		if err == nil {
			return nil
		}
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return fmt.Errorf("acknowledge: %w", err)
		}
	}
}

func (w *Worker) ackWithin(ctx context.Context, wait time.Duration, deliveries []Delivery) error {
	nc, last := w.client.nc, len(deliveries)-1
	for _, d := range deliveries[:last] {
		if err := nc.Publish(d.reply, nil); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	_, err := nc.RequestWithContext(ctx, deliveries[last].reply, nil) // the server takes them in order
	return err
}

// Retry gives a message back, to be delivered again after delay. That counts toward its delivery limit.
func (w *Worker) Retry(d Delivery, delay time.Duration) error {
	if err := w.client.nc.Publish(d.reply, []byte(handBack(delay))); err != nil {
		return fmt.Errorf("give a message back: %w", err)
	}
	return nil
}

func handBack(delay time.Duration) string {
	if delay > 0 {
		return fmt.Sprintf(`%s {"delay":%d}`, wire.WordHandBack, delay)
	}
	return wire.WordHandBack
}

// Terminate gives a message up for good, and returns once it is a dead letter with the reason.
func (w *Worker) Terminate(ctx context.Context, d Delivery, reason string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	err := w.client.whileOnline(ctx, func(ctx context.Context) error {
		_, err := w.client.nc.RequestWithContext(ctx, d.reply, []byte(wire.WordTerminate+" "+reason))
		return err
	})
	if err != nil {
		return fmt.Errorf("terminate a message: %w", err)
	}
	return nil
}

// Close gives back the messages that were fetched and that Next has not returned.
func (w *Worker) Close() {
	ctx, cancel := context.WithTimeout(w.client.connection(), 2*time.Second)
	defer cancel()
	w.puller.Stop(ctx)
	for msg := w.afterGap; ; {
		if msg != nil {
			_ = w.client.nc.Publish(msg.Reply, []byte(wire.WordHandBack)) // otherwise it comes back when its time is up
		}
		msg, _ = w.puller.Arrived()
		if msg == nil {
			break
		}
	}
	w.afterGap = nil
}
