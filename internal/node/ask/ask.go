// Package ask routes each request on coppice.ask to one responder whose filter matches: at the caller's node, or else
// elsewhere in the site, or else at a linked site. Nothing is stored.
package ask

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/door"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// mostReply leaves room on a request's line for a responder's subject.
	mostReply = 900
	// mostOutput bounds what waits for the server. The caller of one more request times out.
	mostOutput = 64 << 20
	// passPrefix, and a node's token, is where that node takes the requests that others have no responder for.
	passPrefix = wire.SystemPrefix + "ask"
)

// The IDs of the router's subscriptions.
const (
	sidAnswers = iota
	sidPassed
)

// What can become of a request at a node.
const (
	routed    = "routed"
	linked    = "linked"
	unmatched = "unmatched"
	refused   = "refused"
)

// A request is one that has passed the door.
type request struct {
	filter.Message
	// reply is where its answer is to be published, if anywhere. vouched says that it is the broker's own.
	reply   string
	vouched bool
	// passed says that another node of the site has found no responder for it.
	passed bool
	// untried says that there was no time for some costly filters, so it is not known that nobody matches.
	untried bool
	// back is set for another site's.
	back *parcel
}

func (r request) clone() request {
	r.Header, r.Payload = append(filter.Header(nil), r.Header...), append([]byte(nil), r.Payload...)
	return r
}

func (r request) size() int { return len(r.Header) + len(r.Payload) }

type router struct {
	node       *node.Node
	conn       *raw.Conn
	responders *responders
	pending    *pending
	sites      *sites

	// later has the requests that need more than a look at the index, and laterBytes their size.
	later      chan request
	laterBytes atomic.Int64

	outcomes *prometheus.CounterVec
	warnings rate.Sometimes
}

// Start routes requests until the broker stops.
func Start(ctx context.Context, n *node.Node) (err error) {
	r := &router{node: n, pending: newPending(), later: make(chan request, mostLater), warnings: rate.Sometimes{Interval: 10 * time.Second}}
	r.outcomes = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "coppice_ask_requests_total", Help: "Requests on coppice.ask, by what became of them at this node.",
	}, []string{"outcome"})
	for _, outcome := range []string{routed, linked, unmatched, refused} {
		r.outcomes.WithLabelValues(outcome)
	}
	n.Metrics.MustRegister(r.outcomes)
	r.responders, r.sites = followResponders(n), newSites(r)
	if r.conn, err = raw.Open(raw.Config{Name: "requests", Dial: n.Server.Dial, Log: n.Log, Connected: r.subscribe, Receive: r.receive}); err != nil {
		return fmt.Errorf("route requests: %w", err)
	}
	n.OnStop(r.conn.Close)
	if err := r.conn.Flush(ctx); err != nil {
		return fmt.Errorf("route requests: %w", err)
	}
	r.sites.start()
	n.Go(r.runLater)
	n.Door.Route(r.admit)
	return nil
}

func (r *router) subscribe(conn *raw.Conn, _ bool) {
	commands := raw.AppendSubscribe(nil, r.pending.prefix+"*", sidAnswers)
	_ = conn.Write(raw.AppendSubscribe(commands, wire.OnNode(passPrefix, r.node.Name), sidPassed)) // after a failure this is called again
}

func (r *router) receive(conn *raw.Conn, frames []raw.Frame) {
	var answers []byte
	for i := range frames {
		f := &frames[i]
		m := filter.Message{Subject: wire.Ask, Header: f.Header, Payload: f.Payload}
		if f.Subscription == sidPassed {
			m.Time = time.Now()
			r.postpone(request{Message: m, reply: string(f.Reply), vouched: true, passed: true})
		} else if waiting, found := r.pending.take(string(f.Subject)); found && waiting.back != nil {
			r.sites.answer(*waiting.back, m)
		} else if found && waiting.untried && string(m.Header) == wire.NoResponders {
			r.findNone(waiting.request)
		} else if found {
			answers = raw.AppendPublish(answers, waiting.reply, m.Header, m.Payload)
		}
	}
	if len(answers) > 0 {
		_ = conn.Write(answers) // sooner than through the queue. After a failure the callers time out
	}
}

// admit takes requests from the door.
func (r *router) admit(requests []door.Request) {
	policy := r.node.Policy()
	for _, given := range requests {
		req, err := request{Message: given.Message, reply: given.Reply}, given.Rejected
		if err == nil {
			err = r.node.Chain.Intercept(&req.Message)
		}
		switch {
		case err != nil:
			r.refuse(req, rejection(err))
		case len(req.reply) > mostReply:
			r.refuse(req, wire.Errorf(wire.CodeBadRequest, "the reply subject has %d bytes, and may have %d", len(req.reply), mostReply))
		case req.reply != "" && policy.CheckCarrier(req.reply) != nil:
			r.refuse(req, policy.CheckCarrier(req.reply))
		default:
			r.route(req)
		}
	}
}

func rejection(cause error) error {
	if _, coded := errors.AsType[*wire.Error](cause); coded {
		return cause
	}
	return wire.Errorf(wire.CodeBadRequest, "rejected: %s", wire.HeaderValue(cause.Error()))
}

func (r *router) fits(m filter.Message) error {
	if size, most := len(m.Header)+len(m.Payload), int(r.node.Conn.MaxPayload()); size > most {
		return wire.Errorf(wire.CodeBadRequest, "the message has %d bytes with its headers, over the max_payload of %d", size, most)
	}
	return nil
}

// route is for a caller that must not wait.
func (r *router) route(req request) {
	if err := r.fits(req.Message); err != nil {
		r.refuse(req, err)
	} else if !r.offer(req, r.responders.quick) {
		r.seekFurther(req, r.responders.anyCostly())
	}
}

// offer gives a request to the first responder that matches and is still there. It reports whether the request is dealt with.
func (r *router) offer(req request, candidates func(filter.Message, func(*responder, uint64) bool) (bool, error)) bool {
	var refusal error
	taken, err := candidates(req.Message, func(to *responder, turn uint64) bool {
		var handed bool
		handed, refusal = r.hand(req, to.Subject, turn)
		return handed || refusal != nil
	})
	if err = cmp.Or(err, refusal); err != nil {
		r.refuse(req, rejection(err))
	} else if taken {
		r.outcomes.WithLabelValues(routed).Inc()
	}
	return taken || err != nil
}

// hand sends a request to the subscribers of a subject, unless the last has just left.
func (r *router) hand(req request, subject string, turn uint64) (bool, error) {
	reply, err := r.replyFor(req, r.needsStandIn(req))
	if err != nil {
		return false, err
	}
	switch r.node.Server.Hand(subject, reply, req.Header, req.Payload, turn) {
	case natsd.Unwanted:
		if reply != req.reply {
			r.pending.take(reply)
		}
		return false, nil
	case natsd.ToPublish:
		r.publish(subject, reply, req.Header, req.Payload)
	case natsd.Handed:
	}
	return true, nil
}

// needsStandIn reports whether a responder could not answer on a request's own reply subject. With roles it may not. Only the
// server may give one of a service import. And the way to a client of an attached NATS starts at the node that it asked.
func (r *router) needsStandIn(req request) bool {
	policy := r.node.Policy()
	return policy.HasRoles() || strings.HasPrefix(req.reply, wire.ServiceReply) || policy.Attached() && r.node.Cluster != nil
}

// replyFor returns the reply subject with which a request goes on.
func (r *router) replyFor(req request, standIn bool) (string, error) {
	if req.back != nil && req.back.Token != "" || standIn && req.reply != "" && !req.vouched {
		return r.pending.put(waiter{request: request{reply: req.reply, untried: req.untried, back: req.back}})
	}
	return req.reply, nil
}

func (r *router) publish(subject, reply string, header, payload []byte) {
	if reply != "" {
		subject += " " + reply
	}
	r.conn.Queue(func(waiting []byte) []byte {
		if len(waiting) > mostOutput {
			r.warn("the server takes them too slowly")
			return waiting
		}
		return raw.AppendPublish(waiting, subject, header, payload)
	})
}

func (r *router) warn(reason string) {
	r.warnings.Do(func() {
		r.node.Log.Warn("a request or its answer was not delivered", "reason", wire.HeaderValue(reason))
	})
}

// answer sends a responder's answer to the caller.
func (r *router) answer(req request, m filter.Message) {
	if req.back != nil {
		r.sites.answer(*req.back, m)
	} else if req.reply != "" {
		r.publish(req.reply, "", m.Header, m.Payload)
	}
}

func (r *router) refuse(req request, err error) {
	r.outcomes.WithLabelValues(refused).Inc()
	r.warn(err.Error())
	if req.back != nil {
		r.sites.report(*req.back, outcomeRefused)
	} else {
		header, payload := raw.Refusal(err)
		r.answer(req, filter.Message{Header: header, Payload: payload})
	}
}

func (r *router) findNone(req request) {
	if req.untried && req.back == nil {
		r.refuse(req, wire.Errorf(wire.CodeLimit, "there was no time to try some responders' costly filters, and no other matches; try again, or simplify those"))
		return
	}
	r.outcomes.WithLabelValues(unmatched).Inc()
	switch {
	case req.untried:
		r.sites.report(*req.back, outcomeUntried)
	case req.back != nil:
		r.sites.report(*req.back, outcomeNone)
	case req.reply == "":
		r.warn("no responder matches, and the request has no reply subject on which to say so")
	default:
		r.answer(req, filter.Message{Header: []byte(wire.NoResponders)})
	}
}
