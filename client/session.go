package client

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/interceptors/migration"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	renewEvery = 10 * time.Second
	retryEvery = 250 * time.Millisecond
	// firstPatience is how long a declaration after a break is waited for at first. One that meets a change of the lease
	// holder through an attached NATS is never answered.
	firstPatience = 3 * time.Second
)

// A session is one declaration of a subscription's interest. After anything that could have lost a marker, the session
// is dropped and another declared, with a private subject of its own, so that no stale message or notice reaches it.
type session struct {
	subscription *Subscription
	id           string
	private      *nats.Subscription
	migration    migration.Receiver
	// early is what arrived after a gap, while some node may not have been serving the session yet. It waits, so that
	// nothing is missing once the gap has been reported.
	early []*nats.Msg

	phase phase
	// held is what has arrived while it is joining, and replayed the sequence at which its replay ended.
	held      []*nats.Msg
	heldBytes int
	replayed  uint64
}

// declare gives a subscription a session. The caller holds s.asking.
func (c *Client) declare(ctx context.Context, s *Subscription) error {
	epoch := c.nc.Stats().Reconnects
	declared, start, err := c.request(ctx, s)
	if err != nil {
		return err
	}
	current, err := c.attach(s, declared, start, epoch)
	if err != nil {
		c.tell(wire.EndSubject, wire.Named{ID: declared.ID})
		return err
	}
	// This follows the subscription on the same connection, so its answer means that deliveries have somewhere to go.
	if err := c.Call(ctx, wire.StartSubject, wire.Named{ID: declared.ID}, nil); err != nil {
		c.restart(current, "the interest could not be started")
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.gap != nil {
		c.resumed = append(c.resumed, current)
		loop.Ring(c.attention)
	}
	return nil
}

// request declares an interest, from its place if it has one that the broker knows.
func (c *Client) request(ctx context.Context, s *Subscription) (declared wire.Declared, _ wire.Start, err error) {
	request := s.request
	request.Cluster = c.nc.ConnectedClusterName()
	c.mu.Lock()
	place, after, resuming := s.place, s.resumeFrom(), !s.awaitsReplay
	c.mu.Unlock()
	if after != nil {
		request.Start = wire.Start{After: after, Resuming: resuming}
		err = c.Call(ctx, wire.DeclareSubject, request, &declared)
		if refusal, refused := errors.AsType[*Error](err); err != nil && (!refused || refusal.Code != wire.CodeBadRequest) {
			return declared, request.Start, err
		}
		if declared.Position != nil && declared.Position.Stream == place.Stream {
			return declared, request.Start, nil
		}
		if err == nil {
			c.tell(wire.EndSubject, wire.Named{ID: declared.ID})
		}
		c.mu.Lock()
		s.place = nil // the broker has another store now, or none
		c.mu.Unlock()
		declared, request.Start = wire.Declared{}, wire.Start{}
	}
	err = c.Call(ctx, wire.DeclareSubject, request, &declared)
	return declared, request.Start, err
}

func (c *Client) attach(s *Subscription, declared wire.Declared, start wire.Start, epoch uint64) (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkEpoch()
	if _, open := c.subscriptions[s]; !open {
		return nil, ErrClosed
	}
	if c.epoch != epoch {
		return nil, errDisconnected
	}
	private, err := c.nc.ChanSubscribe(declared.Subject, c.incoming)
	if err != nil {
		return nil, err
	}
	if declared.Attached && !c.hearsAttached {
		_, err := c.nc.Subscribe(wire.Attached, func(*nats.Msg) { loop.Ring(c.reattached) })
		c.hearsAttached = err == nil // without it, the next renewal finds out
	}
	s.session, s.declared = &session{subscription: s, id: declared.ID, private: private}, declared
	s.settle(declared, start)
	c.routes[private] = &route{sub: private, sessions: []*session{s.session}, private: s}
	return s.session, nil
}

// detach drops a subscription's session, if it has one. The caller holds mu.
func (c *Client) detach(s *Subscription) {
	old := s.session
	if old == nil {
		return
	}
	s.session = nil
	for _, subject := range old.migration.Held() {
		c.release(old, subject)
	}
	c.unroute(old.private)
	c.tell(wire.EndSubject, wire.Named{ID: old.id})
}

// end closes a subscription for good. The caller holds mu.
func (c *Client) end(s *Subscription, cause error) {
	if _, open := c.subscriptions[s]; open {
		delete(c.subscriptions, s)
		c.detach(s)
		s.backlog.end(cause)
	}
}

// restart has a session replaced, unless it has been already.
func (c *Client) restart(old *session, reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.restartLocked(old, reason)
}

func (c *Client) restartLocked(old *session, reason string) {
	if old == nil || old.subscription.session != old {
		return
	}
	s := old.subscription
	c.detach(s)
	if s.gap == nil {
		s.gap, s.broke = &Gap{Reason: reason}, reason
	}
	loop.Ring(c.undeclared)
}

// checkEpoch restarts every session if the connection has been replaced. The caller holds mu.
//
// The count goes up before anything arrives on the new connection, whereas its callback may run at any time after.
func (c *Client) checkEpoch() {
	epoch := c.nc.Stats().Reconnects
	if epoch == c.epoch {
		return
	}
	c.epoch = epoch
	for s := range c.subscriptions {
		c.restartLocked(s.session, errDisconnected.Error())
	}
}

// tell sends a request whose answer does not matter. If it is lost, a lease or a reminder makes up for it.
func (c *Client) tell(subject string, request any) {
	if body, err := json.Marshal(request); err == nil {
		_ = c.nc.Publish(subject, body)
	}
}

// keep renews the leases, and declares again the interests that have lost their sessions.
func (c *Client) keep() {
	renewal := time.NewTicker(renewEvery)
	defer renewal.Stop()
	var retry <-chan time.Time
	var last *mark
	patience := firstPatience
	undeclared, pauses := c.undeclared, loop.Backoff{First: retryEvery / 2, Last: retryEvery}
	for {
		select {
		case <-renewal.C:
			c.renew(renewEvery)
			asking, cancel := context.WithTimeout(c.ctx, 2*time.Second)
			last = c.askPosition(asking, last)
			cancel()
			continue
		case <-c.reattached:
			c.renew(firstPatience)
			continue
		case <-undeclared:
		case <-retry:
		case <-c.ctx.Done():
			return
		}
		retry, undeclared = nil, c.undeclared
		if err := c.redeclare(patience); err == nil {
			pauses.Reset()
			patience = firstPatience
		} else {
			retry, undeclared = time.After(pauses.Next()), nil
			if errors.Is(err, context.DeadlineExceeded) {
				patience = min(4*patience, time.Minute)
			}
		}
	}
}

// redeclare gives every subscription a session, and waits for each so long.
func (c *Client) redeclare(patience time.Duration) error {
	if !c.nc.IsConnected() {
		return errDisconnected
	}
	var lacking []*Subscription
	c.mu.Lock()
	for s := range c.subscriptions {
		if s.session == nil && s.gap != nil {
			lacking = append(lacking, s)
		}
	}
	c.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(32)
	for _, s := range lacking {
		group.Go(func() error {
			s.asking.Lock()
			defer s.asking.Unlock()
			ctx, cancel := context.WithTimeout(c.ctx, patience)
			defer cancel()
			err := c.declare(ctx, s)
			if refusal, ok := errors.AsType[*Error](err); ok && (refusal.Code == wire.CodeBadRequest || refusal.Code == wire.CodeForbidden) {
				s.close(err)
			}
			return err
		})
	}
	return group.Wait()
}

func (c *Client) renew(patience time.Duration) {
	sessions := map[string]*session{}
	var ids []string
	c.mu.Lock()
	for s := range c.subscriptions {
		if s.session != nil {
			sessions[s.session.id], ids = s.session, append(ids, s.session.id)
		}
	}
	c.mu.Unlock()
	unknown, _ := c.renewLeases(wire.RenewSubject, ids, patience) // a lease outlasts several renewals, and the next one finds out if it has not
	for _, id := range unknown {
		c.restart(sessions[id], "the broker restarted, or the interest's lease ran out")
	}
}

// renewLeases returns the interests or watches that the broker does not know, as far as it got before any error.
func (c *Client) renewLeases(subject string, ids []string, patience time.Duration) (unknown []string, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	for some := range slices.Chunk(ids, 1000) {
		var renewed wire.Renewed
		if err := c.Call(ctx, subject, wire.Renew{IDs: some}, &renewed); err != nil {
			return unknown, err
		}
		unknown = append(unknown, renewed.Unknown...)
	}
	return unknown, nil
}
