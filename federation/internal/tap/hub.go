package tap

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

// reportTimeout is how long a node may take over its report, and over the pieces before it. It then counts as gone.
const reportTimeout = 4 * time.Second

// A Hub is the lease holder's end.
type Hub struct {
	node    *node.Node
	sink    interest.Sink
	sub     *nats.Subscription
	arrived chan struct{}
	// carried holds the losses that may not be over yet.
	carried []string

	mu      sync.Mutex
	members map[string]*member
}

// A member is a node that has sent a piece.
type member struct {
	// piece is the last one taken, and skipped says that one has been missed since the last report.
	piece    uint64
	skipped  bool
	reported misses
	// partial is the run of messages so far.
	partial []byte
}

// Listen gives sink each message that another node matches, until Close.
func Listen(n *node.Node, conn *nats.Conn, sink interest.Sink) (h *Hub, err error) {
	h = &Hub{node: n, sink: sink, arrived: make(chan struct{}, 1), members: map[string]*member{}}
	h.sub, err = conn.Subscribe(pieceSubject, func(msg *nats.Msg) { h.receive(msg.Data) })
	if err != nil {
		return nil, err
	}
	_ = h.sub.SetPendingLimits(-1, 4*maxBacklog) // fails only once the connection is closed
	return h, conn.Flush()
}

// Close stops listening.
func (h *Hub) Close() { _ = h.sub.Unsubscribe() } // fails only once the connection is closed

// Settle returns once every node in reach has this one's feeds, and all that it sorted before then has been taken. It
// returns the reasons for any losses, once those are over, so that nothing is missed after a notice. It is for one goroutine.
func (h *Hub) Settle(ctx context.Context) []string {
	losses := slices.Concat(h.carried, h.ask(ctx))
	h.carried = nil
	if len(losses) > 0 {
		h.carried = h.ask(ctx)
	}
	return losses
}

func (h *Hub) ask(ctx context.Context) (losses []string) {
	if err := h.node.Cluster.Barrier(ctx); err != nil {
		losses = append(losses, "a node of the origin's cluster does not answer")
	}
	h.mu.Lock()
	silent := maps.Clone(h.members)
	h.mu.Unlock()
	for _, peer := range h.node.Cluster.Nodes() {
		if peer.Sorted > 0 && peer.Name != h.node.Name { // it has messages to account for, whether or not it has sent a piece
			silent[peer.Name] = nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	reports, _ := settleCall.AskAll(ctx, h.node.Cluster, h.node.Name) // any other that does not answer is still starting
	for _, r := range reports {
		delete(silent, r.Node)
		if h.hasMissed(ctx, r) {
			losses = append(losses, fmt.Sprintf("messages published on node %s of the origin's cluster were missed", r.Node))
		}
		for payer, count := range r.Lagged {
			h.sink.Lose(payer, count)
		}
		for _, feed := range r.Suspended {
			h.node.Interests.Update(feed, func(in *interest.Interest) { in.Suspended = sorter.CostlyReason })
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for name := range silent {
		delete(h.members, name)
		losses = append(losses, "a node of the origin's cluster has gone, or does not pass on its messages")
	}
	return losses
}

// hasMissed waits for the pieces before a report, and says whether anything has been lost since the last.
func (h *Hub) hasMissed(ctx context.Context, r report) bool {
	for {
		h.mu.Lock()
		m := h.members[r.Node]
		if m != nil && m.piece >= r.Piece {
			defer h.mu.Unlock()
			missed := m.skipped || m.reported != r.misses
			m.skipped, m.reported = false, r.misses
			return missed
		}
		h.mu.Unlock()
		if !loop.Sleep(ctx, reportTimeout, h.arrived) {
			return true
		}
	}
}

func (h *Hub) receive(data []byte) {
	in := packed.NewReader(data)
	name, number, offset, size := in.Text(), in.Uint(), in.Uint(), in.Uint()
	if in.Err() != nil || name == h.node.Name {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.members[name] == nil {
		h.members[name] = new(member)
	}
	m := h.members[name]
	if number != m.piece+1 {
		m.skipped, m.partial = true, nil
	}
	if offset == uint64(len(m.partial)) { // otherwise the run has lost its beginning
		m.partial = append(m.partial, in.Rest()...)
	}
	if size == uint64(len(m.partial)) {
		h.unpack(m.partial)
		m.partial = m.partial[:0]
	}
	m.piece = number
	loop.Ring(h.arrived)
}

func (h *Hub) unpack(data []byte) {
	var feeds []*interest.Interest
	var m interest.Message
	for in := packed.NewReader(data); len(in.Rest()) > 0; {
		feeds = feeds[:0]
		for range in.Count() {
			if feed := h.node.Interests.Get(in.Text()); feed != nil {
				feeds = append(feeds, feed)
			}
		}
		m.Sequence = in.Uint()
		m.Message = batch.ReadBody(&in)
		m.Time = batch.ReadTime(&in)
		if in.Err() == nil {
			h.sink.Take(&m, feeds)
		}
	}
}
