package cluster

import (
	"cmp"
	"maps"
	"slices"
)

// Room is how a node's store stands. Its zero value says that there is enough.
type Room struct {
	// Short says why nothing more should be published, and Starved that not even what has been can be sorted.
	Short   string `json:"short,omitempty"`
	Starved bool   `json:"starved,omitempty"`
}

// ShareRoom tells the other nodes of this one's room, and returns the worst of those in reach.
func (n *Node) ShareRoom(own Room) Room {
	n.mu.Lock()
	defer n.mu.Unlock()
	if (own.Short == "") != (n.room.Short == "") {
		n.poke()
	}
	n.room = own
	for _, name := range slices.Sorted(maps.Keys(n.peers)) {
		theirs := n.peers[name].room
		own = Room{cmp.Or(own.Short, theirs.Short), own.Starved || theirs.Starved}
	}
	return own
}
