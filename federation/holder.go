package federation

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/federation/internal/tap"
	"github.com/coppice-mq/coppice/internal/wire"
)

// The requests that the other nodes of a cluster pass to the one that holds the lease.
const (
	awaitSubject     = wire.SystemPrefix + "feed.await"
	statusSubject    = wire.SystemPrefix + "feed.status"
	agreementSubject = wire.SystemPrefix + "feed.agreement"
)

var errOffDuty = wire.Errorf(wire.CodeUnavailable, "the site has no links just now")

// atHolder runs a request on the engine, wherever in the site that is.
func atHolder[Request, Reply any](
	ctx context.Context, f *service, subject string, local func(*engine, context.Context, Request) (Reply, error), request Request,
) (reply Reply, err error) {
	if e := f.current(); e != nil {
		return local(e, ctx, request)
	}
	if f.tap == nil {
		return reply, errOffDuty
	}
	// A site with no links has nothing to ask, and a holder that falls silent is not waited for.
	linked := f.tap.Linked()
	if linked.Err() != nil {
		return reply, errOffDuty
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(linked, cancel)()
	if err = wire.Call(ctx, f.nodes, subject, request, &reply); errors.Is(err, nats.ErrNoResponders) || err != nil && linked.Err() != nil {
		err = errOffDuty
	}
	return reply, err
}

// joinCluster takes the other nodes' messages and requests.
func (e *engine) joinCluster() error {
	e.hub = &tap.Hub{Conn: e.nodes, Node: e.node.Name, Take: e.takeTapped, Gap: func(reason string) {
		e.mu.Lock()
		defer e.unlock()
		e.gapAtOrigin(reason)
	}}
	sub, err := e.hub.Listen()
	if err != nil {
		return err
	}
	e.workers.Go(func() { e.hub.Run(e.ctx, sub) })
	return errors.Join(
		answerNodes(e, awaitSubject, e.await), answerNodes(e, statusSubject, e.status), answerNodes(e, agreementSubject, e.agreement),
		e.nodes.Flush())
}

func answerNodes[Request, Reply any](e *engine, subject string, handle func(context.Context, Request) (Reply, error)) error {
	sub, err := e.nodes.SubscribeSync(subject)
	if err != nil {
		return err
	}
	e.workers.Go(func() {
		for e.ctx.Err() == nil && sub.IsValid() {
			if msg, err := sub.NextMsgWithContext(e.ctx); err == nil {
				// The API's own bound on requests in flight, at the node that asks, bounds these too.
				e.workers.Go(func() { respond(e.ctx, msg, handle) })
			}
		}
		_ = sub.Unsubscribe() // fails only once the connection is closed
	})
	return nil
}

func respond[Request, Reply any](ctx context.Context, msg *nats.Msg, handle func(context.Context, Request) (Reply, error)) {
	var request Request
	var result any
	err := json.Unmarshal(msg.Data, &request)
	if err == nil {
		result, err = handle(ctx, request)
	}
	reply := &nats.Msg{}
	if err != nil {
		refusal := wire.Refusal(err)
		result, reply.Header = wire.Failure{Error: refusal}, nats.Header{wire.HeaderServiceError: {wire.HeaderValue(refusal.Description)}}
	}
	if reply.Data, err = json.Marshal(result); err == nil {
		_ = msg.RespondMsg(reply) // the node that asked times out
	}
}
