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
	// Tight says that durable interests should hold few copies.
	Tight bool `json:"tight,omitempty"`
}

// ShareRoom tells the other nodes of this one's room, and returns the worst of those in reach.
func (c *Cluster) ShareRoom(own Room) Room {
	c.mu.Lock()
	defer c.mu.Unlock()
	if (own.Short == "") != (c.room.Short == "") || own.Tight != c.room.Tight {
		c.poke()
	}
	c.room = own
	for _, name := range slices.Sorted(maps.Keys(c.peers)) {
		theirs := c.peers[name].room
		own = Room{cmp.Or(own.Short, theirs.Short), own.Starved || theirs.Starved, own.Tight || theirs.Tight}
	}
	return own
}
