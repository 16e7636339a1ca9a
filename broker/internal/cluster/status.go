package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

const countersSubject = wire.SystemPrefix + "cluster.counters"

// share is one node's part of the totals in a status.
type share struct {
	Counts  wire.Counts   `json:"counts"`
	CutOffs []wire.CutOff `json:"cut_offs"`
	// Interests holds only the counters, in the order asked for.
	Interests []wire.InterestStatus `json:"interests"`
}

// Holder names the node that is doing the duties, or none.
func (n *Node) Holder() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.holder()
}

// Holds reports whether this node is doing the duties.
func (n *Node) Holds() bool { return n.Holder() == n.config.Name }

// Nodes describes this node and the others in reach.
func (n *Node) Nodes() []wire.NodeStatus {
	counts := n.config.Counts()
	n.mu.Lock()
	defer n.mu.Unlock()
	nodes := []wire.NodeStatus{{Name: n.config.Name, Holder: n.duty == onDuty, Counts: counts}}
	for name, p := range n.peers {
		nodes = append(nodes, wire.NodeStatus{Name: name, Holder: p.duty == onDuty, Counts: p.counts})
	}
	slices.SortFunc(nodes, func(a, b wire.NodeStatus) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// AddPeers turns this node's status into the site's, by adding what the other nodes have counted. It returns whom
// they have cut off.
func (n *Node) AddPeers(ctx context.Context, status *wire.Status) (cutOffs []wire.CutOff) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	ids := make([]string, len(status.Interests))
	for i, in := range status.Interests {
		ids[i] = in.ID
	}
	peers := n.Peers()
	shares := make([]share, len(peers))
	var asking sync.WaitGroup
	for i, name := range peers {
		asking.Go(func() {
			if err := wire.Call(ctx, n.conn, wire.OnNode(countersSubject, name), ids, &shares[i]); err != nil {
				n.config.Log.Warn("status leaves out a node that did not answer", "node", name, "error", err)
			}
		})
	}
	asking.Wait()
	for _, s := range shares {
		s.addTo(status)
		cutOffs = append(cutOffs, s.CutOffs...)
	}
	return cutOffs
}

func (s share) addTo(status *wire.Status) {
	status.Sorted += s.Counts.Sorted
	status.Unmatched += s.Counts.Unmatched
	status.Rejected += s.Counts.Rejected
	status.Dropped += s.Counts.Dropped
	status.Deliveries += s.Counts.Deliveries
	status.ChannelPublishes += s.Counts.ChannelPublishes
	status.PrivatePublishes += s.Counts.PrivatePublishes
	status.QueuedBytes += s.Counts.QueuedBytes
	status.LastRejection = cmp.Or(status.LastRejection, s.Counts.LastRejection)
	for i := range min(len(s.Interests), len(status.Interests)) {
		total, theirs := &status.Interests[i], s.Interests[i]
		total.Matched += theirs.Matched
		total.Unknown += theirs.Unknown
		total.Dropped += theirs.Dropped
		total.Thinned += theirs.Thinned
	}
}

func (n *Node) answerCounters(msg *nats.Msg) {
	var ids []string
	if json.Unmarshal(msg.Data, &ids) != nil {
		return
	}
	mine := share{Counts: n.config.Counts(), CutOffs: n.config.CutOffs(), Interests: make([]wire.InterestStatus, len(ids))}
	for i, id := range ids {
		if in := n.config.Interests.Get(id); in != nil {
			c := in.Counters
			mine.Interests[i] = wire.InterestStatus{
				Matched: c.Matched.Load(), Unknown: c.Unknown.Load(), Dropped: c.Dropped.Load(), Thinned: c.Thinned.Load(),
			}
		}
	}
	body, _ := json.Marshal(mine) // only strings and numbers
	_ = msg.Respond(body)         // the asker logs an answer that does not come
}
