package mesh

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// maxRequests is how many requests from one link are served at once.
	maxRequests = 1024
	// relayTimeout bounds how long a full link holds up the one that feeds
	// it. Without a bound, the full links of a ring would wait for each other.
	relayTimeout = 30 * time.Second
)

// Message is what a service receives.
type Message struct {
	// From is the site that sent it.
	From string
	// Link is the link that it came in on, or nil if this site sent it.
	Link *Link
	// Data belongs to the handler.
	Data []byte
}

// RemoteError is an error that a request's handler returned.
type RemoteError struct{ Site, Reason string }

func (e *RemoteError) Error() string { return "site " + e.Site + ": " + e.Reason }

type service func(context.Context, Message) ([]byte, error)

type serviceKey struct {
	name    string
	request bool
}

// call is a request that waits for its reply.
type call struct {
	site  string
	reply chan envelope
}

// Handle names the receiver of a service's one-way messages. Those of one link
// and class are handled one at a time, so a handler that blocks slows their
// sender. An error means that the message was malformed: if a neighbour sent
// it, that link is dropped. The context ends with the link.
func (m *Mesh) Handle(name string, handler func(context.Context, Message) error) {
	m.services.Store(serviceKey{name, false}, service(func(ctx context.Context, msg Message) ([]byte, error) {
		return nil, handler(ctx, msg)
	}))
}

// Serve names the handler of a service's requests, each of which gets its own
// goroutine. An error reaches the caller as a RemoteError.
func (m *Mesh) Serve(name string, handler func(context.Context, Message) ([]byte, error)) {
	m.services.Store(serviceKey{name, true}, service(handler))
}

// Send queues a message for any site, waiting while the first link's queue is
// full. It is lost if a link on its path dies. The caller keeps data.
func (m *Mesh) Send(ctx context.Context, site, service string, class Class, data []byte) error {
	if site == m.Site() {
		_, err := m.invoke(ctx, serviceKey{service, false}, Message{From: site, Data: slices.Clone(data)})
		return err
	}
	view := m.Topology()
	path, err := view.routeFor(service, site)
	if err != nil {
		return err
	}
	return view.links[path[1]].send(ctx, class, envelope{kind: kindMessage, service: service, path: path, data: data}, nil)
}

// Request sends to any site and waits for the reply, which comes back along
// the same path in the same class. It fails as soon as a link of that path dies.
func (m *Mesh) Request(ctx context.Context, site, service string, class Class, data []byte) ([]byte, error) {
	if site == m.Site() {
		reply, err := m.invoke(ctx, serviceKey{service, true}, Message{From: site, Data: slices.Clone(data)})
		if err != nil {
			return nil, &RemoteError{site, err.Error()}
		}
		return reply, nil
	}
	id, replies := m.openCall(site)
	defer m.closeCall(id)
	view := m.Topology()
	path, err := view.routeFor(service, site)
	if err != nil {
		return nil, err
	}
	first, session := view.links[path[1]], view.session(path)
	if err := first.send(ctx, class, envelope{kind: kindRequest, service: service, call: id, path: path, data: data}, nil); err != nil {
		return nil, err
	}
	for view.session(path) == session {
		select {
		case reply := <-replies:
			return reply.result(site)
		case <-view.Changed():
			view = m.Topology()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	// The reply may have arrived whole just before the cut.
	if first.Err() != nil {
		select {
		case <-first.drained[class]:
		case <-ctx.Done():
		case <-time.After(farewell):
		}
	}
	select {
	case reply := <-replies:
		return reply.result(site)
	default:
		return nil, fmt.Errorf("site %s: %w", site, ErrInterrupted)
	}
}

func (e envelope) result(site string) ([]byte, error) {
	switch e.kind {
	case kindFailure:
		return nil, &RemoteError{site, printable(string(e.data))}
	case kindInterrupted:
		if string(e.data) == ErrClosed.Error() {
			return nil, fmt.Errorf("site %s: %w: %w", site, ErrNoRoute, ErrClosed)
		}
		return nil, fmt.Errorf("site %s: %w", site, ErrInterrupted)
	}
	return e.data, nil
}

// Send queues a message for the neighbour on this very link, waiting while the
// queue is full. The caller keeps data.
func (l *Link) Send(ctx context.Context, service string, class Class, data []byte) error {
	return l.send(ctx, class, envelope{kind: kindMessage, service: service, data: data}, nil)
}

// Write is Send, but returns only when the message has left this site.
func (l *Link) Write(ctx context.Context, service string, class Class, data []byte) error {
	gone := make(chan struct{})
	if err := l.send(ctx, class, envelope{kind: kindMessage, service: service, data: data}, gone); err != nil {
		return err
	}
	select {
	case <-gone:
		return nil
	case <-l.Done():
		return ErrInterrupted
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *Link) send(ctx context.Context, class Class, e envelope, gone chan struct{}) error {
	if len(e.data) > MaxMessage {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, len(e.data), MaxMessage)
	}
	if e.kind == kindMessage && e.path == nil && !l.mesh.Topology().lets(e.service, []string{l.mesh.Site(), l.Site()}) {
		return fmt.Errorf("site %s: %w", l.Site(), ErrClosed)
	}
	if e.kind == kindReply {
		return l.enqueue(ctx, class, parcel{data: e.head(0), rest: e.data, gone: gone})
	}
	return l.enqueue(ctx, class, parcel{data: e.encode(), gone: gone})
}

func (m *Mesh) openCall(site string) (uint64, chan envelope) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastCall++
	c := call{site, make(chan envelope, 1)}
	m.calls[m.lastCall] = c
	return m.lastCall, c.reply
}

func (m *Mesh) closeCall(id uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.calls, id)
}

var errNoService = errors.New("no such service")

// invoke runs a handler. What a peer sends must not be able to crash the site,
// so a panic becomes an error.
func (m *Mesh) invoke(ctx context.Context, key serviceKey, msg Message) (reply []byte, err error) {
	found, _ := m.services.Load(key)
	handler, ok := found.(service)
	if !ok {
		return nil, fmt.Errorf("%w: %q", errNoService, key.name)
	}
	defer func() {
		if fault := recover(); fault != nil {
			m.log.Error("a service panicked", "service", key.name, "from", msg.From, "panic", fault)
			err = fmt.Errorf("service %s failed: %v", key.name, fault)
		}
	}()
	return handler(ctx, msg)
}
