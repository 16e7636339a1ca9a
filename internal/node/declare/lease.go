package declare

import (
	"context"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const sweepEvery = 500 * time.Millisecond

type lease struct {
	*interest.Interest
	until time.Time
	// deserted says that the last sweep found no subscriber.
	deserted bool
}

// watchLeases returns the loop that ends interests whose leases have run out or whose subscribers have gone.
func watchLeases(n *node.Node) func(context.Context) {
	var mu sync.Mutex
	leases := map[string]*lease{}
	n.OnStop(n.Interests.Watch(func(before, after *interest.Interest) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case after == nil:
			delete(leases, before.ID)
			if len(leases) == 0 {
				leases = map[string]*lease{}
			}
		case after.Lease == 0:
		case leases[after.ID] != nil && before.Renewals == after.Renewals:
			leases[after.ID] = &lease{Interest: after, until: leases[after.ID].until}
		default:
			leases[after.ID] = &lease{Interest: after, until: time.Now().Add(after.Lease)}
		}
	}))

	sweep := func(now time.Time) {
		mu.Lock()
		all := make([]*lease, 0, len(leases))
		for _, l := range leases {
			all = append(all, l)
		}
		mu.Unlock()
		for _, l := range all {
			wasDeserted := l.deserted
			l.deserted = l.Migrate && l.Started && hasLeft(n, l.Interest)
			if (now.After(l.until) || wasDeserted && l.deserted) && n.Interests.Get(l.ID) == l.Interest {
				if l.Notices {
					n.Sorters[l.Space].Notify(l.ID, wire.Notice{Kind: wire.NoticeReset, Reason: "the interest's lease ran out"})
				}
				n.Interests.Remove(l.ID)
			}
		}
	}
	return func(ctx context.Context) {
		for loop.Rest(ctx, loop.UntilBeat(sweepEvery)) {
			sweep(time.Now())
		}
	}
}

// hasLeft reports whether an interest's subscriber has gone. A migrating client never returns to an interest that it has
// left, so that need not wait for its lease. Only the subscriber's own node knows: to the others it may just be out of reach.
func hasLeft(n *node.Node, in *interest.Interest) bool {
	return (n.Cluster == nil || n.Cluster.IsHome(in.ID)) && !n.Server.Subscribed(in.Subject)
}
