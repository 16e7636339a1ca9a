// Package relay stands between users with roles and JetStream.
//
// JetStream answers on whatever reply subject a request names, and NATS checks no permission on that. So a user could
// have an acknowledgement, or a message of its own durable interest, published as another's delivery. The server
// therefore brings such requests here, and the relay sends them on without any reply subject that is not safe. The
// answers go straight to the client.
package relay

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/bell"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/protocol"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// queueBytes bounds the publishes that wait to be sent on. Workers' requests may take as much again.
	queueBytes = 32 << 20
	// serviceReply starts the reply subjects that the server makes for a service import. No client may give one.
	serviceReply = "_R_."
	noResponders = "NATS/1.0 503\r\n\r\n"
)

// Config is what Start needs.
type Config struct {
	Node    string
	Account *server.Account
	// Dial opens a raw, logged-in connection to the server.
	Dial func() (net.Conn, error)
	// MayAnswer reports whether a reply subject is safe.
	MayAnswer func(reply string) bool
	// Lost is told of publishes that never reached the stream. The count is 0 if it is not known.
	Lost func(count uint64, reason string)
	Log  *slog.Logger
}

// A Relay passes on the requests of one node's clients, in the order in which they came.
type Relay struct {
	config Config
	// arrivals starts the subjects that come here, inbox is where publishes go, and answers starts the reply subjects that
	// stand in for a serviceReply.
	arrivals, inbox, answers string
	wake                     chan struct{}
	stop                     func()

	mu      sync.Mutex
	queue   []byte
	line    []byte // room for a subject and its reply subject
	pongs   []chan struct{}
	dropped uint64
	unsafe  uint64
}

// Start returns once the relay is listening.
func Start(ctx context.Context, config Config) (*Relay, error) {
	conn, err := config.Dial()
	if err != nil {
		return nil, err
	}
	r := &Relay{
		config: config, wake: make(chan struct{}, 1), arrivals: Arrival(config.Node, ""),
		inbox: wire.OnNode(wire.Inbox, config.Node), answers: wire.OnNode(wire.SystemPrefix+"relay", config.Node) + ".",
	}
	r.subscribe()
	r.stop = part.Background(func(ctx context.Context) { r.run(ctx, conn) })
	if err := r.Flush(ctx); err != nil {
		r.Close()
		return nil, fmt.Errorf("start the relay to JetStream: %w", err)
	}
	return r, nil
}

// Close stops the relay.
func (r *Relay) Close() { r.stop() }

// Flush returns once the server has been sent all that it had brought here.
func (r *Relay) Flush(ctx context.Context) error {
	for range 2 { // the first answer follows what was brought here, and the second what that became
		pong := make(chan struct{})
		r.mu.Lock()
		r.queue, r.pongs = append(r.queue, "PING\r\n"...), append(r.pongs, pong)
		r.mu.Unlock()
		r.poke()
		select {
		case <-pong:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (r *Relay) poke() {
	bell.Ring(r.wake)
}

// subscribe starts the queue afresh, for a new connection.
func (r *Relay) subscribe() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue = fmt.Appendf(nil, "SUB %s> %d\r\n%s", r.answers, sidAnswer, strings.Repeat("PING\r\n", len(r.pongs)))
	for sid, subject := range Subjects() {
		r.queue = fmt.Appendf(r.queue, "SUB %s%s %d\r\n", r.arrivals, subject, sid)
	}
	r.poke()
}

func (r *Relay) run(ctx context.Context, conn net.Conn) {
	for {
		for err := r.serve(ctx, conn); err != nil; conn, err = r.config.Dial() {
			select {
			case <-ctx.Done():
				return
			case <-time.After(100 * time.Millisecond):
				r.config.Log.Error("the relay to JetStream has no connection to the server; reconnecting", "error", err)
			}
		}
		r.subscribe()
		r.config.Lost(0, "the relay to JetStream lost its connection to the server")
	}
}

// serve uses a connection until it breaks. Reading never waits for writing, since the server cuts off a slow reader.
func (r *Relay) serve(ctx context.Context, conn net.Conn) error {
	defer part.Background(func(ctx context.Context) { r.send(ctx, conn) })()
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	const readAhead, mostFrame = 256 << 10, 128 << 20
	var f protocol.Frame
	frames := bufio.NewScanner(conn)
	frames.Buffer(make([]byte, readAhead), mostFrame)
	frames.Split(func(data []byte, _ bool) (int, []byte, error) {
		n, err := f.Parse(data)
		if err != nil || n > len(data) {
			return 0, nil, err
		}
		return n, data[:n], nil
	})
	for frames.Scan() {
		r.take(&f)
	}
	if err := frames.Err(); err != nil {
		return err
	}
	return net.ErrClosed
}

func (r *Relay) send(ctx context.Context, conn net.Conn) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var out []byte
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			r.report()
		case <-r.wake:
		}
		r.mu.Lock()
		out, r.queue = r.queue, out[:0]
		r.mu.Unlock()
		if len(out) == 0 {
			out = nil // a burst's room is given back
		} else if _, err := conn.Write(out); err != nil {
			conn.Close() // so that the reader finds out
			return
		}
	}
}

func (r *Relay) report() {
	r.mu.Lock()
	dropped, unsafe := r.dropped, r.unsafe
	r.dropped, r.unsafe = 0, 0
	r.mu.Unlock()
	if dropped > 0 {
		r.config.Lost(dropped, "publishers outran the relay to JetStream; wait for acknowledgements, as the Go client and 'coppice pub' do")
	}
	if unsafe > 0 {
		r.config.Log.Warn("left requests unanswered", "count", unsafe,
			"reason", "their reply subjects are Coppice's, JetStream's or a source's; use an inbox prefix such as _REPLIES.USER")
	}
}

func (r *Relay) take(f *protocol.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch f.Verb {
	case protocol.Message:
		r.pass(f)
	case protocol.Ping:
		r.queue = append(r.queue, "PONG\r\n"...)
	case protocol.Pong:
		if len(r.pongs) > 0 {
			close(r.pongs[0])
			r.pongs = r.pongs[1:]
		}
	case protocol.Error:
		r.config.Log.Error("the server refused something that the relay to JetStream sent", "error", string(f.Payload))
	}
	r.poke()
}

func (r *Relay) pass(f *protocol.Frame) {
	if f.Subscription == sidInbox && len(r.queue) > queueBytes {
		r.dropped++
		return
	}
	if len(r.queue) > 2*queueBytes {
		return // a worker asks again, and a message whose acknowledgement is lost is delivered again
	}
	switch f.Subscription {
	case sidAnswer:
		r.line = append(r.line[:0], bytes.TrimPrefix(f.Subject, []byte(r.answers))...)
		f.Reply = nil
	case sidInbox:
		r.line = append(r.line[:0], r.inbox...)
	default:
		r.line = append(append(r.line[:0], direct...), f.Subject[len(r.arrivals)+len(jetStream):]...)
	}
	if len(r.line) > wire.MaxSubject {
		return // it names no consumer, and the server would close the connection
	}
	switch reply := string(f.Reply); {
	case reply == "":
	case len(r.line)+len(r.answers)+len(reply) > wire.MaxSubject || !r.config.MayAnswer(reply):
		r.unsafe++
	case r.unheard(f):
		r.queue = protocol.AppendPublish(r.queue, reply, []byte(noResponders), nil)
		return
	case strings.HasPrefix(reply, serviceReply):
		r.line = append(append(append(r.line, ' '), r.answers...), reply...)
	default:
		r.line = append(append(r.line, ' '), reply...)
	}
	r.queue = protocol.AppendPublish(r.queue, r.line, f.Header, f.Payload)
}

// unheard reports whether a request would reach nobody, as during an election. The server would tell only the relay, and
// the client would wait out its timeout. For a pull there is no knowing: JetStream's API subscribes to all its subjects.
func (r *Relay) unheard(f *protocol.Frame) bool {
	switch f.Subscription {
	case sidInbox:
		return !r.config.Account.SubscriptionInterest(r.inbox)
	case sidAck:
		return !r.config.Account.SubscriptionInterest(string(f.Subject[len(r.arrivals):]))
	}
	return false
}
