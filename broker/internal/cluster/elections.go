package cluster

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/beat"
)

const (
	// campaignTime is longer than a node takes to stand once it is told to, with a vote on top.
	campaignTime = 1200 * time.Millisecond
	// campaigns is how often a node stands early in one election, at ever longer intervals. JetStream's timers then take over.
	campaigns = 5
)

// A vacancy is a group that has no live leader.
type vacancy struct {
	due   time.Time
	stood int
}

// hasten has this node stand early in JetStream's elections.
//
// JetStream does not act on a broken route. A group waits 4 to 9 s for its dead leader, and as long again if the vote is
// split, as it often is when a node comes back; and service needs every group. Standing early is always safe, since the
// vote still decides.
func (n *Node) hasten(ctx context.Context) {
	var vacancies map[string]vacancy
	for beat.Rest(ctx, heartbeat/2) {
		n.mu.Lock()
		lost := maps.Clone(n.lost)
		n.mu.Unlock()
		before, now, turn := vacancies, time.Now(), sync.OnceValue(n.turn)
		vacancies = map[string]vacancy{}
		for _, group := range raftGroups(n.config.Server) {
			leaderless := group.Leaderless()
			if !leaderless && (len(lost) == 0 || !lost[group.GroupLeader()]) || turn() < 0 {
				continue
			}
			v, known := before[group.Group()]
			if !known {
				if v.due = now.Add(turn()); leaderless { // an election may be under way
					v.due = v.due.Add(campaignTime / 2)
				}
			}
			if v.stood < campaigns && !now.Before(v.due) {
				_ = group.Campaign() // fails only if this node has just won
				v = vacancy{now.Add(campaignTime + campaignTime*time.Duration(v.stood)/2), v.stood + 1}
			}
			vacancies[group.Group()] = v
		}
	}
}

// turn is how long this node lets others stand first, so that they do not split the vote. It is negative if too few are
// in reach to elect anyone.
func (n *Node) turn() time.Duration {
	if !n.quorate() {
		return -1
	}
	peers := n.Peers()
	rank, _ := slices.BinarySearch(peers, n.config.Name)
	return campaignTime * time.Duration(rank) / time.Duration(len(peers)+1)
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
