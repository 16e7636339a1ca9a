package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// responderGroup is the queue group of every Responder, so that those with one filter share its requests.
const responderGroup = "coppice"

// Ask sends a request to one responder whose filter matches, and returns its answer. With none, the error is
// nats.ErrNoResponders. A refusal, by the broker or by the responder, is an *Error. Without a deadline it waits 30 seconds.
func (c *Client) Ask(ctx context.Context, payload []byte, header nats.Header) (answer Message, _ error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
	}
	err := c.whileOnline(ctx, func(ctx context.Context) error {
		msg, err := c.nc.RequestMsgWithContext(ctx, &nats.Msg{Subject: wire.Ask, Header: header, Data: payload})
		if err != nil {
			return err
		}
		answer = Message{Header: msg.Header, Payload: msg.Data}
		return wire.Decode(msg, nil)
	})
	return answer, err
}

// A Responder gets the requests that match its filter, or its share of them. It is safe for concurrent use.
type Responder struct {
	sub *nats.Subscription
}

// A Request awaits its answer.
type Request struct {
	Message
	msg *nats.Msg
}

// Answer returns a Responder for the requests that match a filter, once the server has its subscription. If the broker
// refuses it, as for a quota, Next returns that as an *Error.
func (c *Client) Answer(ctx context.Context, source string) (*Responder, error) {
	subject := wire.AnswerSubject(source)
	_, err := wire.ParseAnswer(subject)
	if err == nil {
		_, err = filter.Parse(source)
	}
	if err != nil {
		refusal := *wire.Refusal(err)
		refusal.Code = wire.CodeBadRequest
		return nil, public(&refusal)
	}
	sub, err := c.nc.QueueSubscribeSync(subject, responderGroup)
	if err != nil {
		return nil, fmt.Errorf("listen for requests: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	err = c.nc.FlushWithContext(ctx)
	if denied := c.nc.LastError(); errors.Is(denied, nats.ErrPermissionViolation) && strings.Contains(denied.Error(), strconv.Quote(subject)) {
		err = refusef(wire.CodeForbidden, "to answer requests, a login needs the role subscriber, and no filter that bounds it")
	}
	if err != nil {
		_ = sub.Unsubscribe() // fails only on a closed connection
		return nil, err
	}
	return &Responder{sub}, nil
}

// Next returns the next request, waiting for one if need be. A *Gap reports requests that there was no room for. The
// Responder goes on after it, and after the context's error.
func (r *Responder) Next(ctx context.Context) (Request, error) {
	msg, err := r.sub.NextMsgWithContext(ctx)
	switch {
	case errors.Is(err, nats.ErrSlowConsumer):
		return Request{}, &Gap{Reason: "requests came faster than they were read"}
	case errors.Is(err, nats.ErrBadSubscription), errors.Is(err, nats.ErrConnectionClosed):
		return Request{}, ErrClosed
	case err == nil:
		err = wire.Decode(msg, nil) // no caller can set the header of a refusal
	}
	if err != nil {
		return Request{}, public(err)
	}
	return Request{Message{Header: msg.Header, Payload: msg.Data}, msg}, nil
}

// Close has no more requests sent. Next returns those that are on their way, and then ErrClosed.
func (r *Responder) Close() { _ = r.sub.Drain() } // fails only if it is closed already

// Respond answers the request, unless its caller wants no answer.
func (r Request) Respond(payload []byte, header nats.Header) error {
	return r.respond(&nats.Msg{Header: header, Data: payload})
}

// Refuse answers with an error, as NATS services do. The code has the meaning that HTTP gives it.
func (r Request) Refuse(code int, description string) error {
	return r.respond(wire.Refuse("", wire.Errorf(code, "%s", description)))
}

func (r Request) respond(answer *nats.Msg) error {
	if r.msg.Reply == "" {
		return nil
	}
	if err := r.msg.RespondMsg(answer); err != nil {
		return fmt.Errorf("answer a request: %w", err)
	}
	return nil
}
