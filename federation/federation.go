// Package federation serves a site's interests from the other sites, and
// theirs from it, through feeds that each link shares.
//
// Package core beneath it decides what is said and sent, and is pure. This package is its edge: the engine brings it
// events and does its work; the outlet, the links and their outboxes carry messages out; intakes and inlets bring them in.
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

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/federation/internal/tap"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A service is one node's part in the feeds. They are run by the node that holds the site's lease.
type service struct {
	node   *node.Node
	events *sorter.Sorter
	// retained is nil if the site retains nothing.
	retained node.Retained
	policy   atomic.Pointer[policy]
	// types is this site's, as its advert has them, and compared what was last found by comparing them with other sites'.
	types    atomic.Pointer[string]
	compared atomic.Pointer[comparison]
	// limits apply to other sites' filters, which have grown by what each peer on the way may see.
	limits filter.Limits
	// nodes carries the messages between the nodes of a cluster, and is nil without one.
	nodes   *nats.Conn
	engines *node.Duty[*engine]
}

// Start is how package broker runs this part. It returns what applies a changed config.
func Start(n *node.Node, retained node.Retained, config Config) (reconfigure func(Config) error, err error) {
	const growth = 4
	f := &service{node: n, events: n.Sorters[wire.Events], retained: retained, limits: n.Limits}
	f.limits.FilterBytes = growth * max(f.limits.FilterBytes, filter.DefaultFilterBytes)
	f.engines = node.AddDuty(n, node.Work[*engine]{Name: "the feeds", Run: f.lead})
	if err := f.reconfigure(config); err != nil {
		return nil, err
	}
	if n.Cluster != nil {
		f.nodes, err = n.Server.Connect("feeds")
		if err != nil {
			return nil, fmt.Errorf("connect for the feeds: %w", err)
		}
		n.OnStop(f.nodes.Close)
		tap.Start(n, f.nodes)
	}
	for way := range core.Directions {
		n.Mesh.Handle(services[way], f.handler(way))
	}
	statementCall.Answer(n.Mesh, node.OnDuty(f.engines, (*engine).state))
	f.addStage()
	f.serveStatus()
	return f.reconfigure, f.serveAdmin()
}

func (f *service) reconfigure(config Config) error {
	next, err := config.compile(f.node.Limits)
	if err != nil {
		return err
	}
	types := f.noteTypes()
	f.policy.Store(next)
	if e, running := f.engines.Current(); running {
		e.step(func() {}) // which takes the policy
	}
	text, _ := json.Marshal(core.Advert{ // strings and finite numbers always encode
		Offers: next.digest, Retains: f.retained != nil, Priced: next.priced, Margin: next.Margin, Revision: core.Revision,
		Types: types,
	})
	return f.node.Mesh.SetAttribute(core.AdvertKey, text)
}

// handler passes a neighbour's batches to the engine. Links can come up a
// moment before it does, and what they bring must wait, not be lost.
func (f *service) handler(way core.Direction) func(context.Context, mesh.Message) error {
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
func (c Config) Check(limits filter.Limits) error {
	_, err := c.compile(limits)
	return err
}
