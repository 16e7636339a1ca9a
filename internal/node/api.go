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

const (
	// maxInFlight bounds the requests that one endpoint works on at once.
	maxInFlight = 32768
	// handlerTimeout bounds one request.
	handlerTimeout = 5 * time.Minute
)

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

	mu       sync.RWMutex // orders handlers.Add before handlers.Wait
	handlers sync.WaitGroup
}

// An Endpoint answers one subject. Handle makes one.
type Endpoint struct {
	subject string
	role    access.Role
	serve   func(ctx context.Context, caller access.Caller, body []byte) (any, error)
}

// Handle makes the endpoint that answers subject for callers with any of the roles in role. Requests run concurrently.
// An error reaches the caller; make it a *wire.Error to choose its code.
func Handle[Request, Reply any](subject string, role access.Role, handler func(context.Context, access.Caller, Request) (Reply, error)) Endpoint {
	return Endpoint{subject, role, func(ctx context.Context, caller access.Caller, body []byte) (any, error) {
		var request Request
		if err := decode(body, &request); err != nil {
			return nil, wire.Errorf(wire.CodeBadRequest, "the body is not a JSON request for %s: %v", subject, err)
		}
		return handler(ctx, caller, request)
	}}
}

// HandleRaw is Handle for a request whose body is not JSON.
func HandleRaw(subject string, role access.Role, handler func(ctx context.Context, caller access.Caller, body []byte) (any, error)) Endpoint {
	return Endpoint{subject, role, handler}
}

// decode refuses unknown keys, because a misspelt one would otherwise silently change what is asked.
func decode(body []byte, into any) error {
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
	slots := make(chan struct{}, maxInFlight)
	handler := micro.HandlerFunc(func(request micro.Request) {
		s.mu.RLock()
		defer s.mu.RUnlock()
		if s.ctx.Err() != nil {
			s.reply(endpoint, request, nil, wire.Errorf(wire.CodeUnavailable, "this node is stopping; try again"))
			return
		}
		select {
		case slots <- struct{}{}:
		default:
			s.reply(endpoint, request, nil, wire.Errorf(wire.CodeLimit, "%d requests are waiting already; try again", maxInFlight))
			return
		}
		s.handlers.Go(func() {
			defer func() { <-slots }()
			result, err := s.run(endpoint, request)
			s.reply(endpoint, request, result, err)
		})
	})
	name := strings.ReplaceAll(strings.TrimPrefix(endpoint.subject, "coppice."), ".", "-")
	return listed.AddEndpoint(name, handler, micro.WithEndpointSubject(s.node.Policy().Route(endpoint.subject)),
		micro.WithEndpointMetadata(map[string]string{"subject": endpoint.subject, "role": endpoint.role.String()}))
}

func (s *runningService) run(endpoint Endpoint, request micro.Request) (result any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.node.Log.Error("a request panicked", "subject", endpoint.subject, "cause", cause, "stack", string(debug.Stack()))
			err = wire.Errorf(wire.CodeInternal, "the broker failed on this request; its log has the details")
		}
	}()
	caller, err := s.node.Policy().Identify(nats.Header(request.Headers()))
	if err != nil {
		return nil, wire.Errorf(wire.CodeForbidden, "%v", err)
	}
	if !caller.Is(endpoint.role) {
		return nil, wire.Errorf(wire.CodeForbidden, "%s needs the role %s, which user %q lacks", endpoint.subject, endpoint.role, caller.User)
	}
	ctx, cancel := context.WithTimeout(s.ctx, handlerTimeout)
	defer cancel()
	return endpoint.serve(ctx, caller, request.Data())
}

func (s *runningService) reply(endpoint Endpoint, request micro.Request, result any, err error) {
	msg := wire.Answer(request.Reply(), result, err, s.node.Conn.MaxPayload())
	s.node.requests.WithLabelValues(endpoint.subject, cmp.Or(msg.Header.Get(wire.HeaderServiceErrorCode), "200")).Inc()
	if !wire.SafeReply(msg.Subject) {
		return
	}
	if err := s.node.Conn.PublishMsg(msg); err != nil {
		s.node.Log.Warn("could not answer a request", "subject", endpoint.subject, "error", err)
	}
}
