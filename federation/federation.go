// Package federation serves a site's interests from the other sites, and
// theirs from it, through feeds that each link shares.
//
// An interest makes a claim on every origin. The claim is negotiated with the
// next site toward that origin, which is a ChaNE middleman like this one. What
// is agreed on a link is a commitment: a feed at its consumer's end, and a
// grant at its provider's.
//
// A site takes all of an origin's messages through one neighbour, so they keep
// their order and cross no link twice. Messages do not name their feeds: each
// site sorts what arrives among its own claims and grants.
//
// Package broker runs it. A program gives it a [Config], and asks for terms
// with the options of a client's subscription.
package federation

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/federation/internal/tap"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A service is one node's part in the feeds. They are run by the node that holds the site's lease.
type service struct {
	node *node.Node
	// retained is nil if the site retains nothing.
	retained node.Retained
	policy   atomic.Pointer[policy]
	// limits apply to other sites' filters, which have grown by what each peer on the way may see.
	limits filter.Limits
	// nodes carries the traffic between the nodes of a cluster, and tap is this node's end of it. Both are nil without one.
	nodes   *nats.Conn
	tap     *tap.Node
	engines *node.Duty[*engine]
	await   func(context.Context, declaration) (verdict, error)
}

// Start is how package broker runs this part. see holds, by the name of a neighbour, the filter that bounds all that it
// is sent, where "*" stands for the others. It returns what applies a changed config.
func Start(n *node.Node, retained node.Retained, config Config, see map[string]string) (reconfigure func(Config, map[string]string) error, err error) {
	const growth, defaultFilterBytes = 4, 64 << 10
	f := &service{node: n, retained: retained, limits: n.Limits}
	f.limits.FilterBytes = growth * max(f.limits.FilterBytes, defaultFilterBytes)
	f.engines = node.AddDuty(n, node.Work[*engine]{Name: "the feeds", Run: f.lead})
	if err := f.reconfigure(config, see); err != nil {
		return nil, err
	}
	if n.Cluster != nil {
		if f.nodes, err = n.Server.Connect("feeds"); err != nil {
			return nil, fmt.Errorf("connect for the feeds: %w", err)
		}
		n.OnStop(f.nodes.Close)
		if f.tap, err = tap.Follow(n, f.nodes, f.limits, n.Sorters[wire.Events].Settle); err != nil {
			return nil, fmt.Errorf("follow the lease holder's feeds: %w", err)
		}
	}
	n.Mesh.Handle(serviceUp, f.handler(upstream))
	n.Mesh.Handle(serviceDown, f.handler(downstream))
	return f.reconfigure, f.serve()
}

// An advert is what a site tells all others of its own messages.
type advert struct {
	// Offers changes with the offers, and is empty if there are none.
	Offers  string `json:"offers,omitempty"`
	Retains bool   `json:"retains,omitempty"`
}

const advertKey = "feeds"

// reconfigure applies a changed config. Commitments keep their terms, but end
// at once if their consumer may now see something else.
func (f *service) reconfigure(config Config, see map[string]string) error {
	next, err := config.compile(see, f.node.Limits)
	if err != nil {
		return err
	}
	before := f.policy.Swap(next)
	if e := f.current(); e != nil {
		e.review(before, next)
	}
	text, _ := json.Marshal(advert{next.digest, f.retained != nil}) // a string and a bool always encode
	return f.node.Mesh.SetAttribute(advertKey, text)
}

func (f *service) lead(ctx context.Context, ready func(*engine) func()) error {
	e, err := startEngine(ctx, f)
	if err != nil {
		return err
	}
	defer e.stop()
	defer ready(e)()
	<-ctx.Done()
	e.flush()
	return nil
}

// current returns the engine, or nil off duty.
func (f *service) current() *engine {
	e, _ := f.engines.Current()
	return e
}

// handler passes a neighbour's batches to the engine. Links can come up a
// moment before it does, and what they bring must wait, not be lost.
func (f *service) handler(way direction) func(context.Context, mesh.Message) error {
	return func(ctx context.Context, msg mesh.Message) error {
		if msg.Link == nil || msg.From != msg.Link.Site() {
			return fmt.Errorf("site %s is not a neighbour", msg.From)
		}
		e, err := f.engines.Await(ctx)
		if err != nil {
			return nil //nolint:nilerr // the link has ended
		}
		return e.receive(msg.Link, way, msg.Data)
	}
}

// Check reports what Start would find wrong.
func (c Config) Check(see map[string]string, limits filter.Limits) error {
	_, err := c.compile(see, limits)
	return err
}
