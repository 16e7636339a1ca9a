package door

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	// queueBytes bounds the requests that wait to be sent on.
	queueBytes = 64 << 20
)

// The IDs of the relay's subscriptions: to its own answers, and then to access.RelayedSubjects.
const (
	sidAnswer = iota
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
	log       *slog.Logger
	conn      *raw.Conn
	stop      func()
	// arrivals starts the subjects that come here, and answers the reply subjects that stand in for a wire.ServiceReply.
	arrivals, answers string
	line              []byte // room for a subject and its reply subject

	terminations chan Termination

	unsafe atomic.Uint64
}

// StartRelay returns once the relay is listening.
func StartRelay(ctx context.Context, server *natsd.Server, policy *access.Policy, log *slog.Logger) (*Relay, error) {
	node := server.Name()
	r := &Relay{
		server: server, mayAnswer: policy.MayAnswer, log: log, arrivals: access.RelayArrival(node, ""),
		answers:      wire.OnNode(wire.SystemPrefix+"relay", node) + ".",
		terminations: make(chan Termination, mostTerminations),
	}
	conn, err := raw.Open(raw.Config{Name: "relay", Dial: server.Dial, Log: log, Connected: r.subscribe, Receive: r.receive})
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

// Flush returns once the server has been sent all that it had brought here. The first answer follows what was brought, and
// the second what that became.
func (r *Relay) Flush(ctx context.Context) error {
	return errors.Join(r.conn.Flush(ctx), r.conn.Flush(ctx))
}

func (r *Relay) subscribe(conn *raw.Conn, _ bool) {
	commands := raw.AppendSubscribe(nil, r.answers+">", sidAnswer)
	for i, subject := range access.RelayedSubjects() {
		commands = raw.AppendSubscribe(commands, r.arrivals+subject, sidAck+i)
	}
	_ = conn.Write(commands) // after a failure this is called again
}

func (r *Relay) report(ctx context.Context) {
	for loop.Rest(ctx, loop.UntilBeat(time.Second)) {
		if unsafe := r.unsafe.Swap(0); unsafe > 0 {
			r.log.Warn("left requests unanswered", "count", unsafe,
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
	if len(queue) > queueBytes {
		return queue // a worker asks again, and a message whose acknowledgement is lost is delivered again
	}
	switch f.Subscription {
	case sidAnswer:
		r.line = append(r.line[:0], bytes.TrimPrefix(f.Subject, []byte(r.answers))...)
		f.Reply = nil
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
		return raw.AppendPublish(queue, reply, []byte(wire.NoResponders), nil)
	case strings.HasPrefix(reply, wire.ServiceReply):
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
	return f.Subscription == sidAck && !r.server.Subscribed(string(f.Subject[len(r.arrivals):]))
}
