package client

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"unique"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	incomingMessages = 1 << 17
	dispatchBatch    = 256
	// earlyMessages bounds a session's early messages. With more, its gap is reported at once.
	earlyMessages = 1 << 14
)

// A receiver is the subscribing half of a Client.
type receiver struct {
	// incoming is fed by every NATS subscription. Being one channel, it keeps the order in which the server sent.
	incoming chan *nats.Msg
	// attention wakes dispatch, and undeclared and reattached wake keep.
	attention, undeclared, reattached chan struct{}

	mu            sync.Mutex
	epoch         uint64
	subscriptions map[*Subscription]struct{}
	routes        map[*nats.Subscription]*route
	covers        map[string]*route
	// resumed are the sessions that are in effect after a gap which has yet to be reported.
	resumed []*session
	// mark is the one that is on its way through incoming.
	mark *mark
	// hearsAttached says that the client has subscribed to wire.Attached.
	hearsAttached bool
}

func newReceiver() receiver {
	return receiver{
		incoming:  make(chan *nats.Msg, incomingMessages),
		attention: make(chan struct{}, 1), undeclared: make(chan struct{}, 1), reattached: make(chan struct{}, 1),
		subscriptions: map[*Subscription]struct{}{}, routes: map[*nats.Subscription]*route{}, covers: map[string]*route{},
	}
}

// A route is a NATS subscription and the sessions that it serves. Sessions share the subjects of their covers, so a
// channel's message crosses the connection once for each subject, however many interests it serves.
type route struct {
	sub *nats.Subscription
	// private is the subscription whose private subject this is, if it is no cover.
	private  *Subscription
	sessions []*session
	// takers repeat what the sessions' migrations accept through a cover's subject, so that a delivery reads none of them.
	takers []taker
}

// A taker is a subscription that is due a route's messages from one sorter.
type taker struct {
	sorter unique.Handle[string]
	to     *Subscription
}

type delivery struct {
	to *Subscription
	event
	// end, if set, ends the subscription, after the deliveries before it.
	end *Error
}

// dispatch hands what arrives to the subscriptions. Handlers run outside the lock, so that they can call the client.
func (c *Client) dispatch() {
	var batch []*nats.Msg
	var deliveries []delivery
	for {
		var open bool
		if batch, open = gather(c.ctx, batch, c.incoming, c.attention); !open {
			return
		}
		deliveries = c.sift(batch, deliveries)
		for _, d := range deliveries {
			if d.end != nil {
				d.to.close(d.end)
			} else {
				d.to.hand(d.event)
			}
		}
		clear(batch)
		clear(deliveries)
		batch, deliveries = batch[:0], deliveries[:0]
	}
}

// gather waits for a message or for attention, and appends what has arrived. It reports false once ctx has ended.
func gather(ctx context.Context, batch []*nats.Msg, incoming <-chan *nats.Msg, attention <-chan struct{}) ([]*nats.Msg, bool) {
	select {
	case msg := <-incoming:
		batch = append(batch, msg)
	case <-attention:
	case <-ctx.Done():
		return batch, false
	}
	for n := min(len(incoming), dispatchBatch); n > 0; n-- {
		batch = append(batch, <-incoming)
	}
	return batch, true
}

func (s *Subscription) hand(e event) {
	if s.onMessage == nil {
		s.backlog.push(e)
	} else if m, wanted := s.open(e); wanted {
		s.onMessage(m)
	} else if e.gap != nil && s.onGap != nil {
		s.onGap(e.gap)
	}
}

// sift appends to out what a batch holds for each subscription.
func (c *Client) sift(batch []*nats.Msg, out []delivery) []delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkEpoch()
	if len(c.incoming)+len(batch) >= cap(c.incoming) { // only a full channel drops, and only this goroutine empties it
		c.checkDrops()
	}
	for _, resumed := range c.resumed {
		out = c.resume(resumed, out)
	}
	c.resumed = nil
	for _, msg := range batch {
		switch r := c.routes[msg.Sub]; {
		case c.mark != nil && msg == c.mark.msg:
			c.mark.reach()
			c.mark = nil
		case r == nil: // its sessions have moved on
		case r.private != nil && r.private.gap != nil:
			s := r.sessions[0]
			s.early = append(s.early, msg)
			if len(s.early) >= earlyMessages {
				out = c.resume(s, out)
			}
		case r.private != nil && msg.Header == nil: // so no notice, and its session need not be read
			out = c.admit(r.private, msg, out)
		case r.private != nil:
			out = c.siftPrivate(r.sessions[0], msg, out)
		default:
			sorter := msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:]
			for _, t := range r.takers {
				if t.sorter.Value() == sorter {
					out = c.admit(t.to, msg, out)
				}
			}
		}
	}
	return out
}

// resume reports the gap before a session, and then what has arrived since.
func (c *Client) resume(s *session, out []delivery) []delivery {
	to := s.subscription
	if to.session == s && to.gap != nil {
		out, to.gap, to.unmended = append(out, delivery{to: to, event: event{gap: to.gap}}), nil, ""
	}
	for _, msg := range s.early {
		if to.session == s {
			out = c.siftPrivate(s, msg, out)
		}
	}
	s.early = nil
	return out
}

func (c *Client) checkDrops() {
	for _, r := range c.routes {
		if dropped, _ := r.sub.Dropped(); dropped > 0 {
			for _, s := range slices.Clone(r.sessions) {
				c.restartLocked(s, "the client fell behind, and its buffer was full")
			}
		}
	}
}

func (c *Client) siftPrivate(s *session, msg *nats.Msg, out []delivery) []delivery {
	to := s.subscription
	if msg.Header == nil || msg.Header.Get(wire.HeaderNotice) == "" {
		return c.admit(to, msg, out)
	}
	var notice wire.Notice
	if err := json.Unmarshal(msg.Data, &notice); err != nil {
		c.restartLocked(s, "a notice from the broker could not be read")
		return out
	}
	switch notice.Kind {
	case wire.NoticeOffer, wire.NoticeMarker:
		c.migrate(s, notice)
	case wire.NoticeGap:
		out = append(out, delivery{to: to, event: event{gap: &Gap{Reason: notice.Reason, Lost: notice.Lost}}})
	case wire.NoticePace:
		out = append(out, delivery{to: to, event: event{pace: msg.Reply}})
	case wire.NoticeWarning:
		if !slices.Contains(to.declared.Warnings, notice.Reason) {
			to.declared.Warnings = append(slices.Clip(to.declared.Warnings), notice.Reason)
		}
	case wire.NoticeAgreed:
		to.declared.Agreed, to.linked = notice.Agreed, to.linked || len(notice.Agreed) > 0
	case wire.NoticeJoining:
		s.phase = joining
	case wire.NoticeCaughtUp:
		out = c.caughtUp(s, notice.Sequence, out)
	case wire.NoticeReset:
		if notice.Unretained {
			to.unmended = "some were never retained"
		}
		c.restartLocked(s, notice.Reason)
	case wire.NoticeEnded:
		out = append(out, delivery{to: to, end: &Error{Code: wire.CodeLimit, Description: notice.Reason}})
	}
	return out
}

// migrate follows an offer or a marker.
func (c *Client) migrate(s *session, notice wire.Notice) {
	steps := s.migration.Handle(notice)
	for _, subject := range steps.Subscribe {
		if err := c.hold(s, subject); err != nil {
			c.restartLocked(s, "could not subscribe to a channel: "+err.Error())
			break
		}
	}
	for _, subject := range steps.Unsubscribe {
		c.release(s, subject)
	}
	if s.subscription.session != s {
		return
	}
	t := taker{unique.Make(notice.Sorter), s.subscription}
	for _, subject := range s.migration.Held() {
		r := c.covers[subject]
		r.takers = slices.DeleteFunc(r.takers, func(old taker) bool { return old == t })
		if s.migration.Accepts(notice.Sorter, subject) {
			r.takers = append(r.takers, t)
		}
	}
	if steps.Confirm {
		c.tell(wire.ConfirmPrefix+notice.Sorter, wire.Confirm{ID: s.id, Offer: notice.Offer})
	}
}

func (c *Client) hold(s *session, subject string) error {
	if r := c.covers[subject]; r != nil {
		r.sessions = append(r.sessions, s)
		return nil
	}
	sub, err := c.nc.ChanSubscribe(subject, c.incoming)
	if err != nil {
		return err
	}
	r := &route{sub: sub, sessions: []*session{s}}
	c.covers[subject], c.routes[sub] = r, r
	return c.passWithdrawals()
}

// passWithdrawals has a clustered server finish telling its routes of subjects that other clients have left, since one
// may be a cover that this client is about to confirm. The server tells them of one subject at a time, so a new one will do.
func (c *Client) passWithdrawals() error {
	if c.nc.ConnectedClusterName() == "" {
		return nil
	}
	sub, err := c.nc.ChanSubscribe(c.nc.NewInbox(), c.incoming)
	if err != nil {
		return err
	}
	return sub.Unsubscribe()
}

func (c *Client) release(s *session, subject string) {
	r := c.covers[subject]
	if r == nil {
		return
	}
	r.takers = slices.DeleteFunc(r.takers, func(t taker) bool { return t.to == s.subscription })
	r.sessions = slices.DeleteFunc(r.sessions, func(held *session) bool { return held == s })
	if len(r.sessions) == 0 {
		delete(c.covers, subject)
		c.unroute(r.sub)
	}
}

func (c *Client) unroute(sub *nats.Subscription) {
	delete(c.routes, sub)
	_ = sub.Unsubscribe() // fails only on a closed connection
}
