package mesh

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// arrive takes one message off a link. An error drops that link.
func (m *Mesh) arrive(link *Link, class Class, message []byte) error {
	e, err := readEnvelope(message)
	if err != nil {
		return err
	}
	if e.kind == kindRecord {
		return m.learn(link, e.data)
	}
	if e.path == nil {
		e.path = []string{link.Site(), m.Site()}
	}
	// Taking the first place that names this site, and demanding that the
	// sender precedes it, ends any path that visits a site twice.
	here := slices.Index(e.path, m.Site())
	if here < 1 || e.path[here-1] != link.Site() {
		return errors.New("its path does not lead through this link")
	}
	if err := checkName(e.path[0]); err != nil {
		return err
	}
	if (e.kind == kindMessage || e.kind == kindRequest) && !m.Topology().lets(e.service, e.path) {
		m.turnBack(link, class, e, here)
		return nil
	}
	if here < len(e.path)-1 {
		m.relay(link, class, e, here)
		return nil
	}
	msg := Message{From: e.path[0], Link: link, Data: e.data}
	switch e.kind {
	case kindMessage:
		return m.deliver(e.service, msg)
	case kindRequest:
		m.serve(class, e, msg)
	default:
		m.answer(e)
	}
	return nil
}

// turnBack refuses what a boundary is closed to. The link stays, since its sender may not have heard of that yet.
func (m *Mesh) turnBack(from *Link, class Class, e envelope, here int) {
	m.log.Debug("message stopped at a boundary", "from", e.path[0], "service", e.service)
	m.mu.Lock()
	from.history.stopped++
	m.mu.Unlock()
	if e.kind == kindRequest {
		e.path = e.path[:here+1]
		from.reply(class, e, kindInterrupted, []byte(ErrClosed.Error()))
	}
}

func (m *Mesh) deliver(service string, msg Message) error {
	_, err := m.invoke(msg.Link.ctx, serviceKey{service, false}, msg)
	switch {
	case err == nil:
		return nil
	case msg.From == msg.Link.Site() && !errors.Is(err, errNoService):
		return fmt.Errorf("%s: %w", service, err)
	}
	// The neighbour only passed it on, and keeps its link.
	m.log.Warn("message from a site dropped", "from", msg.From, "service", service, "reason", err)
	return nil
}

func (m *Mesh) serve(class Class, request envelope, msg Message) {
	link := msg.Link
	select {
	case link.requests <- struct{}{}:
	default:
		link.reply(class, request, kindFailure, []byte("too many requests at once; try again"))
		return
	}
	link.workers.Go(func() {
		defer func() { <-link.requests }()
		reply, err := m.invoke(context.WithValue(link.ctx, pathKey{}, request.path), serviceKey{request.service, true}, msg)
		switch {
		case !m.Topology().lets(request.service, request.path): // it has closed meanwhile
			m.turnBack(link, class, request, len(request.path)-1)
		case err != nil:
			link.reply(class, request, kindFailure, []byte(err.Error()))
		case len(reply) > MaxMessage:
			link.reply(class, request, kindFailure, []byte("the reply is "+ErrTooLarge.Error()))
		default:
			link.reply(class, request, kindReply, reply)
		}
	})
}

// reply sends an answer back along the request's path. If the link has died,
// the caller learns that from the topology.
func (l *Link) reply(class Class, request envelope, kind uint64, data []byte) {
	back := slices.Clone(request.path)
	slices.Reverse(back)
	_ = l.send(l.ctx, class, envelope{kind: kind, call: request.call, path: back, data: data}, nil)
}

func (m *Mesh) answer(reply envelope) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c, ok := m.calls[reply.call]; ok && (c.site == reply.path[0] || reply.kind == kindInterrupted) {
		delete(m.calls, reply.call)
		c.reply <- reply
	}
}

func (m *Mesh) relay(from *Link, class Class, e envelope, here int) {
	err := ErrNoRoute
	if next := m.Link(e.path[here+1]); next != nil {
		ctx, cancel := context.WithTimeout(next.ctx, relayTimeout)
		defer cancel()
		if err = next.send(ctx, class, e, nil); errors.Is(err, context.DeadlineExceeded) {
			// A loss must end a link of the path, or nobody would learn of it.
			from.Close(fmt.Errorf("the link on to site %s stayed full for %v", next.Site(), relayTimeout))
		}
	}
	if err == nil {
		return
	}
	m.log.Debug("message not passed on", "from", e.path[0], "service", e.service, "reason", err)
	if e.kind == kindRequest {
		e.path = e.path[:here+1]
		from.reply(class, e, kindInterrupted, nil)
	}
}
