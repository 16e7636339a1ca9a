package natsd

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// defaultGrace is how long clients have to leave by themselves, unless lame_duck_grace_period says otherwise.
	defaultGrace = 2 * time.Second
	// A client that has been hung up on has partingTime to notice. What it sends until then is still read.
	partingTime = time.Second / 2
	// writingTime bounds the wait for a subscriber that is slow to take its last messages.
	writingTime = 2 * time.Second
	glanceEvery = 2 * time.Millisecond
)

// SeeOff sees the clients off, all but other sites, and loses nothing that it has confirmed to any. drain must return once
// all that the intake had is sent on. The server's own lame duck mode would close the broker's connections with the rest.
func (s *Server) SeeOff(drain func(context.Context) error) error {
	e := s.entrance
	e.stop()
	clients, others := s.visitors()
	all := slices.Concat(clients, others)
	for _, id := range all {
		_ = s.nats.LDMClientByID(id) // an MQTT client cannot be told
	}
	s.awaitGone(context.Background(), all, s.setup.Load().grace)

	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	deliver := func() error {
		err := drain(ctx)
		s.AwaitWritten(ctx)
		return err
	}
	resume := e.pause(ctx)
	err := deliver()
	if len(others) > 0 { // they cannot be held, so they go first
		s.turnAwayOthers()
		err = deliver()
	}
	s.watchdog.closing.Store(true)
	e.eachGuest(func(g *guest) { _ = g.CloseWrite() }) // fails only if it has gone
	resume()
	s.awaitGone(ctx, clients, partingTime)
	e.eachGuest(func(g *guest) { g.Close() })
	return cmp.Or(drain(ctx), err)
}

// drainTime bounds how long a stop spends on delivering what has been taken in.
const drainTime = 10 * time.Second

// visitors returns the clients of the client port, and those of WebSocket and MQTT. It leaves out the broker's own, and
// spares the links of other sites, which have work to finish.
func (s *Server) visitors() (clients, others []uint64) {
	list, err := s.nats.Connz(&server.ConnzOptions{Subscriptions: true, Limit: math.MaxInt32})
	if err != nil {
		return nil, nil
	}
	for _, conn := range list.Conns {
		client := addressOf(s.nats.GetClient(conn.Cid))
		if client == nil || s.own.has(conn.IP, conn.Port) {
			continue
		}
		switch g := s.entrance.guestOf(client); {
		case isLink(conn):
			if g != nil {
				g.spared.Store(true)
			}
		case g != nil:
			clients = append(clients, conn.Cid)
		default:
			others = append(others, conn.Cid)
		}
	}
	return clients, others
}

func isLink(conn *server.ConnInfo) bool {
	return slices.ContainsFunc(conn.Subs, func(subject string) bool { return strings.HasPrefix(subject, wire.LinkPrefix) })
}

// turnAwayOthers disconnects the clients of WebSocket and MQTT, whose ports stay open to the end.
func (s *Server) turnAwayOthers() {
	_, others := s.visitors()
	for _, id := range others {
		_ = s.nats.DisconnectClientByID(id) // fails only if it has gone
	}
}

func (s *Server) awaitGone(ctx context.Context, clients []uint64, most time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, most)
	defer cancel()
	for _, id := range clients {
		for s.nats.GetClient(id) != nil {
			if !loop.Rest(ctx, glanceEvery) {
				return
			}
		}
	}
}

// pause returns once the server has worked through all that it has read from the guests, and is given no more.
func (e *entrance) pause(ctx context.Context) (resume func()) {
	resumed := make(chan struct{})
	e.paused.Store(&resumed)
	e.eachGuest(func(g *guest) {
		for g.busy.Load() && !loop.Sleep(ctx, glanceEvery, g.closed) && ctx.Err() == nil {
			continue
		}
	})
	return func() { close(resumed) }
}

func (e *entrance) eachGuest(visit func(*guest)) {
	for _, value := range e.guests.Range {
		if g := value.(*guest); !g.spared.Load() {
			visit(g)
		}
	}
}
