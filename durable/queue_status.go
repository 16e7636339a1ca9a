package durable

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// countTime is how long a count waits for a queue that is being read.
	countTime   = 2 * time.Second
	mostCounts  = 1024
	shownFilter = 20
)

var errUncounted = wire.Errorf(wire.CodeUnavailable, "the queue is being read; try again")

type queueCounts struct {
	client.Taking
	Waiting int `json:"waiting"`
	Held    int `json:"held"`
}

// describeQueue adds what only the lease holder knows. Without that, every job counts as waiting.
func (svc *service) describeQueue(ctx context.Context, id string, info *client.DurableInfo) {
	ctx, cancel := context.WithTimeout(ctx, countTime)
	defer cancel()
	if counts, err := svc.countQueue(ctx, id); err == nil {
		info.Taking, info.Waiting, info.Unacked = &counts.Taking, uint64(counts.Waiting), uint64(counts.Held) //nolint:gosec // counts
	}
}

func (k *keeper) countQueue(ctx context.Context, id string) (none queueCounts, _ error) {
	q, counted := k.queues.get(id), make(chan queueCounts, 1)
	if q == nil {
		return none, errUncounted
	}
	q.mu.Lock()
	q.counting = append(q.counting[max(len(q.counting)-mostCounts, 0):], counted)
	q.mu.Unlock()
	loop.Ring(q.wake)
	select {
	case counts := <-counted:
		return counts, nil
	case <-time.After(countTime):
	case <-ctx.Done():
	}
	return none, errUncounted
}

// answerCounts counts once the shift has caught up with the store, for all who wait.
func (s *shift) answerCounts() {
	s.mu.Lock()
	waiting := s.counting
	if len(waiting) == 0 || s.read < s.end.Load() || s.trimmed.Load() || s.mixed.Load() {
		s.mu.Unlock()
		return
	}
	s.counting = nil
	s.mu.Unlock()
	now := time.Now()
	jobs := s.Count(now)
	counts := queueCounts{client.Taking{Unwanted: jobs.Unwanted, Keyless: s.keyless, Filters: []client.TakerFilter{}}, jobs.Waiting, jobs.Held}
	if jobs.Unwanted > 0 {
		counts.UnwantedSince = time.Unix(0, jobs.Since).UTC()
	}
	for _, g := range s.groups {
		if u := g.Usage(now); u.Takers > 0 {
			counts.Takers += u.Takers
			counts.Filters = append(counts.Filters, client.TakerFilter{
				User: g.user, Filter: node.ClipFilter(g.source), Takers: u.Takers, Asking: u.Asking, Held: u.Held, Taken: u.Taken,
			})
		}
	}
	slices.SortFunc(counts.Filters, func(a, b client.TakerFilter) int {
		return cmp.Or(cmp.Compare(b.Taken, a.Taken), cmp.Compare(a.User, b.User), cmp.Compare(a.Filter, b.Filter))
	})
	counts.Filters = counts.Filters[:min(len(counts.Filters), shownFilter)]
	for _, counted := range waiting {
		counted <- counts
	}
}
