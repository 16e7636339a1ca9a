package door

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// queueBytes bounds the publishes that wait to be sent on. Workers' requests may take as much again.
	queueBytes = 32 << 20
	// serviceReply starts the reply subjects that the server makes for a service import. No client may give one.
	serviceReply = "_R_."
	noResponders = "NATS/1.0 503\r\n\r\n"
)

// The IDs of the relay's subscriptions: to its own answers, and then to access.RelayedSubjects.
const (
	sidAnswer = iota
	sidInbox
	sidAck
)

// A Relay stands between users with roles and JetStream, and passes on their requests in the order in which they came.
//
// JetStream answers on whatever reply subject a request names, and NATS checks no permission on that. So a user could
// have an acknowledgement, or a message of its own durable interest, published as another's delivery. The server
// therefore brings such requests here, and the relay sends them on without any reply subject that is not safe. The
// answers go straight to the client.
//
// Workers' acknowledgements pass through it without roles too, for the sake of each Termination.
type Relay struct {
	server    *natsd.Server
	mayAnswer func(reply string) bool
	losses    *Losses
	conn      *raw.Conn
	stop      func()
	// arrivals starts the subjects that come here, inbox is where publishes go, and answers starts the reply subjects that
	// stand in for a serviceReply.
	arrivals, inbox, answers string
	line                     []byte // room for a subject and its reply subject

	terminations chan Termination

	dropped, unsafe atomic.Uint64
}

// StartRelay returns once the relay is listening.
func StartRelay(ctx context.Context, server *natsd.Server, policy *access.Policy, losses *Losses) (*Relay, error) {
	node := server.Name()
	r := &Relay{
		server: server, mayAnswer: policy.MayAnswer, losses: losses, arrivals: access.RelayArrival(node, ""),
		inbox: wire.OnNode(wire.Inbox, node), answers: wire.OnNode(wire.SystemPrefix+"relay", node) + ".",
		terminations: make(chan Termination, mostTerminations),
	}
	conn, err := raw.Open(raw.Config{Name: "relay", Dial: server.Dial, Log: losses.Log, Connected: r.subscribe, Receive: r.receive})
	if err != nil {
		return nil, err
	}
	r.conn, r.stop = conn, loop.Background(r.report)
	if err := conn.Flush(ctx); err != nil {
		r.Close()
		return nil, fmt.Errorf("start the relay to JetStream: %w", err)
	}
	return r, nil
}

// Close stops the relay.
func (r *Relay) Close() {
	r.conn.Close()
	r.stop()
}

// Flush returns once the server has been sent all that it had brought here.
func (r *Relay) Flush(ctx context.Context) error { return drain(ctx, r.conn) }

// drain flushes a connection that passes messages on: the first answer follows what was brought, and the second what that became.
func drain(ctx context.Context, conn *raw.Conn) error {
	if err := conn.Flush(ctx); err != nil {
		return err
	}
	return conn.Flush(ctx)
}

func (r *Relay) subscribe(conn *raw.Conn, afterBreak bool) {
	commands := raw.AppendSubscribe(nil, r.answers+">", sidAnswer)
	for i, subject := range access.RelayedSubjects() {
		commands = raw.AppendSubscribe(commands, r.arrivals+subject, sidInbox+i)
	}
	_ = conn.Write(commands) // after a failure this is called again
	if afterBreak {
		r.losses.Report(0, "the relay to JetStream lost its connection to the server")
	}
}

func (r *Relay) report(ctx context.Context) {
	for loop.Rest(ctx, loop.UntilBeat(time.Second)) {
		if dropped := r.dropped.Swap(0); dropped > 0 {
			r.losses.Report(dropped, "publishers outran the relay to JetStream; wait for acknowledgements, as the Go client and 'coppice pub' do")
		}
		if unsafe := r.unsafe.Swap(0); unsafe > 0 {
			r.losses.Log.Warn("left requests unanswered", "count", unsafe,
				"reason", "their reply subjects are Coppice's, JetStream's or a source's; use an inbox prefix such as _REPLIES.USER")
		}
	}
}

func (r *Relay) receive(conn *raw.Conn, frames []raw.Frame) {
	conn.Queue(func(waiting []byte) []byte {
		for i := range frames {
			waiting = r.pass(waiting, &frames[i])
		}
		return waiting
	})
}

// pass appends to the queue what one request or answer becomes.
func (r *Relay) pass(queue []byte, f *raw.Frame) []byte {
	if f.Subscription == sidInbox && len(queue) > queueBytes {
		r.dropped.Add(1)
		return queue
	}
	if len(queue) > 2*queueBytes {
		return queue // a worker asks again, and a message whose acknowledgement is lost is delivered again
	}
	switch f.Subscription {
	case sidAnswer:
		r.line = append(r.line[:0], bytes.TrimPrefix(f.Subject, []byte(r.answers))...)
		f.Reply = nil
	case sidInbox:
		r.line = append(r.line[:0], r.inbox...)
	default:
		r.line = append(append(r.line[:0], access.DirectPrefix...), f.Subject[len(r.arrivals)+len(access.JetStreamPrefix):]...)
	}
	if len(r.line) > wire.MaxSubject {
		return queue // it names no consumer, and the server would close the connection
	}
	switch reply := string(f.Reply); {
	case reply == "":
	case len(r.line)+len(r.answers)+len(reply) > wire.MaxSubject || !r.mayAnswer(reply):
		r.unsafe.Add(1)
	case r.unheard(f):
		return raw.AppendPublish(queue, reply, []byte(noResponders), nil)
	case strings.HasPrefix(reply, serviceReply):
		r.line = append(append(append(r.line, ' '), r.answers...), reply...)
	default:
		r.line = append(append(r.line, ' '), reply...)
	}
	if f.Subscription == sidAck && r.holdBack(f) {
		return queue
	}
	return raw.AppendPublish(queue, r.line, f.Header, f.Payload)
}

// unheard reports whether a request would reach nobody, as during an election. The server would tell only the relay, and
// the client would wait out its timeout. For a pull there is no knowing: JetStream's API subscribes to all its subjects.
func (r *Relay) unheard(f *raw.Frame) bool {
	switch f.Subscription {
	case sidInbox:
		return !r.server.Subscribed(r.inbox)
	case sidAck:
		return !r.server.Subscribed(string(f.Subject[len(r.arrivals):]))
	}
	return false
}
