package declare

import (
	"context"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/beat"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/part"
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
func watchLeases(host *part.Host, subscribed func(string) bool) func(context.Context) {
	var mu sync.Mutex
	leases := map[string]*lease{}
	host.OnStop(host.Interests.Watch(func(before, after *interest.Interest) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case after == nil:
			if delete(leases, before.ID); len(leases) == 0 {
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
			l.deserted = subscribed != nil && l.Migrate && l.Started && !subscribed(l.Subject)
			if (now.After(l.until) || wasDeserted && l.deserted) && host.Interests.Get(l.ID) == l.Interest {
				if l.Notices {
					host.Sorters[l.Space].Notify(l.ID, wire.Notice{Kind: wire.NoticeReset, Reason: "the interest's lease ran out"})
				}
				host.Interests.Remove(l.ID)
			}
		}
	}
	return func(ctx context.Context) {
		for beat.Rest(ctx, beat.Until(sweepEvery)) {
			sweep(time.Now())
		}
	}
}
