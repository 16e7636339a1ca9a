// Package api serves JSON requests over NATS micro, for callers whose role allows them.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// maxInFlight bounds the requests that one endpoint works on at once.
	maxInFlight = 32768
	// handlerTimeout bounds one request.
	handlerTimeout = 5 * time.Minute
)

// Config is what a Server needs.
type Config struct {
	Conn     *nats.Conn
	Identify Identify
	// Route gives the subject on which requests to a public subject reach the broker. Nil means the same one.
	Route func(subject string) string
	// Version is the broker's, in SemVer form, for service discovery.
	Version string
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// A Server makes the services of one node.
type Server struct {
	config   Config
	requests *prometheus.CounterVec
	served   sync.Map // the public subjects that this node answers now
}

// NewServer returns a Server with no services.
func NewServer(config Config) *Server {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "coppice_api_requests_total", Help: "API requests answered, by subject and code.",
	}, []string{"subject", "code"})
	config.Metrics.MustRegister(requests)
	return &Server{config: config, requests: requests}
}

// Serves reports whether this node answers a public subject now.
func (s *Server) Serves(subject string) bool {
	_, served := s.served.Load(subject)
	return served
}

// A Service is a group of endpoints that start and stop together. A request goes to its sender's node if that
// runs the service, and otherwise to the lease holder.
type Service struct {
	server    *Server
	service   micro.Service
	endpoints []Endpoint
	ctx       context.Context
	cancel    context.CancelFunc

	mu       sync.RWMutex // orders handlers.Add before handlers.Wait
	handlers sync.WaitGroup
}

// An Endpoint answers one subject. Handle makes one.
type Endpoint struct {
	subject string
	role    Role
	serve   func(ctx context.Context, caller Caller, body []byte) (any, error)
}

// Handle makes the endpoint that answers subject for callers with any of the roles in role. Requests run concurrently.
// An error reaches the caller; make it a *wire.Error to choose its code.
func Handle[Request, Reply any](subject string, role Role, handler func(context.Context, Caller, Request) (Reply, error)) Endpoint {
	return Endpoint{subject, role, func(ctx context.Context, caller Caller, body []byte) (any, error) {
		var request Request
		if err := decode(body, &request); err != nil {
			return nil, wire.Errorf(wire.CodeBadRequest, "the body is not a JSON request for %s: %v", subject, err)
		}
		return handler(ctx, caller, request)
	}}
}

// HandleRaw is Handle for a request whose body is not JSON.
func HandleRaw(subject string, role Role, handler func(ctx context.Context, caller Caller, body []byte) (any, error)) Endpoint {
	return Endpoint{subject, role, handler}
}

// Raw is a reply that is sent as it is, and not as JSON.
type Raw []byte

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

// Serve starts the service "coppice-"+name. Its endpoints answer by the time it returns.
func (s *Server) Serve(name, description string, endpoints ...Endpoint) (*Service, error) {
	service, err := micro.AddService(s.config.Conn, micro.Config{
		Name: "coppice-" + name, Version: s.config.Version, Description: description,
	})
	if err != nil {
		return nil, fmt.Errorf("start the %s service: %w", name, err)
	}
	running := &Service{server: s, service: service, endpoints: endpoints}
	running.ctx, running.cancel = context.WithCancel(context.Background())
	for _, endpoint := range endpoints {
		err = errors.Join(err, running.add(endpoint))
	}
	if err = errors.Join(err, s.config.Conn.Flush()); err != nil {
		running.Stop()
		return nil, fmt.Errorf("start the %s service: %w", name, err)
	}
	for _, endpoint := range endpoints {
		s.served.Store(endpoint.subject, running)
	}
	return running, nil
}

// Stop ends the service, cancels the requests that it is working on, and waits for them.
func (s *Service) Stop() {
	for _, endpoint := range s.endpoints {
		s.server.served.CompareAndDelete(endpoint.subject, s)
	}
	_ = s.service.Stop() // fails only if the connection is closed, which stops the service too
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.handlers.Wait()
}

func (s *Service) add(endpoint Endpoint) error {
	subject := endpoint.subject
	if route := s.server.config.Route; route != nil {
		subject = route(subject)
	}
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
	return s.service.AddEndpoint(name, handler, micro.WithEndpointSubject(subject),
		micro.WithEndpointMetadata(map[string]string{"subject": endpoint.subject, "role": endpoint.role.String()}))
}

func (s *Service) run(endpoint Endpoint, request micro.Request) (result any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.server.config.Log.Error("a request panicked", "subject", endpoint.subject, "cause", cause, "stack", string(debug.Stack()))
			err = wire.Errorf(wire.CodeInternal, "the broker failed on this request; its log has the details")
		}
	}()
	caller, err := s.server.config.Identify(nats.Header(request.Headers()))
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

func (s *Service) reply(endpoint Endpoint, request micro.Request, result any, err error) {
	conn := s.server.config.Conn
	msg := &nats.Msg{Subject: request.Reply()}
	if err == nil {
		msg.Data, err = encode(result)
	}
	if err == nil && int64(len(msg.Data)) > conn.MaxPayload() {
		err = wire.Errorf(wire.CodeLimit, "the answer has %d bytes, more than a message can hold; ask for less", len(msg.Data))
	}
	code := "200"
	if err != nil {
		msg = Refuse(msg.Subject, err)
		code = msg.Header.Get(wire.HeaderServiceErrorCode)
	}
	s.server.requests.WithLabelValues(endpoint.subject, code).Inc()
	if !wire.SafeReply(msg.Subject) {
		return
	}
	if err := conn.PublishMsg(msg); err != nil {
		s.server.config.Log.Warn("could not answer a request", "subject", endpoint.subject, "error", err)
	}
}

// encode leaves <, > and & as they are, so that filters stay readable.
func encode(value any) ([]byte, error) {
	if raw, is := value.(Raw); is {
		return raw, nil
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// Refuse makes the answer that reports err.
func Refuse(reply string, err error) *nats.Msg {
	refusal := Refusal(err)
	body, _ := encode(wire.Failure{Error: refusal}) // plain strings and numbers always encode
	return &nats.Msg{Subject: reply, Data: body, Header: nats.Header{
		wire.HeaderServiceError: {wire.HeaderValue(refusal.Description)}, wire.HeaderServiceErrorCode: {strconv.Itoa(refusal.Code)},
	}}
}

// Refusal gives err the code that its cause calls for.
func Refusal(err error) *wire.Error {
	const longest = 8192
	refusal := &wire.Error{Code: wire.CodeInternal, Description: err.Error()}
	if len(refusal.Description) > longest {
		refusal.Description = refusal.Description[:longest] + "..."
	}
	if coded, ok := errors.AsType[*wire.Error](err); ok {
		refusal.Code, refusal.Column = coded.Code, coded.Column
	} else if bad, ok := errors.AsType[*filter.Error](err); ok {
		refusal.Code, refusal.Column = wire.CodeBadRequest, bad.Column
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		refusal.Code = wire.CodeUnavailable
	}
	return refusal
}
