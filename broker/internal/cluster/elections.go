package cluster

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// campaignEvery is longer than a node takes to stand once it is told to, with a vote on top.
	campaignEvery = 1200 * time.Millisecond
	// campaignFor is how long after the loss of a node the others keep standing early. JetStream's timers then take over.
	campaignFor = 2 * election
)

// hasten has this node stand at once in each election that the loss of a node makes due.
//
// JetStream does not act on a broken route. A group waits 4 to 9 s for its dead leader, and as long again if the vote is
// split or its candidate is still applying entries; and service needs every group. Standing early is always safe, since
// the vote still decides.
func (n *Node) hasten(ctx context.Context) {
	var lost []string
	var since time.Time
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case id := <-n.lost:
			lost, since = append(lost, id), time.Now()
			// The survivors take turns, or they would split the vote.
			peers := n.Peers()
			rank, _ := slices.BinarySearch(peers, n.config.Name)
			due = time.After(campaignEvery * time.Duration(rank) / time.Duration(len(peers)+1))
			continue
		case <-due:
		}
		if lost = slices.DeleteFunc(lost, n.hasRaftID); len(lost) == 0 || time.Since(since) > campaignFor {
			lost, due = nil, nil
			continue
		}
		due = time.After(campaignEvery)
		if !n.quorate() {
			continue
		}
		for _, group := range raftGroups(n.config.Server) {
			if group.Leaderless() || slices.Contains(lost, group.GroupLeader()) {
				_ = group.Campaign() // fails only if this node has just won
			}
		}
	}
}

// hasRaftID reports whether a live peer goes by an ID in JetStream's elections.
func (n *Node) hasRaftID(id string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(n.peers)), func(p *peer) bool { return p.raftID == id })
}

// raftGroups returns the server's members of JetStream's groups. The server exports their type, but no way to come by
// one, so this reads its fields. With a release that has other fields it returns none, and elections take their time.
func raftGroups(s *server.Server) []server.RaftNode {
	mu, groups := field[sync.RWMutex](s, "rnMu"), field[map[string]server.RaftNode](s, "raftNodes")
	if mu == nil || groups == nil {
		return nil
	}
	mu.RLock()
	defer mu.RUnlock()
	return slices.Collect(maps.Values(*groups))
}

// field points to one of the server's fields, if it has that name and type.
func field[T any](s *server.Server, name string) *T {
	value := reflect.ValueOf(s).Elem().FieldByName(name)
	if !value.IsValid() || value.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(value.Addr().UnsafePointer())
}
