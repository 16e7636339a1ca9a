package client

import (
	"context"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
)

// maxBacklogBytes bounds what one subscription holds for a program that has fallen behind.
const maxBacklogBytes = 128 << 20

// An event is one of: a message, a gap, the end of a replay, or a subject to answer when the program has come this far.
type event struct {
	msg      *nats.Msg
	gap      *Gap
	pace     string
	caughtUp bool
}

func (e event) size() int {
	const overhead = 200
	if e.msg == nil {
		return overhead
	}
	return overhead + e.msg.Size()
}

// A backlog holds a subscription's events for Next. When it is full it drops messages and leaves a gap in their place.
type backlog struct {
	ready chan struct{}

	mu     sync.Mutex
	events []event
	bytes  int
	// overflow is the gap at the tail that counts the dropped messages, if there is one.
	overflow *Gap
	ended    error
}

func newBacklog() backlog { return backlog{ready: make(chan struct{}, 1)} }

func (b *backlog) push(e event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes >= maxBacklogBytes && e.pace == "" && !e.caughtUp {
		if b.overflow == nil {
			b.overflow = &Gap{Reason: "the program read too slowly, and its backlog was full"}
			b.append(event{gap: b.overflow})
		} else if b.overflow.Lost == 0 {
			return // it stands for an unknown number already
		}
		switch {
		case e.gap == nil:
			b.overflow.Lost++
		case e.gap.Lost == 0:
			b.overflow.Lost = 0
		default:
			b.overflow.Lost += e.gap.Lost
		}
		return
	}
	b.overflow = nil
	b.append(e)
}

func (b *backlog) append(e event) {
	b.events = append(b.events, e)
	b.bytes += e.size()
	if len(b.events) == 1 {
		loop.Ring(b.ready)
	}
}

// end makes pop return cause once the backlog is empty.
func (b *backlog) end(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = cause
	loop.Ring(b.ready)
}

// pop waits for an event, for ctx, or for the client to close.
func (b *backlog) pop(ctx, client context.Context) (event, error) {
	for {
		e, found, ended := b.take()
		switch {
		case found:
			return e, nil
		case ended != nil:
			return e, ended
		case client.Err() != nil:
			return e, context.Cause(client)
		}
		select {
		case <-b.ready:
		case <-client.Done():
		case <-ctx.Done():
			return e, ctx.Err()
		}
	}
}

func (b *backlog) take() (e event, found bool, ended error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	found = len(b.events) > 0
	if found {
		e, b.events[0], b.events = b.events[0], event{}, b.events[1:]
		b.bytes -= e.size()
		if e.gap == b.overflow {
			b.overflow = nil
		}
	}
	if len(b.events) > 0 || b.ended != nil {
		loop.Ring(b.ready) // for any other goroutine in Next
	}
	return e, found, b.ended
}

func (b *backlog) len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.events)
}
