// Package tap brings a cluster's messages to the node that holds its links.
//
// Each node sorts what is published on it. So the lease holder's Hub tells the
// other nodes the filters of the feeds that it gives, and each Node sends it
// the messages that match, once, with the feeds that they are for.
package tap

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	updateSubject = wire.SystemPrefix + "feed.taps"
	// joinSubject takes the name of a node that has yet to sort anything, and answers once it has sent all the filters.
	joinSubject = wire.SystemPrefix + "feed.join"
	// flowPrefix is followed by a hub's name.
	flowPrefix = wire.SystemPrefix + "feed.flow."

	beat = 500 * time.Millisecond
	// silentBeats is how many beats may pass unanswered before the other side counts as gone.
	silentBeats = 8
	// maxBacklog bounds what a node holds for the hub.
	maxBacklog = 64 << 20
)

// An update is one change of the filters, or a beat if it changes nothing.
type update struct {
	Hub  string `json:"hub"`
	Node string `json:"node"`
	// Linked says that the site has other sites, or is dialling some.
	Linked bool `json:"linked,omitempty"`
	// Number counts the updates that change something.
	Number uint64 `json:"number"`
	// Begin and End surround a repeat of all the filters.
	Begin bool   `json:"begin,omitempty"`
	End   bool   `json:"end,omitempty"`
	Feed  string `json:"feed,omitempty"`
	// Filter is empty when the feed has ended.
	Filter []byte `json:"filter,omitempty"`
}

// The flags of a piece of a node's flow.
const (
	flagMore   = 1 << iota // the next piece goes on with the same messages
	flagLost               // the node has missed messages
	flagAdrift             // the node needs all the filters again
)

// A Hub is the lease holder's end.
type Hub struct {
	Conn *nats.Conn
	Node string
	// Take gets each message that another node matched, and Gap each loss.
	Take func(m filter.Message, feeds []string)
	Gap  func(reason string)

	name    string
	joins   *nats.Subscription
	mu      sync.Mutex
	filters map[string]string
	number  uint64
	linked  bool
	nodes   map[string]*member
	moved   chan struct{}
}

type member struct {
	// applied is the last change before which all that the node sorted has been taken. The hub's lock guards it and silent.
	applied uint64
	silent  int

	// piece is the last one received, and caughtUp the change that the node must apply before a loss is over.
	piece, caughtUp uint64
	partial         []byte
	// broken says that a piece was lost, so the rest of its messages are unreadable. lost says that a gap is to be reported.
	broken, lost bool
}

// Listen subscribes the hub. Run must follow.
func (h *Hub) Listen() (*nats.Subscription, error) {
	h.name, h.filters, h.nodes, h.moved = rand.Text()[:12], map[string]string{}, map[string]*member{}, make(chan struct{})
	sub, err := h.Conn.SubscribeSync(flowPrefix + h.name)
	if err == nil {
		err = sub.SetPendingLimits(-1, 4*maxBacklog)
	}
	if err == nil {
		h.joins, err = h.Conn.Subscribe(joinSubject, h.join)
	}
	return sub, err
}

// join admits a node with no gap. One that has restarted is a member still, and its first piece shows the loss.
func (h *Hub) join(request *nats.Msg) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if name := string(request.Data); h.nodes[name] == nil {
		h.nodes[name] = new(member)
	}
	h.repeat()
	_ = request.Respond(nil) // a node that gets no answer reports a loss
}

// Run serves the subscription until ctx ends.
func (h *Hub) Run(ctx context.Context, sub *nats.Subscription) {
	var beating sync.WaitGroup
	defer beating.Wait()
	beating.Go(func() {
		for tick := time.Tick(beat); ctx.Err() == nil; {
			h.beat()
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
	})
	for ctx.Err() == nil && sub.IsValid() {
		// Pieces are numbered, so any that the subscription drops are noticed.
		if msg, err := sub.NextMsgWithContext(ctx); err == nil {
			h.receive(msg.Data)
		}
	}
	_, _ = sub.Unsubscribe(), h.joins.Unsubscribe() // these fail only once the connection is closed
}

// Set has every node match a filter for a feed, or stop if it is empty. It returns a number for Await.
func (h *Hub) Set(feed, source string) uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.filters[feed] = source; source == "" {
		delete(h.filters, feed)
	}
	h.change(update{Feed: feed, Filter: []byte(source)})
	return h.number
}

// SetLinked tells the nodes that the site has others, so that their declarations wait for the holder.
func (h *Hub) SetLinked() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.linked {
		h.linked = true
		h.send(update{})
	}
}

// Await returns once every live node has applied the change with that number.
func (h *Hub) Await(ctx context.Context, number uint64) {
	for ctx.Err() == nil {
		h.mu.Lock()
		moved, behind := h.moved, false
		for _, node := range h.nodes {
			behind = behind || node.applied < number
		}
		h.mu.Unlock()
		if !behind {
			return
		}
		select {
		case <-moved:
		case <-ctx.Done():
		}
	}
}

func (h *Hub) change(u update) {
	h.number++
	h.send(u)
}

func (h *Hub) send(u update) {
	u.Hub, u.Node, u.Number, u.Linked = h.name, h.Node, h.number, h.linked
	data, _ := json.Marshal(u)              // strings and numbers always encode
	_ = h.Conn.Publish(updateSubject, data) // a node that misses an update asks for all of them again
}

func (h *Hub) beat() {
	h.mu.Lock()
	h.send(update{})
	before := len(h.nodes)
	maps.DeleteFunc(h.nodes, func(_ string, node *member) bool {
		node.silent++
		return node.silent > silentBeats
	})
	lost := len(h.nodes) < before
	h.move()
	h.mu.Unlock()
	if lost {
		h.Gap("a node of the origin's cluster has gone")
	}
}

func (h *Hub) move() {
	close(h.moved)
	h.moved = make(chan struct{})
}

func (h *Hub) receive(data []byte) {
	in := packed.NewReader(data)
	name, piece, applied, flags := in.Text(), in.Uint(), in.Uint(), in.Uint()
	if in.Err() != nil {
		return
	}
	node := h.hear(name, piece, flags)
	if !node.broken {
		node.partial = append(node.partial, in.Rest()...)
	}
	if flags&flagMore != 0 {
		return
	}
	if !node.broken {
		h.unpack(node.partial)
	}
	node.partial, node.broken = node.partial[:0], false
	// A gap is reported once it is over, so that nothing is missed after the notice.
	if node.lost && applied >= node.caughtUp {
		node.lost = false
		h.Gap(fmt.Sprintf("messages published on node %s of the origin's cluster were missed", name))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	node.applied = applied
	h.move()
}

// hear returns the member that has sent a piece, notes any loss, and repeats the filters if the node needs them.
func (h *Hub) hear(name string, piece, flags uint64) *member {
	h.mu.Lock()
	defer h.mu.Unlock()
	node, known := h.nodes[name]
	if !known {
		node = &member{piece: piece - 1}
		h.nodes[name] = node
	}
	missed, adrift := piece != node.piece+1, flags&flagAdrift != 0
	lost := missed || flags&flagLost != 0 || !known && len(h.filters) > 0
	if adrift {
		h.repeat()
	}
	if lost || adrift { // the node may be in the middle of a repeat that it did not ask for
		node.caughtUp = h.number
	}
	node.silent, node.piece, node.lost, node.broken = 0, piece, node.lost || lost, node.broken || missed
	return node
}

func (h *Hub) repeat() {
	h.change(update{Begin: true})
	for feed, source := range h.filters {
		h.change(update{Feed: feed, Filter: []byte(source)})
	}
	h.change(update{End: true})
}

func (h *Hub) unpack(data []byte) {
	var feeds []string
	for in := packed.NewReader(data); len(in.Rest()) > 0; {
		feeds = feeds[:0]
		for range in.Count() {
			feeds = append(feeds, in.Text())
		}
		if m := batch.ReadBody(&in); in.Err() == nil {
			h.Take(m, feeds)
		}
	}
}
