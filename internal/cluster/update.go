package cluster

import (
	"context"
	"encoding/json"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/plain"
)

// protocol is the version of an update. Nodes ignore, and log, those of another.
const protocol = 1

// An update is what a node says of itself, and what has changed there since its last.
type update struct {
	Protocol int    `json:"protocol"`
	Node     string `json:"node"`
	Epoch    string `json:"epoch"`
	// RaftID is the node's name in JetStream's elections.
	RaftID string        `json:"raft_id"`
	Seq    uint64        `json:"seq"`
	Duty   dutyState     `json:"duty,omitempty"`
	Counts client.Counts `json:"counts"`
	Room   Room          `json:"room,omitzero"`
	// Peers says how far the node has followed each other node, by that node's epoch.
	Peers map[string]progress `json:"peers,omitempty"`
	// Ask asks for an update in return at once.
	Ask bool `json:"ask,omitempty"`

	// Changes too many for one message are split over several with one Seq. Part counts them from 0, and More marks all
	// but the last. A Snapshot holds all that there is.
	Part     int  `json:"part,omitempty"`
	More     bool `json:"more,omitempty"`
	Snapshot bool `json:"snapshot,omitempty"`

	Records []record `json:"records,omitempty"`
	// Feeds are the records of feeds, which a node that does not know them must not take for interests with subjects.
	Feeds       []record      `json:"feeds,omitempty"`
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
	plain.Subscribers
}

// send publishes an update whenever there is something to say, and at each beat.
func (c *Cluster) send(ctx context.Context) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	var counts client.Counts
	for {
		head := c.nextUpdate()
		head.Counts = counts
		// Taken after the number, so that whatever a Barrier waits for is in this update or an earlier one.
		head.Records = c.replica.take(head.Snapshot)
		for _, part := range split(head, int(c.conn.MaxPayload())) {
			body, err := json.Marshal(part)
			if err == nil {
				err = c.conn.Publish(updateSubject, body)
			}
			if err != nil && c.conn.IsConnected() { // the peers ask for what they miss meanwhile
				c.config.Log.Error("could not update the other nodes", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-ticker.C:
			counts = c.counts()
		}
	}
}

func (c *Cluster) nextUpdate() update {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seq++
	u := update{
		Protocol: protocol, Node: c.name, Epoch: c.epoch, RaftID: c.config.Server.RaftID(), Seq: c.seq, Duty: c.duty, Room: c.room,
		Peers: map[string]progress{}, Ask: c.ask, Snapshot: c.snapshot,
	}
	for _, p := range c.peers {
		u.Peers[p.epoch] = progress{Applied: p.applied, Want: p.want}
	}
	if c.snapshot {
		for subject := range c.local {
			c.touched[subject] = true
		}
	}
	for subject := range c.touched {
		u.Subscribers = append(u.Subscribers, subscribers{[]byte(subject), c.local[subject]})
	}
	c.ask, c.snapshot, c.touched = false, false, map[string]bool{}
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
		size += overhead + bytes
		if size > maxPayload/swelling {
			parts[len(parts)-1].More = true
			empty.Part++
			parts, size = append(parts, empty), overhead+bytes
		}
		return &parts[len(parts)-1]
	}
	for _, r := range whole.Records {
		part := room(r.size())
		if r.Spec != nil && r.Spec.Kind == interest.Feed {
			part.Feeds = append(part.Feeds, r)
		} else {
			part.Records = append(part.Records, r)
		}
	}
	for _, s := range whole.Subscribers {
		part := room(len(s.Subject) + len(s.User) + len(s.Payer))
		part.Subscribers = append(part.Subscribers, s)
	}
	return parts
}
