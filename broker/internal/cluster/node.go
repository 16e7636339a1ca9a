// Package cluster makes the nodes of a NATS cluster one site. Each node sorts what is published on it, so each needs
// every interest; one holds the lease, and with it the duties that must be done once.
//
// A node broadcasts numbered updates on one connection, so they arrive in order or not at all. Whoever misses one asks
// for everything again. A peer is alive for as long as its route is, since deliveries are lost exactly when that breaks.
package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/broker/internal/watch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/bell"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/state"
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

// Config is what a Node needs.
type Config struct {
	Name    string
	Server  *server.Server
	Account string
	Connect func(name string, options ...nats.Option) (*nats.Conn, error)
	Log     *slog.Logger
	// RouteTimeout is the least time for which a node must be silent before the others drop their routes to it.
	RouteTimeout time.Duration

	Interests *interest.Table
	Limits    filter.Limits
	// Counts returns the totals of this node's sorter.
	Counts func() wire.Counts
	// CutOffs returns the subscribers that this node has lately cut off.
	CutOffs func() []wire.CutOff
	// Notify tells the subscriber of an interest.
	Notify func(*interest.Interest, wire.Notice)
	// Lost is called when the route to another node has broken, with whatever was on its way there.
	Lost func()
	// Subscribed is told of the subscribers that each changed where or channel subject now has on another node.
	Subscribed func(node string, changes map[string]watch.Claim)
}

// A Node is this broker's part in its cluster.
type Node struct {
	config  Config
	epoch   string // differs at each start
	conn    *nats.Conn
	replica *replica
	leases  jetstream.KeyValue
	fence   fence
	broken  atomic.Int64 // what LastBreak returns
	wake    chan struct{}
	stops   []func()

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
	local    map[string]watch.Claim // subscribers by subject
	touched  map[string]bool        // the subjects of local that changed since the last update
}

// Start begins to exchange interests with the other nodes. Join waits until that has happened.
func Start(config Config) (*Node, error) {
	n := &Node{
		config:  config,
		epoch:   rand.Text(),
		wake:    make(chan struct{}, 1),
		lost:    map[string]bool{},
		peers:   map[string]*peer{},
		changed: make(chan struct{}),
		local:   map[string]watch.Claim{},
		touched: map[string]bool{},
	}
	n.steady, n.upset = context.WithCancel(context.Background())
	n.fence.span = max(leaseTerm, config.RouteTimeout)
	var err error
	if n.conn, err = config.Connect("cluster", nats.NoEcho()); err != nil {
		return nil, err
	}
	n.replica = newReplica(config, n.poke)
	// Updates that overflow the queue count as missed, like any others.
	updates := make(chan *nats.Msg, 4096)
	_, err = n.conn.ChanSubscribe(updateSubject, updates)
	if err == nil {
		_, err = n.conn.Subscribe(wire.OnNode(countersSubject, config.Name), n.answerCounters)
	}
	if err != nil {
		n.conn.Close()
		return nil, fmt.Errorf("listen to the other nodes: %w", err)
	}
	n.stops = []func(){
		config.Interests.Watch(n.replica.watch),
		part.Background(n.send),
		part.Background(n.hasten),
		part.Background(func(ctx context.Context) { n.receive(ctx, updates) }),
	}
	return n, nil
}

// Close leaves the cluster.
func (n *Node) Close() {
	for _, stop := range n.stops {
		stop()
	}
	n.conn.Close()
}

// Join waits until JetStream is usable, which takes most of the nodes, and this node holds the interests of every node
// that it can reach.
func (n *Node) Join(ctx context.Context, store *state.Store) (err error) {
	began := time.Now()
	reminded := began
	for !n.config.Server.JetStreamIsCurrent() || !n.settled(time.Since(began)) {
		if time.Since(reminded) > remindEvery {
			reminded = time.Now()
			n.config.Log.Warn("waiting for the other nodes of the cluster", "reached", n.Peers())
		}
		if !beat.Rest(ctx, 20*time.Millisecond) {
			return fmt.Errorf("wait for the other nodes of the cluster: %w", ctx.Err())
		}
	}
	if n.leases, err = n.openLease(ctx, store); err != nil {
		return err
	}
	return n.AwaitLeaders(ctx, 2*election)
}

// settled reports whether the node knows all that it can learn. A node that is routed but silent is given a while, as
// it may be starting too.
func (n *Node) settled(waited time.Duration) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.peers {
		if !p.synced {
			return false
		}
	}
	return len(n.peers) > 0 && (len(n.peers) == len(n.routes) || waited > 10*time.Second)
}

// Barrier returns once every live node has applied each change made here so far. By then they also know of every
// subscription that this node's clients had made, since those travel the same route.
func (n *Node) Barrier(ctx context.Context) error {
	const patience = 25 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	n.mu.Lock()
	target := n.seq + 1
	n.ask = true
	n.mu.Unlock()
	n.poke()

	var late string
	err := n.await(ctx, func() bool {
		for name, p := range n.peers {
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
func (n *Node) await(ctx context.Context, done func() bool) error {
	for {
		n.mu.Lock()
		finished, changed := done(), n.changed
		n.mu.Unlock()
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
func (n *Node) announce() {
	close(n.changed)
	n.changed = make(chan struct{})
}

// Subscribed tells the other nodes of the subscribers that each changed where or channel subject now has here.
func (n *Node) Subscribed(changes map[string]watch.Claim) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for subject, claim := range changes {
		n.touched[subject] = true
		if n.local[subject] = claim; claim.Count == 0 {
			delete(n.local, subject)
		}
	}
	n.poke()
}

func (n *Node) poke() {
	bell.Ring(n.wake)
}
