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
	"errors"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mount"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/store"
)

// reloadPause is the wait before state is read again after the store failed.
const reloadPause = 2 * time.Second

// A service is one node's part. It outlives its agents: there is one only while the node holds the
// site's lease, and a new one whenever the stored state has to be read again.
type service struct {
	host    *part.Host
	mesh    *mesh.Mesh
	config  Config
	clock   func() time.Time
	metrics *metrics

	mu      sync.Mutex
	agent   *agent
	changed chan struct{} // closed when agent is set
}

func init() { mount.Objects = start }

func start(host *part.Host, links *mesh.Mesh, config any, clock func() time.Time) error {
	if clock == nil {
		clock = time.Now
	}
	s := &service{host: host, mesh: links, config: config.(Config), clock: clock, changed: make(chan struct{})}
	s.metrics = newMetrics(host.Metrics, s.current)
	s.servePeers()
	s.serveHTTP()
	host.Status("objects", s.section)
	host.Duty("objects", s.lead)
	return nil
}

// lead answers at once and loads in the background, so a large store does not delay the broker.
func (s *service) lead(ctx context.Context) (func(), error) {
	if err := store.CheckFormat(ctx, s.host.State); err != nil {
		return nil, err
	}
	endpoints, err := s.host.API.Serve("objects", "Puts, follows and reads objects", s.endpoints()...)
	if err != nil {
		return nil, err
	}
	stop := part.Background(func(ctx context.Context) {
		for {
			err := s.runAgent(ctx)
			if ctx.Err() != nil {
				return
			}
			s.host.Log.Error("objects are unavailable until their state can be read again", "error", err)
			sleep(ctx, reloadPause, nil)
		}
	})
	return func() {
		endpoints.Stop()
		stop()
	}, nil
}

func (s *service) runAgent(ctx context.Context) error {
	a := newAgent(ctx, s)
	defer a.stop()
	if err := a.start(); err != nil {
		return err
	}
	s.set(a)
	defer s.set(nil)
	<-a.ctx.Done()
	return context.Cause(a.ctx)
}

func (s *service) set(a *agent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.agent = a
	close(s.changed)
	s.changed = make(chan struct{})
}

// current returns the agent, or nil.
func (s *service) current() *agent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.agent
}

// await returns the agent once its state is loaded.
func (s *service) await(ctx context.Context) (*agent, error) {
	const patience = 20 * time.Second
	for {
		s.mu.Lock()
		a, changed := s.agent, s.changed
		s.mu.Unlock()
		if a != nil {
			return a, nil
		}
		if !sleep(ctx, patience, changed) {
			return nil, errors.Join(ctx.Err(), wire.Errorf(wire.CodeUnavailable, "the site is still reading its objects; try again, or see its log"))
		}
	}
}

// sleep waits for d at most, and reports whether wake ended the wait.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-wake:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}
