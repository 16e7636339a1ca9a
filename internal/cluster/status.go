package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

// countersCall takes the IDs of interests.
const countersCall Call[[]string, share] = "counters"

// share is one node's part of the totals in a status.
type share struct {
	Counts  client.Counts `json:"counts"`
	CutOffs []wire.CutOff `json:"cut_offs"`
	// Interests holds only the counters, in the order asked for.
	Interests []client.InterestStatus `json:"interests"`
}

// Holder names the node that is doing the duties, or none.
func (c *Cluster) Holder() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.holder()
}

// Holds reports whether this node is doing the duties.
func (c *Cluster) Holds() bool { return c.Holder() == c.name }

// Nodes describes this node and the others in reach.
func (c *Cluster) Nodes() []operator.NodeStatus {
	counts := c.counts()
	c.mu.Lock()
	defer c.mu.Unlock()
	nodes := []operator.NodeStatus{{Name: c.name, Holder: c.duty == onDuty, Counts: counts}}
	for name, p := range c.peers {
		nodes = append(nodes, operator.NodeStatus{Name: name, Holder: p.duty == onDuty, Counts: p.counts})
	}
	slices.SortFunc(nodes, func(a, b operator.NodeStatus) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// AddPeers turns this node's status into the site's, by adding what the other nodes have counted. It returns whom
// they have cut off.
func (c *Cluster) AddPeers(ctx context.Context, status *client.Status) (cutOffs []wire.CutOff) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	ids := make([]string, len(status.Interests))
	for i, in := range status.Interests {
		ids[i] = in.ID
	}
	shares, err := countersCall.AskAll(ctx, c, ids)
	if err != nil {
		c.config.Log.Warn("status leaves out a node that did not answer", "error", err)
	}
	for _, s := range shares {
		s.addTo(status)
		cutOffs = append(cutOffs, s.CutOffs...)
	}
	return cutOffs
}

func (s share) addTo(status *client.Status) {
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

// counts returns the totals of this node's sorter.
func (c *Cluster) counts() client.Counts { return c.sorters[wire.Events].Counts().Counts }

func (c *Cluster) counters(_ context.Context, ids []string) (share, error) {
	_, cutOffs := c.config.Server.CutOffs()
	mine := share{Counts: c.counts(), CutOffs: cutOffs, Interests: make([]client.InterestStatus, len(ids))}
	for i, id := range ids {
		if in := c.config.Interests.Get(id); in != nil {
			c := in.Counters
			mine.Interests[i] = client.InterestStatus{
				Matched: c.Matched.Load(), Unknown: c.Unknown.Load(), Dropped: c.Dropped.Load(), Thinned: c.Thinned.Load(),
			}
		}
	}
	return mine, nil
}
