package durable

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/internal/loop"
)

// An interest whose owner takes more than a share of the matching falls behind as overspent. One message may take such
// interests minutes, so each owner's have their turns on a goroutine apart, where they hold up no other turn.

func payerOf(m *member) string { return m.Owner }

// takeApart takes a turn of overspent interests, which nextTurn has marked as under way.
func (t *turn) takeApart(ctx context.Context) {
	k := t.keeper
	if err := t.take(ctx); err != nil && ctx.Err() == nil {
		k.service.node.Log.Warn("catching up is held up, and is tried again", "owner", t.stream.owner, "error", err)
		loop.Rest(ctx, retryPause)
	}
	t.stream.turnApart.Store(false)
	loop.Ring(k.stirred)
}

// whileWanted returns a function that reports whether a long match is still of use to any of the turn's interests.
func (t *turn) whileWanted(ctx context.Context) func() bool {
	current, looks := true, rate.Sometimes{Interval: time.Second}
	return func() bool {
		looks.Do(func() {
			_ = t.keeper.with(ctx, func(_ context.Context, p *snapshot) error { // if it fails, the next look decides
				current = p == t.snapshot && slices.ContainsFunc(t.runners, func(r *runner) bool {
					return t.stream.members[r.member.Name] == r.member && r.member.interest == r.interest
				})
				return nil
			})
		})
		return current && ctx.Err() == nil
	}
}
