package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/version"
	"github.com/coppice-mq/coppice/internal/wire"
)

// handlerTimeout bounds one request.
const handlerTimeout = 5 * time.Minute

// A service is a group of endpoints that start and stop together, as one NATS micro service. A request goes to its
// sender's node if that runs the service, and otherwise to the lease holder.
type service struct {
	name, description string
	endpoints         []Endpoint
}

// A runningService is a service while it answers.
type runningService struct {
	node *Node
	ctx  context.Context
	// Each service has room of its own, so that requests which wait long in one hold up no other's.
	admission admission

	mu       sync.RWMutex // orders handlers.Add before handlers.Wait
	handlers sync.WaitGroup
}

// An Endpoint answers one subject. Handle makes one.
type Endpoint struct {
	subject string
	role    access.Role
	serve   func(ctx context.Context, caller access.Caller, body []byte) (any, error)
	// raw says that the body is not JSON, and mostBytes, unless it is 0, bounds it.
	raw       bool
	mostBytes int
}

// AtMost returns an endpoint that refuses a larger body unread.
func (e Endpoint) AtMost(bytes int) Endpoint {
	e.mostBytes = bytes
	return e
}

type payerKey struct{}

// Payer returns, within a handler, who is charged for what the request costs: its login, or else its connection.
func Payer(ctx context.Context) string {
	payer, _ := ctx.Value(payerKey{}).(string)
	return payer
}

// PayerOf is Payer for a request with a reply subject.
func PayerOf(user, reply string) string {
	if user != "" {
		return user
	}
	return "the connection with the inbox " + wire.Clip(wire.InboxOf(reply), 100)
}

// Handle makes the endpoint that answers subject for callers with any of the roles in role. Requests run concurrently.
// An error reaches the caller; make it a *wire.Error to choose its code.
func Handle[Request, Reply any](subject string, role access.Role, handler func(context.Context, access.Caller, Request) (Reply, error)) Endpoint {
	return Endpoint{subject: subject, role: role, serve: func(ctx context.Context, caller access.Caller, body []byte) (any, error) {
		var request Request
		if err := Decode(body, &request); err != nil {
			return nil, wire.Errorf(wire.CodeBadRequest, "the body is not a JSON request for %s: %v", subject, err)
		}
		return handler(ctx, caller, request)
	}}
}

// HandleRaw is Handle for a request whose body is not JSON.
func HandleRaw(subject string, role access.Role, handler func(ctx context.Context, caller access.Caller, body []byte) (any, error)) Endpoint {
	return Endpoint{subject: subject, role: role, serve: handler, raw: true}
}

// Decode reads a request. It refuses unknown keys, because a misspelt one would otherwise silently change what is asked.
func Decode(body []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if decoder.More() {
		return errors.New("there is more after the first value")
	}
	return nil
}

// Serve answers endpoints on this node, as the service "coppice-"+name, from when it returns until the broker stops.
func (n *Node) Serve(name, description string, endpoints ...Endpoint) error {
	return n.serve(n.Group, service{name, description, endpoints})
}

// serve runs a service until owner stops, which cancels the requests that it is working on, and waits for them.
func (n *Node) serve(owner *loop.Group, s service) error {
	listed, err := micro.AddService(n.Conn, micro.Config{Name: "coppice-" + s.name, Version: version.Semantic(), Description: s.description})
	if err != nil {
		return fmt.Errorf("start the %s service: %w", s.name, err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	running := &runningService{node: n, ctx: ctx}
	owner.OnStop(func() {
		for _, endpoint := range s.endpoints {
			n.served.CompareAndDelete(endpoint.subject, running)
		}
		_ = listed.Stop() // fails only if the connection is closed, which stops the service too
		running.mu.Lock()
		cancel()
		running.mu.Unlock()
		running.handlers.Wait()
	})
	for _, endpoint := range s.endpoints {
		err = errors.Join(err, running.add(listed, endpoint))
	}
	if err := errors.Join(err, n.Conn.Flush()); err != nil {
		return fmt.Errorf("start the %s service: %w", s.name, err)
	}
	for _, endpoint := range s.endpoints {
		n.served.Store(endpoint.subject, running)
	}
	return nil
}

func (s *runningService) add(listed micro.Service, endpoint Endpoint) error {
	handler := micro.HandlerFunc(func(request micro.Request) {
		s.mu.RLock()
		defer s.mu.RUnlock()
		if s.ctx.Err() != nil {
			s.reply(endpoint, request, nil, wire.Errorf(wire.CodeUnavailable, "this node is stopping; try again"))
			return
		}
		caller, t, err := s.admit(endpoint, request)
		if err != nil {
			s.reply(endpoint, request, nil, err)
			return
		}
		s.handlers.Go(func() {
			defer t.leave()
			result, err := s.run(endpoint, caller, t, request.Data())
			s.reply(endpoint, request, result, err)
		})
	})
	name := strings.ReplaceAll(strings.TrimPrefix(endpoint.subject, "coppice."), ".", "-")
	return listed.AddEndpoint(name, handler, micro.WithEndpointSubject(s.node.Policy().Route(endpoint.subject)),
		micro.WithEndpointMetadata(map[string]string{"subject": endpoint.subject, "role": endpoint.role.String()}))
}

// admit refuses what it can without reading the body.
func (s *runningService) admit(endpoint Endpoint, request micro.Request) (caller access.Caller, t ticket, err error) {
	caller, err = s.node.Policy().Identify(nats.Header(request.Headers()))
	switch size := len(request.Data()); {
	case err != nil:
		err = wire.Errorf(wire.CodeForbidden, "%v", err)
	case !caller.Is(endpoint.role):
		err = wire.Errorf(wire.CodeForbidden, "%s needs the role %s, which user %q lacks", endpoint.subject, endpoint.role, caller.User)
	case endpoint.mostBytes > 0 && size > endpoint.mostBytes:
		err = wire.Errorf(wire.CodeBadRequest, "the request has %d bytes, and one to %s may have %d; ask for less at a time", size, endpoint.subject, endpoint.mostBytes)
	default:
		t, err = s.admission.admit(PayerOf(caller.User, cmp.Or(request.Headers().Get(access.ReplyHeader), request.Reply())), size)
	}
	return caller, t, err
}

func (s *runningService) run(endpoint Endpoint, caller access.Caller, t ticket, body []byte) (result any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.node.Log.Error("a request panicked", "subject", endpoint.subject, "cause", cause, "stack", string(debug.Stack()))
			err = wire.Errorf(wire.CodeInternal, "the broker failed on this request; its log has the details")
		}
	}()
	weight := int64(len(body))
	if !endpoint.raw {
		if weight, err = weigh(body); err != nil {
			return nil, err
		}
	}
	done, err := t.await(s.ctx, weight)
	if err != nil {
		return nil, err
	}
	defer done()
	ctx, cancel := context.WithTimeout(context.WithValue(s.ctx, payerKey{}, t.caller), handlerTimeout)
	defer cancel()
	return endpoint.serve(ctx, caller, body)
}

func (s *runningService) reply(endpoint Endpoint, request micro.Request, result any, err error) {
	msg := wire.Answer(request.Reply(), result, err, s.node.Conn.MaxPayload())
	s.node.requests.WithLabelValues(endpoint.subject, cmp.Or(msg.Header.Get(wire.HeaderServiceErrorCode), "200")).Inc()
	if !wire.SafeReply(msg.Subject) {
		return
	}
	if err := s.node.Conn.PublishMsg(msg); err != nil && !s.node.Server.Fenced() { // losing the lease is logged once
		s.node.Log.Warn("could not answer a request", "subject", endpoint.subject, "error", err)
	}
}
