package access

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// The server brings requests to the gate beneath gatePrefix, and the gate sends them on beneath handlerPrefix.
	gatePrefix    = wire.SystemPrefix + "gate"
	handlerPrefix = wire.SystemPrefix + "node"

	// longestRequest keeps a subject within a control line once it has a prefix and a reply subject.
	longestRequest = 1000

	// callerHeader holds a caller's name, in JSON. Only the gate can set it, since no user may publish to a handler.
	callerHeader = "Coppice-Caller"
)

// stamp is the value of callerHeader.
type stamp struct {
	User   string `json:"user,omitempty"`
	Broker bool   `json:"broker,omitempty"`
}

// Identify learns the caller of a request that has passed the gate.
func (p *Policy) Identify(header nats.Header) (Caller, error) {
	if !p.named {
		return everyRole, nil
	}
	var s stamp
	if err := json.Unmarshal([]byte(header.Get(callerHeader)), &s); err != nil {
		return Caller{}, errors.New("the server did not say who sent this request")
	}
	if s.Broker {
		return everyRole, nil
	}
	caller, found := p.Caller(s.User)
	if !found {
		return caller, fmt.Errorf("user %q has no roles; an admin can give it some under users in the broker's configuration", s.User)
	}
	return caller, nil
}

// ReplyHeader has the reply subject that the sender of a request chose, where a Gate has put another in its place.
const ReplyHeader = "Coppice-Reply"

// A Gate takes the requests of this node's clients, says who sent each, and passes it to a node that serves it: this
// one if it can, so that a request follows its sender's subscriptions along every route.
type Gate struct {
	server   *natsd.Server
	conn     *nats.Conn
	locate   func(subject string) (node string)
	holds    func() bool
	safe     func(reply string) bool
	attached bool
	// answers starts the subjects on which handlers answer. The rest is the server's own subject for that answer, which
	// it lets no client give as a reply subject.
	answers string
	// replies holds where the server will send the answers to requests that are still queued.
	replies map[string]string
}

// OpenGate starts a Gate. locate names the node that serves a subject, or none, and holds reports whether this node
// holds the lease.
func (p *Policy) OpenGate(s *natsd.Server, locate func(subject string) (node string), holds func() bool) (*Gate, error) {
	conn, err := s.Connect("gate")
	if err != nil {
		return nil, err
	}
	g := &Gate{server: s, conn: conn, locate: locate, holds: holds, attached: p.attached, safe: p.MayAnswer, answers: conn.NewInbox() + "."}
	_, errAnswers := conn.Subscribe(g.answers+">", g.answer)
	_, errRequests := conn.Subscribe(within(gatePrefix, s.Name(), "coppice.>"), g.pass)
	if err := errors.Join(errAnswers, errRequests, conn.Flush()); err != nil {
		conn.Close()
		return nil, fmt.Errorf("listen for requests: %w", err)
	}
	return g, nil
}

// Close stops the gate.
func (g *Gate) Close() { g.conn.Close() }

func (g *Gate) pass(request *nats.Msg) {
	sender, stamped := g.server.Sender(request.Header)
	if !stamped {
		return // the server stamps every request that it brings here
	}
	s := stamp{User: sender.User, Broker: sender.Broker}
	if sender.Attached {
		s.User = Attached
		if g.attached && !g.holds() {
			return // an attached NATS sends each request to every node
		}
	}
	subject := "coppice" + strings.TrimPrefix(request.Subject, wire.OnNode(gatePrefix, g.server.Name()))
	node, chosen := g.locate(subject), g.chosenReply(request.Reply)
	answered := g.safe(chosen)
	if node == "" || len(subject) > longestRequest {
		if answered {
			g.refuse(request.Reply)
		}
		return
	}
	value, _ := json.Marshal(s) // a string and a boolean
	passed := &nats.Msg{Subject: within(handlerPrefix, node, subject), Header: nats.Header{callerHeader: {string(value)}}, Data: request.Data}
	if answered {
		passed.Reply = g.answers + request.Reply
		passed.Header.Set(ReplyHeader, chosen)
	}
	g.send(passed)
}

// chosenReply returns the reply subject that the client chose, which the server has replaced by its own.
func (g *Gate) chosenReply(reply string) string {
	if _, known := g.replies[reply]; !known && reply != "" {
		g.replies = g.server.ChosenReplies() // one look covers every request that is queued, so a burst costs little
	}
	defer delete(g.replies, reply)
	return g.replies[reply]
}

func (g *Gate) answer(msg *nats.Msg) {
	reply := strings.TrimPrefix(msg.Subject, g.answers)
	if msg.Header.Get("Status") == "503" { // no responders
		g.refuse(reply)
		return
	}
	g.send(&nats.Msg{Subject: reply, Header: msg.Header, Data: msg.Data})
}

func (g *Gate) refuse(reply string) {
	g.send(wire.Refuse(reply, wire.Errorf(wire.CodeUnavailable,
		"no node serves this request now: check its subject, or try again in a few seconds if a node is starting or the lease is changing hands")))
}

func (g *Gate) send(msg *nats.Msg) {
	// This fails only while the broker stops, or for a body that is at the server's limit: the caller then times out.
	_ = g.conn.PublishMsg(msg)
}
