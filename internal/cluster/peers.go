package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/sorter/plain"
)

// A peer is another node, from its first update until its route breaks or it starts again. Only receive changes one.
type peer struct {
	epoch  string
	raftID string
	route  uint64
	duty   dutyState
	counts client.Counts
	room   Room
	heard  time.Time

	// What this node has of the peer's updates.
	seq     uint64 // the next expected, with part
	part    int
	applied uint64
	synced  bool                         // a whole snapshot has arrived, and nothing has been missed since
	want    uint64                       // the latest request for a snapshot
	subs    map[string]plain.Subscribers // its subscribers by subject
	fresh   map[string]plain.Subscribers // the same, from the snapshot that is arriving

	// What the peer has of this node's.
	acknowledged uint64
	served       uint64 // its latest request for a snapshot
}

func (c *Cluster) receive(ctx context.Context, updates <-chan *nats.Msg) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	warned := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			c.pauses.tick(time.Now())
			c.checkRoutes()
			c.replica.forget(time.Now())
		case msg := <-updates:
			var u update
			if err := json.Unmarshal(msg.Data, &u); err == nil && u.Protocol == protocol {
				c.handle(&u)
			} else if !warned {
				warned = true
				c.config.Log.Error("another node speaks a protocol that this one does not; run the same release on every node", "node", u.Node)
			}
		}
	}
}

// checkRoutes drops each peer whose route has broken, even if another has taken its place.
func (c *Cluster) checkRoutes() {
	list, err := c.config.Server.Routes(false)
	if err != nil {
		return
	}
	routes := map[string]uint64{}
	for _, route := range list {
		routes[route.Server] = route.ID
	}
	c.mu.Lock()
	c.routes = routes
	c.mu.Unlock()
	for name, p := range c.peers {
		if routes[name] != p.route {
			c.lose(name, p)
		}
	}
}

func (c *Cluster) lose(name string, p *peer) {
	c.broken.Store(time.Now().UnixNano())
	for _, s := range c.sorters { // an offer may have been lost with the route
		s.Disown()
	}
	c.mu.Lock()
	delete(c.peers, name)
	c.lost[p.raftID] = true
	c.upset()
	c.steady, c.upset = context.WithCancel(context.Background())
	c.announce()
	c.mu.Unlock()
	c.replaceSubs(name, p, nil)
	c.replica.dropFeeds(name)
	c.config.Log.Warn("lost a node; what was published on it may not have arrived", "node", name)
	// A subscriber need not be connected to its home: it may be a client of an attached NATS, or of a node that was starting.
	c.reportGap(fmt.Sprintf("node %s stopped or could not be reached", name), c.name, name)
}

// LastBreak returns when this node last lost another, got one back that had gone on without it, or woke from a pause,
// in Unix nanoseconds.
func (c *Cluster) LastBreak() int64 { return max(c.broken.Load(), c.pauses.lastEnd(time.Now())) }

// LastReturn returns when this node last woke from a pause, or came back to nodes that had gone on without it, in Unix
// nanoseconds, or 0.
func (c *Cluster) LastReturn() int64 { return max(c.rejoined.Load(), c.pauses.lastEnd(time.Now())) }

// UntilLoss returns a context that also ends when this node next loses another.
func (c *Cluster) UntilLoss(ctx context.Context) (context.Context, context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.steady, cancel)
	return ctx, func() { stop(); cancel() }
}

// meet returns the peer that sent u, or nil if u has outlived the route that it came by.
func (c *Cluster) meet(u *update) *peer {
	p := c.peers[u.Node]
	if p != nil && p.epoch == u.Epoch {
		return p
	}
	if p != nil {
		c.lose(u.Node, p)
	}
	c.checkRoutes()
	if c.routes[u.Node] == 0 {
		return nil
	}
	p = &peer{epoch: u.Epoch, raftID: u.RaftID, route: c.routes[u.Node], subs: map[string]plain.Subscribers{}}
	cutOff := !c.quorate()
	c.mu.Lock()
	c.peers[u.Node] = p
	back := c.lost[p.raftID]
	delete(c.lost, p.raftID)
	c.mu.Unlock()
	c.config.Log.Info("reached a node", "node", u.Node)
	if u.Counts.Sorted > 0 {
		if back {
			c.broken.Store(time.Now().UnixNano())
		}
		if back && cutOff {
			c.rejoined.Store(time.Now().UnixNano())
		}
		c.reportGap(fmt.Sprintf("node %s went on sorting while it could not be reached", u.Node), c.name)
	}
	return p
}

func (c *Cluster) handle(u *update) {
	p := c.meet(u)
	if p == nil {
		return
	}
	missed := u.Seq != p.seq || u.Part != p.part
	if missed {
		p.fresh = nil
	}
	p.seq, p.part = u.Seq+1, 0
	if u.More {
		p.seq, p.part = u.Seq, u.Part+1
	}
	c.replica.apply(slices.Concat(u.Records, u.Feeds))
	complete := c.applySubs(u, p)

	c.mu.Lock()
	defer c.mu.Unlock()
	if missed {
		c.wants++
		p.synced, p.want = false, c.wants
	}
	p.synced = p.synced || complete
	if p.synced && !u.More {
		p.applied = u.Seq
	}
	theirs := u.Peers[c.epoch]
	wanted := theirs.Want > p.served
	p.duty, p.counts, p.acknowledged, p.served = u.Duty, u.Counts, theirs.Applied, max(p.served, theirs.Want)
	p.room, p.heard = u.Room, time.Now()
	c.snapshot = c.snapshot || wanted
	if u.Ask || missed || wanted || complete {
		c.poke()
	}
	c.announce()
}

// applySubs passes on the changes to a peer's subscribers, and reports whether u completes a snapshot.
func (c *Cluster) applySubs(u *update, p *peer) (complete bool) {
	if u.Snapshot && u.Part == 0 {
		p.fresh = map[string]plain.Subscribers{}
	}
	changes := map[string]plain.Subscribers{}
	for _, s := range u.Subscribers {
		changes[string(s.Subject)] = s.Subscribers
	}
	if p.fresh == nil {
		c.changeSubs(u.Node, p, changes)
		return false
	}
	maps.Copy(p.fresh, changes)
	if !u.More {
		c.replaceSubs(u.Node, p, p.fresh)
		p.fresh = nil
	}
	return !u.More
}

func (c *Cluster) replaceSubs(name string, p *peer, all map[string]plain.Subscribers) {
	changes := map[string]plain.Subscribers{}
	for subject := range p.subs {
		changes[subject] = plain.Subscribers{}
	}
	maps.Copy(changes, all)
	c.changeSubs(name, p, changes)
}

func (c *Cluster) changeSubs(name string, p *peer, changes map[string]plain.Subscribers) {
	maps.DeleteFunc(changes, func(subject string, present plain.Subscribers) bool { return p.subs[subject] == present })
	for subject, present := range changes {
		p.subs[subject] = present
		if present == (plain.Subscribers{}) {
			delete(p.subs, subject)
		}
	}
	if len(changes) > 0 {
		c.subjects.Remote(name, changes)
	}
}

// Peers returns the names of the other live nodes, in order.
func (c *Cluster) Peers() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.peers))
}

// Route returns the ID of the route to another node, which differs each time that the node is reached, or 0 if it is not.
func (c *Cluster) Route(node string) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.peers[node]; p != nil {
		return p.route
	}
	return 0
}
