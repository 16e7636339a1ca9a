package tap

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Kind is the kind of the interests that match messages for feeds.
const Kind interest.Kind = "feed"

// idPrefix keeps a node's taps apart from its own feeds, should it take the lease.
const idPrefix = "tap-"

// Interest returns the interest that passes a feed's messages to sink.
func Interest(id, name string, f *filter.Filter, sink interest.Sink) *interest.Interest {
	return &interest.Interest{
		Spec:   interest.Spec{ID: id, Kind: Kind, Space: wire.Events, Source: f.String(), Name: name, Subscribers: 1, Local: true},
		Filter: f, Sink: sink,
	}
}

// A Node follows the hub of whichever other node holds the lease.
type Node struct {
	node   *node.Node
	conn   *nats.Conn
	limits filter.Limits
	// settle waits for what the sorter has in hand.
	settle func()
	wake   chan struct{}

	hub            string
	applied, piece uint64
	settled        uint64 // applied, as last sent
	unsound        uint64 // the messages that the sorter dropped or sorted late, as last reported
	unlink         context.CancelFunc
	silent         int
	// adrift says that an update was missed, and asked that the hub has been told since the last beat.
	adrift, asked bool
	// taps holds each feed, and whether the repeat under way has named it yet.
	taps map[string]bool

	mu      sync.Mutex
	linked  context.Context
	backlog []byte
	// lost stays set until there is a hub to tell.
	lost bool
}

// Follow taps this node's sorter for other nodes' hubs until the broker stops. The sorter must not have begun.
func Follow(own *node.Node, conn *nats.Conn, limits filter.Limits, settle func()) (*Node, error) {
	n := &Node{node: own, conn: conn, limits: limits, settle: settle, wake: make(chan struct{}, 1), taps: map[string]bool{}}
	n.linked, n.unlink = context.WithCancel(context.Background())
	n.unlink()
	updates := make(chan *nats.Msg, 1<<16)
	if _, err := conn.ChanSubscribe(updateSubject, updates); err != nil {
		return nil, err
	}
	_, err := conn.Request(joinSubject, []byte(own.Name), silentBeats*beat)
	n.lost = err != nil && !errors.Is(err, nats.ErrNoResponders)
	for range len(updates) {
		n.apply((<-updates).Data)
	}
	n.flush()
	own.Go(func(ctx context.Context) { n.run(ctx, updates) })
	return n, nil
}

// Linked returns a context that lasts while another node is heard to hold links to other sites.
func (n *Node) Linked() context.Context {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.linked
}

func (n *Node) run(ctx context.Context, updates chan *nats.Msg) {
	defer n.follow("")
	for tick := time.Tick(beat); ; {
		select {
		case msg := <-updates:
			if n.apply(msg.Data); len(updates) == 0 {
				n.flush()
			}
		case <-n.wake:
			n.flush()
		case <-tick:
			if n.silent++; n.silent > silentBeats {
				n.follow("")
			}
			n.asked = false
			n.checkSorter()
		case <-ctx.Done():
			n.flush()
			_ = n.conn.FlushTimeout(beat) // the hub reports a gap for a node that goes, either way
			return
		}
	}
}

// checkSorter notes what the sorter has dropped or sorted late, and puts back the taps that it has suspended as too costly.
func (n *Node) checkSorter() {
	if n.Linked().Err() != nil {
		return
	}
	before, counts := n.unsound, n.node.Sorters[wire.Events].Counts()
	n.unsound = counts.Dropped + counts.Late
	lost := n.unsound > before
	for feed := range n.taps {
		if in := n.node.Interests.Get(idPrefix + feed); in != nil && in.Suspended != "" {
			n.node.Interests.Update(in.ID, func(in *interest.Interest) { in.Suspended = "" })
			lost = true
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lost = n.lost || lost
}

// follow drops the taps. The hub that they were for may yet come back, having missed nothing that it knows of.
func (n *Node) follow(hub string) {
	n.mu.Lock()
	n.lost = n.lost || len(n.taps) > 0
	n.mu.Unlock()
	n.hub, n.applied, n.settled, n.adrift, n.asked = hub, 0, 0, false, false
	n.unlink()
	n.sweep(true)
}

func (n *Node) sweep(all bool) {
	for feed, named := range n.taps {
		if all || !named {
			n.set(feed, nil)
		}
	}
}

func (n *Node) apply(data []byte) {
	var u update
	if json.Unmarshal(data, &u) != nil {
		return
	}
	if u.Node == n.node.Name {
		n.follow("") // this node holds the lease, and needs no taps
		return
	}
	if u.Hub != n.hub {
		n.follow(u.Hub)
	}
	if n.silent = 0; u.Linked && n.Linked().Err() != nil {
		n.mu.Lock()
		n.linked, n.unlink = context.WithCancel(context.Background())
		n.mu.Unlock()
	}
	want := n.applied
	if u.Feed != "" || u.End {
		want++
	}
	if u.Begin {
		n.adrift = false
		for feed := range n.taps {
			n.taps[feed] = false
		}
	} else if n.adrift = n.adrift || u.Number != want; n.adrift {
		return
	}
	n.applied = u.Number
	if u.End {
		n.sweep(false)
	} else if u.Feed != "" {
		n.set(u.Feed, u.Filter)
	}
}

func (n *Node) set(feed string, source []byte) {
	if len(source) == 0 {
		delete(n.taps, feed)
		n.node.Interests.Remove(idPrefix + feed)
		return
	}
	f, err := n.limits.Parse(string(source))
	if err != nil {
		n.node.Log.Error("cannot serve a feed that another node accepted; give every node the same limits", "error", err)
		return
	}
	n.taps[feed] = true
	n.node.Interests.Put(Interest(idPrefix+feed, "", f, n))
}

// Take implements interest.Sink.
func (n *Node) Take(m *interest.Message, matched []*interest.Interest) {
	if m.Only != nil {
		return // it was not published here
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.backlog) > maxBacklog {
		n.lost = true
		return
	}
	n.backlog = packed.Int(n.backlog, len(matched))
	for _, in := range matched {
		n.backlog = packed.Bytes(n.backlog, in.ID[len(idPrefix):])
	}
	n.backlog = batch.AppendBody(n.backlog, m.Message)
	loop.Ring(n.wake)
}

// flush sends the backlog, and with it how far this node has followed.
func (n *Node) flush() {
	if n.settled != n.applied { // all that was sorted without the new filters goes first
		n.settle()
		n.settled = n.applied
	}
	n.mu.Lock()
	backlog, lost := n.backlog, n.lost && n.hub != ""
	n.backlog, n.lost = nil, n.lost && !lost
	n.mu.Unlock()
	var flags uint64
	if lost {
		flags |= flagLost
	}
	if n.adrift && !n.asked {
		flags, n.asked = flags|flagAdrift, true
	}
	for more := n.hub != ""; more; flags = 0 {
		size := min(len(backlog), int(n.conn.MaxPayload())/2)
		if more = size < len(backlog); more {
			flags |= flagMore
		}
		n.piece++
		head := pieceHead(n.node.Name, n.piece, n.applied, flags)
		_ = n.conn.Publish(flowPrefix+n.hub, append(head, backlog[:size]...)) // the hub notices a missing piece
		backlog = backlog[size:]
	}
}

func pieceHead(node string, piece, applied, flags uint64) []byte {
	return packed.Uint(packed.Uint(packed.Uint(packed.Bytes(nil, node), piece), applied), flags)
}
