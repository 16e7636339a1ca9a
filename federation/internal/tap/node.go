// Package tap brings a cluster's messages to the node that holds its links.
//
// Each node sorts what is published on it, and has a copy of the holder's feeds. It sends the messages that match them,
// each once, in numbered pieces to the holder's Hub, which asks it now and then what it has sent and what it has missed.
package tap

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	pieceSubject = wire.SystemPrefix + "feed.pieces"
	// maxBacklog bounds what a node holds for the hub.
	maxBacklog = 64 << 20
	// settleCall takes the name of the node that asks.
	settleCall cluster.Call[string, report] = "feeds.settle"
)

// A report is a node's answer, once all that it had sorted has been sent.
type report struct {
	Node  string `json:"node"`
	Piece uint64 `json:"piece"`
	// Suspended lists the feeds that have proved too costly there.
	Suspended []string `json:"suspended,omitempty"`
	// Lagged counts, by payer, the messages since the last report that its feeds lagged too far behind to get.
	Lagged map[string]uint64 `json:"lagged,omitempty"`
	misses
}

// misses is zero until a node misses messages, and changes each time that it does.
type misses struct {
	Unsent uint64 `json:"unsent,omitempty"`
	// Route is that to the node that asks, less the one that this node began with. Between routes it had no feeds.
	Route uint64 `json:"route,omitempty"`
}

// A sender is one node's end.
type sender struct {
	node   *node.Node
	events *sorter.Sorter
	conn   *nats.Conn
	wake   chan struct{}
	// routes are those that the node began with, and early is what it had sorted by then.
	routes map[string]uint64
	early  uint64

	sending sync.Mutex
	piece   uint64

	mu        sync.Mutex
	backlog   []byte
	unsent    uint64
	suspended map[string]bool
	lagged    map[string]uint64
}

// Start sends what matches other nodes' feeds here, until the broker stops.
func Start(n *node.Node, conn *nats.Conn) {
	s := &sender{
		node: n, events: n.Sorters[wire.Events], conn: conn, wake: make(chan struct{}, 1),
		routes: map[string]uint64{}, suspended: map[string]bool{},
	}
	for _, name := range n.Cluster.Peers() {
		s.routes[name] = n.Cluster.Route(name)
	}
	n.Cluster.TapFeeds(s)
	s.early = s.events.Counts().Sorted
	n.OnStop(n.Interests.Watch(s.watch))
	settleCall.Answer(n.Cluster, s.settle)
	s.flush() // so that the hub misses this node if it goes
	n.Go(func(ctx context.Context) {
		for ctx.Err() == nil {
			loop.Sleep(ctx, time.Hour, s.wake)
			s.flush()
		}
		s.flush()
		_ = conn.FlushTimeout(time.Second / 2) // the hub reports a gap for a node that goes, either way
	})
}

func (s *sender) watch(before, after *interest.Interest) {
	if before == nil || before.Kind != interest.Feed {
		return
	}
	if after == nil && s.events.Lags(before.ChargedTo()) { // a feed that takes this one's place counts on what it has yet to match
		s.Lose(before.ChargedTo(), 1)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.suspended, before.ID)
	if after != nil && after.Suspended != "" {
		s.suspended[after.ID] = true
	}
}

// Take implements interest.Sink.
func (s *sender) Take(m *interest.Message, matched []*interest.Interest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) > maxBacklog {
		s.unsent++
		return
	}
	s.backlog = packed.Int(s.backlog, len(matched))
	for _, in := range matched {
		s.backlog = packed.Bytes(s.backlog, in.ID)
	}
	s.backlog = batch.AppendTime(batch.AppendBody(packed.Uint(s.backlog, m.Sequence), m.Message), m.Time)
	loop.Ring(s.wake)
}

// Lose implements interest.Sink.
func (s *sender) Lose(payer string, count uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lagged == nil {
		s.lagged = map[string]uint64{}
	}
	s.lagged[payer] += count
}

func (s *sender) settle(_ context.Context, asker string) (report, error) {
	s.events.Settle()
	counts := s.events.Counts()
	r := report{Node: s.node.Name, misses: misses{Route: s.node.Cluster.Route(asker) - s.routes[asker]}}
	s.mu.Lock()
	r.Unsent, r.Suspended = s.early+s.unsent+counts.Dropped+counts.Late, slices.Collect(maps.Keys(s.suspended))
	r.Lagged, s.lagged = s.lagged, nil
	s.mu.Unlock()
	r.Piece = s.flush()
	return r, nil
}

// flush sends the backlog, as one piece at least, and returns the number of the last.
func (s *sender) flush() uint64 {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.mu.Lock()
	backlog := s.backlog
	s.backlog = nil
	s.mu.Unlock()
	for offset, more := 0, true; more; {
		end := min(len(backlog), offset+int(s.conn.MaxPayload())/2)
		s.piece++
		piece := append(pieceHead(s.node.Name, s.piece, offset, len(backlog)), backlog[offset:end]...)
		_ = s.conn.Publish(pieceSubject, piece) // the hub notices a missing piece
		offset, more = end, end < len(backlog)
	}
	return s.piece
}

// pieceHead begins a piece, which lies at an offset in a run of whole messages of some size.
func pieceHead(node string, number uint64, offset, size int) []byte {
	return packed.Int(packed.Int(packed.Uint(packed.Bytes(nil, node), number), offset), size)
}
