// Package meshtest starts sites that have links and nothing else, for tests of
// the parts that run on the mesh.
package meshtest

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// Site is a real NATS server with a running mesh.
type Site struct {
	Mesh *mesh.Mesh
	URL  string
	Conn *nats.Conn
	// Stop ends the site early. The test's cleanup calls it too.
	Stop func()
}

// Start starts a site that dials the given URLs.
func Start(tb testing.TB, name string, peers ...string) *Site {
	tb.Helper()
	config := mesh.Config{Site: name}
	for _, url := range peers {
		config.Peers = append(config.Peers, mesh.Peer{URL: url})
	}
	m, err := mesh.New(config)
	if err != nil {
		tb.Fatal(err)
	}
	return Run(tb, m)
}

// Run gives a mesh a NATS server, and runs it.
func Run(tb testing.TB, m *mesh.Mesh) *Site {
	tb.Helper()
	ns := natstest.Plain(tb)
	nc := natstest.Connect(tb, ns)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := m.Run(ctx, nc); err != nil {
			tb.Error(err)
		}
	})
	site := &Site{Mesh: m, URL: ns.ClientURL(), Conn: nc, Stop: sync.OnceFunc(func() {
		cancel()
		running.Wait()
		nc.Close()
		natstest.Stop(ns)
	})}
	tb.Cleanup(site.Stop)
	site.Await(tb, "the mesh to run", func(*mesh.Topology) bool { return m.Running() })
	if err := nc.FlushTimeout(testkit.Patience); err != nil {
		tb.Fatal(err)
	}
	return site
}

// Await waits until the site's topology passes a test.
func (s *Site) Await(tb testing.TB, what string, holds func(*mesh.Topology) bool) {
	tb.Helper()
	deadline := time.After(testkit.Patience)
	for view := s.Mesh.Topology(); !holds(view); view = s.Mesh.Topology() {
		select {
		case <-view.Changed():
		case <-deadline:
			tb.Fatalf("site %s gave up waiting for %s; its links: %+v", s.Mesh.Site(), what, s.Mesh.Links())
		}
	}
}

// AwaitSites waits until the site reaches exactly these sites, itself included.
func (s *Site) AwaitSites(tb testing.TB, sites ...string) {
	tb.Helper()
	want := slices.Sorted(slices.Values(sites))
	s.Await(tb, "its sites", func(t *mesh.Topology) bool { return slices.Equal(t.Sites(), want) })
}
