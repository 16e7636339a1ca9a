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
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/node"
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
	Rows wire.Size `yaml:"rows"`
	// BoundedTraders names the logins that may trade although a filter bounds them. No filter applies to what they buy.
	BoundedTraders []string `yaml:"bounded_traders"`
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

// A service lasts as long as its broker, and has a shift while the node holds the lease.
type service struct {
	config  Config
	node    *node.Node
	mesh    *mesh.Mesh
	metrics *metrics
	shifts  *node.Duty[*shift]
}

// Start is how package broker runs this part.
func Start(n *node.Node, config Config) {
	s := &service{config: config.withDefaults(), node: n, mesh: n.Mesh, metrics: newMetrics(n.Metrics)}
	s.shifts = node.AddDuty(n, node.Work[*shift]{
		Name: "the market", Run: s.work, Check: func(ctx context.Context) error { return checkRows(ctx, n.Store) },
	})
	s.shifts.Serve("market", "The data market", s.endpoints()...)
	s.serveSites()
	s.serveStatus()
}

func (s *service) logins() bool { return s.node.Policy().Named() }

// work runs one shift, for as long as one opening of the ledger lasts.
func (s *service) work(ctx context.Context, ready func(*shift) func()) error {
	books, err := s.node.NextBooks(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(books.Closed, cancel)()
	sh, err := s.openShift(ctx, books)
	if err != nil {
		return err
	}
	withdraw := ready(sh)
	<-ctx.Done()
	withdraw()
	sh.workers.Wait()
	s.metrics.show(client.MarketStats{})
	return ledger.ErrClosed
}

var errClosed = wire.Errorf(wire.CodeUnavailable, "the market is reading its books; try again")
