package cluster

import (
	"context"
	"encoding/json"
	"time"

	"github.com/coppice-mq/coppice/broker/internal/watch"
	"github.com/coppice-mq/coppice/internal/wire"
)

// protocol is the version of an update. Nodes ignore, and log, those of another.
const protocol = 1

// An update is what a node says of itself, and what has changed there since its last.
type update struct {
	Protocol int    `json:"protocol"`
	Node     string `json:"node"`
	Epoch    string `json:"epoch"`
	// RaftID is the node's name in JetStream's elections.
	RaftID string      `json:"raft_id"`
	Seq    uint64      `json:"seq"`
	Duty   dutyState   `json:"duty,omitempty"`
	Counts wire.Counts `json:"counts"`
	Room   Room        `json:"room,omitzero"`
	// Peers says how far the node has followed each other node, by that node's epoch.
	Peers map[string]progress `json:"peers,omitempty"`
	// Ask asks for an update in return at once.
	Ask bool `json:"ask,omitempty"`

	// Changes too many for one message are split over several with one Seq. Part counts them from 0, and More marks all
	// but the last. A Snapshot holds all that there is.
	Part     int  `json:"part,omitempty"`
	More     bool `json:"more,omitempty"`
	Snapshot bool `json:"snapshot,omitempty"`

	Records     []record      `json:"records,omitempty"`
	Subscribers []subscribers `json:"subscribers,omitempty"`
}

type progress struct {
	// Applied is the last update applied, with none missed before it.
	Applied uint64 `json:"applied,omitempty"`
	// Want, each time that it changes, asks for a snapshot.
	Want uint64 `json:"want,omitempty"`
}

type subscribers struct {
	Subject []byte `json:"subject"` // a subject need not be UTF-8
	watch.Claim
}

// send publishes an update whenever there is something to say, and at each beat.
func (n *Node) send(ctx context.Context) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	var counts wire.Counts
	for {
		head := n.nextUpdate()
		head.Counts = counts
		// Taken after the number, so that whatever a Barrier waits for is in this update or an earlier one.
		head.Records = n.replica.take(head.Snapshot)
		for _, part := range split(head, int(n.conn.MaxPayload())) {
			body, err := json.Marshal(part)
			if err == nil {
				err = n.conn.Publish(updateSubject, body)
			}
			if err != nil && n.conn.IsConnected() { // the peers ask for what they miss meanwhile
				n.config.Log.Error("could not update the other nodes", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-n.wake:
		case <-ticker.C:
			counts = n.config.Counts()
		}
	}
}

func (n *Node) nextUpdate() update {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.seq++
	u := update{
		Protocol: protocol, Node: n.config.Name, Epoch: n.epoch, RaftID: n.config.Server.NodeName(), Seq: n.seq, Duty: n.duty, Room: n.room,
		Peers: map[string]progress{}, Ask: n.ask, Snapshot: n.snapshot,
	}
	for _, p := range n.peers {
		u.Peers[p.epoch] = progress{Applied: p.applied, Want: p.want}
	}
	if n.snapshot {
		for subject := range n.local {
			n.touched[subject] = true
		}
	}
	for subject := range n.touched {
		u.Subscribers = append(u.Subscribers, subscribers{[]byte(subject), n.local[subject]})
	}
	n.ask, n.snapshot, n.touched = false, false, map[string]bool{}
	return u
}

// split cuts an update into parts that fit a message.
func split(whole update, maxPayload int) []update {
	const (
		overhead = 512 // bytes of JSON around an item's text
		swelling = 8   // JSON may spell one byte as six
	)
	empty := whole
	empty.Records, empty.Subscribers = nil, nil
	parts, size := []update{empty}, 0
	room := func(bytes int) *update {
		if size += overhead + bytes; size > maxPayload/swelling {
			parts[len(parts)-1].More = true
			empty.Part++
			parts, size = append(parts, empty), overhead+bytes
		}
		return &parts[len(parts)-1]
	}
	for _, r := range whole.Records {
		part := room(r.size())
		part.Records = append(part.Records, r)
	}
	for _, s := range whole.Subscribers {
		part := room(len(s.Subject) + len(s.User))
		part.Subscribers = append(part.Subscribers, s)
	}
	return parts
}
