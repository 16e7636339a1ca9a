package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/broker/internal/watch"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A peer is another node, from its first update until its route breaks or it starts again. Only receive changes one.
type peer struct {
	epoch  string
	raftID string
	route  uint64
	duty   dutyState
	counts wire.Counts
	room   Room
	heard  time.Time

	// What this node has of the peer's updates.
	seq     uint64 // the next expected, with part
	part    int
	applied uint64
	synced  bool                   // a whole snapshot has arrived, and nothing has been missed since
	want    uint64                 // the latest request for a snapshot
	subs    map[string]watch.Claim // its subscribers by subject
	fresh   map[string]watch.Claim // the same, from the snapshot that is arriving

	// What the peer has of this node's.
	acknowledged uint64
	served       uint64 // its latest request for a snapshot
}

func (n *Node) receive(ctx context.Context, updates <-chan *nats.Msg) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	warned := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			n.checkRoutes()
			n.replica.forget(time.Now())
		case msg := <-updates:
			var u update
			if err := json.Unmarshal(msg.Data, &u); err == nil && u.Protocol == protocol {
				n.handle(&u)
			} else if !warned {
				warned = true
				n.config.Log.Error("another node speaks a protocol that this one does not; run the same release on every node", "node", u.Node)
			}
		}
	}
}

// checkRoutes drops each peer whose route has broken, even if another has taken its place.
func (n *Node) checkRoutes() {
	list, err := n.config.Server.Routez(nil)
	if err != nil {
		return
	}
	routes := map[string]uint64{}
	for _, route := range list.Routes {
		if route.Account == n.config.Account {
			routes[route.RemoteName] = route.Rid
		}
	}
	n.mu.Lock()
	n.routes = routes
	n.mu.Unlock()
	for name, p := range n.peers {
		if routes[name] != p.route {
			n.lose(name, p)
		}
	}
}

func (n *Node) lose(name string, p *peer) {
	n.broken.Store(time.Now().UnixNano())
	n.config.Lost()
	n.mu.Lock()
	delete(n.peers, name)
	n.lost[p.raftID] = true
	n.upset()
	n.steady, n.upset = context.WithCancel(context.Background())
	n.announce()
	n.mu.Unlock()
	n.replaceSubs(name, p, nil)
	n.config.Log.Warn("lost a node; what was published on it may not have arrived", "node", name)
	// A subscriber need not be connected to its home: it may be a client of an attached NATS, or of a node that was starting.
	n.replica.reportGap(fmt.Sprintf("node %s stopped or could not be reached", name), n.config.Name, name)
}

// LastBreak returns when this node last lost another, or got one back that had gone on without it, in Unix nanoseconds.
func (n *Node) LastBreak() int64 { return n.broken.Load() }

// UntilLoss returns a context that also ends when this node next loses another.
func (n *Node) UntilLoss(ctx context.Context) (context.Context, context.CancelFunc) {
	n.mu.Lock()
	defer n.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(n.steady, cancel)
	return ctx, func() { stop(); cancel() }
}

// meet returns the peer that sent u, or nil if u has outlived the route that it came by.
func (n *Node) meet(u *update) *peer {
	p := n.peers[u.Node]
	if p != nil && p.epoch == u.Epoch {
		return p
	}
	if p != nil {
		n.lose(u.Node, p)
	}
	n.checkRoutes()
	if n.routes[u.Node] == 0 {
		return nil
	}
	p = &peer{epoch: u.Epoch, raftID: u.RaftID, route: n.routes[u.Node], subs: map[string]watch.Claim{}}
	n.mu.Lock()
	n.peers[u.Node] = p
	back := n.lost[p.raftID]
	delete(n.lost, p.raftID)
	n.mu.Unlock()
	n.config.Log.Info("reached a node", "node", u.Node)
	if u.Counts.Sorted > 0 {
		if back {
			n.broken.Store(time.Now().UnixNano())
		}
		n.replica.reportGap(fmt.Sprintf("node %s went on sorting while it could not be reached", u.Node), n.config.Name)
	}
	return p
}

func (n *Node) handle(u *update) {
	p := n.meet(u)
	if p == nil {
		return
	}
	missed := u.Seq != p.seq || u.Part != p.part
	if missed {
		p.fresh = nil
	}
	if p.seq, p.part = u.Seq+1, 0; u.More {
		p.seq, p.part = u.Seq, u.Part+1
	}
	n.replica.apply(u.Records)
	complete := n.applySubs(u, p)

	n.mu.Lock()
	defer n.mu.Unlock()
	if missed {
		n.wants++
		p.synced, p.want = false, n.wants
	}
	if p.synced = p.synced || complete; p.synced && !u.More {
		p.applied = u.Seq
	}
	theirs := u.Peers[n.epoch]
	wanted := theirs.Want > p.served
	p.duty, p.counts, p.acknowledged, p.served = u.Duty, u.Counts, theirs.Applied, max(p.served, theirs.Want)
	p.room, p.heard = u.Room, time.Now()
	n.snapshot = n.snapshot || wanted
	if u.Ask || missed || wanted || complete {
		n.poke()
	}
	n.announce()
}

// applySubs passes on the changes to a peer's subscribers, and reports whether u completes a snapshot.
func (n *Node) applySubs(u *update, p *peer) (complete bool) {
	if u.Snapshot && u.Part == 0 {
		p.fresh = map[string]watch.Claim{}
	}
	changes := map[string]watch.Claim{}
	for _, s := range u.Subscribers {
		changes[string(s.Subject)] = s.Claim
	}
	if p.fresh == nil {
		n.changeSubs(u.Node, p, changes)
		return false
	}
	if maps.Copy(p.fresh, changes); !u.More {
		n.replaceSubs(u.Node, p, p.fresh)
		p.fresh = nil
	}
	return !u.More
}

func (n *Node) replaceSubs(name string, p *peer, all map[string]watch.Claim) {
	changes := map[string]watch.Claim{}
	for subject := range p.subs {
		changes[subject] = watch.Claim{}
	}
	maps.Copy(changes, all)
	n.changeSubs(name, p, changes)
}

func (n *Node) changeSubs(name string, p *peer, changes map[string]watch.Claim) {
	maps.DeleteFunc(changes, func(subject string, claim watch.Claim) bool { return p.subs[subject] == claim })
	for subject, claim := range changes {
		if p.subs[subject] = claim; claim.Count == 0 {
			delete(p.subs, subject)
		}
	}
	if len(changes) > 0 {
		n.config.Subscribed(name, changes)
	}
}

// Peers returns the names of the other live nodes, in order.
func (n *Node) Peers() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Sorted(maps.Keys(n.peers))
}
