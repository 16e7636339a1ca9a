// Package cluster makes the nodes of a NATS cluster one site. Each node sorts what is published on it, so each needs
// every interest; one holds the lease, and with it the duties that must be done once.
//
// A node broadcasts numbered updates on one connection, so they arrive in order or not at all. Whoever misses one asks
// for everything again. A peer is alive for as long as its route is, since deliveries are lost exactly when that breaks.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/plain"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Replicas is the number of copies of stored state, and so the fewest nodes that a cluster can have.
const Replicas = 3

const (
	updateSubject = wire.SystemPrefix + "cluster.update"
	// heartbeat is the longest that a node stays silent, or goes without looking at its routes.
	heartbeat = 250 * time.Millisecond
	// remindEvery is how often a node that cannot start yet says what it is waiting for.
	remindEvery = 5 * time.Second
)

// Config is what a Cluster needs.
type Config struct {
	Server    *natsd.Server
	Interests *interest.Table
	Limits    filter.Limits
	Log       *slog.Logger
}

// A Cluster is the nodes of a site, as this one knows them.
type Cluster struct {
	config   Config
	name     string
	epoch    string // differs at each start
	conn     *nats.Conn
	replica  *replica
	leases   jetstream.KeyValue
	fence    fence
	broken   atomic.Int64 // when a node was last lost or came back
	rejoined atomic.Int64 // when this node last came back to the majority
	pauses   pauses
	wake     chan struct{}
	sorters  map[wire.Space]*sorter.Sorter
	subjects *plain.Tracker
	// answerers holds the answerer of each Call, by its name.
	answerers sync.Map

	mu       sync.Mutex
	peers    map[string]*peer
	routes   map[string]uint64 // the ID of the route to each node
	lost     map[string]bool   // the Raft IDs of the peers that have gone
	changed  chan struct{}     // closed and replaced when peers or routes change
	steady   context.Context   // upset ends it when a peer is lost
	upset    context.CancelFunc
	seq      uint64
	wants    uint64 // numbers this node's requests for a snapshot
	ask      bool   // the next update asks for prompt acknowledgements
	snapshot bool   // the next updates hold everything
	duty     dutyState
	room     Room
	local    map[string]plain.Subscribers // subscribers by subject
	touched  map[string]bool              // the subjects of local that changed since the last update
}

// New returns a Cluster that has met no other node yet.
func New(config Config) *Cluster {
	c := &Cluster{
		config:  config,
		name:    config.Server.Name(),
		epoch:   rand.Text(),
		wake:    make(chan struct{}, 1),
		lost:    map[string]bool{},
		peers:   map[string]*peer{},
		changed: make(chan struct{}),
		local:   map[string]plain.Subscribers{},
		touched: map[string]bool{},
	}
	c.steady, c.upset = context.WithCancel(context.Background())
	c.fence.span = max(leaseTerm, config.Server.RouteTimeout())
	c.pauses.least = config.Server.RouteTimeout() - 2*heartbeat
	c.replica = newReplica(c.name, config, c.poke)
	return c
}

// Start begins to exchange interests and plain subscriptions with the other nodes, until owner stops. Join waits until
// that has happened.
func (c *Cluster) Start(owner *loop.Group, sorters map[wire.Space]*sorter.Sorter, subjects *plain.Tracker) error {
	conn, err := c.config.Server.Connect("cluster", nats.NoEcho())
	if err != nil {
		return err
	}
	owner.OnStop(conn.Close)
	c.conn, c.sorters, c.subjects = conn, sorters, subjects
	// Updates that overflow the queue count as missed, like any others.
	updates, calls := make(chan *nats.Msg, 4096), make(chan *nats.Msg, 32768)
	_, errUpdates := conn.ChanSubscribe(updateSubject, updates)
	_, errCalls := conn.ChanSubscribe(wire.OnNode(callPrefix, c.name)+".>", calls)
	if err := errors.Join(errUpdates, errCalls); err != nil {
		return fmt.Errorf("listen to the other nodes: %w", err)
	}
	countersCall.Answer(c, c.counters)
	c.config.Server.SetFence(c.Fenced)
	owner.Go(func(ctx context.Context) { c.answerCalls(ctx, calls) })
	owner.Go(func(ctx context.Context) { c.receive(ctx, updates) })
	owner.Go(c.hasten)
	owner.Go(c.send)
	owner.OnStop(c.config.Interests.Watch(c.replica.watch))
	subjects.OnChange(c.subscribed)
	c.config.Interests.AddStage(func(ctx context.Context, _ *interest.Interest, _ *wire.Declared) error { return c.Barrier(ctx) })
	return c.thinForOthers(owner)
}

// Join waits until JetStream is usable, which takes most of the nodes, and this node holds the interests of every node
// that it can reach.
func (c *Cluster) Join(ctx context.Context, store *stream.Store) (err error) {
	began := time.Now()
	reminded := began
	for !c.config.Server.JetStreamIsCurrent() || !c.settled(time.Since(began)) {
		if time.Since(reminded) > remindEvery {
			reminded = time.Now()
			c.config.Log.Warn("waiting for the other nodes of the cluster", "reached", c.Peers())
		}
		if !loop.Rest(ctx, 20*time.Millisecond) {
			return fmt.Errorf("wait for the other nodes of the cluster: %w", ctx.Err())
		}
	}
	c.leases, err = c.openLease(ctx, store)
	if err != nil {
		return err
	}
	return c.AwaitLeaders(ctx, 2*election)
}

// settled reports whether the node knows all that it can learn. A node that is routed but silent is given a while, as
// it may be starting too.
func (c *Cluster) settled(waited time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.peers {
		if !p.synced {
			return false
		}
	}
	return len(c.peers) > 0 && (len(c.peers) == len(c.routes) || waited > 10*time.Second)
}

// Barrier returns once every live node has applied each change made here so far. By then they also know of every
// subscription that this node's clients had made, since those travel the same route.
func (c *Cluster) Barrier(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 25*time.Second)
	defer cancel()
	c.mu.Lock()
	target := c.seq + 1
	c.ask = true
	c.mu.Unlock()
	c.poke()

	var late string
	err := c.await(ctx, func() bool {
		for name, p := range c.peers {
			if p.acknowledged < target {
				late = name
				return false
			}
		}
		return true
	})
	if err != nil {
		return wire.Errorf(wire.CodeUnavailable, "node %s has not confirmed the interest; try again, and look at that node's log", late)
	}
	return nil
}

// await waits until done, which runs under the lock, reports true.
func (c *Cluster) await(ctx context.Context, done func() bool) error {
	for {
		c.mu.Lock()
		finished, changed := done(), c.changed
		c.mu.Unlock()
		if finished {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// announce wakes those who await. The caller holds the lock.
func (c *Cluster) announce() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// subscribed tells the other nodes of the subscribers that a where or channel subject now has here.
func (c *Cluster) subscribed(subject string, present plain.Subscribers) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.touched[subject], c.local[subject] = true, present
	if present == (plain.Subscribers{}) {
		delete(c.local, subject)
	}
	c.poke()
}

func (c *Cluster) poke() { loop.Ring(c.wake) }
