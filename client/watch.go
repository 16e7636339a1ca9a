package client

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

// An EventKind says what an Event is.
type EventKind string

// The kinds of event.
const (
	// Enter has a record that did not match before, Update one that did and still does, and Leave one that no longer does.
	Enter  EventKind = wire.EventEnter
	Update EventKind = wire.EventUpdate
	Leave  EventKind = wire.EventLeave
	// Ready ends a snapshot, or the difference that Change makes.
	Ready EventKind = wire.EventReady
	// Reset says to forget every record. A new snapshot follows when the broker can give one.
	Reset EventKind = wire.EventReset
	// Warning says that the view itself may lack records, or have old ones.
	Warning EventKind = wire.EventWarning
)

// An Event is what a watch is told.
type Event struct {
	Kind EventKind
	// Key is a JSON array, with a value for each of the view's key fields. Equal keys are spelled alike.
	Key string
	// Reason is "filter", "deleted", "expired", "rights" or "full" for a Leave, and a sentence for a Reset or a Warning.
	Reason string
	// Message is the record. That of a Leave is the one that no longer matches, or else the last; for "rights" there is none.
	Message
}

// A WatchOption adjusts a watch.
type WatchOption func(*Watch)

// Fields has only these fields of each record sent, with those of the key, as JSON. An update that changes none is skipped.
func Fields(fields ...string) WatchOption { return func(w *Watch) { w.request.Select = fields } }

// KeyRate has at most so many events sent a second for each key. Changes are merged, and a Leave is never held back.
func KeyRate(rate float64) WatchOption { return func(w *Watch) { w.request.Rate = rate } }

// CountBy watches the number of matching records for each value of a field. A value is a key, with a record such as {"count":3}.
func CountBy(field string) WatchOption { return func(w *Watch) { w.request.CountBy = field } }

// AsJSON has binary and compressed records sent as JSON.
func AsJSON() WatchOption { return func(w *Watch) { w.request.JSON = true } }

// OnEvent has events passed to onEvent, and Next then returns only when the watch ends. One goroutine calls the
// handlers of all the client's watches, so they must be quick, and must not wait for the client.
func OnEvent(onEvent func(Event)) WatchOption { return func(w *Watch) { w.onEvent = onEvent } }

// Keep has the client keep the matching records, for Records. Next then returns only when the watch ends, and OnEvent
// can say when they have changed.
func Keep() WatchOption {
	return func(w *Watch) { w.kept = &kept{latest: map[string]Message{}} }
}

// A Watch gets the records of a view that match a filter, then Ready, and then what enters, changes and leaves. After any
// break it gives a Reset, and starts again by itself.
type Watch struct {
	client  *Client
	onEvent func(Event)
	kept    *kept
	backlog backlog

	// asking lets one declaration or change be under way at a time, and guards request.
	asking  sync.Mutex
	request wire.Watch

	// The watcher's lock guards these.
	session  *watchSession
	warnings []string
}

// Watch returns once the watch is in effect. Its snapshot has all that was acknowledged before the call. A refusal is an *Error.
func (c *Client) Watch(ctx context.Context, view, filter string, options ...WatchOption) (*Watch, error) {
	w := &Watch{client: c, request: wire.Watch{View: view, Filter: filter, Paced: true}, backlog: newBacklog()}
	for _, option := range options {
		option(w)
	}
	w.asking.Lock()
	defer w.asking.Unlock()
	c.watcher.enrol(c, w)
	if err := w.declare(ctx); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Next returns the next event, waiting for one if need be. The watch goes on after the context's error. Any other is its end.
func (w *Watch) Next(ctx context.Context) (Event, error) {
	for {
		e, err := w.backlog.pop(ctx, w.client.ctx)
		if err != nil {
			return Event{}, err
		}
		if e.msg != nil {
			return eventOf(e.msg), nil
		}
		w.answer(e.pace)
	}
}

func (w *Watch) answer(pace string) {
	_ = w.client.nc.Publish(pace, nil) // the broker asks again
}

// hand passes on an event or a pace notice. Only the watcher's goroutine calls it.
func (w *Watch) hand(e event) {
	switch {
	case w.onEvent == nil && w.kept == nil:
		w.backlog.push(e)
	case e.msg == nil:
		w.answer(e.pace)
	default:
		event := eventOf(e.msg)
		if w.kept != nil {
			w.kept.apply(event)
		}
		if w.onEvent != nil {
			w.onEvent(event)
		}
	}
}

func eventOf(msg *nats.Msg) Event {
	h := msg.Header
	e := Event{Kind: EventKind(h.Get(wire.HeaderEvent)), Key: h.Get(wire.HeaderKey), Reason: h.Get(wire.HeaderReason)}
	for _, name := range [...]string{wire.HeaderEvent, wire.HeaderKey, wire.HeaderReason, wire.HeaderSerial} {
		delete(h, name)
	}
	if e.Payload = msg.Data; len(h) > 0 {
		e.Header = h
	}
	return e
}

// Change replaces the filter, and returns once the new one is in effect. Only the difference is sent, and then Ready.
func (w *Watch) Change(ctx context.Context, filter string) error {
	w.asking.Lock()
	defer w.asking.Unlock()
	all := &w.client.watcher
	all.mu.Lock()
	current, open := w.session, all.watches[w]
	all.mu.Unlock()
	if !open {
		return ErrClosed
	}
	if current == nil { // it is between a Reset and a snapshot
		old := w.request.Filter
		w.request.Filter = filter
		err := w.declare(ctx)
		if err != nil {
			w.request.Filter = old
		}
		return err
	}
	var declared wire.Declared
	if err := w.client.Call(ctx, wire.WatchChangeSubject, wire.Change{ID: current.id, Filter: filter}, &declared); err != nil {
		if refusal, refused := errors.AsType[*Error](err); !refused || refusal.Code != wire.CodeBadRequest {
			all.restart(current, "a change of filter went unanswered") // so that the old filter is known to hold
		}
		return err
	}
	w.request.Filter = filter
	all.mu.Lock()
	defer all.mu.Unlock()
	w.warnings = declared.Warnings
	return nil
}

// Warnings returns the broker's doubts about the filter, such as a field that it has never seen.
func (w *Watch) Warnings() []string {
	w.client.watcher.mu.Lock()
	defer w.client.watcher.mu.Unlock()
	return w.warnings
}

// Close ends the watch. Next returns what had arrived already, and then ErrClosed.
func (w *Watch) Close() { w.client.watcher.close(w, ErrClosed) }

// Records returns a copy of the matching records by key, for a watch with Keep. current is false before the first
// snapshot has ended, from a Reset until the next one has, and once the watch has ended. They are then the last that were.
func (w *Watch) Records() (records map[string]Message, current bool) {
	k := w.kept
	if k == nil {
		return nil, false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.current {
		return maps.Clone(k.earlier), false
	}
	return maps.Clone(k.latest), !k.ended && w.client.ctx.Err() == nil
}

// kept is a watch's matching records. While a snapshot fills latest, earlier has those from before the reset.
type kept struct {
	mu              sync.Mutex
	latest, earlier map[string]Message
	current, ended  bool
}

func (k *kept) apply(e Event) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch e.Kind {
	case Enter, Update:
		k.latest[e.Key] = e.Message
	case Leave:
		delete(k.latest, e.Key)
	case Ready:
		k.current, k.earlier = true, nil
	case Reset:
		if k.current {
			k.earlier = k.latest
		}
		k.current, k.latest = false, map[string]Message{}
	}
}

func (k *kept) end() {
	if k != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.ended = true
	}
}
