package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// Watches end with the lease holder, which may not be the client's server. So one is renewed every probeEvery, and
	// all are reset if that has not worked for probeSilence.
	probeEvery   = time.Second
	probeSilence = 5 * time.Second
)

// A watcher is the watching half of a Client. It starts with the first watch.
type watcher struct {
	start    sync.Once
	incoming chan *nats.Msg
	// attention wakes dispatch, and undeclared wakes keep.
	attention, undeclared chan struct{}

	mu       sync.Mutex
	watches  map[*Watch]bool
	sessions map[*nats.Subscription]*watchSession
	// resets are for dispatch to hand on, before anything of a later session.
	resets []watchDelivery
}

// A watchSession is one declaration of a watch. After any loss it is dropped, and another declared.
type watchSession struct {
	watch *Watch
	id    string
	sub   *nats.Subscription
	// serial is that of the last event, and pace the reply subject of the last pace notice.
	serial  uint64
	pace    string
	unwatch func() bool
}

type watchDelivery struct {
	to *Watch
	event
	end error
}

func (all *watcher) enrol(c *Client, w *Watch) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.start.Do(func() {
		all.incoming, all.attention, all.undeclared = make(chan *nats.Msg, incomingMessages), make(chan struct{}, 1), make(chan struct{}, 1)
		all.watches, all.sessions = map[*Watch]bool{}, map[*nats.Subscription]*watchSession{}
		if c.ctx.Err() == nil {
			c.workers.Go(func() { all.dispatch(c.ctx) })
			c.workers.Go(func() { all.keep(c) })
			c.workers.Go(func() { all.probe(c) })
		}
	})
	all.watches[w] = true
}

// declare gives a watch a session. The caller holds w.asking.
func (w *Watch) declare(ctx context.Context) error {
	c, all, online := w.client, &w.client.watcher, w.client.connection()
	var declared wire.Declared
	if err := c.Call(ctx, wire.WatchDeclareSubject, w.request, &declared); err != nil {
		return err
	}
	s := &watchSession{watch: w, id: declared.ID}
	all.mu.Lock()
	err := ErrClosed
	if all.watches[w] {
		s.sub, err = c.nc.ChanSubscribe(declared.Subject, all.incoming)
	}
	if err == nil {
		w.session, w.warnings, all.sessions[s.sub] = s, declared.Warnings, s
		s.unwatch = context.AfterFunc(online, func() { all.restart(s, errDisconnected.Error()) })
	}
	all.mu.Unlock()
	if err != nil {
		c.tell(wire.WatchEndSubject, wire.Named{ID: s.id})
		return err
	}
	// This follows the subscription on the same connection, so the events have somewhere to go.
	if err = c.Call(ctx, wire.WatchStartSubject, wire.Named{ID: s.id}, nil); err != nil {
		all.restart(s, "the watch could not be started")
	}
	return err
}

// detach needs the lock.
func (all *watcher) detach(w *Watch) {
	if s := w.session; s != nil {
		w.session = nil
		delete(all.sessions, s.sub)
		s.unwatch()
		_ = s.sub.Unsubscribe() // fails only on a closed connection
		w.client.tell(wire.WatchEndSubject, wire.Named{ID: s.id})
	}
}

func (all *watcher) close(w *Watch, cause error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.watches[w] {
		delete(all.watches, w)
		all.detach(w)
		w.backlog.end(cause)
		w.kept.end()
	}
}

func (all *watcher) closeAll() {
	all.mu.Lock()
	watches := slices.Collect(maps.Keys(all.watches))
	all.mu.Unlock()
	for _, w := range watches {
		w.Close()
	}
}

// restart has a session replaced, unless it has been already.
func (all *watcher) restart(s *watchSession, reason string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.resets = all.drop(s, reason, all.resets)
	loop.Ring(all.attention)
}

// drop is restart with the lock held. It appends what the program is to be told.
func (all *watcher) drop(s *watchSession, reason string, out []watchDelivery) []watchDelivery {
	w := s.watch
	if w.session != s {
		return out
	}
	all.detach(w)
	if w.request.Once {
		return append(out, watchDelivery{to: w, end: refusef(wire.CodeUnavailable, "the snapshot is not whole: %s; ask again", reason)})
	}
	loop.Ring(all.undeclared)
	if s.serial == 0 { // the program has had nothing since the last reset
		return out
	}
	header := nats.Header{wire.HeaderEvent: {wire.EventReset}, wire.HeaderReason: {reason}}
	return append(out, watchDelivery{to: w, event: event{msg: &nats.Msg{Header: header}}})
}

func (all *watcher) dispatch(ctx context.Context) {
	var batch []*nats.Msg
	var deliveries []watchDelivery
	for {
		var open bool
		if batch, open = gather(ctx, batch, all.incoming, all.attention); !open {
			return
		}
		all.mu.Lock()
		deliveries, all.resets = append(deliveries, all.resets...), nil
		for _, msg := range batch {
			if s := all.sessions[msg.Sub]; s != nil {
				deliveries = all.sift(s, msg, deliveries)
			}
		}
		all.mu.Unlock()
		for _, d := range deliveries {
			if d.end != nil {
				all.close(d.to, d.end)
			} else {
				d.to.hand(d.event)
			}
		}
		clear(batch)
		clear(deliveries)
		batch, deliveries = batch[:0], deliveries[:0]
	}
}

func (all *watcher) sift(s *watchSession, msg *nats.Msg, out []watchDelivery) []watchDelivery {
	w := s.watch
	if msg.Subject == "" { // from probe
		return all.drop(s, "the broker restarted, or the watch's lease ran out", out)
	}
	if code, _ := strconv.Atoi(msg.Header.Get(wire.HeaderServiceErrorCode)); code != 0 {
		refusal := &Error{Code: code, Description: msg.Header.Get(wire.HeaderServiceError)}
		if code == wire.CodeUnavailable && !w.request.Once {
			return all.drop(s, refusal.Description, out)
		}
		delete(all.sessions, s.sub)
		return append(out, watchDelivery{to: w, end: refusal})
	}
	serial, _ := strconv.ParseUint(msg.Header.Get(wire.HeaderSerial), 10, 64) // one that is lacking is not the next
	switch paces := msg.Reply != ""; {
	case !paces && serial == s.serial+1:
		s.serial = serial
		return append(out, watchDelivery{to: w, event: event{msg: msg}})
	case !paces || serial != s.serial:
		return all.drop(s, "some events were lost on their way", out)
	case msg.Reply == s.pace && w.backlog.len() > 0: // it waits there already
		return out
	}
	s.pace = msg.Reply
	return append(out, watchDelivery{to: w, event: event{pace: msg.Reply}})
}

// keep declares again the watches that have lost their sessions.
func (all *watcher) keep(c *Client) {
	patience, pauses := firstPatience, loop.Backoff{First: retryEvery / 2, Last: 4 * retryEvery}
	for c.ctx.Err() == nil {
		if !loop.Sleep(c.ctx, time.Hour, all.undeclared) {
			continue
		}
		err := all.redeclare(c, patience)
		if err == nil {
			pauses.Reset()
			patience = firstPatience
			continue
		}
		if errors.Is(err, context.DeadlineExceeded) {
			patience = min(4*patience, time.Minute)
		}
		pauses.Wait(c.ctx)
		loop.Ring(all.undeclared)
	}
}

func (all *watcher) redeclare(c *Client, patience time.Duration) error {
	if !c.nc.IsConnected() {
		return errDisconnected
	}
	lacks := func(w *Watch) bool { return all.watches[w] && w.session == nil && !w.request.Once }
	all.mu.Lock()
	lacking := slices.DeleteFunc(slices.Collect(maps.Keys(all.watches)), func(w *Watch) bool { return !lacks(w) })
	all.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(32)
	for _, w := range lacking {
		group.Go(func() error {
			w.asking.Lock()
			defer w.asking.Unlock()
			all.mu.Lock()
			stillLacks := lacks(w)
			all.mu.Unlock()
			if !stillLacks {
				return nil
			}
			ctx, cancel := context.WithTimeout(c.ctx, patience)
			defer cancel()
			err := w.declare(ctx)
			if refusal, is := errors.AsType[*Error](err); is && refusal.Code < wire.CodeLimit {
				all.close(w, err)
			}
			return err
		})
	}
	return group.Wait()
}

// probe renews the leases, and finds out when the sessions have gone.
func (all *watcher) probe(c *Client) {
	for renewed, heard := time.Now(), time.Now(); loop.Rest(c.ctx, probeEvery); {
		sessions, whole := map[string]*watchSession{}, time.Since(renewed) >= renewEvery
		all.mu.Lock()
		for _, s := range all.sessions {
			if sessions[s.id] = s; !whole {
				break
			}
		}
		all.mu.Unlock()
		unknown, err := c.renewLeases(wire.WatchRenewSubject, slices.Collect(maps.Keys(sessions)), probeSilence/2)
		for _, id := range unknown {
			select { // this waits its turn, as what came before it may say why the watch ended
			case all.incoming <- &nats.Msg{Sub: sessions[id].sub}:
			case <-c.ctx.Done():
			}
		}
		if len(unknown) > 0 && !whole {
			renewed = time.Time{} // so the others are likely to have gone too
		} else if whole && err == nil {
			renewed = time.Now()
		}
		if err == nil {
			heard = time.Now()
		} else if time.Since(heard) >= probeSilence {
			all.restartAll("the broker does not answer")
		}
	}
}

func (all *watcher) restartAll(reason string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.sessions {
		all.resets = all.drop(s, reason, all.resets)
	}
	loop.Ring(all.attention)
}
