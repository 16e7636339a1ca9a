// Package market is the data market, as it runs inside a broker: buyers post questions, sellers offer tables, and the
// blackboard matches them, has the answer delivered, and settles the price.
//
// Programs trade through [github.com/coppice-mq/coppice/client.Market], and offer a database with
// [github.com/coppice-mq/coppice/market/proxy].
package market

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mount"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/units"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Config tunes the market. Each field that is 0 has its default. The tags are keys of the broker's config file.
type Config struct {
	// Lease is how long an offer outlives its proxy, and a waiting question its buyer: 5 seconds.
	Lease time.Duration `yaml:"lease"`
	// Grace is the least time that a seller gets to deliver, however near the request's deadline: a minute.
	Grace time.Duration `yaml:"grace"`
	// Keep is how long ended tasks, their deals and their rows are kept: 24 hours.
	Keep time.Duration `yaml:"keep"`
	// Window is the length of each step of negotiation with other sites: 250 ms.
	Window time.Duration `yaml:"window"`
	// MaxTasks bounds the tasks that have not ended: 2,000,000. MaxTasksEach bounds those of one owner: 100,000.
	MaxTasks     int `yaml:"max_tasks"`
	MaxTasksEach int `yaml:"max_tasks_each"`
	// Rows bounds the disk space of delivered rows: 1 GiB.
	Rows units.Size `yaml:"rows"`
}

// Check reports a setting that cannot work.
func (c Config) Check() error {
	switch {
	case min(c.Lease, c.Grace, c.Keep, c.Window) < 0 || min(c.MaxTasks, c.MaxTasksEach) < 0 || c.Rows < 0:
		return errors.New("a setting under market is negative; leave it out to get its default")
	case c.Lease != 0 && c.Lease < time.Second, c.Keep != 0 && c.Keep < time.Minute:
		return errors.New("market.lease must be at least 1s, and market.keep at least 1m")
	case c.Window > time.Minute:
		return fmt.Errorf("market.window is %v; it can be at most 1m", c.Window)
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.Lease, c.Grace, c.Keep = cmp.Or(c.Lease, 5*time.Second), cmp.Or(c.Grace, time.Minute), cmp.Or(c.Keep, 24*time.Hour)
	c.Window, c.Rows = cmp.Or(c.Window, 250*time.Millisecond), cmp.Or(c.Rows, 1<<30)
	c.MaxTasks, c.MaxTasksEach = cmp.Or(c.MaxTasks, 2_000_000), cmp.Or(c.MaxTasksEach, 100_000)
	return c
}

const (
	// reopenPause gives a node that was deposed time to learn it, before it would take the ledger back.
	reopenPause = 3 * time.Second
	openingWait = 5 * time.Second
)

// A service lasts as long as its broker, and has a shift while the node holds the lease.
type service struct {
	config  Config
	host    *part.Host
	ledger  *ledger.Ledger
	mesh    *mesh.Mesh
	metrics *metrics

	mu     sync.Mutex
	shift  *shift
	opened chan struct{} // closed when there is a shift
}

func init() { mount.Market = register }

func register(host *part.Host, books *ledger.Ledger, config any) (link func(*mesh.Mesh)) {
	s := &service{config: config.(Config).withDefaults(), host: host, ledger: books, opened: make(chan struct{})}
	s.metrics = newMetrics(host.Metrics)
	host.Status("market", s.status)
	host.Duty("the market", s.lead)
	return s.serveSites
}

// lead returns before the books are read, so that a large market does not hold up the broker's other work.
func (s *service) lead(ctx context.Context) (stop func(), err error) {
	if err := errors.Join(s.ledger.Check(ctx), checkRows(ctx, s.host.State)); err != nil {
		return nil, err
	}
	endpoints, err := s.host.API.Serve("market", "The data market", s.endpoints()...)
	if err != nil {
		return nil, err
	}
	stopShifts := part.Background(func(ctx context.Context) {
		for ctx.Err() == nil {
			if err := s.work(ctx); err != nil && ctx.Err() == nil {
				s.host.Log.Error("the market stopped, and will read its books again", "error", err)
				beat.Rest(ctx, reopenPause)
			}
		}
	})
	return func() {
		endpoints.Stop()
		stopShifts()
	}, nil
}

func (s *service) work(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sh, err := s.openShift(ctx)
	if err != nil {
		return err
	}
	s.setShift(sh)
	err = sh.session.Run(ctx)
	s.setShift(nil)
	cancel()
	sh.workers.Wait()
	s.metrics.show(wire.MarketStats{})
	return err
}

func (s *service) setShift(sh *shift) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shift = sh; sh != nil {
		close(s.opened)
	} else {
		s.opened = make(chan struct{})
	}
}

var errClosed = wire.Errorf(wire.CodeUnavailable, "the market is reading its books; try again")

// current returns the shift, waiting a little for one that is opening.
func (s *service) current(ctx context.Context) (*shift, error) {
	sh, opened := s.peek()
	if sh != nil {
		return sh, nil
	}
	select {
	case <-opened:
	case <-ctx.Done():
	case <-time.After(openingWait):
	}
	if sh, _ = s.peek(); sh == nil {
		return nil, errClosed
	}
	return sh, nil
}

func (s *service) peek() (*shift, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shift, s.opened
}
