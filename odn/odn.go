// Package odn is the object distribution network: files and folders that are written at one site,
// followed by label or author at others, and read from the local copy.
//
// Every site tells the others what it follows and produces. From that and the costs of the links, all
// compute the same chain for each group. A site keeps asking its neighbours in those chains what is
// new, and pulls content from its supplier, so nothing is lost when a link or a site is: it is late.
//
// Package broker runs it. A program gives it a [Config], and puts, follows and reads objects with package client.
package odn

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/odn/internal/store"
)

// A service is one node's part. It outlives its agents: there is one only while the node holds the
// site's lease, and a new one whenever the stored state has to be read again.
type service struct {
	node    *node.Node
	mesh    *mesh.Mesh
	config  Config
	clock   func() time.Time
	metrics *metrics
	agents  *node.Duty[*agent]
}

// Start is how package broker runs this part. clock dates new versions.
func Start(n *node.Node, config Config, clock func() time.Time) {
	s := &service{node: n, mesh: n.Mesh, config: config, clock: clock}
	s.agents = node.AddDuty(n, node.Work[*agent]{
		Name: "the objects", Run: s.runAgent, Check: func(ctx context.Context) error { return store.CheckFormat(ctx, n.Store) },
	})
	s.agents.Serve("objects", "Puts, follows and reads objects", s.endpoints()...)
	s.metrics = newMetrics(n.Metrics, func() *agent {
		a, _ := s.agents.Current()
		return a
	})
	s.servePeers()
	s.serveHTTP()
	n.Status("objects", s.section())
}

func (s *service) runAgent(ctx context.Context, ready func(*agent) func()) error {
	a := newAgent(ctx, s)
	defer a.stop()
	if err := a.start(); err != nil {
		return err
	}
	defer ready(a)()
	<-a.ctx.Done()
	return context.Cause(a.ctx)
}
