package node

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/wire"
)

// openAPI has requests find their way to this node's services, and tells callers who they are.
func (n *Node) openAPI() error {
	n.requests = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "coppice_api_requests_total", Help: "API requests answered, by subject and code.",
	}, []string{"subject", "code"})
	n.Metrics.MustRegister(n.requests)
	if n.Policy().Gated() {
		gate, err := n.Policy().OpenGate(n.Server, n.locate, n.Holds)
		if err != nil {
			return err
		}
		n.OnStop(gate.Close)
	}
	return n.Serve("hello", "Who the caller is", Handle(wire.HelloSubject, access.Anyone,
		func(_ context.Context, caller access.Caller, _ wire.Empty) (wire.Hello, error) {
			return n.Policy().Hello(caller), nil
		}))
}

// Holds reports whether this node does the site's duties.
func (n *Node) Holds() bool { return n.Cluster == nil || n.Cluster.Holds() }

// locate names the node that serves a request: this one, or else the lease holder if that is another.
func (n *Node) locate(subject string) string {
	if _, served := n.served.Load(subject); served {
		return n.Name
	}
	if n.Holds() {
		return ""
	}
	return n.Cluster.Holder()
}

// AskOnBehalf sends a request to the handler that would have answered it, had the user sent it over NATS.
func (n *Node) AskOnBehalf(ctx context.Context, user, subject string, body []byte) ([]byte, error) {
	unserved := wire.Errorf(wire.CodeUnavailable, "no node serves %s now; try again in a few seconds", subject)
	server := n.locate(subject)
	if server == "" {
		return nil, unserved
	}
	reply, err := n.Conn.RequestMsgWithContext(ctx, n.Policy().OnBehalf(user, server, subject, body))
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return nil, unserved
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, wire.Errorf(wire.CodeBadRequest, "the request has %d bytes, more than a message can hold", len(body))
	case err != nil:
		return nil, err
	}
	return reply.Data, wire.Decode(reply, nil)
}
