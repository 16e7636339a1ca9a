package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Message is a delivery. Subscriptions of one client may be given the same bytes and headers, so leave them unchanged.
type Message struct {
	Header  nats.Header
	Payload []byte
}

// A Gap is the error by which a subscription reports that matching messages may be missing at this point. The
// subscription carries on after it.
type Gap struct {
	Reason string
	// Lost is the most messages that can be missing, or 0 if that is not known.
	Lost uint64
}

func (g *Gap) Error() string {
	if g.Lost > 0 {
		return fmt.Sprintf("gap of up to %d messages: %s", g.Lost, g.Reason)
	}
	return "gap: " + g.Reason
}

// An Option adjusts a subscription.
type Option func(*Subscription)

// Named labels the interest in the broker's status.
func Named(name string) Option { return func(s *Subscription) { s.request.Name = name } }

// InSpace subscribes to "objects" or "bids" in place of "events".
func InSpace(space Space) Option {
	return func(s *Subscription) { s.request.Space = wire.Space(space) }
}

// Local keeps the interest from other sites.
func Local() Option { return func(s *Subscription) { s.request.Local = true } }

// Select has only these fields of each payload sent, as JSON of the same shape, with numbers spelled as they were.
func Select(fields ...string) Option { return func(s *Subscription) { s.request.Select = fields } }

// Handle has messages passed to onMessage, and gaps to onGap, so that many subscriptions need no goroutine each. Next
// then returns only when the subscription ends. One goroutine calls the handlers of the whole client, so they must be
// quick, and must not close the client.
func Handle(onMessage func(Message), onGap func(*Gap)) Option {
	return func(s *Subscription) { s.onMessage, s.onGap = onMessage, onGap }
}

// Intercept shows intercept each message before the program sees it, after any interceptors given earlier. It may
// replace the message's fields, or report false to skip it.
func Intercept(intercept func(*Message) bool) Option {
	return func(s *Subscription) { s.interceptors = append(s.interceptors, intercept) }
}

// A Subscription gets the messages that match a filter: each once, in its publisher's order. If the broker retains
// messages, that holds through a restart or failover too, since the subscription resumes where it left off.
type Subscription struct {
	client       *Client
	onMessage    func(Message)
	onGap        func(*Gap)
	onCaughtUp   func()
	interceptors []func(*Message) bool
	backlog      backlog

	// asking lets one declaration or change be under way at a time, and guards request.
	asking  sync.Mutex
	request wire.Declare

	// The client's mu guards these.
	session  *session
	declared wire.Declared
	// gap is to be reported when the interest is in effect again.
	gap *Gap
	// broke is why the session was lost, and unmended why a replay will not make up for all of that.
	broke, unmended string
	// place is nil if the broker retains nothing, or the interest is thinned.
	place *place
	// linked says that other sites have sent it messages, and awaitsReplay that the one it asked for is not over.
	linked, awaitsReplay bool
}

// Subscribe declares an interest in the messages that match filter, and returns once it is in effect. A refusal is an *Error.
func (c *Client) Subscribe(ctx context.Context, filter string, options ...Option) (*Subscription, error) {
	s := &Subscription{client: c, request: wire.Declare{Filter: filter, Migrate: true}, backlog: newBacklog()}
	for _, option := range options {
		option(s)
	}
	s.awaitsReplay, s.request.Resumes = !s.request.IsZero(), s.request.Rate == 0
	s.asking.Lock()
	defer s.asking.Unlock()
	c.mu.Lock()
	c.subscriptions[s] = struct{}{}
	c.mu.Unlock()
	if err := c.declare(ctx, s); err != nil {
		s.Close()
		return nil, err
	}
	s.request.Start = wire.Start{} // declaring it again must not replay what was delivered
	return s, nil
}

// Next returns the next message, waiting for one if need be.
//
// A *Gap reports a loss, and the subscription goes on. So it does after the context's error. Any other error is its end.
func (s *Subscription) Next(ctx context.Context) (Message, error) {
	for {
		e, err := s.backlog.pop(ctx, s.client.ctx)
		if err != nil {
			return Message{}, err
		}
		if m, wanted := s.open(e); wanted {
			return m, nil
		}
		if e.gap != nil {
			return Message{}, e.gap
		}
	}
}

// open returns the message of an event, if it has one and the interceptors let it through.
func (s *Subscription) open(e event) (Message, bool) {
	if e.pace != "" {
		_ = s.client.nc.Publish(e.pace, nil) // on a broken connection the interest starts over anyway
	}
	if e.caughtUp && s.onCaughtUp != nil {
		s.onCaughtUp()
	}
	if e.msg == nil {
		return Message{}, false
	}
	if len(s.interceptors) == 0 {
		return Message{Header: e.msg.Header, Payload: e.msg.Data}, true
	}
	m := &Message{Header: e.msg.Header, Payload: e.msg.Data}
	for _, intercept := range s.interceptors {
		if !intercept(m) {
			return Message{}, false
		}
	}
	return *m, true
}

// Pending returns how many messages and gaps wait for Next.
func (s *Subscription) Pending() int { return s.backlog.len() }

// Warnings returns the broker's doubts about the filter, such as a field that it has never seen. One more is added if
// a message lacks a field of the key by which it is thinned.
func (s *Subscription) Warnings() []string {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.declared.Warnings
}

// Change replaces the filter with no gap: what matches both filters is neither missed nor repeated, and the new one
// decides on everything that is published after Change returns.
func (s *Subscription) Change(ctx context.Context, filter string) error {
	s.asking.Lock()
	defer s.asking.Unlock()
	c := s.client
	c.mu.Lock()
	current := s.session
	c.mu.Unlock()
	if current == nil {
		return errors.New("the interest is not in effect: it has ended, or is about to be declared again")
	}
	var declared wire.Declared
	if err := c.Call(ctx, wire.ChangeSubject, wire.Change{ID: current.id, Filter: filter}, &declared); err != nil {
		if _, refused := errors.AsType[*Error](err); !refused {
			c.restart(current, "a change of filter went unanswered") // so that the old filter is known to hold
		}
		return err
	}
	s.request.Filter = filter
	c.mu.Lock()
	defer c.mu.Unlock()
	s.declared = declared
	if s.place != nil && declared.Position != nil {
		s.place.sure = max(s.place.sure, declared.Position.Sequence)
	}
	return nil
}

// Close ends the interest. Next returns what had arrived already, and then ErrClosed.
func (s *Subscription) Close() { s.close(ErrClosed) }

func (s *Subscription) close(cause error) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.client.end(s, cause)
}
