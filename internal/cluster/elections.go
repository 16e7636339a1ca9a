package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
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
func (c *Cluster) hasten(ctx context.Context) {
	var vacancies map[string]vacancy
	for loop.Rest(ctx, heartbeat/2) {
		c.mu.Lock()
		lost := maps.Clone(c.lost)
		c.mu.Unlock()
		before, now, turn := vacancies, time.Now(), sync.OnceValue(c.turn)
		vacancies = map[string]vacancy{}
		for _, group := range c.config.Server.RaftGroups() {
			leaderless := group.Leaderless()
			if !leaderless && (len(lost) == 0 || !lost[group.GroupLeader()]) || turn() < 0 {
				continue
			}
			v, known := before[group.Group()]
			if !known {
				v.due = now.Add(turn())
				if leaderless { // an election may be under way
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
func (c *Cluster) turn() time.Duration {
	if !c.quorate() {
		return -1
	}
	peers := c.Peers()
	rank, _ := slices.BinarySearch(peers, c.name)
	return campaignTime * time.Duration(rank) / time.Duration(len(peers)+1)
}
